"""A rule's updates in the form that both engines call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from highline.algorithms.updates.base import BatchFactor, Instant, Update, Vector
from highline.base.arrays import Floats, Integers
from highline.jit import plugins
from highline.jit.decorators import inlined
from highline.jit.members import Members, members_of
from highline.jit.plugins import call, read
from highline.models.batches import Batch, Samples

INSTANT = plugins.floats_of(Instant)


class Stack(NamedTuple):
    """The vectors z of a run, with X first. Each array has one entry a vector."""

    start: Floats  # e, so that z starts at e·X₀
    query: Floats  # q, so that the gradient is taken at Y = qᵀz
    reported: int  # the vector that results describe
    first: tuple[int, ...]  # each update's `own`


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


def stack_of(updates: Sequence[Update], with_buffers: bool = False) -> Stack:
    vectors, first = [Vector(True, 1.0)], []
    for update in updates:
        first.append(len(vectors))
        vectors += [*update._vectors(), *[Vector()] * update._buffers * with_buffers]
    start, query = np.array(vectors, float).T.copy()
    query[0] -= query[1:].sum()
    return Stack(start, query, int(np.flatnonzero(start)[-1]), tuple(first))


def compile_chain(updates: Sequence[Update], stack: Stack, method: str, arrays: object) -> Chain:
    """Compile `method`, which will be passed `arrays`, or another tuple of the same types."""
    found = [
        (update, first, *_plugin(update, method, _template, arrays))
        for update, first in zip(updates, stack.first, strict=True)
        if getattr(type(update), method) is not getattr(Update, method)
    ]
    settings = np.zeros((len(found), max((len(m.numbers) + 1 for *_, m in found), default=1)))
    for row, (update, *_, members) in zip(settings, found, strict=True):
        row[: len(members.numbers) + 1] = members.settings(update)
    addresses = np.array([address for *_, address, _ in found], np.int64)
    return Chain(addresses, np.array([first for _, first, *_ in found], float), settings)


@inlined
def apply(chain: Chain, now: Instant, arrays: Any) -> None:
    """Run each update's method in turn."""
    for i in range(len(chain.addresses)):
        call(chain.addresses[i], chain.settings[i], now, arrays, arrays, chain.first[i])


def compile_factor(update: BatchFactor, samples: Samples) -> Factor:
    address, members = _plugin(update, "_factor", _factor_template, Batch(0.0, 0.0, 0.0, samples))
    return Factor(address, members.settings(update), samples, update._reads_loss, update._is_rate)


@inlined
def factor_for(factor: Factor, batch: Batch) -> float:
    return float(call(factor.address, factor.settings, batch, batch, batch, 0.0))


def _plugin(update: Update, name: str, template: Any, arrays: object) -> tuple[int, Members]:
    if (key := (type(update), name)) not in _compiled:
        method = getattr(type(update), name)
        members = members_of(update, [method])
        types = {"ARRAYS": numba.typeof(arrays)}
        address = plugins.compile_plugin(template, members, {"METHOD": method}, **types)
        _compiled[key] = address, members
    return _compiled[key]


# `compile_plugin` binds these names afresh in each copy of the template.
METHOD: Any = None
SELF: Any = None
ARRAYS: Any = None


def _template(settings: Any, now: Any, arrays: Any, _: Any, own: float) -> float:
    METHOD(read(SELF, settings), read(INSTANT, now), read(ARRAYS, arrays), int(own))
    return 0.0


def _factor_template(settings: Any, batch: Any, _: Any, __: Any, ___: float) -> float:
    return float(METHOD(read(SELF, settings), read(ARRAYS, batch)))
