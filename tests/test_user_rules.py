"""A user's rule, written in each of the ways that people write Python."""

import dataclasses
import math
import multiprocessing
import os
import subprocess
import sys
import textwrap
import types
from concurrent.futures import ProcessPoolExecutor

import numba
import numpy as np
import pytest

import highline as hl

PROBLEM = hl.Problem(hl.Eigenvalues([1.5, 0.5]), noise_std=0.3, init_norm=0.5)
TIMES = [0.0, 0.5, 3.0]


def rate_of(rule):
    """The first rate, on which both engines must agree."""
    predicted = hl.predict(PROBLEM, rule, [0.0]).learning_rate.item()
    simulated = hl.simulate(PROBLEM, rule, [0.0], d=100, seed=0).learning_rate.item()
    assert simulated == pytest.approx(predicted, rel=1e-12)
    return predicted


def assert_same_curves(rule, built_in):
    ours, theirs = (hl.predict(PROBLEM, r, TIMES) for r in (rule, built_in))
    np.testing.assert_allclose(ours.risk, theirs.risk, rtol=1e-10)
    ours, theirs = (hl.simulate(PROBLEM, r, TIMES, d=100, seed=0) for r in (rule, built_in))
    np.testing.assert_allclose(ours.risk, theirs.risk, rtol=1e-12)


def cell(source, **scope):
    """Run `source` as a notebook does: no file holds it."""
    scope |= {"hl": hl, "np": np, "math": math}
    exec(textwrap.dedent(source), scope)
    return scope


def inverse_root(x):
    return 1 / np.sqrt(x)


class Ada(hl.Rule):
    eta: float = 1.0

    def start(self):
        return {"total": 1}

    def rate(self, now, memory):
        return self.eta * inverse_root(memory.total)

    def drift(self, now, memory, rate, change):
        change.total += now.squared_gradient


def test_a_rule_in_a_file_reproduces_the_built_in_one():
    assert_same_curves(Ada(eta=0.7), hl.AdaGradNorm(eta=0.7))
    assert repr(Ada(2)) == "Ada(eta=2)"
    assert Ada(2) == Ada(2) != Ada(3)


def test_a_sweep_over_a_number_compiles_once():
    from highline.algorithms.rules.compiled import compile_rule

    assert compile_rule(Ada(0.1)).rate == compile_rule(Ada(3)).rate


def test_every_kind_of_setting():
    class Mixed(hl.Rule):
        whole: int = 2
        base: float = 2  # an int in a float's place must not follow integer arithmetic
        flag: bool = True
        style: str = "sum"
        pair: tuple = (1, 0.5)
        listed: list = dataclasses.field(default_factory=lambda: [0.1, 0.2])
        table: np.ndarray = None
        link: object = None
        library: object = np.sqrt
        unused: object = dataclasses.field(default_factory=dict)
        _private = 0.25

        @property
        def derived(self):
            return len(self.unused) + self.base

        def rate(self, now, memory):
            total = self.table[self.whole] + self.base**-1 + self.link(self.derived)
            for k in range(self.whole):
                total += self.pair[k] * self.listed[k]
            if self.flag and self.style == "sum":
                total += np.sum(self.table) + self.library(self._private)
            return total / 100

    table = np.array([1.0, 2.0, 4.0])
    for rule in (
        Mixed(table=table, link=lambda x: x * x),
        Mixed(1, table=table, link=lambda x: -x),
    ):
        assert rate_of(rule) == pytest.approx(rule.rate(None, None), rel=1e-14)
    table[1] = 9.0
    assert rate_of(rule) == pytest.approx(rule.rate(None, None), rel=1e-14)


def test_quantities_that_only_another_method_reads_are_computed():
    class Indirect(hl.Rule):
        def gain(self, now, scale=2.0):
            return scale * self.ratio(now.squared_risk_gradient, now.squared_slope)

        @staticmethod
        def ratio(a, b):
            return a / b

        def rate(self, now, memory):
            return self.gain(now, scale=1.0) / now.mean_squared_eigenvalue

    assert_same_curves(Indirect(), hl.LineSearch())


