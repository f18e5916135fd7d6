"""Checks on arguments. Each message names the argument, what arrived and what would work."""

import math
import numbers
import reprlib
import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from highline.base import limits
from highline.base.arrays import EPSILON, Floats, Integers

T = TypeVar("T")

# Estimates of time and memory multiply a few counts, and the product must still fit in a float.
LARGEST_COUNT = 1e70
# Every whole number up to this is exact as a float.
LARGEST_EXACT = 2**53
# The spacing at 1 of the narrow floats, coarsest first, under the names that all libraries use.
_PRECISIONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}


def plain(value: Any) -> Any:
    """`value` with each PyTorch tensor in it as an array, or as a number if it has no axes.

    Every number that comes from a user goes through here, and the checks below do that themselves.
    """
    if "torch" not in sys.modules:
        return value
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if not hasattr(value, "requires_grad"):
        return value
    if value.ndim == 0:
        return value.item()
    # NumPy has no bfloat16.
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)


def precision_of(given: Any) -> float:
    """The rounding in the coarsest type of float in a user's array, tensor, frame or list."""
    while isinstance(given, list | tuple) and given:
        given = given[0]
    kinds = [given.dtype] if hasattr(given, "dtype") else getattr(given, "dtypes", ())
    names = " ".join(str(getattr(kind, "name", kind)).lower() for kind in set(kinds))
    return next((spacing for name, spacing in _PRECISIONS.items() if name in names), EPSILON)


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
    result = value if type(value) is float else _as_float(_real(name, value, "real"))
    if not (
        math.isfinite(result)
        and (above is None or result > above)
        and (at_least is None or result >= at_least)
        and (below is None or result < below)
        and (at_most is None or result <= at_most)
    ):
        bounds = {"above": above, "at least": at_least, "below": below, "at most": at_most}
        wanted = [f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None]
        raise ValueError(
            f"{name} must be {' and '.join(['finite', *wanted])}, but got {_shown(value, result)}"
        )
    return result


def integer(name: str, value: object, *, at_least: int = 1, at_most: float = LARGEST_COUNT) -> int:
    """Return `value` as an int, with all its digits. A whole float, such as 1e6, is accepted."""
    real = _real(name, value, "whole")
    if not (-math.inf < real < math.inf and real == int(real) >= at_least):
        raise ValueError(
            f"{name} must be a whole number, at least {at_least}, but got {_shown(real, real)}"
        )
    if int(real) > at_most:
        raise ValueError(f"{name} must be at most {at_most:g}, but got {_shown(real, real)}")
    return int(real)


def seed(value: object) -> int:
    """Return the seed given, or a fresh one for `None`, so that every result can be repeated."""
    if value is None:
        return int(np.random.default_rng().integers(2**63))
    return integer("seed", value, at_least=0, at_most=math.inf)


def array(
    name: str,
    value: object,
    *,
    ndim: Collection[int] = (1,),
    at_least: float | None = None,
    bytes_each: float = 10,
) -> Floats:
    """Return a private, finite, non-empty, C-ordered float64 copy of `value`.

    `bytes_each` is the memory that the caller will need for each entry, this copy included.
    """
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill or remove them")
    if isinstance(value, range):  # It takes no memory, until NumPy makes a list of it.
        count = _as_float((value.stop - value.start) // value.step)
        limits.require_memory(50 * count, f"the {count:.3g} entries of {name}")
    try:
        raw = np.asarray(plain(value))
        if raw.dtype.kind not in "biufO" or (
            raw.dtype.kind == "O" and not all(isinstance(x, numbers.Real) for x in raw.flat)
        ):
            raise TypeError
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be an array of real numbers, but got {reprlib.repr(value)}"
        ) from None
    limits.require_memory(bytes_each * raw.size, f"the {raw.size} entries of {name}")
    if raw.dtype.kind == "O":
        result = np.fromiter(map(_as_float, raw.flat), np.float64, raw.size).reshape(raw.shape)
    else:
        result = np.array(raw, dtype=np.float64, order="C")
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
        got = _shown(raw[where], result[where])
        raise ValueError(f"{name} must be {wanted}, but {entry} is {got}")
    return result


def flag(name: str, value: object) -> bool:
    """Return `value` if it is `True` or `False`."""
    if not isinstance(plain(value), bool | np.bool_):
        raise TypeError(f"{name} must be True or False, but got {reprlib.repr(value)}")
    return bool(value)


def integers(name: str, value: object, *, at_least: int = 1, bytes_each: float = 30) -> Integers:
    """Return one whole number, or a sequence of them, as an array. None is ever rounded."""
    value = plain(value)
    floats = array(name, value, ndim=(0, 1), at_least=at_least, bytes_each=bytes_each)
    # The bound is tested on what was given, because as a float 2**53 + 1 is 2**53.
    given = np.asarray(value)
    bad = (floats % 1 != 0) | (floats > LARGEST_EXACT) | isinstance(value, bool)
    if floats.max() == LARGEST_EXACT:
        given = np.asarray(value, dtype=object)
        bad |= given > LARGEST_EXACT
    if bad.any():
        got = given.flat[np.argmax(bad)]
        raise ValueError(f"{name} must be whole numbers, at most 2**53, but got {got}")
    return floats.astype(np.int64)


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


# Checked fields of a `Frozen` class. Any other is `Annotated[kind, check]`, with one of the
# functions above or your own: `Annotated[str, partial(checks.choice, options=MODES)]`.
Positive: TypeAlias = Annotated[float, partial(number, above=0)]
NonNegative: TypeAlias = Annotated[float, partial(number, at_least=0)]
BelowOne: TypeAlias = Annotated[float, partial(number, at_least=0, below=1)]
Count: TypeAlias = Annotated[int, integer]
Flag: TypeAlias = Annotated[bool, flag]
Vector: TypeAlias = Annotated[Floats, array]
Function: TypeAlias = Annotated[Callable[..., Any], function]


def _real(name: str, value: object, kind: str) -> Any:
    if type(value) is int:  # The test for an abstract type is slow.
        return value
    if isinstance(value := plain(value), np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a {kind} number, but got {reprlib.repr(value)}")
    return value


def _as_float(value: Any) -> float:
    """Like `float`, but an integer that is too large for one becomes infinite."""
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _shown(given: object, usual: object) -> str:
    """`usual` as text, unless `given` is an integer too long to print or to be a float."""
    if isinstance(given, int) and abs(given) > LARGEST_COUNT:
        return f"about {'-' * (given < 0)}10**{math.log10(abs(given)):.0f}"
    return str(usual)
