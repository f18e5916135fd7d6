"""The paper's figure 2: line search falls far behind Polyak when eigenvalues are spread out."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import WIDTH, band, key, main, shades

D, TAILS = 400, (3.5, 4, 5.5, 7.5)


def eigenvalues(d, s):
    """λ_i ∝ (i/(d + 1))^(−2/s), with mean 1. The smaller s is, the heavier the tail."""
    values = (np.arange(1, d + 1) / (d + 1)) ** (-2 / s)
    return values / values.mean()


def draw(quick):
    """Line search against Polyak, without noise."""
    runs, t = 5 if quick else 200, 60 * np.linspace(0, 1, 61) ** 2
    figure, (risks, rates) = plt.subplots(1, 2, figsize=(WIDTH, 3.2))
    rates.axhspan(1, 2, color="0.92", linewidth=0)
    for s, colour in zip(TAILS, shades(len(TAILS)), strict=True):
        values = eigenvalues(D, s)
        problem = hl.Problem.from_arrays(values, np.full(D, D**-0.5))
        unit = values.min() / np.mean(values**2)
        for rule, dashes, label in (hl.LineSearch(), "-", f"$s$ = {s}"), (hl.Polyak(), "--", None):
            curve = hl.predict(problem, rule, t, method="eigen")
            sample = hl.simulate(problem, rule, t, runs=runs, seed=0)
            band(risks, t, sample.risk, colour)
            risks.semilogy(t, curve.risk, dashes, color=colour, label=label)
            band(rates, t, sample.learning_rate / unit, colour, alpha=0.2)
            rates.plot(t, curve.learning_rate / unit, dashes, color=colour)
    risks.set(xlabel="time $t$ = steps / $d$", ylabel="risk")
    rates.set(xlabel="time $t$ = steps / $d$", ylabel=r"learning rate $γ\,m_2 / λ_\min$")
    risks.plot([], [], "k-", label="line search")
    risks.plot([], [], "k--", label="Polyak")
    figure.legend(loc="outside upper center", ncols=6, columnspacing=1.4)
    key(figure, runs, f"$d$ = {D}. Grey: from 1 to 2.")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
