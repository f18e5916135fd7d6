"""What every result can do: print, plot, convert and save."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from highline.base.arrays import Array
from highline.base.frozen import Frozen
from highline.results import archive, files, plotting, text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Result(Frozen):
    """A result. A subclass gives fields, `_summary`, `_table`, `_panels` and `_draw`."""

    _panels: ClassVar[int] = 2

    def __post_init__(self) -> None:
        self._set(**self._fields())

    def _summary(self) -> str:
        """A few lines for a person to read."""
        raise NotImplementedError

    def _table(self) -> dict[str, Array]:
        """Columns of equal length, for a CSV file."""
        raise NotImplementedError

    def _draw(self, axes: list["Axes"], label: str | None, style: dict[str, Any]) -> None:
        """Draw on one Axes for each panel. `label` is safe to hand to matplotlib."""
        raise NotImplementedError

    def _axes(self, axes: Any) -> list["Axes"]:
        return plotting.panels(axes, self._panels)

    def __repr__(self) -> str:
        return text.printable(self._summary())

    def plot(
        self, axes: Any = None, *, label: str | None = None, latex: bool = False, **style: Any
    ) -> "Figure":
        """Draw the result, and return the figure.

        Args:
            axes: One Axes for each panel. Pass `figure.axes` to lay one result over another.
            label: The legend entry, shown exactly as written.
            latex: Whether to typeset the parts of `label` between dollar signs as mathematics.
            **style: Passed to matplotlib, as in `color="black"`.
        """
        label, panels = plotting.label_of(label, latex), self._axes(axes)
        self._draw(panels, label, plotting.spelled_out(style))
        return plotting.figure_of(panels[0])

    def to_dict(self) -> dict[str, Any]:
        """Return every field by name, with copies of the arrays."""
        return {name: _copied(value) for name, value in self._fields().items() if name[0] != "_"}

    def to_frame(self) -> "pd.DataFrame":
        """Return the result as a pandas table, with the columns of its `.csv` file."""
        import pandas as pd

        return pd.DataFrame(self._table(), copy=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz`, which `highline.load` reads back whole, or a `.csv` of the table."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".npz", ".csv"):
            raise ValueError(f"path must end in .npz or .csv, but got {os.fspath(path)!r}")
        with files.replacing(path) as stream:
            if suffix == ".npz":
                archive.write(stream, self)
            else:
                files.write_csv(stream, self.to_frame())


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that `.save` wrote to a `.npz` file. Nothing is unpickled.

    Raises:
        ValueError: The file is damaged, is not a result, or has a newer format.
    """
    result = archive.read(path)
    if not isinstance(result, Result):
        raise ValueError(f"{os.fspath(path)} does not hold a highline result")
    return result


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _copied(item) for name, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value
