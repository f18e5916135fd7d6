"""From a request and a quadrature to the system that is solved."""

import functools
import math
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.compiled import QUANTITY_COUNT
from highline.algorithms.updates.base import (
    Vector,
    coefficients_for,
    factor_among,
    stack_of,
    stack_of_groups,
)
from highline.algorithms.updates.compiled import compile_chain
from highline.base.arrays import EPSILON, Array, Floats, Integers
from highline.jit.callbacks import NO_CALLBACK, Server
from highline.models.compiled import CompiledLoss
from highline.models.grids import EXCESS_FLOOR
from highline.numerics.ode.control import Tolerances
from highline.numerics.ode.system import Shape, Work, allocate
from highline.problem.modes import CROSS as OVERLAP
from highline.problem.modes import EIGEN, ERROR, SIGNAL, Modes
from highline.problem.outputs import places_in_triangle
from highline.solver.equations import PROBES, TERM, Equations, Record, Steering, Vectors
from highline.solver.gains import NO_GAINS, coordinatewise_on
from highline.solver.moments import Moments, as_columns, first_moments, moments_on
from highline.solver.quadratures import frozen_distance, readouts
from highline.solver.quantities import Facts
from highline.solver.request import CROSS, EXCESS, LEAST_SEEN, STATISTICS, VARIANCE, Request

KEPT_FACTORS = 16  # of a schedule
# If Y has a share q of X, storing it in place of X costs a relative error well below this over q⁴.
ROUNDING = 4e-15
# An X with less than this share of X* is near 0.
NEAR_ORIGIN = 0.1
# The functions q(λ) of the sums are λ, λ², 1, and then the statistics.
BY_RISK, BY_GRADIENT, BY_DISTANCE = range(3)

Groups = tuple[tuple[Vector, ...], ...]

NO_STEERING = Steering(0.0, 1.0, 0.0)


class Layout(NamedTuple):
    """What a system's form settles, whatever its nodes and its numbers."""

    query: Floats  # q, for the vectors that are stored
    vectors: Vectors
    # Each sum is E (leftᵀu)ᵀ·q(K)·(rightᵀu), for some two combinations of the vectors and X*.
    products: Floats  # (sums, ·): its weights on a stretch of the upper triangle of Z
    firsts: Integers  # where that stretch starts
    constants: Floats  # its weight on the last entry, which never moves
    functions: Integers  # which q it has
    powers: Floats
    floors: Floats  # over E x*²
    frozen: Floats  # 1 if the part of X − X* that never moves adds to it
    places: Integers
    outputs: Integers
    inputs: list[int]


class Host(NamedTuple):
    """What a solve lends to its system."""

    step_tolerance: float
    servers: list[Server]  # of a factor's averages and of the schedule. A system may add its own.
    record: Record
    states: Array


