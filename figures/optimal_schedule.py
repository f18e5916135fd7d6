"""The optimal schedule on each side of β + δ = 1, beside the best named ones."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import WIDTH, main


def draw(quick):
    """Optimal schedules."""
    horizon = 100 if quick else 1e4
    t = np.union1d(np.geomspace(0.1, horizon, 200), np.linspace(0.1, horizon, 400))
    figure, panels = plt.subplots(2, 2, figsize=(WIDTH, 4.8))
    for (rates, risks), delta, scale in zip(panels.T, (0.3, 1.3), ("log", "linear"), strict=True):
        problem = hl.Problem(hl.PowerLaw(0.2), delta=delta, noise_std=0.5)
        best = hl.optimal_schedule(problem, horizon)
        for name, known in ({"optimal": best.prediction} | best.rivals).items():
            curve, width = hl.predict(problem, known.rule, t), 2 if name == "optimal" else 1
            rates.plot(t, curve.learning_rate, linewidth=width)
            label = f"{name}: {curve.excess_risk[-1] / best.value:.2f}"
            risks.semilogy(t, curve.excess_risk, linewidth=width, label=label)
        rates.set(title=f"β + δ = {0.2 + delta:g}", xscale=scale, yscale=scale)
        if scale == "log":
            rates.set_ylim(bottom=best.prediction.learning_rate[-1] / 3)
        risks.set(xlabel="t = steps / d", xscale=scale, ylim=(best.value / 20, 4))
        risks.legend(title="final risk over the optimum", title_fontsize=8, loc="lower left")
    panels[0, 0].set_ylabel("learning rate")
    panels[1, 0].set_ylabel("excess risk")
    figure.suptitle("β = 0.2, ω = 0.5. No rate is above 0.9 of the stability threshold.")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
