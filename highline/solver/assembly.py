"""From a request and its quadratures to the system that the stepper solves."""

import math
from typing import Any

import numpy as np

from highline.algorithms.rules.compiled import QUANTITY_COUNT
from highline.algorithms.updates.base import Coefficients, Gains, factor_among
from highline.algorithms.updates.compiled import compile_chain
from highline.base import limits
from highline.base.arrays import Floats
from highline.jit.callbacks import Line
from highline.models.compiled import CompiledLoss
from highline.models.preparation import EXCESS_FLOOR
from highline.numerics.ode.control import Tolerances
from highline.numerics.ode.system import Shape, Work, allocate, bytes_needed
from highline.problem.modes import EIGEN, SIGNAL
from highline.solver.equations import PROBES, Constants, Equations, Places
from highline.solver.moments import ABOUT_REFERENCE, ABOUT_START, Layout, NodeGains, planes_of
from highline.solver.quadratures import SUM, Quadratures, Readout, Sums, reported_readouts
from highline.solver.request import LEAST_SEEN, Request

# Shares of rtol for a step. A jump that a schedule does not list can hide from the error estimate.
SCHEDULE_SHARE = 0.03
# A step that is cut short at a kink ends on its dense output, whose error then stays. So, to a
# lesser degree, does a stride over real steps.
KINK_SHARE, DECAY_KINK_SHARE = 0.05, 5e-4
STRIDE_SHARE, DECAY_STRIDE_SHARE = 0.1, 5e-3
# With an update, such as an average, the dense output can pass its error estimate by a little.
UPDATE_SHARE = 0.3
# An oscillation that lasts for many steps adds up their errors.
RINGING_SHARE = 0.1
# With a coordinate-wise update, the risk can collapse or burst up, which amplifies all errors.
BURST_SHARE = 1e-3
# A factor's averages may come from a spline, whose knots hide from the error estimate.
SPLINE_SHARE = 0.03
KEPT_FACTORS = 16  # of a schedule
# In a dense K, the coordinates of ∇R are about normal. Weighted by their squares, as the step is,
# their mean square is this many times its plain value.
KURTOSIS = 3.0


class SumTable:
    """Collects the sums E (leftᵀu)ᵀ·q(K)·(rightᵀu) that a solve needs, each of them once."""

    def __init__(self, layout: Layout, rules: Quadratures, scaled: Floats) -> None:
        self._layout, self._rules, self._scaled = layout, rules, scaled
        self._constants = layout.allocate(rules).rows[layout.size :]
        self._fine = (
            np.resize(np.arange(len(rules.nodes)) < rules.fine_count, self._constants.shape[1])
            * 1.0
        )
        self._places: dict[Any, int] = {}
        self._rows: list[Floats] = []
        self._terms: list[tuple[float, ...]] = []

    def add(
        self,
        readout: Readout,
        left: Floats,
        right: Floats,
        family: int = ABOUT_REFERENCE,
        floor: float = 0.0,
    ) -> int:
        """Return the sum's place. Unless it is a square, it may pass through 0."""
        weights = self._layout.weights_of(left, right, family)
        if (key := (id(readout), weights.tobytes())) not in self._places:
            size, row = self._layout.size, planes_of(np.conj(readout.row))
            fixed = row * (weights[size:] @ self._constants)
            offsets = np.array([fixed @ self._fine, fixed @ (1 - self._fine)])
            offsets += readout.offsets(self._rules) if family == ABOUT_REFERENCE else 0.0
            power = sum(float(side @ self._scaled > 0) for side in (left, right)) * (
                family == ABOUT_REFERENCE
            )
            slack = readout.slack if left is right else 1.0
            self._places[key] = len(self._rows)
            self._rows.append(np.outer(weights[:size], row).ravel())
            self._terms.append((power, *offsets, slack, floor))
        return self._places[key]

    def sums(self, remembers: bool) -> Sums:
        """An update's memory gets a sum that nothing reads, so that steps control its error too."""
        rules, rows, terms = self._rules, np.array(self._rows), self._terms
        if remembers:
            rows = np.pad(rows, ((0, 1), (0, len(rules.nodes))))
            rows[-1, -len(rules.nodes) :], terms = rules.weights[EIGEN], [*terms, (0, 0, 0, 0, 0)]
        fine = np.tile(self._fine, self._layout.size + remembers)
        return Sums(rows, np.array(terms, SUM), fine, int(rules.fine_count < len(rules.nodes)))


