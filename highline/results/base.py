"""What every result can do: print, plot, convert and save."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from highline.base.arrays import Array
from highline.base.frozen import Frozen
from highline.results import archive, files, plotting, text
from highline.results.plotting import Canvas

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Result(Frozen):
    """A result. A subclass gives fields, `_summary`, `_table`, `_panels` and `_draw`."""

    _panels: ClassVar[int] = 2
    # Properties that `to_dict` gives along with the fields.
    _derived: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if type(value) is np.ndarray:
                value.setflags(write=False)

    def _summary(self) -> text.Summary:
        """A few sentences and tables for a person to read."""
        raise NotImplementedError

    def _table(self) -> dict[str, Array]:
        """Columns that broadcast against each other, for a CSV file."""
        raise NotImplementedError

    def _draw(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def _panel_count(self, axes: Any) -> int:
        return self._panels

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
        canvas = plotting.canvas_of(axes, self._panel_count(axes), label, latex, style)
        self._draw(canvas)
        return canvas.panels[0].figure.figure

    def to_dict(self) -> dict[str, Any]:
        """Return every field by name, with copies of the arrays."""
        names = (name for name in (*self._fields(), *self._derived) if name[0] != "_")
        return {name: _copied(getattr(self, name)) for name in names}

    def to_frame(self) -> "pd.DataFrame":
        """Return the result as a pandas table, with the columns of its `.csv` file."""
        import pandas as pd

        table = self._table()
        columns = map(np.ravel, np.broadcast_arrays(*table.values()))
        return pd.DataFrame(dict(zip(table, columns, strict=True)), copy=True)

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
