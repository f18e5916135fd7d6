"""The general system: the modes' moments, coupled through the loss, the rule and the updates.

Where X converges exponentially, the moments are stored divided by e^ℓ, and a feedback steers ℓ so
that they stay of order 1. The solve then reaches a fixed point, and takes ever longer steps.
"""

import math
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.base import Quantities
from highline.algorithms.rules.compiled import (
    PEAK,
    CompiledRule,
    drift_of,
    rate_of,
    show,
    watched_by,
)
from highline.algorithms.updates.base import Coefficients, Gains, Instant
from highline.algorithms.updates.compiled import Chain, apply
from highline.base.arrays import EPSILON, Array, Floats, Integers
from highline.jit.callbacks import Line, ask
from highline.jit.decorators import inlined, jit, outlined
from highline.models.compiled import Averages, CompiledLoss, averages_about
from highline.solver.moments import ABOUT_REFERENCE, Moments, fill_squares, load, moment_slopes
from highline.solver.quadratures import Sums

# The scalars are ℓ and then the rule's memory. These probes follow them.
RATE, EXCESS, WATCHED = range(3)
PROBES = 3
# The risk has underflowed once ℓ is below minus this.
UNDERFLOW = 800.0
SQUARED_SAMPLE = Quantities._fields.index("squared_sample")

STATE = np.dtype(
    [
        ("status", np.int64),
        ("recorded", np.int64),
        ("gap", float),
        ("peak", float),  # the running maximum
        ("rising", np.bool_),  # whether the watched quantity is at its running maximum
        ("risk", float),  # at the last evaluation
        ("log_risk", float),  # at the end of the last step
        ("growth", float),  # the slope of the risk in log–log axes
        ("widest_variance", float),
        ("widest_cross", float),
        ("earliest", float),  # Updates see no earlier time, since some have a pole at t = 0.
        # The schedule is read between these times, so that a step takes its own side of a break.
        ("first", float),
        ("last", float),
        ("next_slot", np.int64),  # of the schedule's values that are kept
        ("noise", float, 2),  # as in `moment_slopes`
        ("square", float),  # as in `fill_squares`
        ("instant", float, len(Instant._fields)),
    ],
    align=True,
)


class Places(NamedTuple):
    """Where each sum lies in the stepper's values, or −1. E is Y − r·X*, for the reference r."""

    variance: int  # EᵀKE
    cross: int  # EᵀKX*
    gradient: int  # EᵀK²E
    cross_gradient: int  # EᵀK²X*
    distance: int  # ‖Y − X*‖²
    travel: int  # ‖Y − X₀‖²
    # The first two again, for the X that results report:
    reported_variance: int
    reported_cross: int


class Constants(NamedTuple):
    mean: float  # m
    mean_square: float  # m₂
    signal_gradient: float  # X*ᵀK²X*
    batch_size: float
    dimension: float  # d for real steps, which the stepper's time then counts, and otherwise 0
    reference: float
    # ℓ′ = steering·γ·log(EᵀKE / first_variance), in the stored scale.
    steering: float
    first_variance: float
    least_log_scale: float  # Rules see no smaller ℓ.
    unscaled: int  # a vector that nothing else depends on, and that is stored as it is, or −1
    excess_floor: float  # An excess risk below this is held to an absolute tolerance.
    step_tolerance: float
    allowed_gap: float
    pooling: float  # With a dense K, a coordinate's E g² is K_ii·(I/B + pooling·‖∇R‖²).
    reports_factor: bool  # whether the rate that is reported includes the batch's mean factor


