"""Contours against eigenvalues on random problems, and against SGD on sampled matrices."""

from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.checks.harness import Check, equations

RANDOM_PROBLEMS = 300
RULES = hl.AdaGradNorm(), hl.Polyak(), hl.LineSearch()


def run() -> Iterator[Check]:
    yield from _random_problems()
    yield from _random_features()
    yield _wishart()


def _random_problem(generator: np.random.Generator) -> hl.Problem:
    kind, delta = generator.integers(3), generator.uniform(0, 2)
    if kind == 0:
        spectrum = hl.PowerLaw(generator.uniform(-2, 0.99))
        delta *= 0.49 * (2 - spectrum.beta)
    elif kind == 1:
        spectrum = hl.MarchenkoPastur(10 ** generator.normal(0, generator.choice([1e-4, 1])))
        delta *= spectrum.ratio < 1
    else:
        decades, count = generator.uniform(0, 12), int(10 ** generator.uniform(0, 4))
        spectrum = hl.Eigenvalues(10 ** generator.uniform(-decades, 0, count))
    noise_std, overlap, init_norm = generator.random(3) * (generator.random(3) < 0.3)
    return hl.Problem(
        spectrum, delta=delta, noise_std=noise_std, overlap=overlap, init_norm=init_norm
    )


def _random_problems(count: int = RANDOM_PROBLEMS) -> Iterator[Check]:
    generator, gaps = np.random.default_rng(0), []
    for k in range(count):
        problem, rule, t = _random_problem(generator), RULES[k % 3], 10 ** generator.uniform(0, 10)
        contour = hl.predict(problem, rule, t, method="contour")
        eigen = hl.predict(problem, rule, t, method="eigen", rtol=1e-10)
        for name in ("excess_risk", "learning_rate", "squared_distance"):
            actual, expected = getattr(contour, name), getattr(eigen, name)
            compared = (expected > 1e-280) & (actual != expected)
            gaps.append(np.abs(actual[compared] / expected[compared] - 1).max(initial=0.0))
    name = f"contour against eigen: largest relative gap on {count} random problems"
    yield Check(name, float(np.max(gaps)), 0.0, 1e-8, relative=False)


def _random_features() -> Iterator[Check]:
    d, j = 400, np.arange(1.0, 1601)
    times = np.array([2, 4, 8, 16, 40, 100, 400, 1200, 4000, 12000, 40000]) / d
    # With the steeper c, a few directions hold the risk, so its mean takes more runs to pin down.
    for alpha, runs in (0.8, 160), (1.4, 1200):
        problem = hl.Problem.random_features(j**-alpha, j**-0.6, d=d)
        rule = hl.Constant(0.25 * d / np.sum(j**-alpha))
        risks = hl.simulate(problem, rule, times, runs=runs, seed=0).risk
        ratios = risks / equations(problem, rule, times).risk
        gaps, name = np.abs(ratios.mean(axis=0) - 1), f"random features, c = j^−{alpha}, d = {d}"
        yield Check(f"{name}: largest gap of the mean risk", gaps.max(), 0.0, 0.05, relative=False)


def _wishart() -> Check:
    generator, d, times = np.random.default_rng(0), 1000, np.linspace(0, 10, 11)
    rule, risks = hl.AdaGradNorm(), []
    for seed in range(10):
        rows, star = generator.standard_normal((2 * d, d)), generator.standard_normal(d)
        problem = hl.Problem.from_arrays(rows.T @ rows / (2 * d), star / np.linalg.norm(star))
        risks.append(hl.simulate(problem, rule, times, runs=5, seed=seed).risk)
    curve = hl.predict(hl.Problem(hl.MarchenkoPastur(0.5)), rule, times, method="contour")
    gap = np.abs(np.concatenate(risks).mean(axis=0) / curve.risk - 1).max()
    name = "Marchenko–Pastur(0.5): largest gap of the mean risk on 10 Wishart matrices, d = 1000"
    return Check(name, float(gap), 0.0, 0.05, relative=False)


def quick() -> Iterator[Check]:
    return _random_problems(30)
