"""The solver against an independent solution of the Volterra equation, adaptive rules included."""

import itertools
import math
from collections.abc import Iterator

import highline as hl
from validation.checks.harness import Check, worst_point
from validation.references import laws, volterra

HORIZON, STEPS, LEVELS = 4.0, 16, 5
# The solver's default promise. The reference must be ten times as good, by its own estimate.
RTOL = 1e-8


def wave(t):
    return 0.8 + 0.5 * math.cos(t)


# Each entry pairs the library's object with the reference's own definition of it.
PROBLEMS = {
    "two eigenvalues": (
        hl.Problem(hl.Eigenvalues([1, 0.25])),
        laws.LeastSquares(laws.Atoms((1, 0.25))),
    ),
    "noisy power law": (
        hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=0.5),
        laws.LeastSquares(laws.PowerLaw(0.2), 1.3, 0.5),
    ),
    "noisy Marchenko–Pastur": (
        hl.Problem(hl.MarchenkoPastur(0.25), noise_std=0.5),
        laws.LeastSquares(laws.MarchenkoPastur(0.25), 0, 0.5),
    ),
}
RULES = {
    "schedule": (hl.Schedule(wave), volterra.schedule(wave)),
    "AdaGrad-Norm": (hl.AdaGradNorm(1.5, 1.2), volterra.adagrad_norm(1.5, 1.2)),
    "RMSprop-Norm": (hl.RMSpropNorm(0.6, 1.2, 0.7), volterra.rmsprop_norm(0.6, 1.2, 0.7)),
    "Polyak": (hl.Polyak(), volterra.steepest_fall(1)),
    "line search": (hl.LineSearch(), volterra.steepest_fall(2)),
}


def run() -> Iterator[Check]:
    errors = []
    for place, (problem, twin) in PROBLEMS.items():
        for name, (rule, twin_rule) in RULES.items():
            reference = volterra.solve(twin, twin_rule, HORIZON, STEPS, LEVELS)
            curve = hl.predict(problem, rule, reference.t)
            errors.append(reference.error)
            yield worst_point(f"{name}, {place}: risk", curve.risk, reference.risk, RTOL)
            if name != "schedule":
                rates = curve.learning_rate, reference.rate
                yield worst_point(f"{name}, {place}: learning rate", *rates, RTOL)
    yield Check("the reference's own error", max(errors), 0.0, RTOL / 10, relative=False)


def quick() -> Iterator[Check]:
    return itertools.islice(run(), 9)
