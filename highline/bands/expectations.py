"""Where a simulation's runs should lie if a prediction is right, and how well that is known."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.timetable import declared_breaks
from highline.bands.explanations import first_share
from highline.bands.fluctuations import schedule_lag, theory_for
from highline.bands.spread.corrections import Corrections
from highline.base.arrays import Booleans, Floats
from highline.base.frozen import Frozen, UserCode
from highline.methods.steps import has_exact_mean
from highline.models.least_squares import is_least_squares
from highline.problem.finite import FixedInstance
from highline.results.curves import Prediction, Simulation
from highline.results.times import last_steps
from highline.training import Training, checked_training

# The relative error of the predicted spread and shift: that of the numerics, and then this
# multiple of the largest number that the theory needs to be small.
NUMERICAL_ERROR, NEXT_ORDER = 0.05, 3.0
# Once such a number is past this, the equations describe nothing, and their bias is not excused.
HOPELESS = 0.5
# With no theory, the bias allowed is this over d, for a start and for each e-fold moved,
BIAS = 4.0
# and at most this over d, times the square of those e-folds, for runs that fan out.
FANNING = 2.0

# The expected log(mean/prediction), and a bound on the error in that.
Expectation = tuple[Floats, Floats]


class Theory(NamedTuple):
    """What is known of a simulation without looking at its runs."""

    failure: str | None  # why the predicted spread cannot be used
    model_error: float
    schedule: Floats | None  # its value at each run's last step, or NaN if it was not saved
    schedule_lag: Floats  # log(that value/its value at the time), or NaN if it may be anything
    training: Training | None = None
    corrections: Corrections | None = None


def theory_of(simulation: Simulation) -> Theory:
    problem, t, rule = simulation.problem, simulation.t, simulation.rule
    d, batch_size = problem.dimension or 1, simulation.batch_size
    if _lacks_code(rule) or _lacks_code(problem.loss):
        with contextlib.suppress(ValueError):
            rule = rule._at_dimension(d) if isinstance(rule, Rule) else Constant(1.0)
        lack = "the simulation was loaded from a file, which keeps only the names of your code"
        theory = Theory(lack, _model_error(rule), None, np.zeros(len(t)))
        if not rule._schedules():
            return theory
        lag = np.where(_changes_sharply(simulation, declared_breaks(rule)), np.nan, 0.0)
        return theory._replace(schedule=np.full(len(t), np.nan), schedule_lag=lag)

    training = checked_training(problem, rule, t, None, batch_size, simulation.shuffle)
    schedule = training.timetable.over(last_steps(t, d)) if training.timetable else None
    (found, failure), model_error = theory_for(training), _model_error(training.rule)
    usable = found if found and found.smallness <= HOPELESS else None
    return Theory(failure, model_error, schedule, schedule_lag(training), training, usable)


def _changes_sharply(simulation: Simulation, breaks: Sequence[float]) -> Booleans:
    """Where a schedule that was not saved may have jumped or vanished since the runs' last step."""
    t, d = simulation.t, simulation.problem.dimension or 1
    early, late = last_steps(t, d) * (1 - 1e-12), t * (1 + 1e-12)
    jumped = np.searchsorted(breaks, late, "right") > np.searchsorted(breaks, early, "left")
    _, first, index = np.unique(t, return_index=True, return_inverse=True)
    rates = simulation.learning_rate[0, first]
    smooth = np.diff(np.searchsorted(breaks, early[first])) == 0
    steep = np.pad(smooth & ((rates[1:] > 2 * rates[:-1]) | (rates[:-1] > 2 * rates[1:])), 1)
    return np.asarray(jumped | ((steep[1:] | steep[:-1])[index] & ((t - early) * d > 1e-6)))


def _lacks_code(value: object) -> bool:
    parts = value._fields().values() if isinstance(value, Frozen) else ()
    return isinstance(value, UserCode) or any(map(_lacks_code, parts))


def _model_error(rule: Rule) -> float:
    return float(sum(update._model_error for update in rule._updates()))


def readings_of(prediction: Prediction, theory: Theory) -> tuple[str, ...]:
    """What the prediction claims to be: `"limit"`, `"discrete"` or `"exact"`.

    A user's formula does not say, and may be either the limit or the exact mean.
    """
    if prediction.method == "given":
        return "limit", "exact"
    if prediction.method == "discrete" and theory.training and has_exact_mean(theory.training):
        return ("exact",)
    return (prediction.method if prediction.method in ("discrete", "exact") else "limit",)


def predicted_bias(name: str, reading: str, found: Corrections, of_logarithms: bool) -> Expectation:
    """The shift of order 1/d, and the size of the next order.

    `of_logarithms` says that the test is of the mean logarithm, which lies V/2 below.
    """
    known = found.of[name]
    # What the prediction already has of the shift.
    included = {"discrete": known.discrete_shift, "exact": known.shift}
    shift = known.shift - included.get(reading, 0.0)
    size = np.abs(shift) + known.variance / 2 * (of_logarithms or reading != "exact")
    # Along a long decay, S and V/2 grow large together, but only their difference has a next order.
    bend = np.minimum(size, 1 + np.abs(shift - known.variance / 2)) if of_logarithms else size
    slack = size * (NUMERICAL_ERROR + NEXT_ORDER * found.smallness) + np.minimum(size, 1.0) * bend
    lag = known.lag * (reading == "limit")
    slack += NUMERICAL_ERROR * np.abs(lag) + known.doubt_in_shift * (reading != "exact")
    return shift + lag, slack


def unknown_bias(
    name: str, reading: str, simulation: Simulation, mean: Floats, spread: Floats, floor: float
) -> Expectation:
    """An empirical bound, for what has no theory of order 1/d."""
    d, t = simulation.problem.dimension or 1, simulation.t
    if reading == "exact":
        return 0 * t, 0 * t
    times, first, index = np.unique(t, return_index=True, return_inverse=True)
    path = np.r_[max(_first_value(name, simulation), floor), mean[first]]
    # Moves to and from 0 are left out.
    moves = np.abs(np.diff(np.log(path))) * (np.minimum(path[1:], path[:-1]) > floor)
    moved = np.cumsum(moves)[index]
    # Runs that settle on slightly different rates fan out, and their mean rises above the middle.
    slack = BIAS * (1 + moved) / d + np.minimum(spread**2 / 2, FANNING * moved**2 / d)
    if (share := first_share(simulation) / 2) <= HOPELESS:
        slack += share
    if reading == "limit":
        # The runs stop at a whole step. The curve's slope there is at most twice that just before.
        slopes = np.abs(np.diff(np.log(mean[first]))) / np.diff(times)
        slopes = np.r_[slopes[:1], slopes] if len(slopes) else 1 / np.maximum(times, 1e-300)
        slack += 2 * slopes[index] * np.maximum(t - last_steps(t, d) - 1e-6 / d, 0.0)
    return 0 * t, slack


def _first_value(name: str, simulation: Simulation) -> float:
    """The quantity at t = 0, which need not be among the times, or 0 if that is not known."""
    problem, instance = simulation.problem, simulation.problem.spectrum
    if name not in ("risk", "excess_risk") or simulation.t.min() == 0:
        return 0.0
    if not (isinstance(instance, FixedInstance) and is_least_squares(problem.loss)):
        return 0.0
    finite, noise = instance._finite(), problem.noise_std**2 if name == "risk" else 0.0
    return float(finite.values @ (finite.error**2 + finite.aside**2) + noise) / 2
