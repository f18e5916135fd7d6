"""Testing a prediction against the mean of real runs."""

import numpy as np

from highline import checks
from highline.analysis.explanations import breaks_of, known_bias, notes_on
from highline.arrays import Array, Floats
from highline.losses.preparation import is_least_squares
from highline.problem.finite import FixedInstance
from highline.problem.problem import Problem
from highline.results.comparison import Comparison
from highline.results.curves import Prediction, Simulation
from highline.results.times import steps_at
from highline.rules.schedules import Scaled, Schedule

COMPARED = ("risk", "excess_risk", "learning_rate")
LEAST_RUNS = 5
# The chance that one comparison rejects a true prediction.
FALSE_ALARMS = 1e-3
# The bias allowed is this over d, for a start and for each e-fold that the prediction has moved.
BIAS = 4.0
# And at most this over d, times the square of those e-folds, for runs that fan out.
FANNING = 2.0
# Values below these are not told apart: the engines promise no relative accuracy there.
RELATIVE_FLOOR, EXCESS_FLOOR = 1e-280, 1e-11
ROUNDING = 1e-12


def compare(prediction: Prediction, simulation: Simulation) -> Comparison:
    """Test whether the mean of the runs follows the prediction, at every time.

    The risk, the excess risk and the learning rate are each compared in relative terms. The
    tolerance is the sampling error, at a level that rejects a true prediction about once in a
    thousand comparisons, plus an allowance for the O(1/d) bias of the equations.

    Args:
        prediction: Best made for `simulation.problem`, at the times `simulation.t`.
        simulation: At least 5 runs.
    """
    checks.instance("prediction", prediction, Prediction, "predict(problem, rule, t)")
    checks.instance("simulation", simulation, Simulation, "simulate(problem, rule, t, d=1000)")
    t = simulation.t
    if prediction.t.shape != t.shape or not np.allclose(prediction.t, t, rtol=1e-12, atol=0):
        raise ValueError(
            "prediction and simulation must have the same times, in the same order; "
            "use predict(problem, rule, simulation.t)"
        )
    if simulation.runs < LEAST_RUNS:
        raise ValueError(
            f"simulation must have at least {LEAST_RUNS} runs, to show its sampling error, but "
            f"has {simulation.runs}"
        )
    from scipy.special import stdtrit

    names = [name for name in COMPARED if getattr(prediction, name) is not None]
    # Bonferroni's bound, which holds however the times are correlated.
    tests = len(names) * len(np.unique(t))
    quantile = float(-stdtrit(simulation.runs - 1, FALSE_ALARMS / (2 * tests)))
    gap, within, tolerance = {}, {}, {}
    for name in names:
        gap[name], within[name], tolerance[name] = _test(name, prediction, simulation, quantile)
    agrees = all(ok.all() for ok in within.values())
    return Comparison(
        agrees=agrees,
        deviation={name: float(np.abs(values).max()) for name, values in gap.items()},
        gap=gap,
        within=within,
        tolerance=tolerance,
        notes=notes_on(prediction, simulation, within, tolerance),
        prediction=prediction,
        simulation=simulation,
    )


def _test(
    name: str, prediction: Prediction, simulation: Simulation, quantile: float
) -> tuple[Floats, Array, Floats]:
    """The relative gap at each time, whether it is small enough, and the tolerance on its log."""
    predicted, runs = getattr(prediction, name), getattr(simulation, name)
    is_rate, count = name == "learning_rate", simulation.runs
    relative = is_rate or is_least_squares(simulation.problem.loss)
    floor = RELATIVE_FLOOR if relative else EXCESS_FLOOR

    finite = np.isfinite(predicted) & np.isfinite(runs).all(axis=0)
    values = np.maximum(np.where(finite, runs, 1.0), floor)
    expected = np.maximum(np.where(finite, predicted, 1.0), floor)
    mean = (values / count).sum(axis=0)
    log_gap = np.log(mean) - np.log(expected)
    # A curve that starts from 0 cannot be compared before the runs have taken their first step.
    unmoved = (steps_at(simulation.t, simulation.problem.dimension or 1) == 0) & (simulation.t > 0)
    log_gap[unmoved & (values == floor).all(axis=0)] = 0.0

    spread = (values / mean).std(axis=0, ddof=1)
    if not is_rate:
        # Rare large runs are missing from most samples, but show in the spread of the logarithm.
        log_spread = np.log(values).std(axis=0, ddof=1)
        spread = np.maximum(spread, np.where((values > floor).all(axis=0), log_spread, 0.0))
    sampling = quantile * spread / np.sqrt(count)
    # For the same reason, the mean of a sample tends to fall short of the expectation.
    lognormal_error = quantile * np.sqrt(np.expm1(np.minimum(spread**2, 700.0)) / count)
    shortfall = np.where(log_gap < 0, np.minimum(spread**2 / 2, lognormal_error), 0.0)
    tolerance = sampling + sampling**2 / 4 + shortfall + prediction.rtol + ROUNDING
    if prediction.method != "exact":
        tolerance += _bias(name, simulation, expected, floor, spread)

    if is_rate and isinstance(simulation.rule, Schedule | Scaled):
        log_gap[(np.abs(log_gap) > tolerance) & _within_a_step(simulation, expected, mean)] = 0.0

    within = (np.abs(log_gap) <= tolerance) & (predicted >= -floor)
    if is_rate:
        # A rate clipped to 0 has no relative error: the mean must be within sampling error of it.
        within |= (predicted == 0) & (sampling >= 1)
    both_diverged = np.isinf(predicted) & np.isinf(runs).any(axis=0)
    gap = np.expm1(np.minimum(log_gap, 700.0))
    gap = np.where(finite, gap, np.where(both_diverged, 0.0, np.inf))
    return gap, np.where(finite, within, both_diverged), tolerance