class Equations(NamedTuple):
    """A system for the stepper."""

    moments: Moments
    sums: Sums
    places: Places
    outputs: Integers  # the sums that go into the table
    constants: Constants
    rule: CompiledRule
    loss: CompiledLoss
    linear_updates: Chain
    coefficients: Coefficients
    positions: Floats  # e
    query: Floats  # q, for the vectors that are stored
    gain_updates: Chain
    schedule: Line
    response: Line  # to the averages that a batch's factor leaves, as in `factors.Query`
    factors: Floats  # (2, ·): some recent times, and the schedule's values there
    now: Floats  # what the rule last saw
    observed: Floats  # as in `Solution`
    ahead: Floats  # scratch: the memory with this step's gradient in it
    states: Array  # one STATE

    @outlined
    def couple(self, clock_time: float, values: Floats, out: Floats) -> None:
        constants, rule, now, state = self.constants, self.rule, self.now, self.states[0]
        h = 1 / constants.dimension if constants.dimension else 0.0
        t = clock_time / constants.dimension if h else clock_time
        scalars = values[len(self.sums.terms) :]
        memory, change, probes = scalars[1:], out[1:], out[1 + rule.memory_size :]
        root = math.exp(max(scalars[0], constants.least_log_scale) / 2) if scalars[0] else 1.0
        averages = _observe(self, t, h, values, root)
        averages, mean_factor = _with_factor(self, averages, values, root)

        probes[WATCHED] = watched_by(rule, now, memory) if rule.watch else 0.0
        # Between real steps, `state.peak` has not yet seen the present state.
        is_higher = state.rising or (h and probes[WATCHED] > state.peak)
        now[PEAK] = probes[WATCHED] if is_higher else state.peak
        own_rate = probes[RATE] = rate_of(rule, now, memory)
        if h and rule.memory_size:
            own_rate = _rate_of_real_step(self, memory, h, probes)
        # A NaN makes the step fail, and the probe keeps the evidence.
        rate = _factor_at(self, t) * own_rate if own_rate >= 0 else math.nan
        drift_of(rule, now, memory, rate, change)
        for i in range(rule.memory_size):
            change[i] *= h or 1.0
        state.risk, probes[EXCESS] = averages.risk, averages.excess_risk
        if self.places.reported_variance != self.places.variance and not self.loss.least_squares:
            variance = _seen(self.sums.terms, values, self.places.reported_variance, root)
            cross = _seen(self.sums.terms, values, self.places.reported_cross, root)
            probes[EXCESS] = averages_about(
                self.loss, constants.reference, variance, cross
            ).excess_risk

        probes[RATE] *= mean_factor
        out[0], speed = 0.0, constants.steering * rate * mean_factor
        if constants.steering:
            speed = h * speed / (1 + h * speed) if h else speed
            out[0] = speed * math.log(values[self.places.variance] / constants.first_variance)
        squared_slope = averages.squared_slope / constants.batch_size
        instant = Instant(max(t, state.earliest), h, rate, constants.batch_size, squared_slope)
        state.square = squared_slope
        if constants.pooling:
            state.square += constants.pooling * _squared_gradient(self, averages, values, root)
        for i in range(len(instant)):
            state.instant[i] = instant[i]
        _set_matrices(self, instant, averages, scalars[0], root, out[0])

    @outlined
    def block_slopes(self, y: Floats, out: Floats) -> None:
        state, moments, gains = self.states[0], self.moments, self.moments.gains
        first = load(moments, y)
        if len(gains.gain):
            fill_squares(moments, state.square)
            t, h, rate, batch_size, squared_slope = state.instant
            memory, change = y[first : first + gains.memory_size], out[first:]
            modes = Gains(gains.squares, gains.gain, gains.noise, memory, change)
            apply(self.gain_updates, Instant(t, h, rate, batch_size, squared_slope), modes)
        moment_slopes(moments, (state.noise[0], state.noise[1]), self.constants.dimension > 0, out)

    @jit
    def adjust_scales(self, values: Floats, sizes: Floats, nudges: Floats) -> None:
        constants, terms, places = self.constants, self.sums.terms, self.places
        for cross, square, signal in (
            (places.reported_cross, places.reported_variance, self.loss.b22),
            (places.cross, places.variance, self.loss.b22),
            (places.cross_gradient, places.gradient, constants.signal_gradient),
        ):
            if cross >= 0:
                # Near 0, a small overlap grows by orders of magnitude, so it needs its own scale.
                if constants.reference:
                    sizes[cross] = math.sqrt(abs(values[square])) * math.sqrt(signal)
                # Toward 0, which keeps the moments within Cauchy–Schwarz.
                nudges[cross] = -math.copysign(sizes[cross], values[cross])
        # e^ℓ has the condition number |ℓ|, and nothing can be more accurate than that allows.
        log_scale = values[len(terms)]
        rounding = 32 * EPSILON * abs(log_scale) / constants.step_tolerance
        for r in range(len(terms)):
            if not log_scale or not terms[r].power:
                sizes[r] = max(abs(values[r] + terms[r].offset), sizes[r]) + terms[r].floor
            elif terms[r].floor:
                sizes[r] += terms[r].floor * math.exp(min(-terms[r].power * log_scale / 2, 600.0))
            sizes[r] *= 1 + rounding
        sizes[len(terms)] = max(1.0, abs(log_scale) / UNDERFLOW) + 8 * rounding
        nudges[len(terms)] = 1.0
        excess = len(values) - PROBES + EXCESS
        sizes[excess] += math.inf if self.loss.least_squares else constants.excess_floor


