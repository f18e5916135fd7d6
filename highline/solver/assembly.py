"""From a problem's modes, a rule and a loss to the system that the stepper solves."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from highline.arrays import Array, Floats
from highline.losses.compiled import CompiledLoss
from highline.losses.preparation import EXCESS_FLOOR
from highline.numerics.evaluation import on_array
from highline.problem.modes import CROSS, EIGEN, ERROR, SIGNAL, Modes
from highline.rules.compiled import QUANTITY_COUNT, CompiledRule
from highline.solver import coupling as slots
from highline.solver.coupling import Coupling
from highline.solver.equations import Equations
from highline.solver.error_norm import Tolerances
from highline.solver.state import System, allocate
from highline.updates.bcos import OldUpdate as Update
from highline.updates.bcos_response import response_constants

# Rules see the risk no lower than about this.
LEAST_SEEN = 1e-200
# Shares of rtol. Errors in the dense output do not add up over steps; Newton's errors do.
STEP_SHARE = 0.7
NEWTON_SHARE = 0.015
# Along an exponential decay, an error in the rate is multiplied by the hundreds of e-folds.
STEERED_STEP_SHARE, STEERED_NEWTON_SHARE = 0.2, 1e-4
# An unlisted jump in a schedule can hide from the error estimate by this factor.
SCHEDULE_SHARE = 0.03
# A step that is cut short at a kink ends on its dense output, whose error then stays.
PEAK_SHARE, STEERED_PEAK_SHARE = 0.05, 5e-4
# The first guess of a step is an extrapolation, which is useless at a looser tolerance.
LOOSEST_STEP = 1e-6
TIGHTEST_STEP = 2e-13

_SUMS_READ = {
    "squared_risk_gradient": slots.GRADIENT,
    "squared_distance": slots.DISTANCE,
    "squared_travel": slots.TRAVEL,
}


class Method(NamedTuple):
    """A rule, as the solver needs it."""

    compiled: CompiledRule
    reads: set[str]
    update: Update | None  # for a coordinate-wise rule
    scheduled: bool


class Readouts(NamedTuple):
    """For q = λ, λ², 1 and each statistic: q(λ)/λ at the nodes, and what the frozen mass adds."""

    rows: Array
    frozen: Floats


def readouts_of(modes: Modes, statistics: Mapping[str, Callable[[Any], Any]]) -> Readouts:
    nodes, mass = modes.nodes, modes.frozen[ERROR]
    rows, frozen = [np.ones_like(nodes), nodes, 1 / nodes], [0.0, 0.0, mass]
    for name, q in statistics.items():
        title = f"statistics[{name!r}]"
        rows.append(on_array(title, q, nodes) / nodes)
        at_zero = on_array(title, q, np.zeros(1))[0] if mass else 0.0
        frozen.append(at_zero and at_zero * mass)
    return Readouts(np.array(rows), np.array(frozen))


def thawed(modes: Modes, null_share: float) -> Modes:
    """Give the frozen mass a node of its own, since coordinate-wise steps move it like any other.

    `null_share` of the eigenvalues are exactly 0. They have no gradient, and so get no noise.
    """
    node = 1e-100 * modes.nodes.max()
    finite = np.isfinite(modes.frozen)
    masses = np.where(finite, modes.frozen, 0.0)
    masses[EIGEN] = max(masses[EIGEN] - null_share, 0.0)
    weights = np.c_[node * masses, modes.weights]
    return Modes(np.r_[node, modes.nodes], weights, np.where(finite, 0.0, modes.frozen))


def start_state(modes: Modes) -> tuple[float, float]:
    """E (x − x*)² and E (x − x*)·x* at t = 0."""
    return float(modes.weights[ERROR].sum().real), float(modes.weights[CROSS].sum().real)


def assemble(
    modes: Modes, readouts: Readouts, low: float, method: Method, loss: CompiledLoss, rtol: float
) -> System:
    """Build the system. `low` is the lower edge of the positive spectrum."""
    nodes, weights, _ = modes
    ones, rule, update = readouts.rows[0], method.compiled, method.update
    variance, _ = start_state(modes)

    response, diffusion = response_constants(update.mode, update.beta) if update else (0.0, 0.0)
    steered = variance > 0 and not update
    coupling = Coupling(
        rule,
        loss,
        now=np.zeros(QUANTITY_COUNT),
        mean=float(weights[EIGEN].sum().real),
        mean_square=float((weights[EIGEN] @ nodes).real),
        signal_gradient=float((weights[SIGNAL] @ nodes).real),
        frozen_distance=float(modes.frozen[ERROR]),
        # No decay outpaces the slowest mode's, so the stored risk settles above 1/e of its start.
        steering=2 * loss.exact_fit_curvature * low if steered else 0.0,
        reference=variance,
        least_log_scale=min(math.log(LEAST_SEEN / variance), 0.0) if steered else 0.0,
        response=response,
        diffusion=diffusion,
        weight_decay=update.weight_decay if update else 0.0,
    )

    sums = {slots.VARIANCE} | {_SUMS_READ[name] for name in method.reads & _SUMS_READ.keys()}
    if not loss.least_squares:
        sums |= {slots.CROSS} | ({slots.CROSS_GRADIENT} if slots.GRADIENT in sums else set())
    transfer = bool(update) or max(sums) > slots.DISTANCE
    decay, source = (np.sqrt(nodes), ones) if update else (nodes, nodes)
    equations = Equations(
        bases=np.array([decay, source, source * weights[EIGEN]]),
        error=weights[ERROR].copy(),
        cross=weights[CROSS].copy(),
        signal=weights[SIGNAL].copy(),
        readouts=readouts.rows,
        energy=np.zeros_like(nodes),
        transfer=transfer,
        coupled_readouts=min(max(sums), slots.DISTANCE) + 1,
        size=len(nodes) * (3 if transfer else 1),
    )

    families = [0 * ones, ones, 0 * ones] if transfer else [weights[ERROR]]
    start = np.concatenate([*families, [0.0, 0.0], rule.start[: rule.memory_size]])
    scalars = range(slots.MEMORY - bool(coupling.steering), slots.MEMORY + rule.memory_size)
    active = np.array([*sorted(sums), *scalars], np.int64)
    return allocate(equations, coupling, active, _tolerances(coupling, method, rtol), start)


def _tolerances(coupling: Coupling, method: Method, rtol: float) -> Tolerances:
    share = STEERED_STEP_SHARE if coupling.steering else STEP_SHARE
    if method.scheduled:
        share = SCHEDULE_SHARE
    if coupling.rule.watch:
        share = STEERED_PEAK_SHARE if coupling.steering else PEAK_SHARE
    step = min(rtol * share, LOOSEST_STEP)
    newton = rtol * (STEERED_NEWTON_SHARE if coupling.steering else NEWTON_SHARE)
    return Tolerances(
        step=max(step, TIGHTEST_STEP),
        newton=min(newton, step / 30),
        excess_floor=0.0 if coupling.loss.least_squares else EXCESS_FLOOR / rtol,
        signal=coupling.loss.b22,
    )
