"""The measured compute-optimal exponents over the (α, β) plane, with the phase boundaries."""

import functools
import itertools
import math

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patheffects import withStroke

import highline as hl
from figures.common import WIDTH, main

TOP, KNEE = 1.2, 1 - math.sqrt(0.5)
BOUNDARIES = [
    ([0, 0.5], [0.5, 0]),
    ([0, TOP], [0.5, 0.5]),
    ([0.5, 0.5], [0, TOP]),
    ([0.5, TOP], [0.5, TOP]),
    ([0.25, 0.25], [0.5, TOP]),
    ([KNEE, KNEE], [0.5, TOP]),
]
NAMES = {"Ia": (0.85, 0.25), "Ib": (0.35, 0.35), "Ic": (0.12, 0.85), "II": (1, 0.7)}
NAMES |= {"III": (0.7, 1), "IVa": (0.4, 0.85), "IVb": (0.27, 1.24)}


def family(alpha, beta, d):
    return hl.Problem.scaling_law(
        d, eigenvalue_exponent=2 * alpha, target_exponent=beta, latent_dimension=4 * d
    )


def sgd(problem):
    return hl.Constant(hl.asymptotics(problem, hl.Constant(0)).stability_threshold / 5)


def draw(quick):
    """Compute-optimal exponents."""
    cells, d = (4, 1e4) if quick else (24, 1e12)
    edges = np.linspace(0, TOP, cells + 1)
    maps = np.full((3, cells, cells), np.nan)
    for (i, beta), (j, alpha) in itertools.product(enumerate(edges[1:] - edges[1] / 2), repeat=2):
        if alpha + beta > 0.51:
            found = hl.compute_optimal(functools.partial(family, alpha, beta), sgd, d=[0.8 * d, d])
            gap = found.theory_risk_exponent - found.risk_exponent
            maps[:, i, j] = -found.risk_exponent, found.dimension_exponent, gap

    figure, panels = plt.subplots(1, 3, figsize=(WIDTH, 3.1), sharey=True)
    reach = np.nanmax(np.abs(maps[2]))
    looks = {
        "ρ, where risk ∝ compute$^{-ρ}$": {},
        "ξ, where best $d$ ∝ compute$^ξ$": {},
        "ρ − theory": {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach},
    }
    halo = [withStroke(linewidth=2, foreground="white")]
    for panel, values, (title, look) in zip(panels, maps, looks.items(), strict=True):
        mesh = panel.pcolormesh(edges, edges, values, **look)
        figure.colorbar(mesh, location="bottom", label=title)
        for line in BOUNDARIES:
            panel.plot(*line, "k", linewidth=0.6)
        for name, place in NAMES.items():
            panel.text(*place, name, ha="center", va="center", size=8, path_effects=halo)
        panel.set(xlabel="α", aspect=1)
    panels[0].set_ylabel("β")
    figure.suptitle(f"SGD at a fifth of its stability threshold, v = 4d: slopes at d = {d:g}")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
