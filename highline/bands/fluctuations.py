"""Error bands from theory: what they cover, where they hold, and the function that gives them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.averaging import averaging_caution
from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.compiled import compiled_with_reads
from highline.bands.spread.corrections import Corrections, corrections
from highline.base import checks
from highline.base.arrays import Floats
from highline.base.errors import SolverError, ValidityWarning, warn
from highline.methods.base import Question
from highline.methods.predict import by_equations, question_of, warn_about
from highline.methods.runs import UNSETTLED_SECONDS, Tally, needing_runs, seconds_of
from highline.models.least_squares import LeastSquares
from highline.models.logistic import Logistic
from highline.problem.data import Data
from highline.problem.finite import FixedInstance
from highline.problem.problem import Problem
from highline.results.batches import BatchSize
from highline.results.curves import Prediction
from highline.results.fluctuations import QUANTILE_LEVELS, Fluctuations
from highline.results.times import last_steps
from highline.solver.request import LEAST_CHECKED
from highline.training import Training, at_dimension, checked_training

METHODS = ("auto", "eigen", "runs")
# With this many runs, the share that a 90% band holds is known to 2%, and to 0.5%.
LEAST_RUNS, MOST_RUNS = 250, 4000
# A shift of this share of the spread changes that share by less than 0.1%.
NOTABLE_SHARE = 0.05
# Past this size of the theory's small numbers, its next order may show. It then gives way to runs,
# if this many are quick and their spread, which they tell to about 2%, differs by this share.
DOUBTFUL, CHECKING_RUNS, LARGEST_GAP = 0.005, 1000, 0.08
# Once a shift passes the first of these, the next order may show. Its share of the first order is
# about the error that it leaves in the spread, and may be the second.
LARGE_SHIFT, NEXT_SHARE = 0.1, 0.05

_latest: list[tuple[Any, Corrections]] = []


def fluctuations(
    problem: Problem,
    rule: Rule,
    t: ArrayLike | None = None,
    *,
    iterations: ArrayLike | None = None,
    d: int | None = None,
    samples: ArrayLike | None = None,
    batch_size: BatchSize = 1,
    shuffle: bool = False,
    method: str = "auto",
) -> Fluctuations:
    """Find how single runs spread about a curve, and how far their mean is from it.

    The theory covers least squares and the logistic loss on Gaussian samples, with any rule that
    only sets the rate of plain SGD. Its curve is the limit of large d. Elsewhere, and where a
    condition of the theory fails, the bands are the quantiles of real runs about their mean.

    Args:
        problem: A law, which needs `d`, or a finite problem.
        rule: The learning-rate rule, with any schedule, or an optimiser from `optim`.
        t: A horizon, which gets a grid from 0 to it, or a sequence of times.
        iterations: In place of `t`: a number of steps, which gets a grid, or a sequence of them.
        d: The dimension, for a law. The result is for `problem.at_dimension(d)`.
        samples: As for `predict`.
        batch_size: As for `predict`.
        shuffle: As for `predict`.
        method: `"eigen"` forces the theory, and `"runs"` forces real runs.

    Raises:
        ValueError: The theory does not hold, and real runs would take over about a minute.

    Warns:
        ValidityWarning: The theory was asked for by name, and one of its conditions fails.
    """
    problem, batch_size = at_dimension(problem, d, batch_size)
    training = checked_training(problem, rule, t, iterations, batch_size, shuffle, samples)
    question = question_of(training, rule, method=checks.choice("method", method, METHODS))
    result, failure = None, obstacle_to(training)
    if method == "eigen" and failure:
        raise ValueError(f"{failure}; method='runs' measures them")
    other = "ask for fewer steps" if failure else "take the theory anyway with method='eigen'"
    if method != "runs" and not failure:
        try:
            found = corrections_for(training)
            failure = found.failure or found.roughness
            if method == "eigen" or not failure:
                result = _from_theory(question, found)
            if method == "auto" and result and found.smallness > DOUBTFUL:
                result = _checked(question, result)
        except SolverError as error:
            failure, other = str(error), "ask for fewer steps"
            if method == "eigen":
                message = f"the theory has no error bands here, since {failure}"
                raise SolverError(f"{message}; method='runs' measures them", error.time) from None
    if result and failure:
        warn(f"the error bands may be far off, since {failure}", ValidityWarning)
    with needing_runs(f"the error bands need real runs, since {failure}", other):
        result = result or _from_runs(question)
    warn_about(result.prediction)
    return result


def _from_theory(question: Question, found: Corrections) -> Fluctuations:
    training = question.training
    curve = by_equations(training, question.rule, method="eigen")
    shifts = {name: correction.shift + correction.lag for name, correction in found.of.items()}
    lag = schedule_lag(training)
    shifts["learning_rate"] = shifts["learning_rate"] + np.where(np.isfinite(lag), lag, 0.0)
    # Large batches make the spread so small that the steps' terms of order 1/d² may pass it.
    for name, rest in _next_order(training, curve, found).items():
        matters = np.isfinite(rest) & (rest**2 > NOTABLE_SHARE**2 * found.of[name].variance)
        shifts[name] = shifts[name] + np.where(matters, rest, 0.0)
    return bands(curve, found, shifts, training.problem)


@np.errstate(all="ignore")
def _next_order(training: Training, limit: Prediction, found: Corrections) -> dict[str, Floats]:
    """The part of log(the equations of the real steps/their `limit`) that the theory leaves out."""
    steps, rests = by_equations(training, training.rule), {}
    for name in "risk", "excess_risk", "squared_distance":
        whole = np.log(getattr(steps, name) / getattr(limit, name))
        rests[name] = whole - found.of[name].discrete_shift - found.of[name].lag
    return rests


def _failure_of_linearising(training: Training, found: Corrections) -> str | None:
    """A large shift is harmless in a steady decay, but not where it moves the noise floor."""
    limit, known = by_equations(training, training.rule, method="eigen"), found.of["excess_risk"]
    rest = _next_order(training, limit, found)["excess_risk"]
    allowed = NEXT_SHARE * (LARGE_SHIFT + np.abs(known.discrete_shift)) + known.doubt_in_shift
    if (is_off := (np.abs(rest) > allowed) & (limit.excess_risk > LEAST_CHECKED)).any():
        return f"the real steps are too far from their limit by t = {limit.t[is_off].min():.3g}"
    return None


def _checked(question: Question, theory: Fluctuations) -> Fluctuations:
    if seconds_of(question, CHECKING_RUNS) > UNSETTLED_SECONDS:
        return theory
    measured = _from_runs(question)
    spreads = [[each.spread[name] for name in theory.spread] for each in (theory, measured)]
    return theory if np.allclose(spreads[0], spreads[1], LARGEST_GAP, atol=1e-9) else measured


@np.errstate(all="ignore")
def _from_runs(question: Question) -> Fluctuations:
    tally, d = Tally(question), question.training.problem.dimension or 1
    curves = tally.sample(LEAST_RUNS, MOST_RUNS)
    quantiles = {
        name: np.quantile(values, QUANTILE_LEVELS, axis=0, method="inverted_cdf")
        for name, values in curves.items()
    }
    mean = tally.settle()
    kept = np.isfinite(curves["risk"]).all(axis=1) if mean.left_out else slice(None)
    logs = {name: np.log(np.maximum(values[kept], 1e-300)) for name, values in curves.items()}
    spread = {name: np.nan_to_num(x.std(axis=0), nan=np.inf) for name, x in logs.items()}
    shift = dict.fromkeys(curves, np.zeros(len(question.training.times)))
    return Fluctuations(mean, spread, shift, d, quantiles)


def theory_for(training: Training) -> tuple[Corrections | None, str | None]:
    """The corrections, if they can be computed, and why they do not hold, if they do not."""
    if obstacle := obstacle_to(training):
        return None, obstacle
    try:
        return (found := corrections_for(training)), found.failure
    except SolverError as error:
        return None, str(error)


def obstacle_to(training: Training) -> str | None:
    """Why the theory does not cover this training, if it does not."""
    uncovered = next(_uncovered(training), None)
    return uncovered and f"the theory has no error bands for {uncovered}"


def _uncovered(training: Training) -> Iterator[str]:
    problem, rule = training.problem, training.rule
    if isinstance(problem.spectrum, Data):
        yield "real rows, which are not Gaussian"
    if not isinstance(problem.spectrum, FixedInstance):
        yield "random features, which differ with each draw"
    if type(problem.loss) not in (LeastSquares, Logistic):
        yield f"the loss {problem.loss!r}"
    if problem.noise_dof is not None:
        yield "Student-t noise (noise_dof)"
    if training.varying:
        yield training.varying
    if training.updates:
        yield f"{rule!r}, whose step is not that of plain SGD"
    if averaging_caution(rule):
        yield f"{rule!r}, which uses now.squared_gradient other than linearly in drift"


def corrections_for(training: Training) -> Corrections:
    """The last answer is kept, since many formulas or seeds are often held against one theory."""
    code, _ = compiled_with_reads(training.rule)
    # A user's schedule is known by its values too, as it may read a variable that has changed.
    probes = np.r_[training.times[:1000], np.linspace(0, training.times.max(), 38)]
    arrays = code.settings, code.start, training.times, training.timetable.over(probes)
    key = (
        (code.rate, code.drift, code.watch, training.batch_size, training.timetable.breaks),
        [array.tobytes() for array in arrays],
        [schedule.function for schedule in training.rule._schedules()],
        training.problem,
    )
    for known, found in _latest[:]:
        if known == key:
            return found
    with np.errstate(all="ignore"):
        found = corrections(training.in_the_limit())
    if not found.failure and found.largest_shift > LARGE_SHIFT:
        found = found._replace(failure=_failure_of_linearising(training, found))
    _latest[:] = [(key, found)]
    return found


def schedule_lag(training: Training) -> Floats:
    """The logarithm of the schedule at the last whole step, over its value at each time."""
    t, d = training.times, training.problem.dimension or 1
    early = training.timetable.over(last_steps(t, d))
    late = training.in_the_limit().timetable.over(t)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(early == late, 0.0, np.log(early / late))


def bands(
    curve: Prediction, found: Corrections, shifts: dict[str, Floats], problem: Problem
) -> Fluctuations:
    """The bands about `curve`, from which the mean is shifted by `shifts`."""
    unknown = np.where(curve.t > found.blow_up, np.inf, 0.0)
    return Fluctuations(
        prediction=curve,
        spread={name: np.sqrt(found.of[name].variance) + unknown for name in shifts},
        shift={name: shift + unknown for name, shift in shifts.items()},
        dimension=problem.dimension or 1,
    )
