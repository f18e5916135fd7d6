"""`predict`, and its choice of a method."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.base import checks, limits
from highline.base.delegation import delegating
from highline.base.errors import DivergenceWarning, SolverError, ValidityWarning, muted, warn
from highline.methods.base import Answer, Method, Question
from highline.methods.equations import Equations
from highline.methods.gaps import WARNED_GAP
from highline.methods.limit import Contour, Eigen
from highline.methods.rows import Rows
from highline.methods.runs import (
    Runs,
    Tally,
    TooSlow,
    confirms,
    needing_runs,
    refutes,
    seconds_of,
    settled_mean,
)
from highline.methods.starts import median_of_starts
from highline.methods.steps import Discrete, Exact
from highline.problem.classes import RealRows
from highline.problem.data import Data
from highline.problem.problem import Problem
from highline.results.batches import BatchSize
from highline.results.curves import Prediction
from highline.results.times import BYTES_PER_TIME
from highline.solver.request import LOOSEST_RTOL, TIGHTEST_RTOL
from highline.training import Training, checked_training

RUNS = Runs()
# The default takes the first of these that can answer.
METHODS: tuple[Method, ...] = (Discrete(), Rows(), Eigen(), Contour(), Exact(), RUNS)
METHOD_NAMES = ("auto", *dict.fromkeys(method.name for method in METHODS))
BYTES_PER_STATISTIC = 24
# Where this many runs take no longer than this, they check even equations that seem to hold.
CHECKING_RUNS, CHECKING_SECONDS = 32, 0.1
# If the first steps leave a gap, runs that are this many times as long may show that it closes.
LENGTHENING = 4.0

MeanOf: TypeAlias = Callable[[Question], Prediction]


@delegating
def predict(
    problem: Problem,
    rule: Rule,
    t: ArrayLike | None = None,
    *,
    iterations: ArrayLike | None = None,
    samples: ArrayLike | None = None,
    batch_size: BatchSize = 1,
    shuffle: bool = False,
    rtol: float = 1e-8,
    method: str = "auto",
    starts: int | None = None,
    statistics: Mapping[str, Callable[[Any], Any]] | None = None,
    progress: bool | None = None,
) -> Prediction:
    """Find the curves of SGD on a `Problem`: their limit for a law, and their mean at a finite d.

    The default answer is exact to `rtol`, or is within 5% of the mean of real runs, or is that mean
    with its standard error. `.method` says which, and so does the printed result.

    Args:
        problem: A law, or a finite problem. A fit from `fit_logs` gives a `Forecast` instead.
        rule: The learning-rate rule, or an optimiser from `optim`.
        t: A horizon, which gets a grid from 0 to it, or a sequence of times. t = steps / d.
        iterations: In place of `t`, a number of steps or a sequence of them, for a finite problem.
        samples: In place of `iterations`, a budget or a sequence of them. A run takes the steps
            that fit within it.
        batch_size: How many samples each step averages: a number, one for each step, or a function
            of the step. On a law, it is a function of t.
        shuffle: On a data set, whether each epoch visits every row once, in a fresh order, and
            keeps a short last batch. By default, rows are drawn with replacement.
        rtol: A bound on the relative error in solving the equations. For losses other than least
            squares, the excess risk may instead be off by 1e-13. It has no effect on real rows.
        method: `"auto"` takes equations where they hold, and otherwise real runs. `"eigen"` and
            `"contour"` solve the limit of large d, by integrating over the eigenvalues or around
            them. `"discrete"` solves the equations of the real steps at the problem's d. `"exact"`
            is the same, but refuses any case in which they are not exact. `"runs"` takes real runs
            from a fixed seed, until the standard error of their mean is below 1.25%.
        starts: With several outputs, on a law `at_dimension`: solve the equations from this many
            drawn starts, to an `rtol` of 1e-6, and give their median, with a `.band`.
        statistics: Smooth functions q by name. Each adds (X − X*)ᵀq(K)(X − X*) to `.statistics`.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Raises:
        ValueError: The equations do not hold, and real runs would take over about a minute.
        SolverError: The solve could not reach `rtol`.

    Warns:
        DivergenceWarning: The risk blew up, and is `inf` from `.diverged_at` on. Or else it did so
            in a run that is `.left_out` of the mean.
        ValidityWarning: A few runs carry their mean, so that it does not settle. Or else a
            condition fails of equations that were asked for, by `method` or by `starts`.
    """
    training = checked_training(problem, rule, t, iterations, batch_size, shuffle, samples)
    question = question_of(training, rule, rtol, method, statistics, progress)
    if starts is None:
        return answered(question)
    count = checks.integer("starts", starts)
    if method == RUNS.name:
        raise ValueError("starts is for equations; simulate(…, starts=n) takes runs from them")
    warn_about(curve := _obeyed(median_of_starts(equations_for(question), question, count)))
    return curve


def question_of(
    training: Training,
    rule: Rule,
    rtol: float = 1e-8,
    method: str = "auto",
    statistics: object = None,
    progress: bool | None = False,
) -> Question:
    if functions := training.checked_statistics(statistics):
        size = len(training.times) * (BYTES_PER_TIME + BYTES_PER_STATISTIC * len(functions))
        limits.require_memory(size, f"{len(functions)} statistics at {len(training.times)} times")
    rtol = checks.number("rtol", rtol, at_least=TIGHTEST_RTOL, at_most=LOOSEST_RTOL)
    method = checks.choice("method", method, METHOD_NAMES)
    promised: tuple[str, ...] = ("excess_risk",)
    if isinstance(training.problem.spectrum, RealRows):
        promised = ("risk", "test_risk") if training.has_test_rows else ("risk",)
    return Question(training, rule, method, rtol, functions, promised, progress)


def answered(question: Question) -> Prediction:
    """The answer, with its warnings."""
    warn_about(curve := curve_for(question))
    return curve


def curve_for(question: Question, mean_of: MeanOf = settled_mean) -> Prediction:
    """The answer, with only those warnings that the curve itself does not show.

    `mean_of` is asked for the mean of real runs, if that is needed.
    """
    if (method := method_for(question)) is RUNS:
        with needing_runs(f"no equations are known for {question.rule!r} on this problem"):
            return mean_of(question)
    if question.method == "auto" and not method.is_exact(question):
        with muted() as said:  # Both engines may say the same about a loss.
            curve = _held_to_the_promise(method, question, mean_of)
        for message in dict.fromkeys(said):
            warn(message, ValidityWarning)
    else:
        curve = _obeyed(method.solve(question))
    return curve


def _obeyed(answer: Answer) -> Prediction:
    """The curves of equations that the user asked for, with a warning where they may not hold."""
    curve, doubt = answer
    if doubt and doubt.gap > WARNED_GAP:
        warn(f"the prediction for {curve.rule!r} may be far off: {doubt.reason}", ValidityWarning)
    return curve


def warn_about(curve: Prediction) -> None:
    if curve.diverged_at is not None:
        message = f"{curve.rule!r} diverges: the risk is infinite from t = {curve.diverged_at:.6g}"
        warn(message, DivergenceWarning)
    elif not curve.settled:
        warn(curve._how(), ValidityWarning)
    elif curve.left_out:
        warn(curve._how(), DivergenceWarning)


def method_for(question: Question) -> Method:
    """The first method that can answer, of those that have the name asked for."""
    obstacles = {}
    for method in METHODS:
        if question.method in ("auto", method.name):
            if (obstacle := method.obstacle(question)) is None:
                return method
            obstacles[type(method)] = obstacle
    # Of several obstacles, that of the method which was made for this kind of problem is shown.
    spectrum = question.training.problem.spectrum
    nearest = {"eigen": Eigen, "contour": Contour}[spectrum._default_method]
    reason = obstacles.get(Rows if isinstance(spectrum, Data) else nearest)
    raise ValueError(
        f"method={question.method!r} cannot serve {question.rule!r}: "
        f"{reason or next(iter(obstacles.values()))}"
    )


def equations_for(question: Question) -> Equations:
    """The same, for a caller that needs equations, whether or not they hold."""
    if not isinstance(method := method_for(question), Equations):
        raise ValueError(
            f"no equations are known for {question.rule!r} on {question.training.problem!r}, but "
            "this call needs them; predict and simulate do not"
        )
    return method


def by_equations(
    training: Training, rule: Rule, rtol: float = 1e-8, method: str = "auto"
) -> Prediction:
    """The curves of the equations, with no question of whether they hold."""
    question = question_of(training, rule, rtol, "auto" if method == RUNS.name else method)
    question = question._replace(is_judged=False)
    return equations_for(question).solve(question).curve


def _held_to_the_promise(method: Method, question: Question, mean_of: MeanOf) -> Prediction:
    """The curves of approximate equations where they hold, and otherwise the mean of real runs."""
    is_finite = RUNS.obstacle(question) is None
    try:
        curve, doubt = method.solve(question)
    except (SolverError, ValueError) as failure:
        if not is_finite:
            raise
        try:
            return mean_of(question)
        except TooSlow as delay:
            failure.add_note(f"And {delay}; wait for them with method='runs'.")
            raise failure from None
    if doubt is None:
        if not is_finite or seconds_of(question, CHECKING_RUNS, first=True) > CHECKING_SECONDS:
            return curve
        is_refuted = refutes(Tally(question).add(CHECKING_RUNS), curve)
        return settled_mean(question) if is_refuted else curve

    lead = f"the equations of {question.rule!r} may be far off here, since {doubt.reason}"
    if not is_finite:
        raise ValueError(
            f"{lead}. Solve them anyway with method={method.name!r}, or predict real runs on "
            "problem.at_dimension(d)"
        )
    with needing_runs(lead, f"solve the equations anyway with method={method.name!r}"):
        if _first_steps_hold(method, question, doubt.until):
            return curve
        mean = mean_of(question)
    return curve if confirms(mean, curve, question) else mean


def _first_steps_hold(method: Method, question: Question, until: float) -> bool:
    """Whether runs that stop soon after `until` confirm the equations, if that saves much time."""
    asked = question.training.times
    while 0 < LENGTHENING * until < asked.max():
        early = question.at(np.append(asked[asked < until], until))
        curve, mean = method.solve(early._replace(is_judged=False)).curve, Tally(early).settle()
        if confirms(mean, curve, early):
            return True
        if (asked <= until).sum() > (asked == 0).sum():
            return False  # The gap may be at a time that was asked for.
        until *= LENGTHENING
    return False