def assemble(
    request: Request,
    layout: Layout,
    rules: Quadratures,
    loss: CompiledLoss,
    start: Floats,
    states: Any,
    observed: Floats,
    lines: tuple[Line, Line],
    allowed_gap: float,
) -> tuple[Equations, Work]:
    """`start` has all the unknowns. The `lines` are to the schedule and to a factor's averages."""
    training, stack, rule, k = request.training, layout.stack, request.rule, layout.vectors
    updates, nodes, count = training.updates, rules.nodes, rules.fine_count
    # An average that the gradient does not depend on may fall far more slowly than X.
    unscaled = stack.reported if stack.query[stack.reported] == 0 else -1
    table = SumTable(layout, rules, np.append(np.arange(k) != unscaled, [0, 0]))
    places, outputs, inputs = _choose_sums(request, layout, rules, loss, table)
    sums = table.sums(request.remembers)

    variance = float(sums.rows[places.variance] * sums.fine @ start[: sums.rows.shape[1]])
    steered = variance > 0 and rules.reference and all(u._homogeneous for u in updates)
    # No decay outpaces the slowest mode's by much, so the stored risk settles near its start.
    steering = (
        2 * loss.exact_fit_curvature * training.problem.spectrum._edges()[0] if steered else 0.0
    )
    tolerances = _tolerances(request, steering > 0)
    eigen, factor = rules.weights[EIGEN, :count], factor_among(updates)
    pooling = 0.0
    if _pools_gradient(request):
        pooling = KURTOSIS / float(eigen.sum()) / (training.problem.dimension or math.inf)
    constants = Constants(
        mean=float(eigen.sum().real),
        mean_square=float((eigen @ nodes[:count]).real),
        signal_gradient=float((rules.weights[SIGNAL, :count] @ nodes[:count]).real),
        batch_size=float(training.batch_size),
        dimension=float(training.problem.dimension or 0) if request.step_time else 0.0,
        reference=rules.reference,
        steering=steering,
        first_variance=variance,
        least_log_scale=min(math.log(LEAST_SEEN / variance), 0.0) if steering else 0.0,
        unscaled=unscaled,
        excess_floor=EXCESS_FLOOR / request.rtol,
        step_tolerance=tolerances.step,
        allowed_gap=allowed_gap,
        pooling=pooling,
        reports_factor=bool(factor and factor._is_rate),
    )

    size = layout.size * (1 + request.contour)
    block_size = size + request.remembers
    first_scalar = len(sums.rows)
    inputs += range(first_scalar + (not steering), first_scalar + 1 + rule.memory_size)
    shape = Shape(
        block_size=block_size,
        blocks=len(nodes),
        scalars=1 + rule.memory_size,
        probes=PROBES,
        sums=sums.rows * sums.fine,
        inputs=np.array(inputs),
        nonlinear=np.arange(block_size) >= size,
        cancelling=any(update._dephases for update in updates),
    )
    limits.require_memory(bytes_needed(shape), f"a solve on {len(nodes)} nodes")

    moments = layout.allocate(rules, _node_gains(request, rules))
    slopes = np.zeros((moments.kicks.shape[1], k + 1))
    coefficients = Coefficients(slopes, np.zeros(k + 1), np.append(stack.query, 0.0))
    equations = Equations(
        moments,
        sums,
        places,
        np.array(outputs),
        constants,
        rule,
        loss,
        compile_chain(updates, stack, "_matrices", coefficients),
        coefficients,
        stack.start,
        layout.query,
        compile_chain(updates, stack, "_gains", Gains(*np.zeros((len(Gains._fields), 1)))),
        *lines,
        factors=np.full((2, KEPT_FACTORS), np.nan),
        now=np.zeros(QUANTITY_COUNT),
        observed=observed,
        ahead=rule.start.copy(),
        states=states,
    )
    return equations, allocate(shape, start, tolerances, bool(request.step_time))


