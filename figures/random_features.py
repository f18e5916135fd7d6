"""Risk against compute for power-law random features, across the number of features."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, main

SIMULATED, PREDICTED_ONLY = (100, 200, 400, 800), (3200, 12800)


def draw(quick):
    """Risk against compute for random features."""
    runs, simulated, steps_per_feature = (2, SIMULATED[:2], 30) if quick else (20, SIMULATED, 300)
    figure, panels = plt.subplots(1, 2, figsize=(WIDTH, 3.3), sharey=True)
    for d, colour in zip(SIMULATED + PREDICTED_ONLY, COLOURS, strict=False):
        j = np.arange(1.0, 4 * d + 1)
        variances = j**-0.8
        problem = hl.Problem.random_features(variances, j**-0.6, d=d)
        # In the usual units, the second has η = 1 and b₀ = 50 at every d.
        rules = hl.Constant(0.25 * d / variances.sum()), hl.AdaGradNorm(eta=1, b=50 / d)
        for panel, rule in zip(panels, rules, strict=True):
            curve = hl.predict(problem, rule, np.geomspace(1 / d, 3000, 200), method="contour")
            panel.loglog(curve.t * d**2, curve.risk, color=colour, label=f"$d$ = {d}")
            if d in simulated:
                times = np.unique(np.geomspace(1, steps_per_feature * d, 14).round()) / d
                risks = hl.simulate(problem, rule, times, runs=runs, seed=0).risk
                mean, spread = risks.mean(axis=0), risks.std(axis=0, ddof=1)
                style = {"color": colour, "markersize": 2.5, "elinewidth": 0.7}
                panel.errorbar(times * d**2, mean, spread, fmt="o", **style)
    panels[0].set(title=r"constant rate $0.25\,d/\Sigma c_j$", ylabel="risk")
    panels[1].set_title(r"AdaGrad-Norm, $\eta = 1$, $b = 50/d$")
    for panel in panels:
        panel.set_xlabel(r"compute = steps $\times$ $d$")
    panels[0].legend(loc="lower left")
    figure.suptitle(
        r"$c_j = j^{-0.8}$, $\tau_j = j^{-0.6}$, $v = 4d$. Lines: prediction. "
        rf"Dots: mean $\pm$ standard deviation of {runs} runs."
    )
    return figure


if __name__ == "__main__":
    main(draw, __file__)