class Assembly:
    """A request's system, on any quadrature."""

    def __init__(self, request: Request, loss: CompiledLoss) -> None:
        self.request, self.loss, updates = request, loss, request.training.updates
        self._reads, self.is_cheap = set(request.reads), loss.least_squares
        self.table_rows, self._floor = STATISTICS + len(request.statistics), EXCESS_FLOOR
        # A real step's squared gradient has a part from the mean gradient.
        is_long = factor_among(updates) or self._reads & {"squared_gradient", "squared_sample"}
        if (request.step_time and is_long) or request.pools_gradient:
            self._reads.add("squared_risk_gradient")
        self._groups = tuple(update._vectors() for update in updates)
        if "squared_travel" in self._reads:  # It needs a vector for each one that Y has a share of.
            self._groups += ((Vector(),) * np.count_nonzero(stack_of(updates).query),)
        self._stack = stack = stack_of_groups(self._groups)
        self._has_gains = not all(update._isotropic for update in updates)
        self._homogeneous = all(update._homogeneous for update in updates)
        self._updates = compile_chain(updates, stack, "_matrices", coefficients_for(stack))

    def add_floors(self, sizes: Floats, table: Floats) -> None:
        """To the `sizes` that errors in a `table` are relative to, add what rounding may cost."""
        sizes[CROSS] += self.loss.b22 + table[VARIANCE]
        if not self.loss.least_squares:
            sizes[EXCESS] += EXCESS_FLOOR / self.request.rtol

    def limitation(self, host: Host) -> str:
        """Why a solve may have stalled where it was last evaluated, if the loss is to blame."""
        if math.isfinite(host.states[0]["risk"]):
            return ""
        return "the loss's Gaussian averages are not finite there, or need too many nodes"

    def layout(self, reference: float) -> Layout:
        # Y = qᵀz can be far smaller than the vectors that it mixes, and its moments would cancel in
        # theirs. So Y is stored in place of X, unless it has too little of X to give that back.
        share, general = self._stack.query[0], not self.loss.least_squares
        stores_query = bool(share < 1 and self.request.rtol * share**4 > ROUNDING)
        form = self._groups, stores_query, frozenset(self._reads), general
        return layout_of(*form, reference, len(self.request.statistics))

    def start(self, modes: Modes) -> Floats:
        """All the unknowns. At first, each position is X₀ and every other vector is 0."""
        rule, mixing = self.request.rule, first_moments(tuple(self._stack.start.tolist()))
        memory = np.zeros(len(modes.nodes) * self.request.remembers + 1)
        moments = as_columns(mixing @ modes.weights).ravel()
        return np.concatenate([moments, memory, rule.start[: rule.memory_size]])

    def least_square(self, reference: float) -> float:
        """The least E x² that moments about `reference`·X* resolve, where that matters.

        Weight decay can take X into a saddle at 0, where a rate that divides by I tends to 0/0.
        """
        if self._homogeneous or not (self.loss.rests_at_origin and "squared_slope" in self._reads):
            return 0.0
        return NEAR_ORIGIN * self.loss.b22 if reference else math.sqrt(LEAST_SEEN)

    def recentre(self, y: Floats, modes: Modes, reference: float) -> None:
        """Turn the moments in `y` about 0 into those about X*, or back if `reference` is 0."""
        k, signal = len(self._stack.start), as_columns(modes.weights[SIGNAL])
        upper, shift = np.triu_indices(k + 1), np.eye(k + 1)
        shift[:k, k] = (1 - 2 * reference) * self._stack.start
        moments = y[: (len(upper[0]) - 1) * len(signal)]
        z = np.append(moments, signal).reshape(-1, len(signal))[places_in_triangle(k + 1)]
        moments[:] = np.einsum("ac,bd,cdj->abj", shift, shift, z)[upper][:-1].ravel()

    def system(self, modes: Modes, reference: float, host: Host) -> tuple[Equations, Shape]:
        loss, layout, (nodes, weights, _) = self.loss, self.layout(reference), modes
        variance, problem = float(weights[ERROR].sum().real), self.request.training.problem
        steering, vectors = NO_STEERING, layout.vectors
        if variance > 0 and reference and self._homogeneous:
            # No decay outpaces the slowest mode's by much, so the stored risk stays of order 1.
            speed = 2 * loss.exact_fit_curvature * problem.spectrum._edges()[0]
            least = math.log(LEAST_SEEN) - math.log(variance)
            steering = Steering(speed, variance, min(least, 0.0))
        if self._homogeneous:
            vectors = vectors._replace(positions=0 * vectors.positions)
        elif vectors.travel:
            vectors = vectors._replace(starts_at_zero=_starts_at_zero(weights))

        shape, terms = self._sums(layout, modes, reference, bool(steering.speed))
        gained = np.zeros(len(layout.query), bool)
        gained[0] = gained[vectors.travel] = self._has_gains
        sources, size = nodes * weights[EIGEN], len(gained) + 1
        moments = moments_on(nodes, sources, weights[SIGNAL:], layout.query, size, gained)
        equations = self._equations(modes, reference, host, moments, vectors, terms)
        record = host.record._replace(outputs=layout.outputs)
        return equations._replace(steering=steering, places=layout.places, record=record), shape

    def work(self, system: Equations, shape: Shape, y: Floats, host: Host) -> Work:
        return allocate(shape, y, Tolerances.of(host.step_tolerance), bool(self.request.step_time))

    def _equations(
        self,
        modes: Modes,
        reference: float,
        host: Host,
        moments: Moments,
        vectors: Vectors,
        terms: Array,
    ) -> Equations:
        """All that is the same for any number of outputs."""
        request, (nodes, weights, _) = self.request, modes
        training, rule, h = request.training, request.rule, request.step_time
        gradients, factor = (weights @ nodes).real.tolist(), factor_among(training.updates)
        gains = coordinatewise_on(request, modes, self._stack) if self._has_gains else NO_GAINS
        facts = Facts(
            mean=float(weights[EIGEN].sum().real),
            mean_square=gradients[EIGEN],
            batch_size=float(training.batch_size),
            step_time=h,
            signal=self.loss.b22,
            signal_gradient=gradients[SIGNAL],
            reference=reference,
        )
        return Equations(
            moments=moments,
            vectors=vectors,
            facts=facts,
            dimension=float((h and training.problem.dimension) or 1),
            steering=NO_STEERING,
            terms=terms,
            places=np.zeros(0, int),
            rule=rule,
            loss=self.loss,
            excess_floor=self._floor / request.rtol,
            step_tolerance=host.step_tolerance,
            updates=self._updates,
            coefficients=coefficients_for(self._stack, self._has_gains),
            coordinatewise=gains,
            response=host.servers[0].callback,
            reports_factor=bool(factor and factor._is_rate),
            schedule=host.servers[1].callback,
            factors=np.full((4, KEPT_FACTORS), np.nan),
            record=host.record,
            now=np.zeros(QUANTITY_COUNT),
            ahead=rule.start.copy(),
            states=host.states,
            outputs=NO_CALLBACK,
        )

    def _sums(
        self, layout: Layout, modes: Modes, reference: float, steered: bool
    ) -> tuple[Shape, Array]:
        request, count, frozen = self.request, len(modes.nodes), frozen_distance(modes, reference)
        functions, at_zero = readouts(request, modes.nodes, bool(frozen))
        rows, k = functions[layout.functions], len(layout.query)
        columns = as_columns(rows.conj())
        sums = (layout.products[:, :, None] * columns[:, None]).reshape(len(rows), -1)
        firsts, linear = (
            layout.firsts * columns.shape[1],
            k * (k + 3) // 2 * columns.shape[1] // count,
        )
        terms = np.zeros(len(sums) + request.remembers, TERM)
        offsets = layout.constants * (rows @ modes.weights[SIGNAL]).real
        if frozen:
            shares = layout.frozen * at_zero[layout.functions]
            offsets[shares != 0] += frozen * shares[shares != 0]
        own = terms[: len(sums)]
        own["power"], own["offset"], own["floor"] = (
            layout.powers,
            offsets,
            layout.floors * self.loss.b22,
        )
        if request.remembers:  # A sum that nothing reads, so that steps control the memory's error.
            sums = np.vstack([sums, np.zeros(sums.shape[1])])
            sums[-1, -count:] = modes.weights[EIGEN]
            firsts = np.append(firsts, (linear + 1) * count - sums.shape[1])
        nonlinear = np.arange(linear + request.remembers) >= linear
        # A coordinate's gain depends on its own moments of X with X and with X*.
        nonlinear[[0, len(layout.query)]] |= request.by_coordinate
        scalars = 1 + request.rule.memory_size
        shape = Shape(
            block_size=linear + request.remembers,
            blocks=count,
            scalars=scalars,
            probes=PROBES,
            sums=sums,
            offsets=firsts,
            inputs=np.array(
                [*layout.inputs, *range(len(sums) + (not steered), len(sums) + scalars)]
            ),
            nonlinear=nonlinear,
            cancelling=request.dephases,
        )
        return shape, terms


