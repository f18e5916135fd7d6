"""Refusing, before it starts, work that cannot finish or cannot fit."""

import functools
import os

DEFAULT_SECONDS = 4 * 3600.0
# Used where the system does not report its memory.
FALLBACK_BYTES = 8e9
# Less than the package's own imports take, so small work need not ask the system for its limit.
SMALL_BYTES = 5e7
# `os.environ` takes twenty times as long to miss a name as the dictionary behind it does.
_VARIABLES = os.environ._data  # type: ignore[attr-defined]
_MAX_BYTES_KEY = os.environ.encodekey("HIGHLINE_MAX_BYTES")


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
    if size <= SMALL_BYTES and _MAX_BYTES_KEY not in _VARIABLES:
        return
    limit = _limit("HIGHLINE_MAX_BYTES", _half_of_memory())
    if size > limit:
        raise ValueError(
            f"{work} would need about {size / 1e9:.3g} GB of memory, past the limit of "
            f"{limit / 1e9:.3g} GB; ask for less, or raise the environment variable "
            "HIGHLINE_MAX_BYTES"
        )


@functools.cache
def _half_of_memory() -> float:
    """Half of what a container or a cluster's job may use, or else half of the machine's memory."""
    import proclimits

    budget = proclimits.get_memory_budget()
    return (budget.limit if budget else proclimits.get_machine_memory_bytes() or FALLBACK_BYTES) / 2


def _limit(variable: str, default: float) -> float:
    text = os.environ.get(variable)
    try:
        limit = float(text) if text else default
    except ValueError:
        limit = 0.0
    if not limit > 0:
        raise ValueError(f"{variable} must be a positive number or inf, but is {text!r}")
    return limit
