"""Work in the background, where only the latest request matters."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any

from highline.base.errors import muted
from highline.base.progress import observed_by
from highline.explorer.work import REFUSALS

Post = Callable[[Callable[[], None]], Any]
# Threads take turns at Python, so a job that gives way sleeps this long at each heartbeat.
PAUSE = 0.02
THREAD_NAME = "highline explorer"


@dataclasses.dataclass
class Job:
    """`work` yields results for `done`, which also gets the warnings. `failed` gets a reason."""

    work: Callable[["Job"], Iterable[Any]]
    done: Callable[[Any, list[str]], None]
    failed: Callable[[str], None]
    title: str = ""  # of the progress bar that `share` follows
    delay: float = 0.0
    gives_way_to: "Lane | None" = None
    share: float = 0.0
    started: float = dataclasses.field(default_factory=time.monotonic)
    cancelled: threading.Event = dataclasses.field(default_factory=threading.Event)

    def heartbeat(self, title: str | None = None, share: float = 0.0) -> None:
        if self.gives_way_to and self.gives_way_to.job:
            time.sleep(PAUSE)
        if self.cancelled.is_set():
            raise CancelledError
        if title == self.title:
            self.share = share


class Lane:
    """Runs one job at a time on a thread. Everything else happens on the thread of `post`.

    A new job replaces the one that is waiting. It also cancels the one that is running, unless that
    one is younger than `patience`: so a slow curve still follows a slider that never rests.
    """

    def __init__(self, post: Post, patience: float = 0.0) -> None:
        self._post, self._patience = post, patience
        self._running: Job | None = None
        self._waiting: Job | None = None

    @property
    def job(self) -> Job | None:
        """The latest job that is still wanted."""
        job = self._waiting or self._running
        return None if job is None or job.cancelled.is_set() else job

    def submit(self, job: Job) -> None:
        self._waiting = job
        self.tick()

    def cancel(self) -> None:
        self._waiting = None
        if self._running:
            self._running.cancelled.set()

    def tick(self) -> None:
        """Start the waiting job, or make way for it."""
        if not self._waiting:
            return
        if not self._running:
            self._running, self._waiting = self._waiting, None
            # A daemon, because a compilation cannot be cancelled and must not hold up the exit.
            threading.Thread(None, self._run, THREAD_NAME, [self._running], daemon=True).start()
        elif time.monotonic() >= self._running.started + self._patience:
            self._running.cancelled.set()

    def _run(self, job: Job) -> None:
        def deliver(callback: Callable[..., None], *arguments: Any) -> None:
            self._post(lambda: None if job.cancelled.is_set() else callback(*arguments))

        try:
            job.cancelled.wait(job.delay)
            job.heartbeat()
            with observed_by(job.heartbeat), muted() as notes:
                for result in job.work(job):
                    deliver(job.done, result, notes.copy())
        except CancelledError:
            pass
        except REFUSALS as error:
            deliver(job.failed, str(error))
        except Exception as error:
            logging.getLogger(__name__).exception("a computation failed")
            deliver(job.failed, f"an unexpected {type(error).__name__}: {error}")
        self._post(self._finish)

    def _finish(self) -> None:
        self._running = None
        self.tick()
