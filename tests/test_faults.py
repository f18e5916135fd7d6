"""Integers of any size, the limit on memory, damaged files and narrow consoles."""

import inspect
import io
import json
import types
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import highline as hl
from highline import minibatch as mb
from highline.base import checks, limits
from validation.benchmarks.harness import peak_bytes

SAVED = Path(__file__).parent / "fixtures/saved"
LAW = hl.Problem(hl.PowerLaw(0.2), init_norm=1)
RULE = hl.AdaGradNorm()
ROWS = mb.LeastSquares([[1.0], [2.0]], [1.0, 3.0])


@pytest.mark.parametrize("kind", [int, np.int64, np.uint64, np.array, Fraction])
def test_a_seed_keeps_all_its_digits(kind):
    first, second = (hl.simulate(LAW, RULE, [1], d=8, seed=kind(2**62 + k)) for k in (1, 2))
    assert (first.seed, second.seed) == (2**62 + 1, 2**62 + 2)
    assert first.risk != second.risk
    assert LAW.at_dimension(4, seed=kind(2**62 + 1)) != LAW.at_dimension(4, seed=kind(2**62 + 2))


def test_a_seed_of_any_length_is_saved(tmp_path):
    hl.simulate(LAW, RULE, [1], d=8, seed=10**400 + 1).save(tmp_path / "runs.npz")
    assert hl.load(tmp_path / "runs.npz").seed == 10**400 + 1


def test_what_only_rounds_to_an_allowed_integer_is_refused():
    with pytest.raises(ValueError, match="whole number"):
        checks.seed(Fraction(2**63 + 1, 2))
    for epochs in 2**53 + 1, np.array([2**53 + 1]), [1.0, 2**53 + 1]:
        with pytest.raises(ValueError, match=str(2**53 + 1)):
            mb.predict(ROWS, mb.SGD(0.1), epochs, batch_size=1)
    assert mb.predict(ROWS, mb.SGD(0.1), 2**53, batch_size=1).epochs[-1] == 2**53


CALLS = [
    partial(hl.predict, problem=LAW, rule=RULE, t=1),
    partial(hl.simulate, problem=LAW, rule=RULE, t=[1], d=4),
    partial(hl.concentration, problem=LAW, rule=RULE, t=1, d=[64, 128]),
    partial(hl.phase_diagram, rule=RULE, beta=0, delta=0),
    partial(hl.Problem, spectrum=hl.Isotropic()),
    partial(hl.Problem.from_arrays, covariance=[1], x_star=[1]),
    partial(hl.Problem.from_data, features=[[1]], labels=[1]),
    partial(hl.Problem.random_features, covariance=[1], target=[1], d=1),
    partial(hl.Prediction.from_arrays, t=[1], risk=[1]),
    partial(LAW.at_dimension, d=4),
    partial(hl.Eigenvalues, values=[1]),
    partial(hl.Density, pdf=np.ones_like, support=[0, 1]),
    partial(hl.Schedule, function=abs),
    partial(hl.BCOS, gamma=1),
    *map(partial, (hl.PowerLaw, hl.MarchenkoPastur, hl.Constant, hl.RMSpropNorm, hl.DoG)),
    partial(mb.optimise, objective=ROWS, method=mb.SGD(0.1), epochs=1, batch_size=1),
    partial(mb.predict, objective=ROWS, method=mb.SGD(0.1), epochs=1, batch_size=1),
    partial(mb.sample, target=ROWS, sampler=mb.MHBT(1, effective_size=1), draws=1, batch_size=2),
    partial(mb.Objective, gradient=abs, size=1, dimension=1),
    partial(mb.RSGLD, step=1, effective_size=1),
    partial(mb.BCOS, step=1),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.func.__qualname__)
def test_an_integer_beyond_floats_is_refused_by_name(call):
    for name in inspect.signature(call.func).parameters.keys() - {"seed"}:
        for huge in 10**400, -(10**400), [10**400], range(10**400):
            with pytest.raises((ValueError, TypeError), match=name):
                call(**{name: huge})


def test_an_integer_too_long_to_print_is_shown_by_its_size():
    for check in checks.number, checks.integer, lambda name, value: checks.array(name, [value]):
        with pytest.raises(ValueError, match=r"about -10\*\*5000"):
            check("x", -(10**5000))


