"""A rule's updates in the form that both engines call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from highline.algorithms.updates.base import BatchFactor, Coefficients, Instant, Stack, Update
from highline.algorithms.updates.own import OwnUpdate
from highline.base.arrays import Floats, Integers
from highline.jit import plugins
from highline.jit.decorators import inlined
from highline.jit.members import Members, members_of
from highline.jit.plugins import call, read
from highline.models.batches import Batch, Samples

INSTANT = plugins.floats_of(Instant)


class Chain(NamedTuple):
    """One method of each update that defines it."""

    addresses: Integers
    first: Floats
    settings: Floats  # one row an update


class Factor(NamedTuple):
    """A `BatchFactor`, and the batch that it is shown."""

    address: int
    settings: Floats
    samples: Samples
    reads_loss: bool
    is_rate: bool


_compiled: dict[tuple[type, str], tuple[int, Members]] = {}


def compile_chain(updates: Sequence[Update], stack: Stack, method: str, arrays: object) -> Chain:
    """Compile `method`, which will be passed `arrays`, or another tuple of the same types."""
    found = [
        (update, first, *_plugin(update, method, _template, arrays))
        for update, first in zip(updates, stack.first, strict=False)
        if update._names_in(method)
    ]
    settings = np.zeros((len(found), max((len(m.numbers) + 1 for *_, m in found), default=1)))
    for row, (update, *_, members) in zip(settings, found, strict=True):
        row[: len(members.numbers) + 1] = members.settings(update._owner)
    addresses = np.array([address for *_, address, _ in found], np.int64)
    return Chain(addresses, np.array([first for _, first, *_ in found], float), settings)


@inlined
def apply(chain: Chain, now: Instant, arrays: Any) -> None:
    """Run each update's method in turn."""
    for i in range(len(chain.addresses)):
        call(chain.addresses[i], chain.settings[i], now, arrays, arrays, chain.first[i])


@inlined
def fill_slopes(matrices: Chain, now: Instant, rows: Coefficients) -> None:
    """`step_matrix` for a kernel: X moves against what the updates make of the gradient."""
    last = len(rows.direction) - 1
    for c in range(last + 1):
        rows.direction[c] = c == last
    apply(matrices, now, rows)
    for c in range(last + 1):
        rows.slopes[0, c] = -now.rate * rows.direction[c]


def compile_factor(update: BatchFactor, samples: Samples) -> Factor:
    address, members = _plugin(update, "_factor", _factor_template, Batch(0.0, 0.0, 0.0, samples))
    return Factor(address, members.settings(update), samples, update._reads_loss, update._is_rate)


@inlined
def factor_for(factor: Factor, batch: Batch) -> float:
    return float(call(factor.address, factor.settings, batch, batch, batch, 0.0))


def _plugin(update: Update, name: str, template: Any, arrays: object) -> tuple[int, Members]:
    if isinstance(update, OwnUpdate):
        return update.plugin(name, arrays)
    if known := _compiled.get(key := (type(update), name)):
        return known
    method = getattr(type(update), name)
    members, types = members_of(update, [method]), {"ARRAYS": numba.typeof(arrays)}
    address = plugins.compile_plugin(template, members, {"METHOD": method}, **types)
    if not members.constants:  # They are compiled in, and another of its class may have others.
        _compiled[key] = address, members
    return address, members


# `compile_plugin` binds these names afresh in each copy of the template.
METHOD: Any = None
SELF: Any = None
ARRAYS: Any = None


def _template(settings: Any, now: Any, arrays: Any, _: Any, own: float) -> float:
    METHOD(read(SELF, settings), read(INSTANT, now), read(ARRAYS, arrays), int(own))
    return 0.0


def _factor_template(settings: Any, batch: Any, _: Any, __: Any, ___: float) -> float:
    return float(METHOD(read(SELF, settings), read(ARRAYS, batch)))
