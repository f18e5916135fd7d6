"""Functions with arrays of their own, in Python or compiled, that a cached kernel can call."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.jit.addresses import in_memory, type_of
from highline.jit.decorators import inlined
from highline.jit.members import members_of
from highline.jit.plugins import call, compile_plugin

# It has a plug-in's signature, but ignores the arguments.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_double)
_WITH_VALUES = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)


class Callback(NamedTuple):
    """A kernel writes a function's arguments into `values`, and `ask` puts its results there."""

    address: int  # 0 if there is no function
    values: Floats


NO_CALLBACK = Callback(0, np.zeros(0))


class Server:
    """Answers for a function of `size` floats, which may return as many, while it is kept alive.

    An exception cannot cross a kernel, so it waits in `errors`, and the kernel gets NaN.
    """

    def __init__(self, function: Callable[..., Sequence[float]] | None, size: int) -> None:
        self.errors: list[BaseException] = []
        self.callback = Callback(0, np.zeros(size))
        if function:
            answers = _answers(function, self.callback.values, self.errors)
            next(answers)
            self._entry = _ENTRY(answers.__next__)
            address = ctypes.cast(self._entry, ctypes.c_void_p).value or 0
            self.callback = self.callback._replace(address=address)


class CompiledServer(Server):
    """A plug-in that reads the named tuple `arrays` from its first argument, as the type ARRAYS.

    A kernel that calls it knows neither its code nor that type, so it is compiled only if used.
    """

    def __init__(self, template: Callable[..., float], arrays: Any) -> None:
        kind = type_of(arrays)
        if (key := (template, id(kind))) not in _addresses:  # A type's own hash is slow.
            _addresses[key] = compile_plugin(template, members_of(arrays, []), {}, ARRAYS=kind)
        self.errors, self.arrays = [], arrays
        self.callback = Callback(_addresses[key], in_memory([arrays])[0].view(float))

    def ask(self) -> None:
        """Call it from Python, if it reads no other argument."""
        _WITH_VALUES(self.callback.address)(self.callback.values.ctypes.data)


_addresses: dict[tuple[Any, Any], int] = {}


def _answers(
    function: Callable[..., Sequence[float]], values: Floats, errors: list[BaseException]
) -> Iterator[float]:
    """Unlike a function, a generator starts inside its `try`, so that catches even Ctrl-C."""
    try:
        while True:
            yield 0.0
            results = function(*values.tolist())
            values[: len(results)] = results
    except GeneratorExit:
        return
    except BaseException as error:
        errors.append(error)
    while True:
        values[:] = math.nan
        yield 0.0


@inlined
def ask(callback: Callback) -> None:
    values = callback.values
    call(callback.address, values, values, values, values, 0.0)