@inlined
def _seen(terms: Array, values: Floats, place: int, root: float) -> float:
    """A sum as the rule and the loss see it, where `root` is e^(ℓ/2). One that is absent is NaN."""
    if place < 0:
        return math.nan
    power = terms[place].power
    value = values[place] * (root if power else 1.0) * (root if power == 2 else 1.0)
    return float(value + terms[place].offset)


@inlined
def _observe(system: Equations, t: float, h: float, values: Floats, root: float) -> Averages:
    """Show the rule its quantities, and return the loss's averages at Y."""
    constants, terms, places, loss = system.constants, system.sums.terms, system.places, system.loss
    variance = _seen(terms, values, places.variance, root)
    cross = 0.0 if loss.least_squares else _seen(terms, values, places.cross, root)
    averages = averages_about(loss, constants.reference, variance, cross)

    # ∇R = K·(curvature·E + mismatch·X*), and Y − X* = E + offset·X*.
    curvature, mismatch, offset = averages.curvature, averages.mismatch, constants.reference - 1
    alignment = curvature * (variance + offset * cross) + mismatch * (cross + offset * loss.b22)
    gradient = _squared_gradient(system, averages, values, root)
    squared_sample = constants.mean / constants.batch_size
    if h and gradient > 0:
        squared_sample += h * (1 + 1 / constants.batch_size) * gradient / averages.squared_slope
    travel = _seen(terms, values, places.travel, root)
    quantities = Quantities(
        t=t,
        squared_gradient=squared_sample * averages.squared_slope,
        squared_sample=squared_sample,
        risk=averages.risk,
        excess_risk=max(averages.excess_risk, 0.0),
        squared_risk_gradient=gradient,
        alignment=alignment,
        squared_distance=_seen(terms, values, places.distance, root),
        squared_travel=0.0 if travel < 0 else travel,
        curvature=curvature,
        squared_slope=averages.squared_slope / constants.batch_size,
        mean_eigenvalue=constants.mean,
        mean_squared_eigenvalue=constants.mean_square,
        peak=math.nan,
    )
    show(system.now, quantities)
    return averages


@inlined
def _squared_gradient(system: Equations, averages: Averages, values: Floats, root: float) -> float:
    """‖∇R‖², or NaN if its sums are absent."""
    terms, places, mismatch = system.sums.terms, system.places, averages.mismatch
    gradient = averages.curvature**2 * _seen(terms, values, places.gradient, root)
    if mismatch and places.gradient >= 0:
        shared = 2 * averages.curvature * _seen(terms, values, places.cross_gradient, root)
        return max(
            gradient + mismatch * (shared + mismatch * system.constants.signal_gradient), 0.0
        )
    return gradient


@inlined
def _with_factor(
    system: Equations, own: Averages, values: Floats, root: float
) -> tuple[Averages, float]:
    """The averages for ψ = factor·f′, and what the factor does to the reported rate."""
    if not system.response.address:
        return own, 1.0
    constants, terms, line = system.constants, system.sums.terms, system.response.values
    line[0], line[1] = constants.reference, _seen(terms, values, system.places.variance, root)
    line[2] = 0.0 if system.loss.least_squares else _seen(terms, values, system.places.cross, root)
    line[3] = system.now[SQUARED_SAMPLE] * constants.batch_size / constants.mean
    line[4], line[5], line[6] = own.curvature, own.mismatch, own.squared_slope
    ask(system.response)
    averages = Averages(own.risk, own.excess_risk, line[0], line[1], line[2])
    return averages, line[3] if constants.reports_factor else 1.0


@inlined
def _rate_of_real_step(system: Equations, memory: Floats, h: float, probes: Floats) -> float:
    """As in a run, the step's own gradient enters the memory before the rate is computed."""
    rule, now, ahead, state = system.rule, system.now, system.ahead, system.states[0]
    drift_of(rule, now, memory, math.nan, ahead)  # A drift that needs the rate comes out as NaN.
    for i in range(rule.memory_size):
        ahead[i] = memory[i] + (0.0 if math.isnan(ahead[i]) else h * ahead[i])
    if rule.watch:
        probes[WATCHED] = watched_by(rule, now, ahead)
        now[PEAK] = probes[WATCHED] if state.rising else state.peak
    rate = rate_of(rule, now, ahead)
    if not rate >= 0:
        probes[RATE] = rate
    return rate