@functools.lru_cache(maxsize=256)
def layout_of(
    groups: Groups,
    stores_query: bool,
    reads: frozenset[str],
    general: bool,
    reference: float,
    statistics: int,
) -> Layout:
    stack = stack_of_groups(groups)
    k = len(stack.start)
    unit, upper, travel = (
        np.eye(k + 1),
        np.triu_indices(k + 1),
        (k - 1) * ("squared_travel" in reads),
    )
    query, star, shown = (
        unit[0] if stores_query else np.append(stack.query, 0),
        unit[k],
        unit[stack.reported],
    )
    error, reported = (side + (reference - 1) * star for side in (query, shown))
    # Y − X₀ does not fall. An average that the gradient does not depend on may fall slowly.
    scaled = np.arange(k + 1) < (travel or k)
    scaled[stack.reported] = stack.query[stack.reported] != 0
    average = stack.reported * int(scaled[stack.reported])
    sums: dict[tuple[float, ...], int] = {}

    def place(function: int, left: Floats, right: Floats, floor: bool = False) -> int:
        product = np.outer(left, right)
        product += product.T - np.diag(product.diagonal())
        power = sum(bool(side @ scaled) for side in (left, right))
        frozen = function >= BY_DISTANCE and not left[travel] * travel
        return sums.setdefault((function, power, floor, frozen, *product[upper]), len(sums))

    gradient = "squared_risk_gradient" in reads
    places = [
        place(BY_RISK, query, query),
        place(BY_RISK, query, star) if general else -1,
        place(BY_GRADIENT, query, query) if gradient else -1,
        place(BY_GRADIENT, query, star) if gradient and general else -1,
        place(BY_DISTANCE, error, error) if "squared_distance" in reads else -1,
        place(BY_DISTANCE, unit[travel], unit[travel]) if travel else -1,
        place(BY_RISK, shown, shown),
        # On least squares, the cross sum enters only the covariance, which is as accurate as E x*².
        place(BY_RISK, shown, star, floor=not general),
    ]
    inputs = sorted(set(places if general else places[:-2]) - {-1})
    outputs = [place(BY_RISK, reported, reported)]
    outputs.append(places[-1] if reference else place(BY_RISK, reported, star, floor=True))
    outputs += [place(BY_DISTANCE + i, reported, reported) for i in range(1 + statistics)]
    table = np.array(list(sums), float)
    powers, floors, frozen = table[:, 1:4].T
    return Layout(
        query[:k].copy(),
        Vectors(reference * stack.start, scaled[:k], stores_query, travel, average),
        *_stretches(table[:, 4:-1]),
        table[:, -1],
        table[:, 0].astype(int),
        powers,
        floors,
        frozen,
        np.array(places),
        np.array(outputs),
        inputs,
    )


def _starts_at_zero(weights: Array) -> bool:
    """Whether X₀ − X* is −X* at every node, as far as doubles can tell."""
    gaps = weights[ERROR] - weights[SIGNAL], weights[OVERLAP] + weights[SIGNAL]
    return bool(np.all(np.abs(gaps) <= 8 * EPSILON * np.abs(weights[SIGNAL])))


def _stretches(rows: Floats) -> tuple[Floats, Integers]:
    """The shortest stretches of one length that hold all of each row's weight, and their starts."""
    firsts, count = (rows != 0).argmax(axis=1), rows.shape[1]
    length = (count - (rows != 0)[:, ::-1].argmax(axis=1) - firsts).max()
    firsts = np.minimum(firsts, count - length)
    return np.take_along_axis(rows, firsts[:, None] + np.arange(length), 1), firsts