def _pools_gradient(request: Request) -> bool:
    """Whether an update remembers the coordinates of a dense K, which each see all of ∇R."""
    return request.remembers and request.setting.diagonal is not None


def _node_gains(request: Request, rules: Quadratures) -> NodeGains | None:
    if all(update._isotropic for update in request.training.updates):
        return None
    setting, nodes, eigen = request.setting, rules.nodes, rules.weights[EIGEN].copy()
    diagonal = nodes.copy() if setting.diagonal is None else np.full(len(nodes), setting.mean)
    shares = np.zeros(len(nodes))
    if request.by_coordinate:
        # The first node is the null space's, whose weight was left out since it gets no noise.
        eigen[0] += nodes[0] * request.training.problem.spectrum._atom_at_zero()
        np.divide(1 / (setting.dimension or 1), eigen, out=shares, where=eigen > 0)
    squares, gain, noise = np.zeros((3, len(nodes)))
    return NodeGains(diagonal, shares, squares, gain, noise, len(nodes) * request.remembers)


def _choose_sums(
    request: Request, layout: Layout, rules: Quadratures, loss: CompiledLoss, table: SumTable
) -> tuple[Places, list[int], list[int]]:
    """Add the sums. Return their places, those of the results, and those of the inputs."""
    k, reads, general = layout.vectors, request.reads, not loss.least_squares
    risk, gradient = Readout(np.ones_like(rules.nodes)), Readout(rules.nodes)
    distance, *statistics = reported_readouts(request, rules)
    unit = np.eye(k + 2)
    query, star = np.append(layout.query, [0.0, 0.0]), unit[k]
    shown = unit[layout.stack.reported]
    error, reported = (side + (rules.reference - 1) * star for side in (query, shown))
    # A real step's squared gradient has a part from the mean gradient.
    sizes = {"squared_gradient", "squared_sample"} if request.step_time else set()
    if factor_among(request.training.updates):
        reads = reads | sizes
    reads_gradient = bool(reads & {"squared_risk_gradient", *sizes}) or _pools_gradient(request)

    coupled = {
        "variance": table.add(risk, query, query),
        "cross": table.add(risk, query, star) if general else -1,
        "gradient": table.add(gradient, query, query) if reads_gradient else -1,
        "cross_gradient": table.add(gradient, query, star) if reads_gradient and general else -1,
        "distance": table.add(distance, error, error) if "squared_distance" in reads else -1,
        "travel": table.add(distance, query, query, ABOUT_START)
        if "squared_travel" in reads
        else -1,
    }
    # On least squares, the cross sum enters only the covariance, which is as accurate as E x*².
    floor = loss.b22 * (not general)
    for_excess = table.add(risk, shown, shown), table.add(risk, shown, star, floor=floor)
    inputs = sorted({*coupled.values(), *(for_excess if general else ())} - {-1})
    places = Places(**coupled, reported_variance=for_excess[0], reported_cross=for_excess[1])
    outputs = [table.add(risk, reported, reported), table.add(risk, reported, star, floor=loss.b22)]
    outputs += [table.add(readout, reported, reported) for readout in (distance, *statistics)]
    return places, outputs, inputs


def _tolerances(request: Request, decays: bool) -> Tolerances:
    training = request.training
    shares = (
        (SCHEDULE_SHARE, training.timetable),
        (DECAY_KINK_SHARE if decays else KINK_SHARE, request.rule.watch),
        (DECAY_STRIDE_SHARE if decays else STRIDE_SHARE, request.step_time),
        (UPDATE_SHARE, training.updates),
        (RINGING_SHARE, any(update._rings for update in training.updates)),
        (BURST_SHARE, not all(update._isotropic for update in training.updates)),
        (SPLINE_SHARE, factor_among(training.updates)),
    )
    applying = [share for share, applies in shares if applies]
    return request.tolerances(decays, min(applying, default=1.0))
