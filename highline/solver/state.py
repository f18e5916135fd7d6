"""Everything that a solve carries from step to step, so that its kernel can stop and resume."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.arrays import Array, Floats, Integers
from highline.compilation.jit import inlined, jit
from highline.numerics.memory import LINE_BYTES, isolated
from highline.numerics.radau import PAIRS, STAGES, basis_at, combine
from highline.solver.coupling import COEFFICIENTS, PROBES, SLOPE_OFFSET, SUMS, Coupling, couple
from highline.solver.equations import Equations, gather
from highline.solver.error_norm import Tolerances
from highline.solver.woodbury import Jacobian

RUNNING, FINISHED, DIVERGED, STALLED = range(4)

CLOCK = np.dtype(
    [
        ("status", np.int64),
        ("t", float),
        ("h", float),  # the next step to try
        ("wanted_h", float),  # the same, before it was cut short at `stop`
        ("stop", float),  # the next break, or the end
        ("last_h", float),  # the last step taken, or 0 if it cannot predict the next
        ("last_error", float),
        ("peak", float),  # the running maximum
        ("rising", np.bool_),  # whether the watched quantity is at its running maximum
        ("log_risk", float),
        ("growth", float),  # the slope of the risk in log–log axes
        ("recorded", np.int64),
        ("steps", np.int64),
        ("attempts", np.int64),
        ("iterations", np.int64),
    ],
    align=True,
)


class Workspace(NamedTuple):
    """The state and the stepper's arrays. A row holds the state, the probes, and some padding.

    Radau's algebra is real, so it sees complex modes as pairs of floats. The two arrays that the
    equations read and write also have a view in the modes' own type.
    """

    y: Floats  # at the start of the step
    increments: Floats  # (stages, ·): Z
    last_increments: Floats
    residuals: Floats
    pairs: Floats  # (stages, ·): slopes, and then residuals in the basis of Radau's eigenvectors
    point: Floats  # the state somewhere in the step
    zeros: Floats
    typed_pairs: Array
    typed_point: Array
    weights: Floats  # of the error norm
    inputs: Floats  # of the coupling, at `point`
    outputs: Floats
    basis: Floats
    factors: Floats  # the schedule at the nodes, then at the check points


class System(NamedTuple):
    """One solve."""

    equations: Equations
    coupling: Coupling
    jacobian: Jacobian
    tolerances: Tolerances
    work: Workspace


def allocate(
    equations: Equations, coupling: Coupling, active: Integers, tolerances: Tolerances, start: Array
) -> System:
    modes, count, dtype = equations.size, len(active), start.dtype
    inputs = SUMS + len(start) - modes
    outputs = inputs + SLOPE_OFFSET
    jacobian = Jacobian(
        active,
        scales=np.zeros(count),
        sensitivity=np.zeros((count, outputs)),
        rows=np.zeros((np.count_nonzero(active < SUMS), modes), dtype),
        columns=np.zeros((COEFFICIENTS, modes), dtype),
        decay=np.zeros(modes, dtype),
        diagonal=np.zeros((STAGES, modes), dtype),
        inverses=np.zeros((PAIRS + 1, count, count), complex),
        small=np.zeros((2, outputs), complex),
    )
    lines = math.ceil((len(start) + PROBES) * dtype.itemsize / LINE_BYTES)
    rows = isolated(np.zeros((3 + 4 * STAGES, lines * LINE_BYTES // 8)))
    y, point, zeros = rows[:3]
    y.view(dtype)[: len(start)] = start
    increments, last_increments, residuals, pairs = rows[3:].reshape(4, STAGES, -1)
    work = Workspace(
        y,
        increments,
        last_increments,
        residuals,
        pairs,
        point,
        zeros,
        typed_pairs=pairs.view(dtype),
        typed_point=point.view(dtype),
        weights=np.zeros(len(start) + PROBES),
        inputs=np.zeros(inputs),
        outputs=np.zeros(outputs),
        basis=np.zeros(STAGES),
        factors=np.ones(STAGES + 2),
    )
    return System(equations, coupling, jacobian, tolerances, work)


@inlined
def move_to(work: Workspace, theta: float) -> None:
    """Dense output: set `point` to the state a share θ of the way through the step."""
    basis_at(theta, work.basis)
    combine(work.basis, work.increments, work.y, work.point)


@jit
def held_peak(clock: Any) -> float:
    return np.nan if clock.rising else float(clock.peak)


@inlined
def evaluate(system: System, clock: Any, theta: float, factor: float) -> None:
    """Run the coupling at `point`, which lies a share θ of the way through the step."""
    work = system.work
    gather(system.equations, work.typed_point, work.inputs)
    t = clock.t + theta * clock.h
    couple(system.coupling, t, factor, held_peak(clock), work.inputs, work.outputs)
