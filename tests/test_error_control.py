"""Two solves must agree, and each short cut gives what the general path does."""

import functools
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import highline as hl
from highline.methods.predict import by_equations, question_of
from highline.methods.steps import Discrete
from highline.solver import driver, recursion, refinement
from highline.training import checked_training

LAW = hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=0.1)
_generator = np.random.default_rng(0)
PROBLEMS = [
    hl.Problem.scaling_law(1000, eigenvalue_exponent=1.2, target_exponent=0.4, noise_std=0.5),
    hl.Problem.from_arrays(_generator.random(300) ** 3, *_generator.standard_normal((2, 300))),
    hl.Problem.from_arrays([0, 0.3, 1, 1], [1, 2, 3, 4], noise_std=0.1),
]


def by_the_general_path(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refinement, "can_recur", lambda request: False)
        return hl.predict(*arguments, **options)


@given(
    st.sampled_from(range(len(PROBLEMS))),
    st.sampled_from([(0, False), (0.9, False), (0.9, True), (0.99, False)]),
    st.sampled_from([0, 1e-3]),
    st.sampled_from([None, hl.Cosine(2000, warmup=100), lambda k: 0.9 ** (k // 70)]),
    st.sampled_from([1e-3, 1e-8]),
)
def test_the_recursion_is_within_rtol_of_the_general_path(which, kind, decay, schedule, rtol):
    problem, (momentum, nesterov) = PROBLEMS[which], kind
    settings = {"nesterov": nesterov, "weight_decay": decay, "schedule": schedule}
    rule, run = hl.optim.SGD(0.2 * (1 - momentum), momentum, **settings), {"batch_size": 16}
    with pytest.MonkeyPatch.context() as patch:
        if momentum < 0.99:  # So many oscillations may need the general path's panels.
            patch.delattr(refinement, "_with_any_loss")
        short = hl.predict(problem, rule, iterations=2000, rtol=rtol, **run)
    general = by_the_general_path(problem, rule, iterations=2000, rtol=1e-11, **run)
    for name in "risk", "excess_risk", "learning_rate", "squared_distance":
        assert_allclose(getattr(short, name), getattr(general, name), rtol)
    assert_allclose(short.covariance, general.covariance, rtol, rtol * general.covariance.max())


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(
    "rule", [hl.optim.AdamW(1e-2, schedule=hl.Cosine(500)), hl.optim.Adagrad(0.1)]
)
def test_the_recursion_has_the_gains_of_the_general_path(problem, rule):
    question = question_of(checked_training(problem, rule, None, 500, 16), rule)
    request = Discrete().request(question)._replace(observes=True)
    assert refinement.can_recur(request)
    short = refinement.solve_by_recursion(request).solution
    general = refinement._with_any_loss(request, lambda _: None).solution
    assert_allclose(short.table, general.table, 1e-8, 1e-12)
    is_formed = np.isfinite(short.observed)
    assert is_formed.any(axis=1).all()
    assert_allclose(short.observed[is_formed], general.observed[is_formed], 1e-8)


@pytest.mark.parametrize("lr", [0.1, 0.13, 0.16])
def test_fast_oscillations_are_not_lost_in_a_compressed_spectrum(lr):
    """A scaling law is compressed from the start, but so short a list is not."""
    j, run = np.arange(1.0, 4001), {"iterations": [600], "batch_size": 10**8}
    law = hl.Problem.scaling_law(len(j), eigenvalue_exponent=0.7, target_exponent=-0.2)
    listed = hl.Problem.from_arrays(j**-0.7, j**0.2)
    curves = (hl.predict(p, hl.optim.SGD(lr, 0.99), **run, rtol=1e-10) for p in (law, listed))
    assert_allclose(*(curve.risk for curve in curves), rtol=1e-10)


def plain_recursion(values, error, lr, momentum, batch_size, steps):
    """The risk after each step of PyTorch's SGD, from every coordinate's own moments."""
    square, cross, moving, risks = error**2, 0.0, 0.0, []
    for _ in range(steps):
        noise = values * (values @ square + values * square) / batch_size
        moving = momentum**2 * moving + 2 * momentum * values * cross + values**2 * square + noise
        mixed = momentum * cross + values * square
        square, cross = square - 2 * lr * mixed + lr**2 * moving, mixed - lr * moving
        risks.append(values @ square / 2)
    return np.array(risks)


@pytest.mark.parametrize("momentum", [0, 0.99])
def test_two_rules_do_not_share_the_error_of_a_list_with_a_wide_gap(momentum):
    """It compresses to fewer nodes than a Gauss rule has."""
    values = np.r_[1e-22, np.linspace(0.51, 1, 5000)]
    problem = hl.Problem.from_arrays(values, star := np.full(len(values), 0.01))
    run = {"iterations": np.arange(1, 301), "batch_size": 10**7, "rtol": 1e-10}
    curve = hl.predict(problem, hl.optim.SGD(0.2, momentum), **run)
    assert_allclose(curve.risk, plain_recursion(values, star, 0.2, momentum, 10**7, 300), 1e-10)


@pytest.mark.parametrize("step", [293, 357, 445])
def test_two_rules_do_not_agree_by_chance_at_a_lone_step(step):
    values, star = np.linspace(0.01, 1, 300), np.full(300, 0.1)
    problem, rule = hl.Problem.from_arrays(values, star), hl.optim.SGD(0.1, 0.99)
    curve = hl.predict(problem, rule, iterations=[step], batch_size=1000, rtol=1e-3)
    assert_allclose(curve.risk, plain_recursion(values, star, 0.1, 0.99, 1000, step)[-1], 1e-3)


def test_a_statistic_that_lies_between_the_nodes_is_not_taken_for_0():
    with pytest.raises(hl.SolverError, match=r"'band'.*not smooth"):
        hl.predict(LAW, hl.Constant(1), [1], statistics={"band": lambda x: abs(x - 0.6) < 0.005})
    curve = hl.predict(LAW, hl.Constant(1), [1], statistics={"outside": lambda x: x > 2})
    assert curve.statistics["outside"] == 0


def test_the_recursion_diverges_at_the_same_step():
    with pytest.warns(hl.DivergenceWarning):
        short, general = (
            solve(PROBLEMS[0], hl.optim.SGD(1.0), iterations=2000)
            for solve in (hl.predict, by_the_general_path)
        )
    assert short.diverged_at == general.diverged_at
    assert_allclose(short.risk, general.risk, rtol=1e-8)


def test_real_steps_come_back_from_underflow():
    """On K = I, a step multiplies the mean risk by 1 − 2·lr + (d + 2)·lr²."""
    rule = hl.optim.SGD(0.25, schedule=lambda k: 1 if k < 4000 else 4)
    curve = hl.predict(hl.Problem.from_arrays([1, 1], [1, 0]), rule, iterations=[4000, 5000])
    expected = np.exp(4000 * np.log(0.75) + 1000 * np.log(3.0)) / 2
    assert_allclose(curve.risk, [0, expected], rtol=1e-8)


@pytest.mark.parametrize("overlap", [1e-2, 1e-5])
@pytest.mark.parametrize("rtol", [1e-5, 1e-8])
def test_rtol_holds_beside_a_saddle(overlap, rtol):
    problem = hl.Problem(hl.PowerLaw(0.2), hl.PhaseRetrieval(), overlap=overlap, init_norm=1.0)
    curve, tight = (hl.predict(problem, hl.AdaGradNorm(0.3), 100, rtol=r) for r in (rtol, 1e-11))
    assert_allclose(curve.excess_risk, tight.excess_risk, rtol, 1e-13)


def test_a_confirming_solve_that_fails_is_an_error(monkeypatch):
    """Here the tight solve needs more attempts than the loose one."""
    rule = hl.Scaled(hl.AdaGradNorm(), hl.Linear(1e9))
    solves = record_solves(monkeypatch)
    hl.predict(LAW, rule, 1e8)
    loose, tight = solves
    assert loose.attempts + 2 < tight.attempts
    monkeypatch.setattr(driver, "MOST_ATTEMPTS", loose.attempts - 100 * len(loose._breaks))
    monkeypatch.setattr(driver, "FIRST_SLICE_SECONDS", 1e-9)
    monkeypatch.setattr(driver, "SLICE_SECONDS", 1e-9)
    with pytest.raises(hl.SolverError, match="it took over"):
        hl.predict(LAW, rule, 1e8)


def record_solves(monkeypatch):
    solves = []

    def recorded(*arguments):
        solves.append(driver.Solve(*arguments))
        return solves[-1]

    monkeypatch.setattr(refinement, "Solve", recorded)
    return solves


@pytest.mark.parametrize(("rtol", "count"), [(1e-4, 1), (1e-8, 2)])
def test_only_a_loose_trial_goes_unconfirmed(monkeypatch, rtol, count):
    rule, solves = hl.Momentum(hl.Constant(1)), record_solves(monkeypatch)
    by_equations(checked_training(LAW, rule, 100), rule, rtol)
    assert len(solves) == count


def test_ctrl_c_inside_a_schedule_prints_nothing(monkeypatch, capfd):
    solves = record_solves(monkeypatch)

    @functools.cache
    def press():
        signal.raise_signal(signal.SIGINT)

    def schedule(t):
        if solves and solves[0].reached > 1:
            press()
        return 1 / (1 + t)

    with pytest.raises(KeyboardInterrupt):
        hl.predict(LAW, hl.Schedule(schedule), 1e6)
    assert capfd.readouterr() == ("", "")


def test_a_solve_is_never_confirmed_by_a_copy_of_itself(monkeypatch):
    def as_in_chaos(request, loose, tight, columns):
        return np.full(len(request.times[columns]), float(loose.accuracy != tight.accuracy))

    monkeypatch.setattr("highline.solver.agreement.changes_between", as_in_chaos)
    problem = hl.Problem(hl.Eigenvalues([1, 0.3]), hl.Logistic())
    with pytest.raises(hl.SolverError, match="cannot reach rtol"):
        hl.predict(problem, hl.AdaGradNorm(), [1])


@pytest.mark.parametrize("rule", [hl.Implicit(0.659), hl.Constant(0.659)])
def test_two_gauss_rules_do_not_confirm_the_rounding_that_they_share(rule):
    powers = {"eigenvalue_exponent": 0.412, "target_exponent": 1.59}
    problem = hl.Problem.scaling_law(217947**2, **powers, noise_std=0.471)
    found, tight = (
        hl.predict(problem, rule, 1.65e4, rtol=rtol, method="discrete") for rtol in (1e-9, 1e-12)
    )
    np.testing.assert_allclose(found.squared_distance, tight.squared_distance, rtol=1e-9)
    np.testing.assert_allclose(found.excess_risk, tight.excess_risk, rtol=1e-9)


def test_strides_grow_where_a_gain_depends_on_its_own_coordinate(monkeypatch):
    """With a wrong Jacobian, Newton's method needed a thousand attempts to get this far."""
    solves = record_solves(monkeypatch)
    problem = hl.Problem.scaling_law(25100**2, eigenvalue_exponent=0.69, target_exponent=0.749)
    rule = hl.RMSprop(gamma=0.602, beta=0.347)
    with pytest.warns(hl.ValidityWarning, match="spread out"):
        hl.predict(problem, rule, [12], rtol=1e-6, method="discrete")
    assert max(solve.attempts for solve in solves) < 200


def test_a_stride_that_fails_leaves_no_trace(monkeypatch):
    """The rate rises until steps are unstable. Newton's last iterate was blamed on the rule."""
    covariance = np.cov(np.random.default_rng(6).standard_normal((60, 20)).T)
    problem = hl.Problem.from_arrays(covariance, 0.845 * np.ones(20))
    rule = hl.Scaled(hl.RMSpropNorm(1.42, 0.42, 0.000704), lambda t: (1 + t) ** -0.428)
    curve = by_equations(checked_training(problem, rule, [21_100], None, 4), rule, 1e-9, "discrete")
    monkeypatch.setattr(driver, "PLAIN_WORK", 1e9)
    plain = by_equations(checked_training(problem, rule, [21_100], None, 4), rule, 1e-9, "discrete")
    assert_allclose(curve.learning_rate, plain.learning_rate, rtol=1e-9)


def test_strides_resume_while_a_running_maximum_rises():
    powers = {"eigenvalue_exponent": 1.3, "target_exponent": 1.58}
    problem = hl.Problem.scaling_law(107, **powers, latent_dimension=114)
    rule = hl.DoG(0.297, 1.93)
    curve = by_equations(checked_training(problem, rule, 1e4), rule, 1e-9, "discrete")
    assert curve.steps < 20_000  # of a million


def test_steps_are_confirmed_where_modes_dephase_on_a_short_list():
    start = {"signal_scale": 0.265, "delta": 0.759, "overlap": 0.93, "init_norm": 1.61}
    problem = hl.Problem(hl.Eigenvalues([0.0872, 0.0328, 0.0303]), **start).at_dimension(28505)
    rule = hl.DANA(hl.Schedule(lambda t: 0.0183 * min(t / 0.751, 1)), 0.151, decay=0.254)
    curve, tight = (
        hl.predict(problem, rule, 5.01e4, rtol=rtol, method="discrete") for rtol in (1e-6, 1e-10)
    )
    assert_allclose(curve.risk, tight.risk, rtol=1e-6, atol=1e-280)


@pytest.mark.parametrize("rtol", [1e-8, 1e-4], ids=["confirmed", "a trial"])
@pytest.mark.parametrize("core", [hl.Constant(0.0308), hl.AdaGradNorm()], ids=repr)
def test_no_answer_comes_from_a_rule_whose_weights_cancel(monkeypatch, core, rtol):
    """As many features as variances give an infinite ‖X*‖, which defeats a single Gauss rule."""
    monkeypatch.setattr(recursion, "agree", lambda *_: True)  # as they do on some processors
    powers = {"eigenvalue_exponent": 0.355, "target_exponent": 1.61}
    problem = hl.Problem.scaling_law(48, **powers, latent_dimension=48)
    rule = hl.Momentum(core, 0.866)
    curve = by_equations(checked_training(problem, rule, [0, 1.3]), rule, rtol, "discrete")
    signal = (np.arange(1, 49.0) ** -(0.355 + 2 * 1.61)).sum()
    assert_allclose(curve.covariance[0], [[0, 0], [0, signal]], atol=rtol)


def test_two_rules_do_not_confirm_what_both_miss_at_the_upper_edge():
    """The rate settles where the top mode is just stable. The answer was 1000 times rtol off."""
    powers = {"eigenvalue_exponent": 4.05, "target_exponent": 1.7}
    problem = hl.Problem.scaling_law(1, **powers, latent_dimension=553138)
    rule, options = hl.Clipped(hl.Polyak(), 1.99), {"statistics": {"gradient": np.square}}
    with pytest.raises(hl.SolverError, match="cannot reach rtol"):
        hl.predict(problem, rule, [7.52e4], method="discrete", **options)


def test_a_first_risk_that_overflows_is_refused():
    problem = hl.Problem(hl.Eigenvalues([1e-100, 1]), delta=3, signal_scale=1e100)
    with pytest.raises(ValueError, match="overflows; rescale"):
        hl.predict(problem, hl.AdaGradNorm(), 10)


def test_a_short_list_is_tightened_for_as_long_as_it_takes():
    """The risk falls by 69 decades, which needs more solves than there are rules of nodes."""
    covariance = np.cov(np.random.default_rng(404502).standard_normal((60, 20)).T)
    problem = hl.Problem.from_arrays(covariance, np.full(20, 1.16), loss=hl.Logistic())
    rule = hl.DANA(hl.Constant(0.0433), 0.762, decay=0.768)
    with pytest.warns(hl.ValidityWarning, match="limit of large d"):
        tight, loose = (
            hl.predict(problem, rule, 9.45e5, rtol=rtol, method="eigen") for rtol in (1e-8, 1e-5)
        )
    assert_allclose(loose.excess_risk, tight.excess_risk, rtol=1e-5)


def test_a_rate_that_swings_for_ever_is_refused_with_a_time_that_can_be_had(monkeypatch):
    monkeypatch.setattr(driver, "MOST_ATTEMPTS", 2000)
    start = {"signal_scale": 0.377, "overlap": 0.262}
    problem = hl.Problem(
        hl.Eigenvalues([0, 0.204], multiplicities=[0.153, 1]), hl.PhaseRetrieval(), **start
    )
    rule = hl.RMSpropNorm(0.675, 0.59, 0.882)
    with pytest.raises(hl.SolverError, match="keeps swinging") as refusal:
        hl.predict(problem, rule, [3.67e5])
    assert refusal.value.time > 100
    rates = hl.predict(problem, rule, refusal.value.time).learning_rate[-20:]
    assert rates.max() > 10 * rates.min()
