"""Adam's curve against the SciPy curve, and its runs against a NumPy loop."""

import itertools
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.benchmarks.baseline import BETA, DELTA, HORIZON, PROBLEM, RULE, scipy_curve
from validation.benchmarks.harness import Row, best_times

D, STEPS = 4096, 4096
ADAM = hl.optim.Adam(lr=1e-4)


def numpy_adam(values: np.ndarray, star: np.ndarray) -> None:
    generator, roots, error = np.random.default_rng(0), np.sqrt(values), -star
    (beta1, beta2), (u, v) = ADAM.betas, np.zeros((2, D))
    for k in range(1, STEPS + 1):
        g = roots * generator.standard_normal(D)
        g *= g @ error
        u += (1 - beta1) * (g - u)
        v += (1 - beta2) * (g * g - v)
        error -= ADAM.lr / (1 - beta1**k) * u / (np.sqrt(v / (1 - beta2**k)) + ADAM.eps)


def run() -> Iterator[Row]:
    times, offsets = hl.predict(PROBLEM, RULE, HORIZON).t, itertools.count()

    def curve() -> None:
        """No call sees a problem that an earlier one did."""
        law = hl.PowerLaw(BETA + 1e-12 * next(offsets))
        hl.predict(hl.Problem(law, delta=DELTA), hl.Adam(gamma=0.4), 1e6)

    scipy, ours = best_times(lambda: scipy_curve(times), curve)
    yield Row(
        f"`predict`, Adam, β = {BETA}, δ = {DELTA}, t ≤ 1e6",
        ours / scipy,
        "times the SciPy curve",
        f"{ours * 1e3:.1f} ms against {scipy * 1e3:.0f} ms",
        at_most=0.5,
    )

    values, star = np.linspace(0.01, 1, D), np.full(D, D**-0.5)
    problem = hl.Problem.from_arrays(values, star)
    loop, ours = best_times(
        lambda: numpy_adam(values, star),
        lambda: hl.simulate(problem, ADAM, iterations=STEPS, seed=0),
    )
    yield Row(
        "`simulate`, Adam, 4096 distinct eigenvalues",
        loop / ours,
        "times as fast as a NumPy loop",
        f"{1e6 * ours / STEPS:.1f} µs a step, against {1e6 * loop / STEPS:.0f} µs",
        at_least=4,
    )
