"""Checks on arguments. Each message names the argument, what arrived and what would work."""

import math
import numbers
import reprlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from highline.arrays import Floats

T = TypeVar("T")


def number(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return `value` as a finite float within the given bounds."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, but got {reprlib.repr(value)}")
    result = float(value)
    if not (
        math.isfinite(result)
        and (above is None or result > above)
        and (at_least is None or result >= at_least)
        and (below is None or result < below)
        and (at_most is None or result <= at_most)
    ):
        bounds = {"above": above, "at least": at_least, "below": below, "at most": at_most}
        wanted = [f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None]
        raise ValueError(f"{name} must be {' and '.join(['finite', *wanted])}, but got {result!r}")
    return result


def integer(name: str, value: object, *, at_least: int = 1) -> int:
    """Return `value` as an int. A whole float, such as 1e6, is accepted."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, but got {reprlib.repr(value)}")
    whole = isinstance(value, numbers.Integral) or float(value).is_integer()
    if not whole or value < at_least:
        raise ValueError(f"{name} must be a whole number, at least {at_least}, but got {value}")
    return int(math.floor(value))  # noqa: RUF046 (NumPy scalars do not floor to an int)


def seed(value: object) -> int:
    """Return the seed given, or a fresh one for `None`, so that every result can be repeated."""
    if value is None:
        return int(np.random.default_rng().integers(2**63))
    return integer("seed", value, at_least=0)


def array(
    name: str, value: object, *, ndim: Collection[int] = (1,), at_least: float | None = None
) -> Floats:
    """Return a private, finite, non-empty, C-ordered float64 copy of `value`."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill or remove them")
    try:
        raw = np.asarray(value)
        if raw.dtype.kind not in "biufO" or (
            raw.dtype.kind == "O" and not all(isinstance(x, numbers.Real) for x in raw.flat)
        ):
            raise TypeError
        result = np.array(raw, dtype=np.float64, order="C")
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be an array of real numbers, but got {reprlib.repr(value)}"
        ) from None
    if result.ndim not in ndim or result.size == 0:
        wanted = " or ".join(f"{n}-dimensional" for n in ndim)
        raise ValueError(f"{name} must be {wanted} and not empty, but has shape {result.shape}")
    good = np.isfinite(result)
    if at_least is not None:
        good &= result >= at_least
    if not good.all():
        where = np.unravel_index(np.argmin(good), result.shape)
        wanted = "finite" if at_least is None else f"finite and at least {at_least:g}"
        entry = f"{name}[{', '.join(map(str, where))}]" if where else "it"
        raise ValueError(f"{name} must be {wanted}, but {entry} is {result[where]}")
    return result


def flag(name: str, value: object) -> bool:
    """Return `value` if it is `True` or `False`."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, but got {reprlib.repr(value)}")
    return bool(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """Return `value` if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}, but got {reprlib.repr(value)}")
    return value


def instance(name: str, value: object, kind: type[T], example: str) -> T:
    """Return `value` if it is a `kind`. `example` shows the user one."""
    if not isinstance(value, kind):
        got = reprlib.repr(value)
        if isinstance(value, type):
            got = f"the class {value.__name__} itself (add parentheses)"
        raise TypeError(f"{name} must be a {kind.__name__}, such as {example}, but got {got}")
    return value


def function(name: str, value: object) -> Callable[..., Any]:
    """Return `value` if it can be called."""
    if not callable(value):
        raise TypeError(f"{name} must be a function, but got {reprlib.repr(value)}")
    return value
