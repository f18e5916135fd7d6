"""Mini-batch Metropolis–Hastings against its exact law, and against the tempered posterior."""

import itertools
import warnings

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

from figures.common import COLOURS, WIDTH, main
from highline import ValidityWarning
from highline import minibatch as mb

DATA = np.array([-2, -1, 0, 0.5, 1, 4])
CHAINS = 4


def exact_density(theta, batch_size, c):
    """A Gaussian at each batch's mean, weighted by how well that batch can be fitted."""
    batches = np.array(list(itertools.combinations(DATA, batch_size)))
    weights = np.exp(-c * batches.var(axis=1) / 2)
    return norm.pdf(theta[:, None], batches.mean(axis=1), c**-0.5) @ weights / weights.sum()


def draw(quick):
    """MHBT against its exact law."""
    target = mb.LeastSquares(np.ones((len(DATA), 1)), DATA)
    draws = 5000 if quick else 500_000
    figure, panels = plt.subplots(1, 2, figsize=(WIDTH, 3.1))
    for panel, (size, c) in zip(panels, ((2, 2), (5, 0.2)), strict=True):
        reach = 3.5 * np.sqrt(1 / c + 0.6)
        edges, theta = np.linspace(-reach, reach, 36), np.linspace(-reach, reach, 300)
        tempered = norm.pdf(theta, DATA.mean(), c**-0.5)
        panel.plot(theta, exact_density(theta, size, c), color="black", label="exact law")
        panel.plot(theta, tempered, "--", color="grey", label="tempered posterior")
        samplers = {
            "MHBT, random walk": mb.MHBT(2 / np.sqrt(c), effective_size=c),
            "RSGLD": mb.RSGLD(0.5, effective_size=c),
        }
        for (label, sampler), marker, colour in zip(samplers.items(), "ox", COLOURS, strict=False):
            with warnings.catch_warnings(action="ignore", category=ValidityWarning):
                chains = mb.sample(
                    target, sampler, draws, batch_size=size, burn_in=1000, runs=CHAINS, seed=0
                )
            density = np.histogram(chains.draws, edges)[0] / chains.draws.size / np.diff(edges)
            middles = (edges[1:] + edges[:-1]) / 2
            panel.plot(middles, density, marker, color=colour, mfc="none", ms=4.5, label=label)
        panel.set(title=f"$m$ = {size}, $c$ = {c}", xlabel=r"$\theta$", ylabel="density")
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=4,
        title=f"marks: histograms of {CHAINS} chains of {draws:,} draws",
    )
    return figure


if __name__ == "__main__":
    main(draw, __file__)
