"""The package's exceptions and warnings."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

# A risk above this counts as infinite.
DIVERGED = 1e300

_is_muted = ContextVar("is_muted", default=False)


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
    """A result was computed as asked, but it may not describe real SGD."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's program that called into the package."""
    if _is_muted.get():
        return
    level = 2
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("highline."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Drop the package's warnings. Unlike `warnings.catch_warnings`, it spares other threads."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)
