"""The idealised Polyak step and line search, beside the versions that see only the sample."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, band, key, main

BLUE, ORANGE = COLOURS[:2]
RULES = {
    "Polyak, idealised": (hl.Polyak(), BLUE, "-"),
    "Polyak, sampled": (hl.StochasticPolyak(), BLUE, "--"),
    "line search, idealised": (hl.LineSearch(), ORANGE, "-"),
    "line search, sampled (Armijo)": (hl.Armijo(max_rate=6.4), ORANGE, "--"),
}


def draw(quick):
    """The sampled rates stay constant, which helps without noise and hurts with it."""
    d, runs, last = (1000, 2, 3) if quick else (2000, 20, 200)
    times = np.geomspace(0.1, last, 60)
    figure, panels = plt.subplots(2, 2, figsize=(WIDTH, 4.6), sharex=True, sharey="row")
    for noise, (risks, rates) in zip((0, 0.3), panels.T, strict=True):
        law = hl.Problem(hl.PowerLaw(0.2), delta=0.5, noise_std=noise)
        problem = law.at_dimension(d, groups=64)
        for name, (rule, colour, dashes) in RULES.items():
            curve = hl.predict(problem, rule, times)
            sample = hl.simulate(problem, rule, times, runs=runs, seed=0)
            for panel, quantity in (risks, "excess_risk"), (rates, "learning_rate"):
                panel.loglog(times, getattr(curve, quantity), dashes, color=colour, label=name)
                band(panel, times, getattr(sample, quantity), colour, alpha=0.2)
        risks.set_title(rf"label noise $\omega = {noise}$")
        rates.set_xlabel("$t$ = steps / $d$")
    panels[0, 0].set_ylabel("excess risk")
    panels[1, 0].set_ylabel(r"learning rate $\gamma$")
    panels[1, 0].legend(loc="lower left")
    key(figure, runs, rf"$\beta = 0.2$, $\delta = 0.5$, $d = {d}$.")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
