"""Seeds, faults and limits."""

import _thread
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cloudpickle
import numpy as np
import pytest
from minibatch_problems import ORDERS, in_python, parabolas, regression

from highline import minibatch as mb
from highline.base.errors import DivergenceWarning
from highline.minibatch import runs as repeats

# These tests use small batches, whose own law they know.
pytestmark = pytest.mark.filterwarnings("ignore:.*not the tempered posterior")

P = parabolas()
WALK = mb.MHBT(1, effective_size=1)
optimise = partial(mb.optimise, objective=P, method=mb.SGD(0.01), epochs=4, batch_size=1)
sample = partial(mb.sample, target=P, sampler=WALK, draws=50, batch_size=2)


def own(gradient, loss=None):
    return mb.Objective(gradient, size=4, dimension=2, loss=loss)


class PicklingExecutor(ThreadPoolExecutor):
    """Hands over copies, as a pool of processes would."""

    def submit(self, function, report):
        return super().submit(cloudpickle.loads(cloudpickle.dumps(function)), report)


@pytest.mark.parametrize(
    "call",
    [
        *(partial(optimise, order=order) for order in ORDERS[1:]),
        partial(optimise, objective=in_python(P)),
        sample,
        partial(sample, target=mb.GaussianStream([1], [1])),
    ],
)
def test_a_seed_gives_the_same_bits_however_the_work_is_divided(call, monkeypatch):
    first = call(runs=5)
    assert call(runs=5) != first
    monkeypatch.setattr(repeats, "SLICE_SECONDS", 0)
    with PicklingExecutor(3) as pool:
        assert call(runs=5, seed=first.seed, executor=pool) == first


def test_runs_are_independent_and_keep_their_place():
    few, many = optimise(runs=2, seed=0).x, optimise(runs=6, seed=0, epochs=9).x
    assert (many[:2, :5] == few).all()
    assert len(np.unique(many[:, -1])) == 6


@pytest.mark.parametrize("objective", [P, in_python(P)], ids=["compiled", "python"])
def test_divergence_is_marked_for_each_run_with_one_warning(objective):
    settings = {"method": mb.SGD(3), "order": "replacement", "runs": 12, "seed": 0}
    with pytest.warns(DivergenceWarning, match="of 12 runs blew up") as caught:
        runs = optimise(objective=objective, epochs=51, **settings)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert 0 < np.isfinite(runs.diverged_at).sum() < 12
    after = runs.epochs >= runs.diverged_at[:, None]
    for values in (runs.x[:, :, 0], runs.loss, runs.squared_gradient, runs.squared_distance):
        assert (values[after] == np.inf).all() and np.isfinite(values[~after]).all()


def test_a_divergent_chain_is_marked():
    with pytest.warns(DivergenceWarning):
        chains = sample(sampler=mb.SGLD(10, effective_size=1), draws=300, seed=0)
    step = int(chains.diverged_at[0])
    assert np.isfinite(chains.draws[0, : step - 1]).all()
    assert (chains.draws[0, step - 1 :] == np.inf).all()


@pytest.mark.parametrize("method", [mb.SGD(0.3), mb.Implicit(0.3), mb.BCOS(0.3)], ids=repr)
def test_a_gradient_that_turns_nan_marks_the_run(method):
    objective = own(lambda x, rows: -np.ones(2) if x[0] < 2 else np.full(2, np.nan))
    with pytest.warns(DivergenceWarning, match="NaN"):
        runs = optimise(objective=objective, method=method)
    assert 1 < runs.diverged_at[0] <= 2
    assert np.isfinite(runs.x[0, :2]).all() and (runs.x[0, 2:] == np.inf).all()


def test_a_loss_that_turns_nan_marks_the_chain():
    with pytest.warns(DivergenceWarning, match="NaN"):
        chains = sample(target=own(None, lambda x, rows: np.sqrt(1 - x @ x)), seed=0)
    assert np.isfinite(chains.diverged_at[0]) and not np.isnan(chains.draws).any()


def test_a_gradient_may_scribble_on_its_arguments():
    def gradient(x, rows):
        result = P.gradient(x, rows)
        x[:], rows[:] = 99, 0
        return result

    objective = mb.Objective(gradient, size=4, dimension=1)
    np.testing.assert_allclose(optimise(objective=objective, seed=0).x, optimise(seed=0).x)


