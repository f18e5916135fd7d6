"""Doubling the batch does what halving the rate does, in fewer steps."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, band, key, main


def draw(quick):
    """A batch ramp against a decay of the rate."""
    problem = hl.Problem.scaling_law(
        1000, eigenvalue_exponent=1.2, target_exponent=0.4, noise_std=2
    )
    ramp = np.repeat([32, 64, 128, 256], [1000, 500, 250, 125])
    recipes = {
        "the rate halves": (hl.optim.SGD(0.4, schedule=lambda k: 0.5 ** (k // 1000)), 32),
        "the batch doubles": (hl.optim.SGD(0.4), ramp),
        "neither": (hl.optim.SGD(0.4), 32),
    }
    runs, budgets = 5 if quick else 30, np.arange(4096, 128_001, 256)
    figure, panels = plt.subplots(1, 2, figsize=(WIDTH, 2.8), sharey=True)
    for (name, (rule, sizes)), colour in zip(recipes.items(), COLOURS, strict=False):
        curve = hl.predict(problem, rule, samples=budgets, batch_size=sizes)
        real = hl.simulate(problem, rule, samples=budgets, batch_size=sizes, runs=runs, seed=0)
        for panel, clock in zip(panels, (curve.samples, curve.iterations), strict=True):
            band(panel, clock, real.excess_risk, colour, alpha=0.2)
            panel.semilogy(
                clock,
                curve.excess_risk,
                color=colour,
                label=name,
                ls="--" if sizes is ramp else "-",
            )
    panels[0].set(xlabel="samples", ylabel="excess risk", xticks=range(0, 128_001, 32_000))
    panels[1].set_xlabel("steps")
    panels[0].legend(loc="lower left")
    key(figure, runs)
    return figure


if __name__ == "__main__":
    main(draw, __file__)
