"""The plateau of a two-layer network, and how its length grows with d."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, band, main

LAW = hl.Problem(hl.Isotropic(), hl.TwoLayer(2, [1, 1]), init_norm=0.5)
RULE = hl.Constant(1.5)
SIZES = {"400": 400, "10⁵": 10**5, "10⁸": 10**8}


def draw(quick):
    """Specialisation of two erf units."""
    times, starts = np.arange(0.0, 181, 2), 5 if quick else 40
    figure, (risks, overlaps) = plt.subplots(1, 2, figsize=(WIDTH, 2.8))
    for (name, d), colour in zip(SIZES.items(), COLOURS, strict=False):
        curve = hl.predict(LAW.at_dimension(d), RULE, times, starts=starts)
        risks.semilogy(times, curve.risk, color=colour, label=f"d = {name}")
        band(risks, times, curve.starts["risk"], colour, alpha=0.2)
    runs = hl.simulate(LAW, RULE, times, d=400, starts=starts, seed=0)
    risks.plot(times[::3], np.median(runs.risk, axis=0)[::3], "k.", ms=4, label="SGD at d = 400")
    risks.set(xlabel="t = steps / d", ylabel="risk", ylim=(1e-5, 1))
    risks.set_title(f"Median and middle 90% of {starts} starts")
    risks.legend(loc="lower left")

    overlaps.set_title("One start, at d = 10⁸")
    for unit, style in enumerate(("-", "--")):
        for teacher, colour in enumerate(COLOURS[3:5]):
            label = f"unit {unit + 1}, teacher {teacher + 1}"
            overlaps.plot(times, curve.overlaps[:, unit, teacher], style, color=colour, label=label)
    overlaps.set(xlabel="t = steps / d", ylabel="overlap")
    overlaps.legend(loc="upper left")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
