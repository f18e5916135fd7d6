"""Progress bars that stay out of the way of short calls."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self

QUIET_SECONDS = 0.5
_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"

Observer = Callable[[str, float], None]
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextlib.contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """Send the progress of this thread's calls to `observer(title, share)`, and show no bar.

    The observer may raise, which ends the call.
    """
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


class Progress:
    """A bar from 0 to `total` on standard error, safe to advance from any thread.

    With `show=None` it appears on a terminal or in a notebook, once the call has proved long.
    """

    def __init__(self, total: float, title: str, show: bool | None) -> None:
        if show is not None and not isinstance(show, bool):
            raise TypeError(f"progress must be True, False or None, but got {show!r}")
        self._total, self._title, self._done = total, title, 0.0
        self._observer = _observer.get()
        self._shown, self._is_forced = bool(self._observer) or show is not False, bool(show)
        self._due = time.monotonic() + (0 if show else QUIET_SECONDS)
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, amount: float) -> None:
        if not self._shown:
            return
        with self._lock:
            self._done = min(self._done + amount, self._total)
            if self._observer:
                self._observer(self._title, self._done / (self._total or 1))
            elif self._bar is None and time.monotonic() >= self._due:
                self._open()
            if self._bar is not None and self._total > 0:
                self._bar.update(int(1000 * self._done / self._total) - self._bar.n)

    def _open(self) -> None:
        self._shown = self._is_forced or is_watched()
        if self._shown:
            from tqdm import tqdm

            self._bar = tqdm(total=1000, desc=self._title, bar_format=_FORMAT, leave=False)

    def reach(self, done: float) -> None:
        """Advance to `done`, unless the bar is already past it."""
        self.advance(max(done - self._done, 0.0))

    def __enter__(self) -> Self:
        if self._observer or self._is_forced:
            self.advance(0)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._shown = False
            if self._bar is not None:
                self._bar.close()


def is_watched() -> bool:
    """Whether standard error goes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
