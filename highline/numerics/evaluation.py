"""Calling a user's function of one number on many."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from highline.base import checks
from highline.base.arrays import Array


def on_array(name: str, function: Callable[[Any], Any], points: Array) -> Array:
    """Finite values of the points' own type, whether or not `function` takes arrays."""
    flat = points.ravel()
    with np.errstate(all="ignore"), warnings.catch_warnings():
        # A cast from complex would silently drop half of each point.
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            try:
                values = np.asarray(checks.plain(function(flat.copy())))
                if values.shape != flat.shape:
                    raise TypeError
            except (TypeError, ValueError, AttributeError, IndexError):
                values = np.array(checks.plain([function(point) for point in flat.tolist()]))
            values = values.astype(points.dtype).reshape(points.shape)
        except (ArithmeticError, TypeError, ValueError, np.exceptions.ComplexWarning) as error:
            kind = "complex" if points.dtype.kind == "c" else "real"
            raise ValueError(
                f"{name} must map a {kind} number to a {kind} number, but failed: {error}"
            ) from error
    if not np.isfinite(values).all():
        where = np.argmin(np.isfinite(values))
        raise ValueError(f"{name} must be finite, but is {values.flat[where]} at {flat[where]:.9g}")
    return values
