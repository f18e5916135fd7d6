"""Python functions that a cached kernel can call."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.jit.decorators import inlined
from highline.jit.plugins import call

_PLUG_IN = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 4, ctypes.c_double)


class Line(NamedTuple):
    """A kernel writes a function's arguments into `values`, and `ask` puts its results there."""

    address: int  # 0 if there is no function
    values: Floats  # The last one counts the calls that have not been answered.


class Callback:
    """Keeps a function of `size` floats alive for its `line`. It may return as many."""

    def __init__(self, function: Callable[..., Sequence[float]] | None, size: int) -> None:
        values, errors = np.zeros(size + 1), list[BaseException]()

        def answer(*_: Any) -> float:
            try:
                results = function(*values[:size].tolist()) if function and not errors else ()
                values[: len(results) or size] = results or math.nan
            except BaseException as error:  # It cannot cross the kernel, so it waits here.
                errors.append(error)
                values[:size] = math.nan
            values[size] -= 1
            return 0.0

        self._errors, self._pointer = errors, _PLUG_IN(answer) if function else None
        address = self._pointer and ctypes.cast(self._pointer, ctypes.c_void_p).value
        self.line = Line(address or 0, values)

    def raise_failure(self) -> None:
        if self._errors:
            raise self._errors[0]
        if self.line.values[-1]:
            raise KeyboardInterrupt  # Only a signal can strike outside the `try`.


@inlined
def ask(line: Line) -> None:
    line.values[len(line.values) - 1] += 1
    call(line.address, line.values, line.values, line.values, line.values, 0.0)
