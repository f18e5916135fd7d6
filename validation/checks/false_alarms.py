"""How often `compare` rejects a true prediction, and how often it lets a wrong one pass.

Each setting is simulated once. Its comparisons draw their runs from that pool, so each of them sees
independent runs, although two comparisons may share some.
"""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import highline as hl
from validation.checks.harness import Check, samples

MOST_ALARMS, MOST_MISSES = 0.002, 0.05
POOL, SIZES, TIMES = 1000, (1, 5, 30), 33
# The comparisons for each setting and size: with the true curve, and with each wrong one.
TRUE, WRONG = 250, 30

ISOTROPIC, NOISY = hl.Problem(hl.Isotropic()), hl.Problem(hl.Isotropic(), noise_std=1)
CLEAN = hl.Problem(hl.Eigenvalues([1, 0.25]))
TWO = hl.Problem(hl.Eigenvalues([1.75, 0.25]), noise_std=0.5)
SPIKED = hl.Problem(hl.Eigenvalues([10, 0.5], multiplicities=[1, 19]), noise_std=0.5)


class Setting(NamedTuple):
    law: hl.Problem
    d: int
    rule: hl.Rule
    horizon: float
    method: str = "eigen"

    def drawn(self, seed: int) -> tuple[hl.Prediction, hl.Simulation]:
        problem, t = self.law.at_dimension(self.d), np.linspace(0, self.horizon, TIMES)
        # Some settings are chosen because the equations' conditions fail in them.
        with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):
            truth = hl.predict(problem, self.rule, t, method=self.method)
        return truth, hl.simulate(problem, self.rule, t, runs=POOL, seed=seed)


def drop(t):
    return 1.0 if t < 2.5 else 0.1


FAMILIES = {
    "ordinary settings": (
        Setting(NOISY, 256, hl.AdaGradNorm(), 8),
        Setting(TWO, 100, hl.Polyak(), 5),
        Setting(TWO, 128, hl.DoG(0.1), 5),
        Setting(TWO, 64, hl.Constant(0.8), 5, "exact"),
        Setting(hl.Problem(hl.Isotropic(), hl.Logistic()), 128, hl.AdaGradNorm(), 8),
        Setting(TWO, 200, hl.Momentum(hl.Constant(0.5)), 5),
    ),
    "b²d of 6 to 41": (
        Setting(NOISY, 256, hl.AdaGradNorm(b=0.15), 4),
        Setting(NOISY, 256, hl.AdaGradNorm(0.3, b=0.2), 1),
        Setting(ISOTROPIC, 256, hl.AdaGradNorm(b=0.4), 4),
    ),
    "intrinsic dimensions of 5 to 29": (
        Setting(TWO, 8, hl.Constant(0.8), 10, "exact"),
        Setting(SPIKED, 100, hl.Constant(0.5), 5),
        Setting(NOISY, 16, hl.AdaGradNorm(0.7), 10),
        Setting(SPIKED, 300, hl.AdaGradNorm(), 5),
    ),
    "a jump that was not declared": (
        Setting(NOISY, 255, hl.Schedule(drop), 5),
        Setting(TWO, 128, hl.Scaled(hl.AdaGradNorm(), drop), 5),
        Setting(NOISY, 21, hl.Schedule(drop), 5),
    ),
    "long decays": (
        Setting(ISOTROPIC, 64, hl.Constant(1), 300),
        Setting(CLEAN, 128, hl.LineSearch(), 60),
        Setting(CLEAN, 128, hl.AdaGradNorm(), 60),
        Setting(ISOTROPIC, 16, hl.Constant(1), 300, "exact"),
    ),
}


def share(name: str, events: list[bool], expected: float, allowed: float) -> Check:
    title = f"{name}: {sum(events)} of {len(events)}"
    return Check(title, float(np.mean(events)), expected, allowed, relative=False)


def scaled(truth: hl.Prediction, factor: np.ndarray) -> hl.Prediction:
    return dataclasses.replace(truth, excess_risk=truth.excess_risk * factor)


def passed_off(truth: hl.Prediction, sample: hl.Simulation) -> Iterator[bool]:
    """Whether curves agree that are off by just over `rtol`, at only the time hardest to test.

    `rtol` is the least at which the true curve is not inconclusive.
    """
    true = hl.compare(truth, sample)
    hardest = np.arange(TIMES) == true.tolerance["excess_risk"].argmax()
    rtol = min(true.resolution, 1e100)
    for factor in 1 + 1.01 * rtol, 1 / (1 + 1.01 * rtol):
        wrong = scaled(truth, np.where(hardest, factor, 1.0))
        yield hl.compare(wrong, sample, rtol=rtol).verdict == "agrees"


def family(name: str, settings: tuple[Setting, ...], seed: int) -> Iterator[Check]:
    alarms, misses, caught = [], [], []
    for k, setting in enumerate(settings):
        truth, pool = setting.drawn(100 * seed + k)
        has_bands = hl.compare(truth, pool).fluctuations is not None
        for size in SIZES if has_bands else SIZES[1:]:
            alarms += [not hl.compare(truth, s).agrees for s in samples(pool, size, TRUE)]
            misses += [m for s in samples(pool, size, WRONG) for m in passed_off(truth, s)]
        if name == "long decays" and has_bands:
            for error in 0.05, -0.05:
                wrong = scaled(truth, (truth.excess_risk / truth.excess_risk[0]) ** error)
                caught += [not hl.compare(wrong, s).agrees for s in samples(pool, 30, WRONG)]
    yield share(f"{name}: false alarms", alarms, 0.0, MOST_ALARMS)
    yield share(f"{name}: curves off by just over rtol that agree", misses, 0.0, MOST_MISSES)
    if caught:
        yield share(f"{name}: 30 runs catch a decay 5% too fast or slow", caught, 1.0, MOST_MISSES)


def power() -> Iterator[Check]:
    """The error sets in smoothly by t = 4, since a jump in a curve is much easier to catch."""
    truth, pool = Setting(NOISY, 1024, hl.AdaGradNorm(), 16).drawn(seed=1000)
    onset = np.sin(np.pi / 2 * np.minimum(truth.t / 4, 1)) ** 2
    for size, error, least in (5, 0.1, 0.75), (30, 0.05, 0.9):
        for signed in error, -error:
            tail = truth.excess_risk * (1 + signed * onset)
            formula = hl.Prediction.from_arrays(truth.t, excess_risk=tail)
            caught = [not hl.compare(formula, s).agrees for s in samples(pool, size, TRUE)]
            title = f"{size} runs at d = 1024 catch a tail that is off by {signed:+.0%}"
            yield share(title, caught, 1.0, 1 - least)


def run() -> Iterator[Check]:
    yield from power()
    for seed, (name, settings) in enumerate(FAMILIES.items()):
        yield from family(name, settings, seed)


def quick() -> Iterator[Check]:
    return family("one ordinary setting", FAMILIES["ordinary settings"][:1], seed=0)