def test_a_subclass_can_call_its_parent():
    parent = hl.AdaGradNorm

    class Halved(parent):
        def rate(self, now, memory):
            return parent.rate(self, now, memory) / 2

    assert_same_curves(Halved(eta=1.4), hl.AdaGradNorm(eta=0.7))


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"frozen": True, "slots": True}])
def test_a_dataclass_decorator_does_no_harm(options):
    @dataclasses.dataclass(**options)
    class Decorated(hl.Rule):
        gamma: float = 0.25
        extra: list = dataclasses.field(default_factory=list)

        def rate(self, now, memory):
            return self.gamma

    assert rate_of(Decorated(gamma=0.5)) == 0.5
    assert Decorated().extra == []


def test_edits_to_globals_helpers_and_modules_are_seen():
    helpers = types.ModuleType("helpers")
    exec("SHIFT = 0.0\ndef shifted(x): return x + SHIFT", vars(helpers))
    scope = cell(
        """
        GAMMA, TABLE = 0.1, [1.0, 2.0]
        class Config:
            scale = 1.0
        def helper():
            return GAMMA * TABLE[0] * Config.scale
        class Mine(hl.Rule):
            def rate(self, now, memory):
                return helpers.shifted(helper())
        """,
        helpers=helpers,
    )
    rule = scope["Mine"]()
    assert rate_of(rule) == 0.1
    for edit, expected in [
        ("GAMMA = 0.2", 0.2),
        ("TABLE[0] = 2.0", 0.4),
        ("Config.scale = 0.5", 0.2),
        ("helpers.SHIFT = 0.5", 0.7),
        ("def helper(): return 0.25", 0.75),
    ]:
        exec(edit, scope)
        assert rate_of(rule) == pytest.approx(expected), edit


def test_a_users_own_numba_functions_are_not_stale():
    scope = cell(
        """
        GAMMA = 0.1
        helper = numba.njit(lambda: GAMMA)
        ufunc = numba.vectorize(lambda x: x)
        class Mine(hl.Rule):
            def rate(self, now, memory):
                return ufunc(helper())
        """,
        numba=numba,
    )
    assert rate_of(scope["Mine"]()) == 0.1
    exec("GAMMA = 0.2", scope)
    assert rate_of(scope["Mine"]()) == 0.2
    exec("ufunc = numba.vectorize(lambda x: 2 * x)", scope)
    assert rate_of(scope["Mine"]()) == 0.4


def test_closures_from_one_factory_stay_apart():
    def factory(gamma):
        class Made(hl.Rule):
            def rate(self, now, memory):
                return gamma

        return Made()

    assert [rate_of(factory(gamma)) for gamma in (0.1, 0.2, 0.1)] == [0.1, 0.2, 0.1]


def test_an_edit_is_seen_by_a_new_process(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import highline as hl, helper\n"
        "class Mine(hl.Rule):\n"
        "    def rate(self, now, memory): return helper.gamma()\n"
        "print(hl.predict(hl.Problem(hl.Isotropic()), Mine(), [1]).learning_rate[0])\n"
    )
    env = os.environ | {"PYTHONPATH": os.path.dirname(os.path.dirname(hl.__file__))}
    for gamma in ("0.25", "0.125"):
        (tmp_path / "helper.py").write_text(f"def gamma(): return {gamma}\n")
        command = [sys.executable, "mine.py"]
        assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip() == gamma


def test_a_rule_from_a_cell_reaches_other_processes_and_is_saved_by_name(tmp_path):
    scope = cell(
        """
        def cap(x):
            return min(x, 0.6)
        class Capped(hl.Rule):
            weights: tuple = (1.0, 0.5)
            def own(self, now):
                return now.risk * self.weights[1]
            def rate(self, now, memory):
                return cap(self.own(now))
        """,
        __name__="__main__",
    )
    rule, settings = scope["Capped"](), {"d": 50, "runs": 5, "seed": 1}
    here = hl.simulate(PROBLEM, rule, TIMES, **settings)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = hl.simulate(PROBLEM, rule, TIMES, executor=pool, **settings)
    np.testing.assert_array_equal(here.risk, there.risk)

    here.save(tmp_path / "runs.npz")
    loaded = hl.load(tmp_path / "runs.npz")
    assert repr(loaded.rule) == "Capped(weights=(1.0, 0.5))"
    assert hl.compare(hl.predict(loaded.problem, rule, TIMES), loaded).agrees
    with pytest.raises(ValueError, match=r"Capped.* keeps only the name"):
        hl.predict(PROBLEM, loaded.rule, 1)


