"""Whether a user's function is linear, found by calling it on symbols.

Numbers could not show it: a clip may lie beyond all that are tried, or act only at some steps.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

MOST_PATHS = 64


class _Symbol(NDArrayOperatorsMixin):
    """A linear form in the unknowns, or else a coefficient, which may have any value."""

    def __init__(self, choose: Callable[[], bool] | None = None) -> None:
        self._choose = choose  # Only a coefficient may decide a branch.

    def __bool__(self) -> bool:
        if not self._choose:
            raise TypeError("a branch on an unknown is not linear")
        return self._choose()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> "_Symbol":
        forms = [isinstance(x, _Symbol) and not x._choose for x in inputs]
        if not any(forms):
            return self
        if not (
            (
                ufunc in (np.add, np.subtract, np.negative, np.positive)
                and all(map(_is_form, inputs))
            )
            or (ufunc is np.multiply and not all(forms))
            or (ufunc is np.divide and not forms[1])
        ):
            raise TypeError(f"{ufunc.__name__} is not linear here")
        return _Symbol()


def _is_form(value: Any) -> bool:
    return not value._choose if isinstance(value, _Symbol) else bool(value == 0)


def is_linear(function: Callable[[Any, Any], Iterable[Any]]) -> bool:
    """Whether `function(unknown, coefficient)` gives only linear forms, on every branch."""
    path: list[bool] = []
    depth = 0

    def choose() -> bool:
        nonlocal depth
        if (depth := depth + 1) > MOST_PATHS:
            raise RecursionError
        if depth > len(path):
            path.append(False)
        return path[depth - 1]

    for _ in range(MOST_PATHS):
        depth = 0
        try:
            if not all(map(_is_form, function(_Symbol(), _Symbol(choose)))):
                return False
        except Exception:  # Whatever symbols cannot follow is left to real runs.
            return False
        while path and path[-1]:
            path.pop()
        if not path:
            return True
        path[-1] = True
    return False
