"""Refusing, before it starts, work that cannot finish or cannot fit."""

import functools
import math
import os
import sys
from pathlib import Path

DEFAULT_SECONDS = 4 * 3600.0
# Used where the system does not report its memory.
FALLBACK_BYTES = 8e9
# Less than the package's own imports take, so small work need not ask the system for its limit.
SMALL_BYTES = 5e7
# The limits of `ulimit -v` and `ulimit -d`, with the field of /proc/self/statm that each counts.
_ULIMITS = {"RLIMIT_AS": 0, "RLIMIT_DATA": 5}


def require_time(seconds: float, work: str) -> None:
    """Refuse `work` if its estimated time on one core passes HIGHLINE_MAX_SECONDS."""
    limit = _limit("HIGHLINE_MAX_SECONDS", DEFAULT_SECONDS)
    if seconds > limit:
        raise ValueError(
            f"{work} would take about {seconds:.2g} s of processor time, past the limit of "
            f"{limit:g} s; ask for less, or raise the environment variable HIGHLINE_MAX_SECONDS"
        )


def require_memory(size: float, work: str) -> None:
    """Refuse `work` if its estimated size in bytes passes HIGHLINE_MAX_BYTES."""
    if size <= SMALL_BYTES and "HIGHLINE_MAX_BYTES" not in os.environ:
        return
    if size > (limit := most_bytes()):
        raise ValueError(
            f"{work} would need about {size / 1e9:.3g} GB of memory, past the limit of "
            f"{limit / 1e9:.3g} GB; ask for less, or raise the environment variable "
            "HIGHLINE_MAX_BYTES"
        )


def most_bytes() -> float:
    return _limit("HIGHLINE_MAX_BYTES", min(_half_of_memory(), _room_under_ulimit() / 2))


@functools.cache
def _half_of_memory() -> float:
    """Half of what a container or a cluster's job may use, or else half of the machine's memory."""
    import proclimits

    budget = proclimits.get_memory_budget()
    return (budget.limit if budget else proclimits.get_machine_memory_bytes() or FALLBACK_BYTES) / 2


def _room_under_ulimit() -> float:
    """The bytes that this process may still map."""
    if sys.platform != "linux":
        return math.inf
    import resource

    room = math.inf
    for name, field in _ULIMITS.items():
        if (limit := resource.getrlimit(getattr(resource, name))[0]) != resource.RLIM_INFINITY:
            pages = int(Path("/proc/self/statm").read_text().split()[field])
            room = min(room, max(limit - pages * resource.getpagesize(), 2 * SMALL_BYTES))
    return room


def _limit(variable: str, default: float) -> float:
    text = os.environ.get(variable)
    try:
        limit = float(text) if text else default
    except ValueError:
        limit = 0.0
    if not limit > 0:
        raise ValueError(f"{variable} must be a positive number or inf, but is {text!r}")
    return limit
