"""Optimal schedules against closed forms, reference optima and tuned named schedules."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.special import wrightomega

import highline as hl
from validation.checks.harness import Check

NOISE = 0.5
_J = np.arange(1.0, 801)
# Optima from a separate implementation, with piecewise constant rates extrapolated in their number.
REFERENCES = {
    "β = 0.2, δ = 0.3": (
        hl.Problem(hl.PowerLaw(0.2), delta=0.3, noise_std=NOISE),
        {10: 2.1120e-2, 1e4: 2.536e-5, 1e8: 2.499e-9},
    ),
    "β = 0.2, δ = 1.3": (
        hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=NOISE),
        {10: 1.7595e-1, 1e4: 2.7237e-3, 1e8: 2.3976e-5},
    ),
    "random features": (
        hl.Problem.random_features(_J**-0.8, _J**-0.6, d=200, noise_std=NOISE),
        {10: 1.6926e-2, 1e4: 2.605e-5},
    ),
}


def run() -> Iterator[Check]:
    white = hl.Problem(hl.Isotropic(), noise_std=NOISE)
    for t in 10, 1e4, 1e8:
        exact = NOISE**2 / wrightomega(t + NOISE**2 + 2 * math.log(NOISE)) / 2
        yield Check(f"K = I, T = {t:g}: the closed form", _optimum(white, t), exact, 0.01)
    for name, (problem, optima) in REFERENCES.items():
        for t, optimum in optima.items():
            yield Check(f"{name}, T = {t:g}: the reference", _optimum(problem, t), optimum, 0.01)

    # With κ = 1/2, the optimum tends to the risk of gradient flow at the stability threshold.
    flow = 0.8 * math.gamma(0.5) / 2**1.5 * (4.5 * 1e12) ** -0.5
    hard = REFERENCES["β = 0.2, δ = 1.3"][0]
    yield Check("β = 0.2, δ = 1.3, T = 1e12: the long-time law", _optimum(hard, 1e12), flow, 0.01)

    for name in "β = 0.2, δ = 0.3", "β = 0.2, δ = 1.3":
        problem, t = REFERENCES[name][0], 100
        for shape, more in (
            (hl.Cosine, {"floor": (0, 0.5)}),
            (hl.Linear, {"floor": (0, 0.5)}),
            (hl.WarmupStableDecay, {"cooldown": (1, t)}),
        ):
            family = functools.partial(_named, shape, t)
            with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):
                rival = hl.tune(problem, family, t, bounds={"peak": (0.01, 10)} | more).value
            share = _optimum(problem, t) / rival
            title = f"{name}, T = {t}: the optimum over a tuned {shape.__name__} is below 1"
            yield Check(title, share, 0.0, 1.0, relative=False)


@functools.cache
def _optimum(problem: hl.Problem, t: float) -> float:
    method = "contour" if problem.dimension else "auto"  # The references are for the limit.
    return hl.optimal_schedule(problem, t, max_rate=math.inf, method=method).value


def _named(shape, t, peak, **settings):
    return hl.Scaled(hl.Constant(peak), shape(t, **settings))


def quick() -> Iterator[Check]:
    return itertools.islice(run(), 2)
