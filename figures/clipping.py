"""Clipping helps when the label noise has heavy tails, and not when it is Gaussian."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, band, key, main

HORIZON, DEGREES = 30, (None, 5, 3, 2.3)


def noisy(dof):
    return hl.Problem(hl.Isotropic(), noise_std=1, noise_dof=dof)


def best(problem, threshold=None):
    """The best constant rate, with or without clipping."""

    def family(gamma):
        rule = hl.Constant(gamma)
        return hl.Clipped(rule, threshold) if threshold else rule

    return hl.tune(problem, family, HORIZON, bounds={"gamma": (0.01, 10)})


def draw(quick):
    """What clipping gains once the rate is tuned, at one variance of the noise."""
    thresholds = np.geomspace(0.1, 10, 2 if quick else 13)
    figure, (gains, curves) = plt.subplots(1, 2, figsize=(WIDTH, 3))
    # SGD's mean risk depends on the noise only through its variance.
    plain = best(noisy(None))
    for dof, colour in zip(DEGREES[-1:] if quick else DEGREES, COLOURS, strict=False):
        ratios = [best(noisy(dof), c).value / plain.value for c in thresholds]
        name = f"Student-t({dof})" if dof else "Gaussian"
        gains.semilogx(thresholds, ratios, color=colour, label=name)
    gains.axhline(1, color="grey", linewidth=0.6)
    gains.set(xlabel="threshold $c$", ylabel="final excess risk, over that of SGD", ylim=0)
    gains.legend(loc="lower center", ncols=2)

    d, runs = (300, 2) if quick else (1000, 50)
    problem, times = noisy(3).at_dimension(d), np.linspace(0, HORIZON, 61)
    rules = {"SGD": plain.rule, "clipped at $c = 0.5$": best(noisy(3), 0.5).rule}
    for (name, rule), colour in zip(rules.items(), ("black", COLOURS[2]), strict=True):
        curves.semilogy(times, hl.predict(problem, rule, times).excess_risk, c=colour, label=name)
        band(
            curves, times, hl.simulate(problem, rule, times, runs=runs, seed=0).excess_risk, colour
        )
    curves.set(xlabel="$t$ = steps / $d$", ylabel="excess risk", title=f"Student-t(3), $d = {d}$")
    curves.set_ylim(0.01, 1)
    curves.legend()
    key(figure, runs, "Every rate is tuned.")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
