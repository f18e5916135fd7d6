"""From a file, as people really save it, to a pandas table. Importing this imports pandas.

A file gives the numbers that its author meant, or a one-line error that names the cause.
"""

from typing import Any

from highline.tables import formats
from highline.tables.source import opened


def read_table(path: Any, **flags: Any) -> Any:
    """The table in a file of any format. The `flags` are those of `Source`, and `note`.

    Columns have the header's names, or else their positions. The index is the line or the row in
    the file, and has that word for a name. In a text file or a sheet, each cell that holds a number
    is one, and the rest are text, which is "" if the cell is empty.
    """
    with opened(path, **flags) as source:
        return formats.choose(formats.members(source), source.member)
