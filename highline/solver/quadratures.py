"""The quadratures over the spectrum that a solve tries, from the coarsest on, and their sums."""

import cmath
import math
from collections.abc import Iterator

import numpy as np

from highline.algorithms.rules.timetable import MOMENTUM
from highline.algorithms.updates.base import Instant, stack_of, step_matrix
from highline.base.arrays import Array, Floats
from highline.base.errors import SolverError
from highline.jit.decorators import jit
from highline.jit.packs import LANES
from highline.numerics.evaluation import on_array
from highline.numerics.ode.error_norm import TINY
from highline.problem.modes import CROSS, EIGEN, ERROR, SIGNAL, Modes, Resolution
from highline.solver import request as solver
from highline.solver.request import LEAST_CHECKED, VARIANCE, Request, Solution

# The first rule has this many digits beyond those of rtol, and each later one adds the second.
SPARE_DIGITS, ADDED_DIGITS, RULES = 0.9, 3.0, 8
# An oscillation in λ needs nodes in proportion to its periods, so there the resolution multiplies.
GROWTH, MOST_DIGITS, MOST_OSCILLATION, OSCILLATION_SAMPLES = 1.3, 1100.0, 150.0, 32
# Where modes dephase, long steps erase the fastest oscillations, and the nodes must resolve the
# rest, which takes about ten times the digits.
DEPHASING_DIGITS = 45.0, 63.0, 90.0, 125.0, 180.0, 250.0, 400.0, 640.0, 1000.0
# So many nodes let the phase change by this many radians over the first panel.
FIRST_PHASE = 4.0
# One Gauss rule needs about this many nodes for each digit, times the eighth root of the range of
# the eigenvalues that move. Each later rule is this many times as large as the first.
GAUSS_NODES, GAUSS_GROWTH = 1.2, (1.0, 1.25, 1.7, 2.3, 3.0, 4.0)
# Panels take over where the first rule would pass this size. Past the second number of steps, most
# are skipped by strides, so nodes cost less, and panels take over at half of that size.
LARGEST_FIRST_GAUSS, MOST_SINGLE_STEPS = 80, 40_000
# One Gauss rule has an absolute error, so a risk that falls by this much must be confirmed.
STEEP_FALL = 1e-6
ROUNDING = 2.0**-53
STATISTIC_REACH, PROBING_DIGITS = 1e6, 400.0
# A stored sum below this is within the error that steps are allowed, and is reported as 0.
UNRESOLVED = 1e-6 * TINY
SMALLEST_NORMAL = float(np.finfo(float).tiny)


def resolutions(request: Request) -> Iterator[Resolution]:
    training = request.training
    problem, (low, high) = training.problem, training.problem.spectrum._edges()
    # A stable rate is below 2B/m, which bounds u = ∫γ for all but unusual rules.
    horizon, fastest = request.horizon, 2 * training.batch_size / problem.spectrum._mean()
    reach, digits = max(fastest * horizon, 2 / high), SPARE_DIGITS - math.log10(request.rtol)
    if request.statistics:
        # One may be steep at the lower edge, or not exist at 0, so no positive mass may freeze.
        reach = max(reach, STATISTIC_REACH / high, 4 / (low or high))
    for update in training.updates:
        moving = update._reach(reach, request.rtol)
        reach = max(reach, _reach_of_phase(moving, low)) if update._dephases else moving
    if request.contour and request.statistics:
        _require_analytic(request, reach)
    if request.contour and not problem._noise_variance():
        digits += math.log10(1 + min(low * reach, -math.log(LEAST_CHECKED)))

    if request.dephases:
        ladder = [rung for rung in DEPHASING_DIGITS if rung >= 10 * digits]
        yield from (Resolution(reach * 8.0**k, rung) for k, rung in enumerate(ladder))
    elif request.oscillates:
        values = np.geomspace(high, max(low, 1 / reach), OSCILLATION_SAMPLES)
        turns = _oscillations(request, values, fastest / 4, digits)
        # Under a weight that fades with time, slow modes turn most, so every panel needs more.
        slow = (2 + min(max(turns), MOST_OSCILLATION / 2)) / (2 + turns[0])
        rung = Resolution(reach, digits * max(slow, 1.0), turns[0])
        while rung.finest_digits < MOST_DIGITS:
            yield rung
            rung = Resolution(8 * rung.reach, GROWTH * rung.digits, GROWTH * rung.oscillation)
    else:
        # A statistic may not be smooth at the lower edge, so then each rule reaches much further.
        growth = 1e3 if request.statistics and not request.contour else 8.0
        for k in range(RULES):
            yield Resolution(reach * growth ** max(k - (growth < 10), 0), digits + ADDED_DIGITS * k)


