"""The paper's figure 5: line search on two eigenvalues, 1 and λ₂."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import WIDTH, band, key, main, shades

D, SECONDS = 400, (0.1, 0.25, 0.5, 0.75)


def ratio_of_modes(result):
    """D₂/D₁. The eigenspaces are equally large."""
    return result.statistics["slow"] / result.statistics["fast"]


def draw(quick):
    """Line search on two eigenvalues: the risk, the modes' ratio and the rate."""
    runs, t = 5 if quick else 30, np.linspace(0, 20, 201)
    figure, panels = plt.subplots(1, 3, figsize=(WIDTH, 2.9))
    readings = lambda r: r.risk, ratio_of_modes, lambda r: r.learning_rate
    for second, colour in zip(SECONDS, shades(len(SECONDS)), strict=True):
        problem = hl.Problem(hl.Eigenvalues([1, second])).at_dimension(D)
        # Each of these lines is 1 at one eigenvalue and 0 at the other.
        modes = {
            "fast": lambda x, second=second: (x - second) / (1 - second),
            "slow": lambda x, second=second: (1 - x) / (1 - second),
        }
        curve = hl.predict(problem, hl.LineSearch(), t, statistics=modes, method="eigen")
        sample = hl.simulate(problem, hl.LineSearch(), t, runs=runs, seed=0, statistics=modes)
        for panel, read in zip(panels, readings, strict=True):
            band(panel, t, read(sample), colour)
            panel.plot(t, read(curve), color=colour, label=f"$λ_2$ = {second}")
        limit = hl.predict(problem, hl.LineSearch(), [1e6], method="eigen").learning_rate[0]
        panels[2].axhline(limit, color=colour, linestyle=":", linewidth=1)
    panels[0].set(ylabel="risk", yscale="log")
    panels[1].set(ylabel="ratio of the modes, $D_2 / D_1$", yscale="log")
    panels[2].set(ylabel="learning rate $γ$")
    for panel in panels:
        panel.set_xlabel("time $t$ = steps / $d$")
    figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=len(SECONDS))
    key(figure, runs, f"$d$ = {D}. Dotted: the limit of $γ$.")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
