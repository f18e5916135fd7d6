"""BCOS on a finite sum. Its moments are those of the streaming rule."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from highline.algorithms.updates.bcos_moments import EPSILON, MODE_CONCEPTUAL, MODES, bcos_update
from highline.base import checks
from highline.base.arrays import Integers
from highline.jit.decorators import jit
from highline.minibatch.optimisers.base import Optimiser, Run, batch_gradient
from highline.minibatch.twins import coordinates, mean


class Tuning(NamedTuple):
    step: float
    mode: int
    beta: float
    epsilon: float
    weight_decay: float
    block_edges: Integers


@jit
def bcos_step(run: Run, i: int, count: float) -> None:
    x, m, v, g, tuning = run.state[0], run.state[1], run.state[2], run.work[0], run.tuning
    batch_gradient(run, i, x, g)
    if count == 1:
        for j in coordinates(x):
            m[j], v[j] = g[j], g[j] * g[j]
    for j in coordinates(x):
        m[j], v[j] = bcos_update(tuning.mode, tuning.beta, g[j], m[j], v[j])
    for k in range(len(tuning.block_edges) - 1):
        block = v[tuning.block_edges[k] : tuning.block_edges[k + 1]]
        shared = mean(block)
        for j in coordinates(block):
            block[j] = shared
    kept = 1 - tuning.step * tuning.weight_decay
    for j in coordinates(x):
        x[j] = kept * x[j] - tuning.step * m[j] / (np.sqrt(v[j]) + tuning.epsilon)


def _checked_lengths(name: str, value: object) -> tuple[int, ...]:
    return tuple(checks.integer(f"each of {name}", length) for length in checks.array(name, value))


class BCOS(Optimiser):
    """BCOS on a finite sum (arXiv 2507.08963): x ← (1 − αw)x − αu/(√v + ε).

    The direction u is the gradient or its momentum, and v estimates E[u²]. Both start from the
    first gradient, without bias correction.

    Attributes:
        step: α.
        mode: `"g"` (RMSprop, or signSGD with `beta=0`), `"m"`, `"c"` or `"c-simple"`.
        beta: The decay of the moving averages.
        weight_decay: w. The method's authors use 0.1.
        blocks: The lengths of consecutive blocks of coordinates, within which v is averaged.
            `None` makes each coordinate its own block.
        epsilon: ε.
    """

    mode: Annotated[str, partial(checks.choice, options=MODES[:MODE_CONCEPTUAL])] = "c"
    _: KW_ONLY
    beta: checks.BelowOne = 0.9
    weight_decay: checks.NonNegative = 0.0
    blocks: Annotated[Sequence[int], _checked_lengths] | None = None
    epsilon: checks.Positive = EPSILON

    _visit = bcos_step
    _vectors = 3  # x, m and v
    _affine = False

    def _tuning(self, dimension: int) -> Tuning:
        if self.blocks is not None and sum(self.blocks) != dimension:
            raise ValueError(
                f"blocks must be lengths that add up to the dimension, {dimension}, but they add "
                f"up to {sum(self.blocks)}"
            )
        return Tuning(
            self.step,
            MODES.index(self.mode),
            beta=self.beta,
            epsilon=self.epsilon,
            weight_decay=self.weight_decay,
            block_edges=np.cumsum([0, *(self.blocks or ())], dtype=np.int64),
        )