def _bias(
    name: str, simulation: Simulation, expected: Floats, floor: float, spread: Floats
) -> Floats:
    """The allowance for finite d. Every term but `known_bias` is O(1/d), whatever the spread."""
    d, t = simulation.problem.dimension or 1, simulation.t
    if name == "learning_rate" and isinstance(simulation.rule, Schedule | Scaled):
        # A schedule's zero may round to 1e-17, and leaving it must not count as 40 e-folds.
        floor = max(floor, ROUNDING * expected.max())
    moved = _e_folds(t, expected, floor, _first_value(name, simulation.problem))
    # Runs that settle on slightly different rates fan out, and their mean rises above the middle.
    fanning = np.minimum(spread**2 / 2, FANNING * moved**2 / d)
    # The runs stop at a whole step, up to 1/d before the time asked for.
    behind = t - steps_at(t, d) / d
    lag = np.where(behind * d > 1e-6, _log_slope(t, expected) * behind, 0.0)
    return np.asarray(BIAS * (1 + moved) / d + fanning + lag + known_bias(simulation))


def _within_a_step(simulation: Simulation, expected: Floats, mean: Floats) -> Array:
    """Where a schedule explains the gap in the rate, between the runs' last step and the time.

    At a jump or next to a zero, part of a step changes the rate by any factor at all.
    """
    d, t = simulation.problem.dimension or 1, simulation.t
    early, late = steps_at(t, d) / d * (1 - ROUNDING), t * (1 + ROUNDING)
    breaks = breaks_of(simulation.rule)
    jumped = np.searchsorted(breaks, late, "right") > np.searchsorted(breaks, early, "left")
    times, first, index = np.unique(t, return_index=True, return_inverse=True)
    slopes = np.abs(np.diff(expected[first])) / np.diff(times)
    # A slope across a jump says nothing of the slope beside it.
    slopes[np.diff(np.searchsorted(breaks, times)) > 0] = 0.0
    steeper = np.maximum(np.r_[0.0, slopes], np.r_[slopes, 0.0])[index]
    return np.asarray(jumped | (np.abs(mean - expected) <= 2 * steeper * (late - early)))


def _first_value(name: str, problem: Problem) -> float:
    """The quantity at t = 0, which need not be among the times, or 0 if that is not known."""
    instance = problem.spectrum
    if name == "learning_rate" or not (
        isinstance(instance, FixedInstance) and is_least_squares(problem.loss)
    ):
        return 0.0
    finite = instance._finite()
    noise = problem.noise_std**2 if name == "risk" else 0.0
    return float(finite.values @ (finite.error**2 + finite.aside**2) + noise) / 2


def _e_folds(t: Floats, values: Floats, floor: float, first: float) -> Floats:
    """How far log(values) has travelled by each time, leaving out moves to and from 0."""
    order = np.argsort(t, kind="stable")
    path = np.r_[max(first, floor), values[order]]
    travelled = np.empty(len(t))
    travelled[order] = np.cumsum(
        np.abs(np.diff(np.log(path))) * (np.minimum(path[1:], path[:-1]) > floor)
    )
    return travelled


def _log_slope(t: Floats, values: Floats) -> Floats:
    """A bound on |d log(values)/dt| just before each time: twice the slope from the last one."""
    times, first, index = np.unique(t, return_index=True, return_inverse=True)
    if len(times) == 1:
        return np.full(len(t), 2 / max(times[0], 1e-300))
    slopes = np.abs(np.diff(np.log(values[first]))) / np.diff(times)
    return np.asarray(2 * np.r_[slopes[0], slopes][index])
