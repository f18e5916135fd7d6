"""Replacing many atoms by a few nodes that integrate smooth functions alike."""

import math

import numpy as np

from highline.base.arrays import Array, Floats, Integers
from highline.jit.decorators import jit, kernel, vectorised
from highline.numerics.memory import isolated

# A positive double has one of fewer binary exponents than this.
_PANELS = 2100
_LEAST_EXPONENT = -1075
QUEUE = 256


def compress(
    atoms: Floats, weights: Floats, edge: float, width: float, order: int, crowding: float = 0.0
) -> tuple[Floats, Floats]:
    """Interpolate onto `order` Chebyshev nodes a panel, in one pass and without sorting.

    Panels halve toward `edge`, down to a first one at most `width` wide. A panel with no more
    than `order` atoms keeps them, and the largest atom is always kept.

    Args:
        atoms: Positions, none below `edge`, of shape (n,).
        weights: One row for each measure, of shape (measures, n).
        crowding: A panel gets this many more nodes for each unit of √position that it spans.

    Returns:
        Nodes and weights that agree with the atoms on every piecewise polynomial of lower degree.
    """
    first_width = 2.0 ** math.floor(math.log2(width)) if width > 0 else 0.0
    counts = np.zeros(_PANELS, np.int64)
    lowest, highest = np.full(_PANELS, np.inf), np.full(_PANELS, -np.inf)
    panels = np.empty(len(atoms), np.int64)
    atoms, weights = (np.require(a, np.float64, ["C", "W"]) for a in (atoms, weights))
    _sort_into_panels(
        atoms, (edge, first_width, atoms.max(initial=0.0)), panels, counts, lowest, highest
    )

    used = counts > 0
    slots, counts, lowest, highest = np.cumsum(used) - 1, counts[used], lowest[used], highest[used]
    centres, radii, panels = (lowest + highest) / 2, (highest - lowest) / 2, slots[panels]
    orders = order + np.ceil(crowding * (abs(highest) ** 0.5 - abs(lowest) ** 0.5)).astype(int)
    orders[radii == 0] = 1
    crowded = counts > orders
    moments = np.zeros((len(counts), len(weights), orders.max(where=crowded, initial=0)))
    queues = np.empty((len(counts), 1 + len(weights), QUEUE))
    work = np.zeros(len(counts), np.int64), isolated(queues), isolated(np.empty((2, QUEUE)))
    _chebyshev_moments(atoms, weights, panels, centres, radii, moments, work)

    sparse = ~crowded[panels]
    nodes, masses = [atoms[sparse]], [weights[:, sparse]]
    for size in set(orders[crowded].tolist()):
        chosen, angles = crowded & (orders == size), np.pi * (np.arange(size) + 0.5) / size
        to_weights = np.cos(np.outer(np.arange(size), angles)) * 2 / size
        to_weights[0] /= 2
        nodes.append((centres[chosen, None] + radii[chosen, None] * np.cos(angles)).ravel())
        masses.append(np.hstack(moments[chosen, :, :size] @ to_weights))
    return merge(np.hstack(nodes), np.hstack(masses))


def compress_toward_ends(atoms: Floats, weights: Floats, order: int) -> tuple[Floats, Floats]:
    """Like `compress`, for positive atoms, with panels that halve toward both extreme ones."""
    low, high = float(atoms.min()), float(atoms.max())
    upper = atoms >= (low + high) / 2
    nodes, masses = compress(-atoms[upper], weights[:, upper], -high, 0.0, order)
    parts = [(-nodes[::-1], masses[:, ::-1])]
    if not upper.all():
        parts.insert(0, compress(atoms[~upper], weights[:, ~upper], low, 0.0, order))
    return np.hstack([part[0] for part in parts]), np.hstack([part[1] for part in parts])


def merge(atoms: Floats, weights: Array) -> tuple[Floats, Floats]:
    """Sort the atoms, and add up the weights of equal ones."""
    distinct, index = np.unique(atoms, return_inverse=True)
    return distinct, np.array([np.bincount(index, row, len(distinct)) for row in weights])


@jit
def _panel_of(offset: float, first_width: float) -> int:
    if offset <= 0 or offset < first_width:
        return 0
    return math.frexp(offset)[1] - _LEAST_EXPONENT


@kernel
def _sort_into_panels(
    atoms: Floats,
    bounds: tuple[float, float, float],
    panels: Integers,
    counts: Integers,
    lowest: Floats,
    highest: Floats,
) -> None:
    edge, first_width, top = bounds
    for i, atom in enumerate(atoms):
        panel = panels[i] = _PANELS - 1 if atom == top else _panel_of(atom - edge, first_width)
        counts[panel] += 1
        lowest[panel], highest[panel] = min(lowest[panel], atom), max(highest[panel], atom)


@kernel
def _chebyshev_moments(
    atoms: Floats,
    weights: Floats,
    panels: Integers,
    centres: Floats,
    radii: Floats,
    moments: Floats,
    work: tuple[Integers, Floats, Floats],
) -> None:
    """Atoms queue up by panel, so that the recurrence runs on many at once."""
    lengths, queues, scratch = work
    for i, panel in enumerate(panels):
        queue, place = queues[panel], lengths[panel]
        x = (atoms[i] - centres[panel]) / radii[panel] if radii[panel] > 0 else 0.0
        queue[0, place] = min(max(x, -1.0), 1.0)
        for measure in range(len(weights)):
            queue[1 + measure, place] = weights[measure, i]
        lengths[panel] += 1
        if lengths[panel] == QUEUE:
            _add_moments(queue, QUEUE, moments[panel], scratch)
            lengths[panel] = 0
    for panel, length in enumerate(lengths):
        _add_moments(queues[panel], length, moments[panel], scratch)


@vectorised
def _add_moments(queue: Floats, count: int, moments: Floats, scratch: Floats) -> None:
    """`queue` holds positions in [−1, 1], and then each measure's weights."""
    x, current, previous = queue[0], scratch[0], scratch[1]
    for measure in range(len(moments)):
        for i in range(count):
            current[i], previous[i] = queue[1 + measure, i], queue[1 + measure, i] * x[i]
        for k in range(moments.shape[1]):
            total = 0.0
            for i in range(count):
                total += current[i]
                previous[i], current[i] = current[i], 2 * x[i] * current[i] - previous[i]
            moments[measure, k] += total
