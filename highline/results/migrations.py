"""Bringing what an earlier release saved up to date. No class knows about old files.

A migration takes the fields of one saved object, whose own parts are already loaded, and returns
those of today's class. Every file passes through it, so it must leave new fields as they are. Add
one when a field is renamed, removed or changes its meaning, with a file from before the change in
tests/fixtures/saved. A new class needs none, nor does a new field whose default suits old files.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from highline.problem import data

Fields: TypeAlias = dict[str, Any]


def _comparison(fields: Fields) -> Fields:
    """Release 1 saved only the tolerances. An error of twice those is surely caught."""
    if fields.get("_resolution") is not None:
        return fields
    widest = max(map(np.max, fields["tolerance"].values()))
    remedy = "compare its prediction and simulation again, to learn what would settle it"
    return fields | {"_resolution": math.expm1(min(2 * widest, 700.0)), "_remedy": remedy}


def _problem(fields: Fields) -> Fields:
    """Release 2 took the weak directions of half-precision features for rounding."""
    old = fields["spectrum"]
    if not isinstance(old, data.Data) or old.precision <= data.SINGLE_PRECISION:
        return fields
    test = None if old.test_labels is None else (old.test_features, old.test_labels.T)
    rows = data.from_data(old.features.astype(np.float32), old.labels.T, old.x0, test)
    return fields | {"spectrum": rows, "noise_std": rows.residual_std}


# Today's name of each class that was once saved under another.
RENAMED: dict[str, str] = {}
# By today's name of the class.
MIGRATIONS: dict[str, Callable[[Fields], Fields]] = {
    "Comparison": _comparison,
    "Problem": _problem,
}