def _reach_of_phase(moving: float, low: float) -> float:
    """A mode turns by about √(λ·`moving`), which changes slowly with λ beside a positive edge."""
    return moving / FIRST_PHASE / (FIRST_PHASE + 2 * math.sqrt(low * moving))


def gauss_resolutions(request: Request) -> list[Resolution]:
    """For real steps on a spectrum of a few decades, single Gauss rules of rising sizes."""
    if not request.step_time or request.statistics:
        return []
    (low, high), digits = request.training.problem.spectrum._edges(), -math.log10(request.rtol)
    # A stable step moves a mode by at most about λ/λ_max of the way.
    span = min(high / (low or high * TINY), 1 + 10 * request.times[-1])
    # Smaller rules seldom agree, though the second of them serves a search's trial.
    first = GAUSS_NODES * max(digits, 6 if request.confirms else 3) * span**0.125
    if request.remembers:  # Such an update evens out the speeds of the modes.
        first /= 2
    if first > LARGEST_FIRST_GAUSS / (1 + (request.times[-1] > MOST_SINGLE_STEPS)):
        return []
    sizes, reach = [0], 2 * request.times[-1] * request.step_time / high + 1 / high
    for growth in GAUSS_GROWTH:
        sizes.append(max(LANES * math.ceil(growth * first / LANES), sizes[-1] + LANES))
    reach *= request.training.problem.dimension or 1
    ladder = [Resolution(reach, SPARE_DIGITS + digits, size=size) for size in sizes[1:]]
    if request.oscillates:
        # Two rules cannot show an error in the compressed list that both start from. So where an
        # oscillation defeats the first pair, each later rule starts from a finer list.
        for k, growth in enumerate(GAUSS_GROWTH[2:], 2):
            ladder[k] = Resolution(reach, 2 * growth * ladder[0].digits, size=ladder[k].size)
    return ladder


def is_above_rounding(request: Request, size: int, modes: Modes, table: Floats) -> bool:
    """Whether the risk stays far above the rounding in a Gauss rule of this `size`.

    Two such rules share that error, so their agreement cannot show it. It grows as √d, because an
    eigenvalue with the share 1/d of the rule's measure may hold most of the risk. Where ‖X − X*‖ is
    huge, the weights cancel, and leave so few digits that two rules may agree by chance.
    """
    if not 0 < size <= np.count_nonzero(modes.weights.any(axis=0)):
        return True  # Panels have no such error, and a short list keeps its own atoms.
    rounding = ROUNDING * math.sqrt(request.training.problem.dimension or 1)
    weights = modes.weights[ERROR].real
    # A trial whose risk falls steeply is confirmed in any case.
    least = table[VARIANCE].min() if request.confirms else weights.sum()
    return bool(request.rtol * least >= rounding * np.abs(weights).sum())


