"""The slope of plain SGD's mean state, in a form that can be differentiated twice.

Along each node the state holds λ times E², E·X* and P², where E = X − X* and P = X − X₀. The last
two are left out unless the loss or the rule needs them. The rule's running maximum and its memory
follow. The state z obeys

    z′ = Σ_c coefficient_c · tensor_c · (z, 1),

where the few coefficients are functions of a few inputs: sums over the nodes, and the memory. The
tensor is read off the solver's own equations.
"""

import math
from typing import Any

import numpy as np

from highline.algorithms.rules import compiled
from highline.algorithms.rules.base import Quantities
from highline.bands.spread.modes import coarse_modes
from highline.base.arrays import Booleans, Floats
from highline.jit.decorators import kernel
from highline.models.compiled import CompiledLoss, averages_at
from highline.models.preparation import prepare_loss
from highline.problem import modes
from highline.solver.linear import changes
from highline.solver.quantities import Facts, Sums, quantities_of
from highline.training import Training

# The inputs. The second row multiplies ‖a‖², f′², γ and the running maximum, and is 1 in the mean.
VARIANCE, CROSS, GRADIENT, CROSS_GRADIENT, DISTANCE, TRAVEL = range(6)
SAMPLE, SLOPE, FACTOR, PEAK_FACTOR = range(6, 10)
OLD_PEAK, MEMORY = 10, 11
# What is computed from them: the quantities that results report, the watched one, I, and then the
# coefficients γA, γ(A − C), γ²I/B, the rise of the running maximum, and the memory's drift.
REPORTED = ("risk", "excess_risk", "learning_rate", "squared_distance")
RISK, EXCESS, RATE, SHOWN_DISTANCE, WATCHED, SQUARED_SLOPE = range(6)
DECAY, FORCING, NOISE, RISE, DRIFT = range(6, 11)

SQUARED_GRADIENT, SQUARED_SAMPLE, PEAK = map(
    Quantities._fields.index, ("squared_gradient", "squared_sample", "peak")
)
# The quantities that need inputs beyond those that results do.
INPUTS_OF = {
    "squared_gradient": (SAMPLE,),
    "squared_sample": (SAMPLE,),
    "squared_risk_gradient": (GRADIENT, CROSS_GRADIENT),
    "squared_travel": (TRAVEL,),
    "peak": (PEAK_FACTOR, OLD_PEAK),
}
# A change in the running maximum catches up with one in the watched quantity in this share of t.
PEAK_LAG = 2e-3
# For the solver, u = (E, P, X*). The gradient is taken at E, and moves both E and P.
SLOPES, QUERY = np.array([[0.0, 0.0, -1.0], [0.0, 0.0, -1.0]]), np.array([1.0, 0.0])
# The places of E², E·X* and P² in the upper triangle of uuᵀ.
PLACES = np.array([0, 2, 3])


