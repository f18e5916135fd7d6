"""Checking that the fields of an object from a file have their declared types and shapes."""

import dataclasses
import re
import types
import typing
from collections.abc import Iterator
from typing import Any

import numpy as np

from highline.base.arrays import Array, Booleans, Floats, Integers, Strings
from highline.base.frozen import Frozen, UserCode

_ELEMENTS = {
    Array: np.generic,
    Booleans: np.bool_,
    Floats: np.float64,
    Integers: np.int64,
    Strings: np.str_,
}


def require_consistent(value: Frozen) -> None:
    """Raise `ValueError` unless each field fits its annotation, and the class's `_shapes`."""
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        if not (_has_type(item, field.type) or (item is None and value._may_lack(field.name))):
            got = f"hold {item.dtype}" if isinstance(item, np.ndarray) else f"be {item!r:.60}"
            raise ValueError(f"the {field.name} of its {type(value).__name__} cannot {got}")

    lengths: dict[str, tuple[int, str]] = {}
    for name, shape, pattern in _declared_shapes(value):
        axes = pattern.removeprefix("...").split()
        last = shape[-len(axes) :] if pattern.startswith("...") else shape
        fault = f"the {name} of its {type(value).__name__} has shape {shape}"
        if len(last) != len(axes) or 0 in shape:
            raise ValueError(f"{fault}, but needs entries along the axes ({pattern})")
        for axis, length in zip(axes, last, strict=True):
            first = (int(axis), f"the axes ({pattern})") if axis.isdigit() else (length, name)
            wanted, source = lengths.setdefault(axis, first)
            if length != wanted:
                raise ValueError(f"{fault}, which does not fit {source}")


def _has_type(item: Any, annotation: Any) -> bool:
    """An annotation that a file cannot be held to, such as a `Callable`, takes anything."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in _ELEMENTS:
        return isinstance(item, np.ndarray) and np.issubdtype(item.dtype, _ELEMENTS[annotation])
    if origin in (types.UnionType, typing.Union):
        return any(_has_type(item, option) for option in arguments)
    if origin is dict:
        return isinstance(item, dict) and all(_has_type(v, arguments[1]) for v in item.values())
    if origin is tuple:
        if not isinstance(item, tuple):
            return False
        kinds = arguments[:1] * len(item) if arguments[-1] is ... else arguments
        return len(kinds) == len(item) and all(map(_has_type, item, kinds))
    if annotation in (bool, int, float, str, types.NoneType):
        return type(item) is annotation or (annotation is float and type(item) is int)
    if isinstance(annotation, type) and issubclass(annotation, Frozen):
        return isinstance(item, annotation | UserCode)
    return True


def _declared_shapes(value: Frozen) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """The name, the shape and the declared axes of each array that `_shapes` mentions."""
    for names, pattern in re.findall(r"([^;:]+): ([^;]+)", value._shapes):
        for name in names.split():
            found: Any = value
            for key in name.split("."):
                # What stands for a user's own class has no attributes, and so nothing to check.
                found = None if isinstance(found, UserCode) else getattr(found, key)
            for item in found.values() if isinstance(found, dict) else [found]:
                if isinstance(item, int | tuple):
                    yield name, (item if isinstance(item, int) else len(item),), pattern
                elif item is not None:
                    yield name, np.shape(item), pattern
