"""What a coordinate-wise update adds to the equations of `moments.py`: a gain at each node."""

from typing import NamedTuple

import numpy as np

from highline.algorithms.updates.base import Gains, Instant, Stack
from highline.algorithms.updates.compiled import Chain, apply, compile_chain
from highline.base.arrays import Floats
from highline.jit.decorators import inlined
from highline.jit.packs import LANES, load, store
from highline.problem.modes import EIGEN, Modes
from highline.solver.moments import Moments, add_squares
from highline.solver.request import Request

# In a dense K, the coordinates of ∇R are about normal. Weighted by their squares, as the step is,
# their mean square is this many times its plain value.
KURTOSIS = 3.0


class Coordinatewise(NamedTuple):
    """For a coordinate-wise update. Each array has an entry a node, or none without one."""

    updates: Chain
    diagonal: Floats  # K_ii
    shares: Floats  # from a node's moments to one coordinate's. It is empty in the limit.
    pooling: float  # With a dense K, a coordinate's E g² is K_ii·(I/B + pooling·‖∇R‖²).
    squares: Floats
    change: Floats  # It is empty if the update has no memory.


_NONE = np.zeros(0)
NO_GAINS = Coordinatewise(
    Chain(np.zeros(0, np.int64), _NONE, np.zeros((0, 1))), _NONE, _NONE, 0.0, _NONE, _NONE
)


def coordinatewise_on(request: Request, modes: Modes, stack: Stack) -> Coordinatewise:
    nodes, eigen = modes.nodes, modes.weights[EIGEN].copy()
    setting, h, shares = request.setting, request.step_time, _NONE
    diagonal = nodes.copy() if setting.diagonal is None else np.full(len(nodes), setting.mean)
    if request.by_coordinate:
        # The first node is the null space's, whose weight was left out since it gets no noise.
        eigen[0] += nodes[0] * request.training.problem.spectrum._atom_at_zero()
        shares = np.divide(1 / h, eigen, out=np.zeros(len(nodes)), where=eigen > 0)
    pooling = KURTOSIS * h / setting.mean * request.pools_gradient
    squares, change = np.zeros(len(nodes)), np.zeros(len(nodes) * request.remembers)
    arrays = Gains(*[squares] * len(Gains._fields))
    updates = compile_chain(request.training.updates, stack, "_gains", arrays)
    return Coordinatewise(updates, diagonal, shares, pooling, squares, change)


@inlined
def set_gains(
    moments: Moments,
    nodes: Coordinatewise,
    now: Instant,
    noise: tuple[float, float],
    y: Floats,
    memory: Floats,
) -> None:
    """Fill `moments.gains`, and the slopes of the update's `memory` in `nodes.change`.

    A coordinate's gradient has the variance noise[0]·K_ii + noise[1]·λ²·E (qᵀu)².
    """
    for j in range(0, len(nodes.squares), LANES):
        store(nodes.squares, j, noise[0] * load(nodes.diagonal, j))
    if len(nodes.shares):
        add_squares(moments, y, now.h * now.h * noise[1], nodes.shares, nodes.squares)
    gains = moments.gains
    apply(nodes.updates, now, Gains(nodes.squares, gains[0], gains[1], memory, nodes.change))


@inlined
def advance_memory(nodes: Coordinatewise, h: float, memory: Floats) -> None:
    for j in range(0, len(memory), LANES):
        store(memory, j, load(memory, j) + h * load(nodes.change, j))