class System:
    """One algorithm on one problem. `rows` maps 0, 1 and 2 to the states E², E·X* and P²."""

    def __init__(self, training: Training) -> None:
        self.training, problem, self.timetable = training, training.problem, training.timetable
        self.rule, self.reads = compiled.compiled_with_reads(training.rule)
        self.batch_size, self.step_time = training.batch_size, 1 / (problem.dimension or 1)
        self.mean, self.horizon = problem.spectrum._mean(), max(training.times.max(), 1e-100)
        # A stable rate is below 2B/m.
        reach = 2 * self.batch_size * max(self.horizon, self.step_time) / self.mean
        self.modes = nodes, (eigen, error, cross, signal), frozen = coarse_modes(problem, reach)
        self.nodes, self.weights = nodes, self.modes.weights
        self.mean_square, self.signal_gradient = float(nodes @ eigen), float(nodes @ signal)
        start, noise = (float(error.sum()), float(cross.sum())), problem._noise_variance()
        self.loss, _ = prepare_loss(problem.loss, float(signal.sum()), noise, [start], 1e-6)

        signal_sums = self.loss.b22, self.signal_gradient
        self._facts = Facts(self.mean, self.mean_square, float(self.batch_size), 0.0, *signal_sums)
        general, travels = not self.loss.least_squares, "squared_travel" in self.reads
        families = [0] + [1] * general + [2] * travels
        self.rows = {f: np.arange(len(nodes)) + k * len(nodes) for k, f in enumerate(families)}
        self._first_scalar = len(families) * len(nodes)
        memory = self.rule.start[: self.rule.memory_size]
        self.start = np.r_[np.array([error, cross, 0 * error])[families].ravel(), 0.0, memory]
        # Where X converges, each state falls as this power of E².
        self.powers = np.r_[np.repeat(np.array([1, 0.5, 0])[families], len(nodes)), 0, 0 * memory]

        self.sums, self.offsets = self._sums(), np.zeros(MEMORY + len(memory))
        self.offsets[DISTANCE], self.offsets[SAMPLE:OLD_PEAK] = frozen[modes.ERROR], 1
        needed = {VARIANCE, CROSS, DISTANCE, SLOPE, FACTOR, *range(MEMORY, len(self.offsets))}
        needed.update(*(INPUTS_OF.get(name, ()) for name in self.reads))
        self.varying = sorted(needed if general else needed - {CROSS, CROSS_GRADIENT})
        self.tensor = self._tensor()

    def _sums(self) -> Floats:
        scalars = len(self.start) - self._first_scalar
        sums = np.zeros((OLD_PEAK + scalars, len(self.start)))
        sums[OLD_PEAK:, self._first_scalar :] = np.eye(scalars)
        for place, family, power in (
            (VARIANCE, 0, 0),
            (CROSS, 1, 0),
            (GRADIENT, 0, 1),
            (CROSS_GRADIENT, 1, 1),
            (DISTANCE, 0, -1),
            (TRAVEL, 2, -1),
        ):
            if family in self.rows:
                sums[place, self.rows[family]] = self.nodes**power
        return sums

    def _tensor(self) -> Floats:
        size, sources = len(self.start), self.nodes * self.weights[modes.EIGEN]
        scalars = np.arange(self._first_scalar, size)
        tensor = np.zeros((RISE + len(scalars), size, size + 1))
        tensor[RISE + np.arange(len(scalars)), scalars, -1] = 1.0
        # Nodes do not meet here, so one unit vector serves a whole family.
        ee, ex, pp, one = np.eye(4)[..., None] + 0 * sources
        order = [0, 2, 1]  # from (E, X*, P) to the solver's
        triangle = self._gram(ee, ex, pp, one)[np.ix_(order, order)][np.triu_indices(3)]
        for coefficient, (a, c, i) in zip((DECAY, FORCING, NOISE), np.eye(3), strict=True):
            found = changes(triangle, self.nodes, one * sources, SLOPES, QUERY, (a, c), (i, 0.0))
            for moved, rows in self.rows.items():
                tensor[coefficient, rows, -1] = found[PLACES[moved], -1]
                for read, columns in self.rows.items():
                    tensor[coefficient, rows, columns] = found[PLACES[moved], read]
        return tensor[DECAY:]

    def _gram(self, ee: Floats, ex: Floats, pp: Floats, one: Floats) -> Floats:
        """E − P never moves, so three families give every product."""
        _, error, cross, signal = self.weights
        pe, px = (ee + pp - one * error) / 2, ex - one * cross
        return np.array([[ee, ex, pe], [ex, one * signal, px], [pe, px, pp]])

    def gram(self, states: Floats) -> Floats:
        """λ times the inner products of E, X* and P along each node, with axes (3, 3, t, node)."""
        blank = np.zeros((len(states), len(self.nodes)))
        ee, ex, pp = (states[:, self.rows[f]] if f in self.rows else blank for f in range(3))
        return self._gram(ee, ex, pp, blank + 1)

    def inputs(self, states: Floats) -> Floats:
        return states @ self.sums.T + self.offsets

    def terms(self, states: Floats) -> Floats:
        """What each coefficient multiplies, of shape (coefficients, size, ...)."""
        return self.tensor @ np.concatenate([states, np.ones_like(states[..., :1])], axis=-1).T

    def respond(
        self, t: Floats, inputs: Floats, rising: Booleans | None = None
    ) -> tuple[Floats, Floats]:
        """What is computed from the inputs, and the drift that a step applies before its rate.

        `inputs` has the axes (times, variants, inputs), and the results keep the first two. Given
        whether the running maximum is `rising` at each time, no variant passes its kink.
        """
        shape, memory_size = inputs.shape[:2], inputs.shape[2] - MEMORY
        values, early = np.zeros((*shape, DRIFT + memory_size)), np.zeros((*shape, memory_size))
        seen = t.copy(), self.timetable.over(t), inputs.copy(), np.empty(len(Quantities._fields))
        margins = 0 * t if rising is None else np.where(rising, -np.inf, np.inf)
        _respond(self.rule, self.loss, self._facts, (*seen, margins), values, early)
        values[..., RISE] /= PEAK_LAG * (t[:, None] + self.step_time)
        return values, np.where(np.isnan(early), 0.0, early)


@kernel
def _respond(
    rule: Any, loss: CompiledLoss, facts: Facts, seen: Any, values: Floats, early: Floats
) -> None:
    times, factors, inputs, now, margins = seen
    for k in range(len(times)):
        law = math.nan, math.nan
        for v in range(inputs.shape[1]):
            x, memory, out = inputs[k, v], inputs[k, v, MEMORY:], values[k, v]
            if law != (x[VARIANCE], x[CROSS]):
                law = x[VARIANCE], x[CROSS]
                averages = averages_at(loss, *law)
            sums = Sums(x[0], x[1], x[2], x[3], x[DISTANCE], x[TRAVEL])
            compiled.show(now, quantities_of(times[k], facts, sums, averages))
            now[SQUARED_GRADIENT] *= x[SAMPLE] * x[SLOPE]
            now[SQUARED_SAMPLE] *= x[SAMPLE]
            now[PEAK] = x[OLD_PEAK]
            if rule.watch:
                out[WATCHED] = compiled.watched_by(rule, now, memory)
                if out[WATCHED] - x[OLD_PEAK] > margins[k]:
                    now[PEAK], out[RISE] = out[WATCHED], out[WATCHED] - x[OLD_PEAK]
                now[PEAK] *= x[PEAK_FACTOR]
            out[RATE] = compiled.rate_of(rule, now, memory)  # before any schedule
            rate = factors[k] * x[FACTOR] * out[RATE]
            out[RISK], out[EXCESS], out[SHOWN_DISTANCE] = *averages[:2], x[DISTANCE]
            out[SQUARED_SLOPE] = averages.squared_slope
            out[DECAY], out[FORCING] = rate * averages.curvature, rate * averages.mismatch
            out[NOISE] = rate * rate * x[SLOPE] * averages.squared_slope / facts.batch_size
            compiled.drift_of(rule, now, memory, rate, out[DRIFT:])
            compiled.drift_of(rule, now, memory, math.nan, early[k, v])
