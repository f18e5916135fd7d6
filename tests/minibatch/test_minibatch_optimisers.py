"""The optimisers, against published values, closed forms and naive twins."""

import numpy as np
import pytest
from minibatch_problems import (
    ORDERS,
    TIMINGS,
    assert_mean,
    in_python,
    last_x,
    parabolas,
    regression,
)
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from highline import minibatch as mb
from highline.base.errors import SolverError

P = parabolas()
METHODS = [
    mb.SGD(0.1),
    mb.HeavyBall(0.2, friction=2),
    *(mb.Balanced(0.1, timing) for timing in TIMINGS),
    mb.Balanced(0.1, prefill=True),
    mb.Implicit(3),
    mb.SSA2(0.2),
    mb.IMEXAdam(0.05),
    mb.IMEXAdam(0.05, "trapezoidal"),
    *(mb.BCOS(0.05, mode, weight_decay=0.1) for mode in ("g", "m", "c", "c-simple")),
    mb.BCOS(0.05, blocks=(2, 1)),
]


def visited(order, epochs, batches=5, seed=0):
    """The batches that a run visits, read from the rows that its gradient is asked for."""
    seen = []

    def gradient(x, rows):
        if x[0] > 0:
            seen.append(rows[0])
        return [-1.0]

    objective = mb.Objective(gradient, size=batches, dimension=1)
    # x is positive from the second step on, and the final record takes one more pass.
    last_x(objective, mb.SGD(1), epochs, order=order, seed=seed)
    return np.reshape(seen[batches - 1 : -batches], (epochs - 1, batches))


@pytest.mark.parametrize("kind", [mb.LeastSquares, mb.Logistic])
@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_compiled_and_python_runs_agree(kind, method):
    objective = regression(kind=kind)
    compiled, python = (
        mb.optimise(o, method, 6, batch_size=5, x0=[1, -2, 0.5], runs=2, seed=3)
        for o in (objective, in_python(objective))
    )
    for name in ("x", "loss", "squared_gradient", "squared_distance"):
        np.testing.assert_allclose(getattr(compiled, name), getattr(python, name), 1e-9, 1e-13)


def test_records_describe_the_whole_data():
    objective = regression(kind=mb.Logistic)
    runs = mb.optimise(objective, mb.SGD(0.1), [5, 0, 2, 5], batch_size=4, seed=0)
    x = runs.x[0]
    assert runs.epochs.tolist() == [5, 0, 2, 5]
    assert (x[0] == x[3]).all() and not x[1].any()
    np.testing.assert_allclose(runs.loss[0], [objective.loss(p) for p in x])
    np.testing.assert_allclose(
        runs.squared_gradient[0], [sum(objective.gradient(p) ** 2) for p in x]
    )
    np.testing.assert_allclose(runs.squared_distance[0], ((x - objective.minimiser) ** 2).sum(1))


@pytest.mark.parametrize("horizon", [0, 2, 200, 202, 10_000])
@pytest.mark.parametrize("order", ["cyclic", "symmetric"])
def test_a_horizon_gets_a_short_grid_that_ends_on_it(horizon, order):
    runs = mb.optimise(P, mb.SGD(0.01), horizon, batch_size=1, order=order)
    assert (runs.epochs[0], runs.epochs[-1]) == (0, horizon)
    assert len(runs.epochs) <= 101 and (np.diff(runs.epochs) > 0).all()
    assert np.isfinite(runs.x).all()


def test_orders_visit_batches_as_defined():
    assert (visited("cyclic", 4) == np.arange(5)).all()
    reshuffled, symmetric = visited("reshuffled", 40), visited("symmetric", 40)[1:]
    for epochs in (reshuffled, symmetric):
        assert (np.sort(epochs) == np.arange(5)).all()
        assert len(np.unique(epochs, axis=0)) > 20
    assert (symmetric[1::2] == symmetric[::2, ::-1]).all()
    assert (np.sort(visited("replacement", 40)) != np.arange(5)).any()


@pytest.mark.parametrize("timing", TIMINGS)
def test_a_balanced_table_holds_the_minimiser_still(timing):
    runs = mb.optimise(
        P, mb.Balanced(0.02, timing, prefill=True), 50, batch_size=1, order="cyclic", x0=1
    )
    assert np.abs(runs.x - 1).max() < 1e-12


