"""Tuples that a kernel reads by address, so that it can take any number of them as one array."""

from typing import Any

import numba
import numpy as np
from numba import extending
from numba.core.registry import cpu_target

from highline.base.arrays import Array
from highline.jit.decorators import kernel

_types: dict[Any, Any] = {}
_sizes: dict[int, int] = {}  # in bytes, by the identity of one of those types, whose hash is slow


def type_of(value: Any) -> Any:
    """`numba.typeof`, which takes milliseconds for a tuple of many arrays, remembered."""

    def outline(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            return part.dtype, part.ndim, part.flags.num
        return (type(part), *map(outline, part)) if isinstance(part, tuple) else type(part)

    if (key := outline(value)) not in _types:
        _types[key] = numba.typeof(value)
    return _types[key]


def in_memory(tuples: list[Any]) -> Array:
    """A row of bytes for each of `tuples`, as compiled code holds it. They must have one type.

    The rows point into the tuples' arrays, which the caller must keep alive.
    """
    (kind,) = {id(kind): kind for kind in map(type_of, tuples)}.values()
    if id(kind) not in _sizes:
        context = cpu_target.target_context
        _sizes[id(kind)] = context.get_abi_sizeof(context.get_value_type(kind))
    table = np.zeros((len(tuples), _sizes[id(kind)]), np.uint8)
    for row, each in zip(table, tuples, strict=True):
        _store(each, row)
    return table


@extending.intrinsic  # type: ignore[untyped-decorator]
def read_like(_context: Any, example: Any, row: Any) -> Any:
    """In compiled code, the tuple in this row of the table, which has the type of `example`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        data = context.make_array(row)(context, builder, values[1]).data
        return builder.load(builder.bitcast(data, values[0].type.as_pointer()))

    return example(example, row), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def _write(_context: Any, value: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        data = context.make_array(row)(context, builder, values[1]).data
        builder.store(values[0], builder.bitcast(data, values[0].type.as_pointer()))

    return numba.types.none(value, row), generate


@kernel
def _store(value: Any, row: Array) -> None:
    _write(value, row)
