"""Spreading independent tasks over threads, processes or a Dask cluster."""

import contextlib
import functools
import math
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from highline.base.errors import warn
from highline.base.progress import Progress
from highline.base.shipping import Shipper, unpack

T = TypeVar("T")

# A task calls this between slices of its work, with the share of itself that it has just done.
# The call raises when the task is no longer wanted.
Report: TypeAlias = Callable[[float], None]

POLL_SECONDS = 0.1
# Enough tasks to keep the cores, or an executor's workers, evenly busy.
TASKS_PER_CORE, EXECUTOR_TASKS = 8, 64
PROCESS_START_SECONDS = 2.5


def core_count() -> int:
    """The number of cores that this process may use, within a container's or a job's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _cpu_quota()))


@functools.cache
def _cpu_quota() -> float:
    import proclimits

    return proclimits.get_cpu_limit() or math.inf


def run_tasks(
    tasks: Sequence[Callable[[Report], T]],
    *,
    executor: Any,
    progress: bool | None,
    title: str,
    python_seconds: float = 0.0,
) -> list[T]:
    """Run every task, and return their results in order.

    `executor` is a `concurrent.futures.Executor` or a Dask `Client`, which is left running, or
    `None` for this machine's cores. Those get threads, unless the tasks' estimated time in Python,
    which threads take turns at, repays starting processes. The first failure cancels the rest.
    Another process gets copies of the user's classes, so a task should return only plain data.
    """
    with Progress(len(tasks), title, progress) as bar:
        if executor is not None:
            return _gather(tasks, _as_executor(executor), bar)
        if min(len(tasks), core_count()) <= 1:
            return [task(bar.advance) for task in tasks]
        if python_seconds > PROCESS_START_SECONDS and _can_use_processes(tasks[0]):
            with _processes(min(core_count(), math.ceil(4 * python_seconds))) as processes:
                return _gather(tasks, processes, bar, cancel=False)
        # A pool of its own for each call: one kept from before a fork would have no threads.
        with ThreadPoolExecutor(core_count()) as pool:
            return _gather(tasks, pool, bar)


def run_in_batches(
    work: Callable[[range, Report], list[T]],
    runs: int,
    batches: int | None = None,
    *,
    executor: Any,
    progress: bool | None,
    title: str,
) -> list[T]:
    """Split the run numbers evenly among at most `batches` tasks, and join their results."""
    count = min(
        runs, batches or max(TASKS_PER_CORE * core_count(), EXECUTOR_TASKS if executor else 0)
    )
    shares = (range(runs * k // count, runs * (k + 1) // count) for k in range(count))
    tasks = [functools.partial(work, numbers) for numbers in shares]
    done = run_tasks(tasks, executor=executor, progress=progress, title=title)
    return [outcome for batch in done for outcome in batch]


class _OneBlasThread:
    """While any thread is inside this, BLAS starts none of its own, which would only compete."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        import scipy.linalg  # noqa: F401 (Compiled code calls SciPy's own copy of BLAS.)
        import threadpoolctl

        return threadpoolctl.ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


ONE_BLAS_THREAD = _OneBlasThread()


@contextlib.contextmanager
def _processes(count: int) -> Iterator[Any]:
    # Unlike the standard library's, loky's workers do not run the user's script again.
    from loky import ProcessPoolExecutor

    # Ctrl-C reaches the workers too, and one that died holding a queue would hang the rest.
    deaf = signal.SIGINT, signal.SIG_IGN
    pool = ProcessPoolExecutor(count, initializer=signal.signal, initargs=deaf)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)  # Cancelling its futures instead can hang it.


def _can_use_processes(task: object) -> bool:
    return multiprocessing.parent_process() is None and Shipper().sends_whole(task)


def _as_executor(executor: Any) -> Any:
    if hasattr(executor, "get_executor"):
        if not executor.nthreads():
            warn("the Dask cluster has no workers, so this call waits for one", RuntimeWarning)
        # Without pure=False, Dask would merge calls that look identical.
        return executor.get_executor(pure=False)
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, but got {executor!r}"
        )
    return executor


def _gather(
    tasks: Sequence[Callable[[Report], T]], executor: Any, bar: Progress, cancel: bool = True
) -> list[T]:
    abandoned, shipper = threading.Event(), Shipper()
    shares_memory = isinstance(executor, ThreadPoolExecutor)

    def report(share: float) -> None:
        if abandoned.is_set():
            raise CancelledError
        bar.advance(share)

    futures: list[Future[T]] = []
    # Unlike `wait`, a queue does not look at every pending future each time that one ends.
    finished: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
    try:
        for task in tasks:
            call = (task, report) if shares_memory else (_run_packed, shipper.pack(task))
            futures.append(executor.submit(*call))
            futures[-1].add_done_callback(finished.put)
        pending = len(futures)
        while pending:
            # Waking now and then lets Ctrl-C through on every system, and a late bar appear.
            try:
                done = finished.get(timeout=POLL_SECONDS)
            except queue.Empty:
                bar.advance(0)
                continue
            if done.cancelled():
                raise ConnectionError(
                    "the executor cancelled the work: it was shut down, or its scheduler was lost"
                )
            done.result()
            pending -= 1
            bar.advance(0 if shares_memory else 1)
        return [future.result() for future in futures]
    finally:
        abandoned.set()
        # One by one, because Dask's executor rejects shutdown(cancel_futures=True).
        for future in futures:
            if cancel and not future.done():
                future.cancel()


def _run_packed(task: bytes) -> Any:
    return unpack(task)(lambda share: None)
