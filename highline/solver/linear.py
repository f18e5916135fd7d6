"""The equations of `moments.py` for callers in NumPy, with nothing to compile.

They are linear in the moments and the sources, so unit vectors give their matrices.
"""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.base.arrays import Array, Floats
from highline.jit.decorators import copy_function
from highline.jit.fingerprint import references
from highline.solver.moments import add_changes_of_size, moments_on, set_step


def changes(
    triangle: Array,
    nodes: Array,
    sources: ArrayLike,
    slopes: Floats,
    query: Floats,
    pull: tuple[float, float] = (1.0, 0.0),
    noise: tuple[float, float] = (1.0, 0.0),
    h: float = 0.0,
) -> Array:
    """Z′, or its change over one real step of length `h`, with a row for each entry that moves.

    `triangle` has a row for each entry of Z's upper triangle, and the rows broadcast against the
    `nodes` and the `sources`. The other arguments are those of `set_step` and `add_changes`.
    """
    nodes, sources, *z = np.broadcast_arrays(nodes, sources, *triangle)
    k, size, one = len(query), math.isqrt(2 * len(z)), np.ones(1)
    moments = moments_on(one, one, one[: size - k], query, size, np.zeros(k, bool))
    set_step(moments, slopes, np.zeros(k), pull, h, (k, k, size))
    out = [0.0] * (k * (2 * size - k + 1) // 2)
    column: dict[str, Any] = {"nodes": [nodes], "sources": [sources], "constants": z[len(out) :]}
    task = moments._replace(**column), z, out, noise, h > 0, 0, False
    _add_changes(task, k, size, size, (_Matrix(), _Matrix(), _Matrix()))
    return np.array(out)


class _Matrix(dict[tuple[int, int], Array]):
    """Reading an entry gives its value, as in compiled code, so that `+=` leaves it alone."""

    def __getitem__(self, index: tuple[int, int]) -> Array:
        return super().__getitem__(index).copy()


def _on_one_column(helper: Any) -> Any:
    """The helper's Python, in which a pack is one entry of a list, and may be a whole array."""
    used = references(helper.py_func).items()
    callees = {name: _on_one_column(each) for name, each in used if hasattr(each, "py_func")}
    return copy_function(helper.py_func, load=operator.getitem, store=operator.setitem, **callees)


_add_changes = _on_one_column(add_changes_of_size)
