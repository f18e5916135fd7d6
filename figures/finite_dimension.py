"""What a finite d does to a power law, below β + δ = 2 and above it."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, main

BETA = 0.2


def draw(quick):
    """Power laws at finite d."""
    rule, t = hl.AdaGradNorm(), np.geomspace(0.1, 1e13, 60 if quick else 400)
    powers = (2, 3) if quick else (2, 3, 4)
    figure, panels = plt.subplots(1, 3, figsize=(WIDTH, 2.9), sharex=True)
    for panel, (delta, noise), limits in zip(
        panels, ((1.3, 0), (1.3, 1), (2.0, 0)), ((1e-7, 3), (1e-7, 3), (1e-4, 1e3)), strict=True
    ):
        law = hl.Problem(hl.PowerLaw(BETA), delta=delta, noise_std=noise)
        laws = hl.asymptotics(law, rule)
        for power, colour in zip(powers, COLOURS, strict=False):
            finite = law.at_dimension(10**power)
            risk = hl.predict(finite, rule, t, method="eigen").excess_risk
            panel.loglog(t, np.maximum(risk, 1e-300), color=colour, label=f"d = $10^{power}$")
            if BETA + delta < 2:
                crossover = laws.crossover_time(10**power)
                height = hl.predict(finite, rule, [crossover], method="eigen").excess_risk
                panel.plot(crossover, height, "o", color=colour, markersize=4)
        if BETA + delta < 2:
            panel.plot(t, hl.predict(law, rule, t).excess_risk, "k--", linewidth=0.9, label="d = ∞")
        title = f"β + δ = {BETA + delta:g}, " + (f"ω = {noise}" if noise else "no noise")
        panel.set(title=title, xlabel="t = steps / d", ylim=limits, xticks=[1, 1e4, 1e8, 1e12])
    panels[0].set_ylabel("excess risk")
    panels[0].plot([], [], "ko", markersize=4, label="crossover_time(d)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(f"AdaGrad-Norm, η = b = 1, β = {BETA}: predicted curves")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
