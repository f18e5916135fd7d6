"""Drawing maps over the (β, δ) plane."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from highline.base.arrays import Array, Floats
from highline.results import plotting
from highline.results.plotting import Panel

# Greys, so that no colour map can be mistaken for a cell without a value.
MARK_COLOURS = ("0.85", "0.55", "0.15")
BOUNDARIES = {1: "--", 2: "-"}
# A colour scale spans at least this, so that the solver's own error does not look like structure.
LEAST_SPAN = 0.02
# The width of the only cell along an axis.
LONE_WIDTH = 0.1


class Plane:
    """A grid in any order, with δ across and β up. `marked` names the cells without a value."""

    def __init__(self, beta: Floats, delta: Floats, marked: Mapping[str, Array]) -> None:
        (betas, rows), (deltas, columns) = (np.unique(v, return_index=True) for v in (beta, delta))
        self._order = np.ix_(rows, columns)
        self._edges = _edges(deltas), _edges(betas)
        self._marks = {
            name: (mask[self._order], colour)
            for (name, mask), colour in zip(marked.items(), MARK_COLOURS, strict=True)
            if mask.any()
        }

    def draw_exponent(
        self, panel: Panel, values: Floats, t: float, style: Mapping[str, Any]
    ) -> None:
        known = values[np.isfinite(values)]
        look: dict[str, Any] = {"cmap": "viridis"}
        if len(known) and np.ptp(known) < LEAST_SPAN and "norm" not in style:
            centre = known.mean().round(3)
            look |= {"vmin": centre - LEAST_SPAN, "vmax": centre + LEAST_SPAN}
        self._draw(panel, values, f"exponent at t = {t:g}", look | dict(style))

    def draw_gap(self, panel: Panel, values: Floats) -> None:
        reach = np.abs(values).max(where=np.isfinite(values), initial=LEAST_SPAN / 2)
        look = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
        self._draw(panel, values, "measured − theory", look)

    def legend(self, panel: Panel) -> None:
        """Name the boundaries and the marked cells, below `panel`."""
        from matplotlib.patches import Patch
        from matplotlib.transforms import ScaledTranslation

        under_label = ScaledTranslation(0, -0.5, panel.figure.dpi_scale_trans)
        marks = [Patch(color=colour, label=name) for name, (_, colour) in self._marks.items()]
        panel.legend(
            handles=[*panel.lines[-len(BOUNDARIES) :], *marks],
            loc="upper left",
            bbox_to_anchor=(0, 0),
            bbox_transform=panel.transAxes + under_label,
            ncols=2,
            frameon=False,
            fontsize="small",
            borderaxespad=0,
        )

    def _draw(self, panel: Panel, values: Floats, meaning: str, look: dict[str, Any]) -> None:
        from matplotlib.colors import ListedColormap
        from matplotlib.patheffects import withStroke

        for mask, colour in self._marks.values():
            shade = np.where(mask, 0.0, np.nan)
            panel.pcolormesh(*self._edges, shade, cmap=ListedColormap([colour]), rasterized=True)
        if np.isfinite(values).any():
            look = {"rasterized": True} | look
            mesh = panel.pcolormesh(*self._edges, values[self._order], **look)
            plotting.colour_bar(panel, mesh, meaning)
        else:
            box = {"facecolor": "white", "edgecolor": "none"}
            panel.text(
                0.5, 0.5, "no cell has a value", ha="center", transform=panel.transAxes, bbox=box
            )
        across, up = (edges[[0, -1]] for edges in self._edges)
        halo = [withStroke(linewidth=2.2, foreground="white")]
        for total, dashes in BOUNDARIES.items():
            name = f"β + δ = {total}"
            panel.plot(total - up, up, f"k{dashes}", linewidth=1, path_effects=halo, label=name)
        panel.set(xlim=across, ylim=up, xlabel="δ", ylabel="β")


def _edges(centres: Floats) -> Floats:
    """The borders of cells around the sorted `centres`."""
    if len(centres) == 1:
        return np.array([centres[0] - LONE_WIDTH / 2, centres[0] + LONE_WIDTH / 2])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