def _oscillations(
    request: Request, values: Floats, usual_rate: float, digits: float
) -> list[float]:
    """For each eigenvalue, a guess at the radians that its mean step turns in an e-fold."""
    training, h, t, rate = request.training, request.step_time, request.horizon, usual_rate
    if not (request.reads or request.rule.memory_size):
        rate = training.rule._core().rate(None, None)  # type: ignore[arg-type]
    if training.timetable:
        steps = np.linspace(0, request.times[-1], 9)[:-1]
        rate *= training.timetable.over(steps.round() * h if h else steps).max()
    momentum = training.timetable.rows_at(0.0)[MOMENTUM]
    now = Instant(t or 1.0, h, rate, training.batch_size, 1.0, momentum)
    slopes = step_matrix(training.updates, now)
    coupling = np.outer(slopes[:, -1], stack_of(training.updates).query)
    operators = slopes[:, :-1] + values[:, None, None] * coupling
    if not np.isfinite(operators).all():
        return [0.0]
    rates = np.linalg.eigvals(operators).astype(complex)
    rates = np.log(1 + h * rates + 1e-300) / h if h else rates
    # An oscillation matters until it has lost the digits, or until the run ends.
    fading = np.maximum(-rates.real, digits * math.log(10) / 2 / (t or 1.0))
    return [min(x, MOST_OSCILLATION) for x in (np.abs(rates.imag) / fading).max(axis=1).tolist()]


@np.errstate(over="ignore", invalid="ignore")
def modes_of(request: Request, resolution: Resolution, reference: float = 1.0) -> Modes:
    """With X − `reference`·X* in place of X − X* in the measures."""
    problem = request.training.problem
    modes = problem._modes(resolution, request.contour, reference, request.by_coordinate)
    if problem.mixture or not all(update._homogeneous for update in request.training.updates):
        _require_finite_travel(request, modes)
        modes = _with_null_space_node(modes, problem.spectrum._atom_at_zero())
    if request.contour:
        # Near the edge of stability, γm/2 = 1, the least error in m would be multiplied many times.
        modes = modes._replace(weights=modes.weights.copy())
        modes.weights[EIGEN] *= problem.spectrum._mean() / modes.weights[EIGEN].sum().real
    if not cmath.isfinite(modes.weights.sum()):
        raise ValueError(f"the initial risk of {problem!r} overflows; rescale the problem")
    return modes


def with_signal(modes: Modes, b22: float) -> Modes:
    """The same rule, with X₀ and X* scaled so that its E x*² is the loss's own.

    The variance of x given x* is a difference of moments, so it would magnify any mismatch.
    """
    weights, total = modes.weights.copy(), modes.weights[SIGNAL].sum().real
    weights[[ERROR, CROSS, SIGNAL]] *= b22 / total if total else 1.0
    return modes._replace(weights=weights)


def in_whole_packs(modes: Modes) -> Modes:
    """The same rule, with copies of its last node that have no weight."""
    if not (count := len(modes.nodes)) % LANES:
        return Modes(modes.nodes.copy(), modes.weights.copy(), modes.frozen)
    nodes = np.full(count + -count % LANES, modes.nodes[-1])
    weights = np.zeros((len(modes.weights), len(nodes)), modes.weights.dtype)
    nodes[:count], weights[:, :count] = modes.nodes, modes.weights
    return Modes(nodes, weights, modes.frozen)


def recentred(modes: Modes, reference: float) -> Modes:
    """The same rule, with the measures of X − X* in place of those of X, or back for 0."""
    shift, frozen, sign = np.eye(4), np.zeros(4), 1 - 2 * reference
    shift[ERROR, CROSS], shift[ERROR, SIGNAL], shift[CROSS, SIGNAL] = 2 * sign, 1, sign
    frozen[ERROR] = frozen_distance(modes, 1 - reference)
    return Modes(modes.nodes, shift @ modes.weights, frozen)


def frozen_distance(modes: Modes, reference: float = 1.0) -> float:
    """The part of ‖X − X*‖² that never moves."""
    _, error, cross, signal = modes.frozen.tolist()
    if reference:
        return float(error)
    return math.inf if signal == math.inf else float(error - 2 * cross + signal)


def _require_finite_travel(request: Request, modes: Modes) -> None:
    problem, rule = request.training.problem, request.training.rule
    is_infinite = np.any(problem.overlap) and modes.frozen[SIGNAL] == math.inf
    if "squared_travel" in request.reads and is_infinite:
        raise ValueError(
            f"{rule!r} reads ‖X − X₀‖, which is infinite at once: X₀ has an infinite norm on "
            f"{problem!r}, and this rule shrinks it; use overlap=0, or problem.at_dimension(d)"
        )