def broken(body, header="rate(self, now, memory)"):
    source = f"""
        TABLE, ARRAY = {{"a": 1.0}}, np.ones(2)
        class Broken(hl.Rule):
            thing: object = hl.Polyak()
            def start(self): return {{"total": 1.0}}
            def drift(self, now, memory, rate, change): pass
            def rate(self, now, memory): return 1.0
            def {header}: {body}
        """
    return cell(source)["Broken"]()


DRIFT = "drift(self, now, memory, rate, change)"


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["return now.rsk"], "Unknown attribute 'rsk' of type now"),
        (["return now.peak"], "Unknown attribute 'peak'"),
        (["return self.thing.rate(now, memory)"], "Unknown attribute 'thing' of type self"),
        (["return undefined"], "'undefined' is not defined"),
        (["return TABLE['a']"], "'TABLE'"),
        (["return np.vectorize(abs)(1.0)"], "numpy.vectorize"),
        (["return math.sqrt('a')"], r"sqrt\("),
        (["return super().rate(now, memory)"], "super|SUPER|__class__"),
        (["pass"], r"float\(none\)"),
        (["memory.total += 1; return 1.0"], r"memory.*total ="),
        (["change.totl = 1.0", DRIFT], "does not know 'totl'"),
        (["return 1.0", "rate(self, now)"], r"must be a method rate\(self, now, memory\)"),
        (["return {'total': None}", "start(self)"], "start must return finite numbers"),
    ],
)
def test_a_rule_that_cannot_compile_gets_a_short_message(arguments, fault):
    with pytest.raises(TypeError, match=f"Broken.*{fault}") as caught:
        hl.predict(PROBLEM, broken(*arguments), 1)
    assert len(str(caught.value)) < 220
    assert ("numba" in str(caught.value)) == (caught.value.__cause__ is not None)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (["return 0.5 if now.t < 1 else -1.0"], "the rate -1 at t = 1"),
        (["return 0.5 if now.t < 1 else math.nan"], "NaN.* at t = 1"),
        (["return ARRAY[2]"], "or raised"),
        (["change.total = math.log(-now.risk)", DRIFT], "NaN or infinity from drift"),
    ],
)
def test_an_unsound_value_is_reported_by_both_engines(arguments, fault):
    rule = broken(*arguments)
    with pytest.raises(ValueError, match=f"Broken.*{fault}"):
        hl.predict(PROBLEM, rule, 2)
    with pytest.raises(ValueError, match=f"Broken.*{fault}"):
        hl.simulate(PROBLEM, rule, 2, d=50)


def test_a_setting_made_in_init_is_explained():
    class Old(hl.Rule):
        def __init__(self, eta):
            self.eta = eta

    with pytest.raises(AttributeError, match="declare a setting as a field"):
        Old(1.0)


def test_a_rule_that_the_equations_cannot_average_is_refused_on_a_law():
    class Clipped(hl.Rule):
        def rate(self, now, memory):
            return min(1.0, 0.3 / math.sqrt(now.squared_gradient))

    class Rooted(Ada):
        def drift(self, now, memory, rate, change):
            change.total = math.sqrt(now.squared_gradient)

    for rule in Clipped(), Rooted():
        with pytest.raises(ValueError, match="squared_gradient other than linearly"):
            hl.predict(PROBLEM, rule, TIMES)
        with pytest.warns(hl.ValidityWarning, match="squared_gradient other than linearly"):
            curve = hl.predict(PROBLEM, rule, TIMES, method="eigen")
        runs = hl.simulate(PROBLEM, rule, TIMES, d=10_000, runs=10, seed=0)
        assert not hl.compare(curve, runs).agrees
