"""Pieces that all plots share. matplotlib is imported on first use."""

from typing import TYPE_CHECKING, Any

import numpy as np

from highline.base import checks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart, without its yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
PANEL_INCHES = (4.2, 3.6)
SHADE = 0.2  # the opacity of a band
_EXPLANATION = "explanation"


def panels(axes: Any, count: int) -> list["Axes"]:
    """The user's `count` Axes, or those of a new figure."""
    from matplotlib.axes import Axes

    if axes is None:
        import matplotlib.pyplot as plt

        columns = count if count <= 3 else (count + 1) // 2
        rows = -(-count // columns)
        size = (PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows)
        figure = plt.figure(figsize=size, layout="constrained")
        axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
        for panel in axes:
            panel.set_prop_cycle(color=COLOURS)
    found = list(np.ravel(np.array(axes, dtype=object)))
    if len(found) != count or not all(isinstance(panel, Axes) for panel in found):
        raise ValueError(f"axes must be {count} matplotlib Axes, one a panel, but got {axes!r}")
    return found


def figure_of(panel: "Axes") -> "Figure":
    return panel.figure.figure


def literal(text: object) -> str:
    """`text` in a form that matplotlib shows as written, not as mathematics or not at all."""
    return _unhidden(str(text).replace("$", r"\$"))


def label_of(label: object, latex: bool) -> str | None:
    """A user's label, for matplotlib. Faulty mathematics is refused now, and not at the drawing."""
    if not checks.flag("latex", latex) or label is None:
        return None if label is None else literal(label)
    from matplotlib import cbook, mathtext, rcParams

    if cbook.is_math_text(text := str(label)) and not rcParams["text.usetex"]:
        try:
            mathtext.MathTextParser("path").parse(text)
        except ValueError as error:
            raise ValueError(
                f"label cannot be typeset, so mend it or drop latex=True:{error}"
            ) from None
    return _unhidden(text)


def _unhidden(label: str) -> str:
    """A leading underscore would hide the entry from the legend."""
    return "\N{ZERO WIDTH SPACE}" + label if label.startswith("_") else label


def explain(panel: "Axes", meaning: str, line: dict[str, Any] | None = None) -> None:
    """Add a legend entry that says what a style of `line`, or else a shaded band, stands for."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle

    if meaning in panel.get_legend_handles_labels()[1]:
        return
    band = Rectangle((0, 0), 0, 0, color="grey", alpha=2 * SHADE, linewidth=0)
    entry = band if line is None else Line2D([], [], **line)
    entry.set(label=meaning, gid=_EXPLANATION)
    panel.add_artist(entry)


def legend(panel: "Axes") -> None:
    """Show a legend, if anything on the panel has a label. What `explain` added comes last."""
    entries = zip(*panel.get_legend_handles_labels(), strict=True)
    last = [artist for artist in panel.get_children() if artist.get_gid() == _EXPLANATION]
    if ordered := sorted(entries, key=lambda entry: entry[0] in last):
        panel.legend(*zip(*ordered, strict=True), frameon=False, fontsize="small")


def spelled_out(style: dict[str, Any]) -> dict[str, Any]:
    """`style` with `ls` as `linestyle` and so on, so that it overrides our own choices."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    return normalize_kwargs(style, Line2D)
