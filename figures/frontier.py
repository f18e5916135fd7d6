"""A compute-optimal frontier of power-law random features, with real runs on top."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, main

RULE = hl.optim.SGD(lr=0.1)


def family(d):
    return hl.Problem.scaling_law(
        d, eigenvalue_exponent=1.4, target_exponent=0.6, latent_dimension=4 * d
    )


def draw(quick):
    """A compute-optimal frontier."""
    runs, simulated = (2, 2) if quick else (30, 5)
    frontier = hl.compute_optimal(family, RULE, d=50 * 2 ** np.arange(10))
    figure, panels = plt.subplots(1, 2, figsize=(WIDTH, 3.3), width_ratios=(3, 2))
    frontier.plot(panels, label="frontier")
    for d, best in zip(frontier.d[:simulated], frontier.iterations, strict=False):
        steps = np.unique(np.round(best * 3.0 ** np.arange(-3, 4)))
        risks = hl.simulate(family(d), RULE, iterations=steps, runs=runs, seed=0).risk
        label = f"mean ± s.d. of {runs} runs" if d == frontier.d[0] else None
        style = {"color": COLOURS[1], "markersize": 2, "elinewidth": 0.6, "label": label}
        panels[0].errorbar(steps * d, risks.mean(0), risks.std(0, ddof=1), fmt="o", **style)
    panels[0].legend(loc="lower left")
    figure.suptitle(
        f"SGD with a step size of 0.1. α = 0.7, β = 0.6, v = 4d: phase {frontier.phase}, with the "
        f"slopes {frontier.theory_risk_exponent:.3f} and {frontier.theory_dimension_exponent:.3f}."
    )
    return figure


if __name__ == "__main__":
    main(draw, __file__)