@pytest.mark.parametrize(
    ("gradient", "error", "message"),
    [
        (lambda x, rows: 1.0, ValueError, r"shape \(2,\).*returned shape \(\)"),
        (lambda x, rows: np.ones((len(rows), 2)), ValueError, "the mean over the rows"),
        (lambda x, rows: None, TypeError, "real numbers, but returned None"),
        (lambda x, rows: x + 1j, TypeError, "real numbers"),
        (lambda x, rows: x / 0, ValueError, "gradient must be finite at x0.*nan"),
    ],
)
def test_a_faulty_gradient_is_named(gradient, error, message):
    with pytest.raises(error, match=message):
        optimise(objective=own(gradient))
    with pytest.raises(error, match=message):
        sample(target=own(gradient), sampler=mb.SGLD(0.1, effective_size=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(optimise, batch_size=5), "at most the data's 4 rows, but got 5"),
        (partial(sample, batch_size=5), "at most the data's 4 rows, but got 5"),
        (partial(mb.predict, P, mb.SGD(1), 1, batch_size=5), "at most the data's 4 rows"),
        (partial(optimise, batch_size=0), "batch_size"),
        (partial(optimise, order="random"), "'reshuffled'"),
        (partial(optimise, epochs=[2, 3], order="symmetric"), "even.*got 3"),
        (partial(optimise, epochs=1.5), "whole numbers.*1.5"),
        (partial(optimise, epochs=True), "whole numbers.*True"),
        (partial(optimise, epochs=-1), "epochs"),
        (partial(optimise, x0=[1, 2]), "x0 must have the objective's dimension"),
        (partial(optimise, x0=1e200), "x0 must have a squared norm"),
        (partial(optimise, method=mb.SGD), "add parentheses"),
        (partial(optimise, method=WALK), "method must be"),
        (partial(optimise, objective=np.sin), "objective must be"),
        (partial(optimise, method=mb.BCOS(1, blocks=[1, 1])), "add up to the dimension"),
        (
            partial(optimise, objective=own(None, lambda x, rows: 0)),
            "needs the objective's gradient",
        ),
        (partial(optimise, epochs=1e15), "HIGHLINE_MAX_SECONDS"),
        (partial(optimise, runs=1e13), "HIGHLINE_MAX_BYTES"),
        (partial(mb.predict, P, mb.SSA2(), 1e12, batch_size=1), "HIGHLINE_MAX_SECONDS"),
        (partial(mb.predict, regression(kind=mb.Logistic), mb.SGD(1), 1, batch_size=1), "Least"),
        (partial(sample, thin=1e15), "HIGHLINE_MAX_SECONDS"),
        (partial(sample, draws=1e15), "HIGHLINE_MAX_BYTES"),
        (partial(sample, target=own(lambda x, rows: x)), "needs the target's loss"),
        (partial(sample, target=own(None, lambda x, rows: rows)), "loss must return one number"),
        (partial(sample, target=own(None, lambda x, rows: np.inf)), "loss must be finite at x0"),
        (partial(sample, x0=[[1], [2]]), "one for each chain"),
        (partial(mb.MHBT, 1), "effective_size"),
        (partial(mb.SGD, 0), "step"),
        (partial(mb.Balanced, 1, "saga"), "'running'"),
        (partial(mb.BCOS, 1, "conceptual"), "'c-simple'"),
        (partial(mb.BCOS, 1, blocks=[1.5]), "blocks"),
        (partial(mb.IMEXAdam, 0.5, variance_rate=3), "variance_rate.*at most 2"),
        (partial(mb.Logistic, [[1], [2]], [1, -1]), r"labels\[1\] is -1"),
        (partial(mb.LeastSquares, [[1], [2]], [1]), "each of the 2 rows"),
        (partial(mb.LeastSquares, [[1], [np.nan]], [1, 2]), r"features\[1, 0\] is nan"),
        (partial(mb.GaussianStream, [1, 0], [1, 1]), "improper"),
        (partial(mb.GaussianStream, [[1, 2], [2, 1]], [1, 1]), "positive definite"),
        (partial(mb.GaussianStream, [[1, 0.5], [0, 1]], [1, 1]), "symmetric"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    "call", [lambda steps: optimise(epochs=[steps]), lambda steps: sample(thin=steps // 50)]
)
def test_memory_does_not_grow_with_steps_that_are_not_kept(call):
    call(100)
    peaks = []
    for steps in (100_000, 1_000_000):
        tracemalloc.start()
        call(steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize("runs", [1, 3])
@pytest.mark.parametrize(
    "call", [partial(optimise, epochs=[10**9]), partial(sample, thin=10**7)], ids=["x", "theta"]
)
def test_ctrl_c_ends_a_long_call(call, runs):
    optimise(), sample()
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        call(runs=runs)


@pytest.mark.parametrize("call", [optimise, sample, partial(mb.predict, P, mb.SSA2(), 4)])
def test_progress_goes_to_standard_error(call, capsys):
    call(batch_size=2, progress=True)
    out, err = capsys.readouterr()
    assert not out and "%|" in err