@pytest.mark.parametrize(("step", "error"), [(0.02, -0.051393), (0.01, -0.025342)])
def test_plain_splitting_stalls(step, error):
    assert last_x(P, mb.SGD(step), 400) - 1 == pytest.approx(error, abs=5e-7)


@pytest.mark.parametrize(
    ("timing", "ratio"), list(zip(TIMINGS, (0.819153, 0.828584, 0.819250), strict=True))
)
def test_balanced_error_shrinks_at_its_known_ratio(timing, ratio):
    before, after = (last_x(P, mb.Balanced(0.02, timing), epochs) - 1 for epochs in (40, 41))
    assert after / before == pytest.approx(ratio, abs=5e-7)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("timing", TIMINGS)
def test_balancing_reaches_the_minimiser_in_every_order(timing, order):
    x = last_x(P, mb.Balanced(0.02, timing), 200, order=order, runs=20, seed=0)
    assert np.abs(x - 1).max() < 1e-12


@pytest.mark.parametrize("timing", TIMINGS)
def test_balancing_matches_a_naive_table(timing):
    objective = regression(rows=12)
    batches = np.arange(12).reshape(4, 3)
    x, table = np.zeros(3), np.zeros((4, 3))
    for _ in range(3):
        if timing == "anchored":
            table = np.array([objective.gradient(x, rows) for rows in batches])
        frozen = table.mean(axis=0) - table
        for i, rows in enumerate(batches):
            correction = table.mean(axis=0) - table[i] if timing == "running" else frozen[i]
            table[i] = objective.gradient(x, rows)
            x = x - 0.1 * (table[i] + correction)
    np.testing.assert_allclose(last_x(objective, mb.Balanced(0.1, timing), 3, 3), x, rtol=1e-12)


def test_a_short_last_batch_leaves_the_minimiser_in_place():
    objective = regression(rows=11, ridge=0)
    exact = np.linalg.lstsq(objective.features, objective.labels)[0]
    np.testing.assert_allclose(last_x(objective, mb.Balanced(0.1), 1000, 5), exact, rtol=1e-11)


@pytest.mark.parametrize("step", [1e-9, 0.01, 1, 1e3, 1e12])
@pytest.mark.parametrize("rows", [1, 4, 30])
def test_implicit_substep_solves_least_squares(rows, step):
    objective = regression(rows, 10, ridge=0)
    x0 = np.linspace(-1, 1, 10)
    u, s, vt = np.linalg.svd(objective.features, full_matrices=False)
    residuals = objective.features @ x0 - objective.labels
    exact = x0 - (step * s / (rows + step * s**2) * (residuals @ u)) @ vt
    np.testing.assert_allclose(
        last_x(objective, mb.Implicit(step), 1, rows, x0=x0), exact, 0, 1e-12
    )


@pytest.mark.parametrize(("x0", "step"), [(3, 1), (30, 1e6), (300, 1)])
def test_implicit_substep_solves_a_steep_loss(x0, step):
    objective = mb.Objective(lambda x, rows: np.sinh(x), size=1, dimension=1)
    exact = brentq(lambda y: y - x0 + step * np.sinh(y), 0, 20, xtol=1e-300)
    assert last_x(objective, mb.Implicit(step), 1, x0=x0) == pytest.approx(exact, rel=1e-12)


def test_implicit_substep_moves_an_intercept_beside_a_huge_column():
    sizes, labels = np.array([1, 1e8]), np.array([3.0, 1.0])
    objective = mb.LeastSquares(np.array([[1, 1], [1, -1.3]]) * sizes, labels)
    scaled = objective.features / sizes
    exact = np.linalg.solve(2 * np.diag(sizes**-2) + scaled.T @ scaled, labels @ scaled) / sizes
    np.testing.assert_allclose(last_x(objective, mb.Implicit(1), 1, 2), exact, rtol=1e-6)


def test_implicit_substep_at_a_kink_is_solved_or_refused():
    def prox(gradient):
        return last_x(mb.Objective(gradient, size=1, dimension=2), mb.Implicit(1), 1, x0=[0.3, 2])

    row = np.array([3.0, 4.0])  # For |⟨row, x⟩|, it is the projection.
    np.testing.assert_allclose(prox(lambda x, _: np.sign(row @ x) * row), [-0.768, 0.576])
    with pytest.raises(SolverError, match="smooth"):
        prox(lambda x, _: np.sign(x))


