"""SGD, heavy ball, Schedule-Free and DANA on one power law, with real runs on top."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, main

RATE = hl.Constant(1.0)
RULES = {
    "SGD": RATE,
    "heavy ball, $\\Delta = 0.1$": hl.Momentum(RATE, friction=0.1),
    "Schedule-Free": hl.ScheduleFree(RATE),
    "DANA": hl.DANA(RATE),
}


def draw(quick):
    """Four optimisers on one power law."""
    d, runs, last = (200, 2, 30) if quick else (4000, 10, 1000)
    problem = hl.Problem(hl.PowerLaw(0.5), delta=0.7).at_dimension(d, groups=128)
    times, dots = np.geomspace(0.1, last, 300), np.geomspace(0.1, last, 17)
    figure, panel = plt.subplots(figsize=(WIDTH, 3.6))
    for (name, rule), colour in zip(RULES.items(), COLOURS, strict=False):
        curve = hl.predict(problem, rule, times, rtol=1e-4, method="eigen")
        panel.loglog(times, curve.risk, c=colour, label=name)
        risks = hl.simulate(problem, rule, dots, runs=runs, seed=0).risk
        panel.plot(dots, risks.T, "o", color=colour, markersize=2.5)
    panel.set(xlabel="$t$ = steps / $d$", ylabel="risk")
    panel.legend(loc="lower left")
    figure.suptitle(
        rf"$\beta = 0.5$, $\delta = 0.7$, $\gamma = 1$, $d = {d}$. Lines: prediction. "
        f"Dots: each of {runs} runs."
    )
    return figure


if __name__ == "__main__":
    main(draw, __file__)