def _with_null_space_node(modes: Modes, null_share: float) -> Modes:
    """Give the frozen mass a first node of its own, for an update that moves it like any other.

    `null_share` of the eigenvalues are exactly 0. They have no gradient, and so get no noise.
    """
    if not modes.frozen.any():
        return modes
    node = min(1e-100 * abs(modes.nodes).max(), abs(modes.nodes).min())
    finite = np.isfinite(modes.frozen)
    masses = np.where(finite, modes.frozen, 0.0)
    masses[EIGEN] = max(masses[EIGEN] - null_share, 0.0)
    weights = np.column_stack((node * masses, modes.weights))
    return Modes(np.append(node, modes.nodes), weights, np.where(finite, 0.0, modes.frozen))


def readouts(request: Request, nodes: Array, has_frozen_mass: bool) -> tuple[Array, Floats]:
    """For q = λ, λ², 1 and each statistic: q(λ)/λ at the nodes, and q(0) if that matters."""
    rows = np.empty((3 + len(request.statistics), len(nodes)), nodes.dtype)
    rows[0], rows[1], rows[2], at_zero = 1.0, nodes, np.reciprocal(nodes), [0.0, 0.0, 1.0]
    for row, (name, q) in enumerate(request.statistics.items(), 3):
        title = f"statistics[{name!r}]"
        rows[row] = on_array(title, q, nodes) / nodes
        at_zero.append(on_array(title, q, np.zeros(1))[0] if has_frozen_mass else 0.0)
    return rows, np.array(at_zero)


@np.errstate(invalid="ignore")
def agree(solution: Solution, other: Solution, b22: float, rtol: float) -> bool:
    """The cross term enters only the covariance, so it is as accurate as that must be."""
    table, sizes = solution.table, np.abs(solution.table)
    sizes[solver.CROSS] += b22 + table[solver.VARIANCE]
    is_close = np.abs(table - other.table) - rtol * sizes <= LEAST_CHECKED
    return bool((is_close | (table == other.table)).all())


def require_seen(request: Request, table: Floats) -> None:
    """Rules that have no node within a statistic's narrow band agree that it is 0."""
    for row, (name, q) in enumerate(request.statistics.items(), solver.STATISTICS):
        if request.contour or table[row, table[row] < math.inf].any():
            continue
        title, first = f"statistics[{name!r}]", next(resolutions(request))
        rules = first, Resolution(first.reach, PROBING_DIGITS)
        coarse, fine = (on_array(title, q, modes_of(request, rule).nodes).any() for rule in rules)
        if fine and not coarse:
            raise SolverError(f"{title} is too narrow for the nodes, or is not smooth", 0.0)


def _require_analytic(request: Request, reach: float) -> None:
    """A pole of a statistic inside the contour would add its residue: test Cauchy's formula."""
    low, high = request.training.problem.spectrum._edges()
    offsets, factors = Resolution(reach, digits=24).contour(low, high - low)
    inside = (high - low) * np.array([0.01, 0.3, 0.9])
    for name, q in request.statistics.items():
        title = f"statistics[{name!r}]"
        terms = on_array(title, q, low + offsets) * factors / (inside[:, None] - offsets)
        exact = on_array(title, q, low + inside)
        allowed = request.rtol * np.abs(exact).max() + 1e-13 * np.abs(terms).sum(axis=1)
        if (np.abs(terms.sum(axis=1).real - exact) > allowed).any():
            raise ValueError(
                f"{title} is not analytic inside the contour, or grows too fast there; use a "
                "polynomial or a decaying exponential, or method='eigen'"
            )


@jit
def true_value(stored: float, power: float, log_scale: float) -> float:
    """stored·e^(power·ℓ/2), even where that factor alone would underflow.

    A subnormal number has lost its relative accuracy, so it is reported as 0.
    """
    half = math.exp(power * log_scale / 4) if log_scale else 1.0
    value = stored * half * half
    return 0.0 if abs(stored) < UNRESOLVED or abs(value) < SMALLEST_NORMAL else value
