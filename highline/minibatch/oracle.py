"""How a method asks an objective for a batch's gradient and loss.

A ready-made objective becomes `Rows`, which compiled code reads. Any objective can also be
asked as it is, and the method that asks it then runs as NumPy.
"""

import math
import reprlib
import time
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats, Integers
from highline.jit.decorators import in_python, jit, vectorised
from highline.minibatch.objectives import FiniteSum, Objective, row_loss, row_slope
from highline.minibatch.twins import dot

Oracle: TypeAlias = Any

# Rough costs, for refusing work that cannot finish and for cutting the rest into slices.
SECONDS_PER_ROW = 1e-8
SECONDS_PER_ENTRY = 5e-10
SECONDS_PER_PYTHON_STEP = 1e-5


class Rows(NamedTuple):
    features: Floats
    labels: Floats
    ridge: float
    logistic: bool


def _python_gradient(objective: Any, rows: Integers, weight: float, x: Floats, out: Floats) -> None:
    if objective.gradient is None:
        raise ValueError("this method needs the objective's gradient, but it is None")
    out[:] = _returned("gradient", objective.gradient(x.copy(), rows.copy()), x.shape)
    out *= weight


def _python_loss(objective: Any, rows: Integers, x: Floats) -> float:
    if objective.loss is None:
        return math.nan
    return float(_returned("loss", objective.loss(x.copy(), rows.copy()), ()))


def _returned(name: str, value: object, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(checks.plain(value))
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must return real numbers, but returned {reprlib.repr(value)}")
    if array.shape != shape and not array.size == math.prod(shape) == 1:
        wanted = f"an array of shape {shape}" if shape else "one number"
        raise ValueError(
            f"{name} must return {wanted}, the mean over the rows that it is given, but "
            f"returned shape {array.shape}"
        )
    return array.reshape(shape)


def require_finite(name: str, values: Floats, rows: Integers) -> None:
    """Tell a faulty objective from a divergent step, while they can still be told apart."""
    if (bad := values[~np.isfinite(values)]).size:
        where = reprlib.repr(rows.tolist())
        raise ValueError(f"{name} must be finite at x0, but got {bad[0]} on the rows {where}")


def oracle_of(objective: FiniteSum) -> Oracle:
    if isinstance(objective, Objective):
        return objective
    return Rows(objective.features, objective.labels, objective.ridge, objective._is_logistic)


def seconds_per_batch(objective: object, batch_size: int, x: Floats) -> float:
    """Roughly what one batch's gradient and update cost. A user's function is timed at `x`."""
    if not isinstance(objective, Objective):
        return (batch_size + 2) * (SECONDS_PER_ROW + SECONDS_PER_ENTRY * len(x))
    function: Any = objective.gradient or objective.loss
    times = []
    # The first call may compile or load something.
    for _ in range(2):
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            function(x.copy(), np.arange(batch_size))
        times.append(time.perf_counter() - start)
    return min(times) + SECONDS_PER_PYTHON_STEP


@jit
def _slope(data: Rows, row: int, score: float) -> float:
    return float(row_slope(data.logistic, score, data.labels[row]))


@in_python(_python_gradient)
@vectorised
def mean_gradient(data: Oracle, rows: Integers, weight: float, x: Floats, out: Floats) -> None:
    """Set `out` to `weight` times the gradient of the mean loss over `rows`."""
    features, share = data.features, weight / len(rows)
    for j in range(len(x)):
        out[j] = weight * data.ridge * x[j]
    # Four rows at a time share their loads of x and out, and overlap their chains of additions.
    grouped = len(rows) - len(rows) % 4
    for k in range(0, grouped, 4):
        a, b = features[rows[k]], features[rows[k + 1]]
        c, d = features[rows[k + 2]], features[rows[k + 3]]
        p = q = r = s = 0.0
        for j in range(len(x)):
            p += a[j] * x[j]
            q += b[j] * x[j]
            r += c[j] * x[j]
            s += d[j] * x[j]
        p, q = _slope(data, rows[k], p), _slope(data, rows[k + 1], q)
        r, s = _slope(data, rows[k + 2], r), _slope(data, rows[k + 3], s)
        for j in range(len(x)):
            out[j] += share * (p * a[j] + q * b[j] + r * c[j] + s * d[j])
    for k in range(grouped, len(rows)):
        a = features[rows[k]]
        p = share * _slope(data, rows[k], dot(a, x))
        for j in range(len(x)):
            out[j] += p * a[j]


@in_python(_python_loss)
@jit
def mean_loss(data: Oracle, rows: Integers, x: Floats) -> float:
    """The mean loss over `rows`."""
    total = 0.0
    for k in range(len(rows)):
        total += row_loss(data.logistic, dot(data.features[rows[k]], x), data.labels[rows[k]])
    return float(total / len(rows) + (data.ridge * dot(x, x) / 2 if data.ridge else 0.0))