SIZE = 50_000
VALUES = np.linspace(0, 1, SIZE)
MATRIX = np.eye(200) + 0.01
WORK = {
    "times": lambda: hl.predict(hl.Problem(hl.Isotropic()), RULE, VALUES),
    "eigenvalues": lambda: hl.predict(hl.Problem(hl.Eigenvalues(VALUES)), RULE, 1),
    "multiplicities": lambda: hl.Eigenvalues(VALUES, multiplicities=VALUES),
    "a diagonal": lambda: hl.predict(
        hl.Problem.from_arrays(VALUES, VALUES), RULE, 1, method="eigen"
    ),
    "a matrix": lambda: hl.Problem.from_arrays(MATRIX, MATRIX[0]),
    "features": lambda: hl.Problem.random_features(VALUES, VALUES, d=10),
    "atoms at a dimension": lambda: hl.Problem(hl.Eigenvalues(VALUES)).at_dimension(3 * SIZE + 1),
    "groups": lambda: hl.Problem(hl.MarchenkoPastur(0.5)).at_dimension(10**6, groups=SIZE),
    "given curves": lambda: hl.Prediction.from_arrays(VALUES, risk=VALUES),
    "rows": lambda: mb.LeastSquares(MATRIX, MATRIX[0]),
    "epochs": lambda: mb.predict(ROWS, mb.HeavyBall(0.1), range(SIZE), batch_size=1),
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_the_limit_on_memory_bounds_the_real_peak(work, monkeypatch):
    def refused():
        with pytest.raises(ValueError, match="HIGHLINE_MAX_BYTES"):
            work()

    work()
    peak = peak_bytes(work)
    for share in 0.2, 0.9:
        monkeypatch.setenv("HIGHLINE_MAX_BYTES", str(share * peak))
        assert peak_bytes(refused) < share * peak
    monkeypatch.setenv("HIGHLINE_MAX_BYTES", str(3 * peak))
    work()


@pytest.mark.parametrize(("container", "half"), [(2e9, 1e9), (None, 32e9)])
def test_the_default_limit_is_half_of_a_containers(monkeypatch, container, half):
    budget = container and types.SimpleNamespace(limit=container)
    monkeypatch.delenv("HIGHLINE_MAX_BYTES", raising=False)
    monkeypatch.setattr("proclimits.get_memory_budget", lambda: budget)
    monkeypatch.setattr("proclimits.get_machine_memory_bytes", lambda: 64e9)
    monkeypatch.setattr(limits, "_half_of_memory", limits._half_of_memory.__wrapped__)
    limits.require_memory(half, "work")
    with pytest.raises(ValueError, match=f"limit of {half / 1e9:g} GB"):
        limits.require_memory(1.01 * half, "work")


def entries_of(path):
    with np.load(path) as raw:
        return dict(raw)


def assert_refused(entries, tmp_path, message):
    np.savez(tmp_path / "damaged.npz", **entries)
    with pytest.raises(ValueError, match=f"damaged.npz is damaged: .*{message}"):
        hl.load(tmp_path / "damaged.npz")


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.npz")), ids=lambda path: path.stem)
def test_an_edit_to_any_entry_of_a_saved_result_is_named(path, tmp_path):
    hl.load(path).save(tmp_path / "again.npz")
    entries = entries_of(tmp_path / "again.npz")
    for turn, (name, values) in enumerate(entries.items()):
        if values.ndim and values.size:
            edited = (values[..., :-1], values[None], np.ones(values.shape, complex))[turn % 3]
            assert_refused(entries | {name: edited}, tmp_path, f"{name}' was changed")
    tree = json.loads(entries["contents"].item())
    tree["fields"][min(tree["fields"])] = "edited"
    assert_refused(entries | {"contents": json.dumps(tree)}, tmp_path, "contents' was changed")


@pytest.mark.parametrize("narrow", ["console", "files"])
def test_every_result_prints_in_cp1252(monkeypatch, narrow):
    results = [hl.load(path) for path in SAVED.glob("**/*.npz")]
    results += [hl.asymptotics(hl.Problem(hl.Isotropic()), hl.Constant(g)) for g in (1, 2, 3)]
    runs = hl.simulate(
        hl.Problem(hl.Eigenvalues([100] + [0.1] * 99)), RULE, 1, d=100, runs=5, seed=0
    )
    results.append(hl.compare(hl.Prediction.from_arrays(runs.t, risk=1 + runs.t), runs))
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252")
    if narrow == "console":
        monkeypatch.setattr("sys.stdout", stream)
    else:
        monkeypatch.setattr("locale.getpreferredencoding", lambda _: "cp1252")
    print(*results, file=stream, flush=True)
    text = stream.buffer.getvalue().decode("cp1252")
    assert "gamma" in text and "Tr K/||K||" in text
    assert "\\u" not in text


@pytest.mark.parametrize(("encoding", "shown"), [("cp1252", r"\u7387"), ("utf-8", "率")])
def test_a_users_name_is_escaped_only_on_a_console_that_lacks_it(monkeypatch, encoding, shown):
    def schedule(t):
        return 1.0

    schedule.__name__ = "率"
    curve = hl.predict(LAW, hl.Schedule(schedule), [1])
    console = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr("sys.stdout", console)
    monkeypatch.setattr("locale.getpreferredencoding", lambda _: "utf-8")
    print(curve, flush=True)
    assert shown in console.buffer.getvalue().decode(encoding)
