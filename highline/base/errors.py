"""The package's exceptions and warnings."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

# A risk above this counts as infinite.
DIVERGED = 1e300

_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)


class SolverError(RuntimeError):
    """A solve could not reach the accuracy that was asked for.

    Attributes:
        time: The time up to which the solution was good.
    """

    def __init__(self, message: str, time: float = 0.0) -> None:
        super().__init__(message)
        self.time = time


class DivergenceWarning(RuntimeWarning):
    """The risk blew up. The result holds `inf` from its `diverged_at` on."""


class ValidityWarning(RuntimeWarning):
    """A result needs care, as when a forced method is out of its range or a part of it is NaN."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's program that called into the package."""
    if (withheld := _withheld.get()) is not None:
        withheld.append(message)
        return
    level = 2
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("highline."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextlib.contextmanager
def muted() -> Iterator[list[str]]:
    """Gather the package's warnings unshown. Unlike `catch_warnings`, it spares other threads."""
    withheld: list[str] = []
    token = _withheld.set(withheld)
    try:
        yield withheld
    finally:
        _withheld.reset(token)