@inlined
def _factor_at(system: Equations, t: float) -> float:
    """The schedule at `t`. Each stage asks many times, and Python is slow, so values are kept."""
    if not system.schedule.address:
        return 1.0
    state, times, factors = system.states[0], system.factors[0], system.factors[1]
    t = min(max(t, state.first), state.last)
    for slot in range(len(times)):
        if times[slot] == t:
            return float(factors[slot])
    slot = state.next_slot = (state.next_slot + 1) % len(times)
    times[slot] = system.schedule.values[0] = t
    ask(system.schedule)
    factors[slot] = system.schedule.values[0]
    return float(factors[slot])


@outlined
def hides_cliff(system: Equations, nodes: Floats, start: float, length: float) -> bool:
    """Whether the schedule falls to almost 0 between two nodes of a step.

    The error estimate cannot see that: on a plateau nothing changes before the fall, and after it
    nothing can. But the risk may drop by any amount on the way down.
    """
    first = before = 0.0
    for i in range(-1, len(nodes)):
        t = start + nodes[i] * length if i >= 0 else start
        factor = _factor_at(system, t / (system.constants.dimension or 1.0))
        # A schedule that runs smoothly into 0 is already far down at the node before.
        if 100 * factor < before and 3 * before > first:
            return length > 1e-12 * start + 1e-100
        first, before = first if i >= 0 else factor, factor
    return False


@inlined
def _set_matrices(
    system: Equations,
    now: Instant,
    averages: Averages,
    log_scale: float,
    root: float,
    scale_change: float,
) -> None:
    """Turn the updates' M and b into each family's L and b, in the stored scale."""
    constants, moments, rows = system.constants, system.moments, system.coefficients
    k, slopes = len(system.positions), rows.slopes
    for c in range(k + 1):
        rows.direction[c] = c == k
    apply(system.linear_updates, now, rows)
    for c in range(k + 1):
        slopes[0, c] = -now.rate * rows.direction[c]
    if system.query[0] != rows.query[0]:
        _replace_x_by_y(slopes, rows.query)

    true_root = math.exp(log_scale / 2) if log_scale else 1.0
    # Dividing by a changing e^(ℓ/2) multiplies a real step, and shifts a derivative.
    shift = math.expm1(-scale_change / 2) if now.h else -scale_change / 2
    for family in range(len(moments.matrices)):
        constant, slope, stored = (
            moments.matrices[family, 0],
            moments.matrices[family, 1],
            family == ABOUT_REFERENCE,
        )
        for a in range(len(slopes)):
            scaled = stored and a != constants.unscaled
            unit = (now.h * (1 + shift) if scaled else now.h) or 1.0
            # What a stored vector, or the gradient, adds to one that is stored as it is.
            entering = true_root if stored and not scaled else 1.0
            kick, pull = unit * slopes[a, k], 0.0
            for c in range(k):
                constant[a, c] = unit * slopes[a, c] * (1.0 if c == a else entering)
                slope[a, c] = kick * averages.curvature * system.query[c]
                pull += unit * slopes[a, c] * system.positions[c]
            constant[a, a] += shift if scaled else 0.0
            constant[a, k], constant[a, k + 1] = constants.reference * pull, pull
            slope[a, k] = kick * averages.mismatch / (root if stored else 1.0)
            slope[a, k + 1] = kick * averages.curvature
            moments.kicks[family, a] = kick * (1.0 if scaled else true_root)

    noise = system.states[0].noise
    noise[0] = now.squared_slope / root / root / (now.h or 1.0)
    noise[1] = (
        averages.curvature**2 / now.batch_size if now.h and system.loss.least_squares else 0.0
    )


@inlined
def _replace_x_by_y(slopes: Floats, query: Floats) -> None:
    """Change the basis, so that the first vector is Y = qᵀz."""
    for row in slopes:
        row[0] /= query[0]
        for c in range(1, len(slopes)):
            row[c] -= row[0] * query[c]
    for c in range(len(query)):
        slopes[0, c] *= query[0]
        for a in range(1, len(slopes)):
            slopes[0, c] += query[a] * slopes[a, c]