def test_a_subclass_whose_gradient_would_be_ignored_is_refused():
    class Clipped(mb.LeastSquares):
        def gradient(self, x, rows):
            return np.clip(super().gradient(x, rows), -1, 1)

    with pytest.raises(TypeError, match="ignore the gradient and loss of Clipped"):
        Clipped([[1.0]], [1.0])


def test_an_unsolved_implicit_substep_is_an_error():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((40, 30)) * np.geomspace(1, 1e-5, 30)
    with pytest.raises(SolverError, match="implicit substep could not be solved"):
        last_x(mb.Logistic(features, rng.random(40) < 0.5), mb.Implicit(1e16), 1, 40)


def test_implicit_substep_follows_the_streaming_equations():
    """One pass over fresh rows is streaming SGD, here at a rate four times past its stability."""
    d, rng = 400, np.random.default_rng(0)
    variances, x_star = np.repeat([0.25, 1.75], d // 2), np.full(d, d**-0.5)
    risks = np.zeros((16, 3))
    for run in risks:
        x = np.zeros(d)
        for k, time in enumerate((1, 1, 6)):
            features = rng.standard_normal((time * d, d)) * np.sqrt(variances)
            labels = features @ x_star + 0.5 * rng.standard_normal(time * d)
            x = last_x(mb.LeastSquares(features, labels), mb.Implicit(4 / d), 1, x0=x)
            run[k] = (0.25 + variances @ (x - x_star) ** 2) / 2
    assert_mean(risks, [0.3255, 0.2621, 0.2134])


def test_ssa2_on_the_full_gradient():
    assert last_x(P, mb.SSA2(0.1), 10, 4) == pytest.approx(0.082276858, abs=5e-10)
    assert abs(last_x(P, mb.SSA2(0.1), 400, 4) - 1) < 1e-12


@pytest.mark.parametrize(
    ("scheme", "errors"), [("euler", (7.855e-4, 4.061e-4)), ("trapezoidal", (-1.505e-4, -3.667e-5))]
)
def test_imex_adam_approaches_its_flow_at_its_order(scheme, errors):
    def flow(t, state):
        x, m, v = state
        g = 2.5 * (x - 1)
        return -m / np.sqrt(v + 1e-8), 10 * (g - m), g * g - v

    exact = solve_ivp(flow, (0, 1), [0, 0, 1], "DOP853", rtol=1e-12, atol=1e-14).y[0, -1]
    assert exact == pytest.approx(0.88837654, abs=5e-9)
    for steps, error in zip((100, 200), errors, strict=True):
        method = mb.IMEXAdam(
            1 / steps, scheme, momentum_rate=10, variance_rate=1, initial_variance=1
        )
        assert last_x(P, method, steps, 4) - exact == pytest.approx(error, rel=4e-4)


def test_imex_adam_defaults_are_adam_without_bias_correction():
    x = m = v = 0.0
    for p, b in [(1, 4), (2, 0), (3, 2), (4, 0)] * 3:
        g = p * (x - b)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x -= 0.01 * m / np.sqrt(v + 1e-8)
    assert last_x(P, mb.IMEXAdam(0.01), 3) == pytest.approx(x, rel=1e-12)


@pytest.mark.parametrize(
    ("mode", "x"),
    [("g", 0.367239072), ("m", 0.661771173), ("c", 0.732863539), ("c-simple", 0.729671603)],
)
def test_bcos_matches_its_reference_values(mode, x):
    assert last_x(P, mb.BCOS(0.1, mode, weight_decay=0.1), 2) == pytest.approx(x, abs=5e-10)


def test_bcos_blocks_share_one_step_size():
    objective = regression()
    x = np.zeros(3)
    v = objective.gradient(x) ** 2
    for _ in range(5):
        g = objective.gradient(x)
        v = 0.9 * v + 0.1 * g**2
        x = x - 0.05 * g / (np.sqrt([v[0], v[1:].mean(), v[1:].mean()]) + 1e-6)
    np.testing.assert_allclose(last_x(objective, mb.BCOS(0.05, "g", blocks=[1, 2]), 5, 11), x)
