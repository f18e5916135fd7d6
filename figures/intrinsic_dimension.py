"""Where the equations stop applying: the exact expectation as Tr K/‖K‖ shrinks."""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, main

RULE = hl.Constant(0.5)
HORIZON = 5


def problem_with(alpha, d):
    """λ_i ∝ i^(−α) with mean 1, and its intrinsic dimension."""
    values = np.arange(1.0, d + 1) ** -alpha
    values /= values.mean()
    return hl.Problem.from_arrays(values, np.full(d, d**-0.5)), values.sum() / values[0]


def both_curves(problem, d):
    """The times, the equations' risk and the exact expectation."""
    t = np.unique(np.geomspace(1, HORIZON * d, 80).round()) / d
    with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):
        limit = hl.predict(problem, RULE, t, method="eigen")  # Seeing it fail is the point.
    return t, limit.risk, hl.predict(problem, RULE, t, method="exact").risk


def draw(quick):
    """The equations against the exact expectation, for λ_i ∝ i^(−α)."""
    d, runs = (100, 20) if quick else (1000, 200)
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 3.3))
    for alpha, colour in zip((0.5, 1, 2), COLOURS, strict=False):
        problem, intrinsic = problem_with(alpha, d)
        t, limit, exact = both_curves(problem, d)
        band = np.quantile(hl.simulate(problem, RULE, t, runs=runs, seed=0).risk, (0.05, 0.95), 0)
        left.fill_between(t, *band, color=colour, alpha=0.2, linewidth=0)
        left.loglog(t, exact, color=colour, label=f"α = {alpha}, Tr K/‖K‖ = {intrinsic:.3g}")
        left.plot(t, limit, "k--", linewidth=0.8)
    left.set(xlabel="t = steps / d", ylabel="risk", ylim=(1e-4, 2))
    left.set_title(f"d = {d}; solid: exact mean; dashed: equations;\nbands: 90% of {runs} runs")
    left.legend(loc="lower left")

    for size, marker in zip((100,) if quick else (100, 1000, 10_000), "osx", strict=False):
        points = []
        for alpha in np.linspace(0, 2, 5 if quick else 17):
            problem, intrinsic = problem_with(alpha, size)
            _, limit, exact = both_curves(problem, size)
            points.append((intrinsic, np.abs(exact / limit - 1).max()))
        look = {"color": "black", "markersize": 4, "fillstyle": "none", "markeredgewidth": 0.7}
        right.loglog(*zip(*points, strict=True), marker, label=f"d = {size}", **look)
    right.set(xlabel="intrinsic dimension Tr K/‖K‖", ylabel="largest |exact / equations − 1|")
    right.set_title(f"α from 0 to 2, t ≤ {HORIZON}")
    right.legend(loc="upper right")
    figure.suptitle(f"λᵢ ∝ i^(−α) with mean 1, constant γ = {RULE.gamma}, no noise")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
