"""Pieces that all plots share. matplotlib is imported on first use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel: TypeAlias = "Axes"

# Okabe and Ito's palette, which colour-blind readers can tell apart, without its yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
PANEL_INCHES = (4.2, 3.6)
SHADE = 0.2  # the opacity of a band
_EXPLANATION = "explanation"


class Clock(NamedTuple):
    """The horizontal axis: its label, and the place on it of each time."""

    label: str
    place: Callable[[Floats], Floats] = lambda t: t


IN_T = Clock("t = steps / d")


class Canvas(NamedTuple):
    """The panels that a result draws on, and how the user wants it to look."""

    panels: list[Panel]
    label: str | None  # safe to hand to matplotlib
    style: dict[str, Any]
    # These are for curves in time.
    clock: Clock = IN_T
    quantities: tuple[str, ...] = ()  # one for each panel
    adds_test_rows: bool = False

    def labelled(self, default: str) -> "Canvas":
        return self._replace(label=default if self.label is None else self.label)

    def line(self, panel: Panel, x: Any, y: Any, **look: Any) -> Any:
        """Draw a line with the label, in the user's style or else in `look`. Return its colour."""
        look = {"label": self.label, **look, **self.style}
        return panel.plot(x, y, **look)[0].get_color()


def canvas_of(axes: Any, count: int, label: object, latex: bool, style: dict[str, Any]) -> Canvas:
    """From the arguments of `plot`. A style's `ls` becomes `linestyle`, and so on, as ours are."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    text = _label(label, latex)
    return Canvas(_panels(axes, count), text, normalize_kwargs(style, Line2D))


def count_of(axes: Any) -> int:
    return 0 if axes is None else np.size(np.array(axes, dtype=object))


def _panels(axes: Any, count: int) -> list[Panel]:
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


def literal(text: object) -> str:
    """`text` in a form that matplotlib shows as written, not as mathematics or not at all."""
    return _unhidden(str(text).replace("$", r"\$"))


def _label(label: object, latex: bool) -> str | None:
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


def explain(panel: Panel, meaning: str, line: dict[str, Any] | None = None) -> None:
    """Add a legend entry that says what a style of `line`, or else a shaded band, stands for."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle

    if meaning in panel.get_legend_handles_labels()[1]:
        return
    band = Rectangle((0, 0), 0, 0, color="grey", alpha=2 * SHADE, linewidth=0)
    entry = band if line is None else Line2D([], [], **line)
    entry.set(label=meaning, gid=_EXPLANATION)
    panel.add_artist(entry)


def legend(panel: Panel) -> None:
    """Show a legend, if anything on the panel has a label. What `explain` added comes last."""
    entries = zip(*panel.get_legend_handles_labels(), strict=True)
    last = [artist for artist in panel.get_children() if artist.get_gid() == _EXPLANATION]
    if ordered := sorted(entries, key=lambda entry: entry[0] in last):
        panel.legend(*zip(*ordered, strict=True), frameon=False, fontsize="small")


def star(panel: Panel, x: Any, y: Any, colour: Any = "black") -> None:
    panel.plot(x, y, "*", color=colour, markersize=10)


def colour_bar(panel: Panel, image: Any, label: str) -> None:
    """It is an inset, so that the figure's Axes are still its panels."""
    panel.figure.colorbar(image, panel.inset_axes((1.03, 0, 0.05, 1)), label=label)
