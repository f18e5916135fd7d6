"""The ways in which a search can put a value on a rule, from the cheapest to the surest."""

import functools
import inspect
import math
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.analysis.search import LEAST_VALUE
from highline.base import checks
from highline.base.errors import SolverError, ValidityWarning, muted, warn
from highline.base.frozen import brief
from highline.methods.base import PROMISED_GAP, Question
from highline.methods.predict import (
    RUNS,
    by_equations,
    curve_for,
    method_for,
    question_of,
    warn_about,
)
from highline.methods.runs import Tally
from highline.models.least_squares import LeastSquares
from highline.problem.classes import Classification, RealRows
from highline.problem.problem import Problem
from highline.results.curves import ACCURACIES, Prediction
from highline.results.times import whole_steps
from highline.training import Training, checked_training

T = TypeVar("T")

QUANTITIES = ("excess_risk", "risk", "squared_distance", "test_risk", *ACCURACIES)
TRIAL_RTOL = 1e-4
# The loss breaks a tie between accuracies, by adding less than this to the share of errors.
TIE = 1e-11
# This many settings at most have their runs on real rows planned together, to be stacked.
MOST_TOGETHER = 64


def attempt(work: Callable[..., T], *arguments: Any) -> T | Exception:
    """The result, or else the refusal of the family or the solver, which ends only this trial."""
    try:
        return work(*arguments)
    except (ArithmeticError, SolverError, ValueError) as refusal:
        return refusal


class Verdict(NamedTuple):
    """What a curve is worth to a search, with its warnings held back."""

    curve: Prediction
    stop: int  # the place in the curve at which the run ends
    cost: float  # what a search makes small: the quantity, or for an accuracy the share of errors
    value: float  # of the quantity
    error: float  # its standard error
    warnings: Sequence[str]

    @property
    def cautious_cost(self) -> float:
        """A mean that a few runs carry is likely to be too low."""
        return self.cost + 2 * self.error

    def bears_out(self, trial_value: float) -> bool:
        """Whether real runs reach the value that a trial gave."""
        gap = abs(self.value - trial_value) + self.error
        return gap <= PROMISED_GAP * self.value + LEAST_VALUE < math.inf

    def warn(self) -> None:
        for message in self.warnings:
            warn(message, ValidityWarning)
        warn_about(self.curve)


class Trial(NamedTuple):
    """One rule, with the arguments of a search. Its `t` or `iterations` are its stopping times.

    With `samples`, those are, and `iterations` is a cap on the steps.
    """

    problem: Problem
    t: Any
    iterations: Any
    samples: Any
    batch_size: Any
    shuffle: bool
    quantity: Any
    rtol: float
    method: str
    rule: Rule = Constant(0.0)

    def checked(self) -> "Trial":
        """Check every argument, and put in the default quantity."""
        trial = self._replace(quantity=_checked_quantity(self.quantity, self.problem))
        trial.in_steps().question()
        return trial

    @property
    def is_horizon(self) -> bool:
        """Whether there is only one stopping time, which stands for a grid of times up to it."""
        given = next((x for x in (self.samples, self.iterations) if x is not None), self.t)
        return np.ndim(checks.plain(given)) == 0

    @property
    def together(self) -> int:
        """How many settings to run at once."""
        return MOST_TOGETHER if isinstance(self.problem.spectrum, RealRows) else 1

    def in_steps(self) -> "Trial":
        """The same, with the steps that fit within any `samples`. What follows needs that."""
        if self.samples is None:
            return self
        run = self.batch_size, self.shuffle, [self.samples] if self.is_horizon else self.samples
        training = checked_training(self.problem, Constant(0.0), self.t, None, *run)
        steps = whole_steps(training.times, self.problem.dimension or 1)
        if self.iterations is not None:
            steps = np.minimum(steps, checks.integer("with samples, iterations", self.iterations))
        return self._replace(iterations=int(steps[0]) if self.is_horizon else steps, samples=None)

    def training(self, whole: bool = False) -> Training:
        """With the stopping times, or with those of the `whole` curve."""
        t, steps = self.t, self.iterations
        if self.is_horizon and not whole:
            t, steps = (None if x is None else [x] for x in (t, steps))
        return checked_training(self.problem, self.rule, t, steps, self.batch_size, self.shuffle)

    def question(self, whole: bool = False) -> Question:
        question = question_of(self.training(whole), self.rule, self.rtol, self.method)
        if not isinstance(self.problem.spectrum, Classification):
            return question._replace(promised=tuple({*question.promised, self.quantity}))
        # A classifier's training loss scatters far more than the rest, and would cost many runs.
        start = float(question.training.times.max()) if whole and self.is_horizon else 0.0
        return question._replace(promised=(self.quantity,), settles_from=start)

    def start(self) -> Prediction:
        """The curves at t = 0."""
        still = Trial(self.problem, [0], None, None, 1, False, self.quantity, self.rtol, "auto")
        if method_for(question := still.question()) is RUNS:
            return Tally(question).add(1)
        return still.by_equations().curve

    def by_equations(self, whole: bool = False) -> Verdict:
        rtol = max(self.rtol, TRIAL_RTOL)
        return self.judged(by_equations(self.training(whole), self.rule, rtol, self.method))

    def verdict(self) -> Verdict:
        """On the answer of `predict`. If `rtol` cannot be had, the search is not lost."""
        question = self.question(whole=True)
        with muted() as said:
            try:
                curve = curve_for(question)
            except SolverError as failure:
                curve = curve_for(question._replace(rtol=max(self.rtol, TRIAL_RTOL)))
                said.append(f"the best curve has only rtol = {curve.rtol:g}, since {failure}")
        return self.judged(curve, said)

    def judged(self, curve: Prediction, said: Sequence[str] = ()) -> Verdict:
        costs, errors = getattr(curve, self.quantity), curve.standard_error
        if self.quantity in ACCURACIES:
            losses = getattr(curve, self.quantity.replace("accuracy", "risk"))
            costs = np.where(np.isnan(costs), np.inf, 1 - costs + TIE * (1 - 1 / (1 + losses)))
        stop = len(costs) - 1 if self.is_horizon else int(np.argmin(costs))
        error = float(np.nan_to_num(errors[self.quantity][stop], nan=math.inf)) if errors else 0.0
        cost = float(costs[stop])
        return Verdict(curve, stop, cost, float(self.values_from(cost)), error, said)

    def values_from(self, costs: Any) -> Any:
        """So the accuracy of a run that diverged is −∞."""
        return np.round(1 - costs, 10) if self.quantity in ACCURACIES else costs


class Family:
    """A function from keywords to a rule. The `names` are those that `argument` varies.

    A rule stands for its class, with its own settings as the defaults.
    """

    def __init__(self, family: Any, names: Collection[str], argument: str) -> None:
        self._given = self._function = family
        if isinstance(family, Rule):
            self._function = functools.partial(type(family), **family._fields())
        elif not callable(family):
            raise TypeError(
                "family must be a rule, a rule's class or a function from keywords to a rule, but "
                f"got {reprlib.repr(family)}"
            )
        signature = inspect.signature(self._function)
        takes = signature.parameters
        # The batch size belongs to the run. A family may ask for it, and for the run's length.
        needed = (name for name in takes if takes[name].default is signature.empty)
        self._keywords = {name for name in names if name != "batch_size" or name in takes}
        self._keywords |= {"batch_size", "iterations"}.intersection(needed)
        for bind, advice in (
            (signature.bind_partial, f"its keywords are {', '.join(takes)}"),
            (signature.bind, "give that a range too, or fix it with functools.partial or a lambda"),
        ):
            try:
                bind(**dict.fromkeys(self._keywords))
            except TypeError as error:
                raise TypeError(f"{argument} does not fit {self}: {error}; {advice}") from None

    def __str__(self) -> str:
        return brief(self._given)

    def trial(self, base: Trial, settings: Mapping[str, Any]) -> Trial:
        """With the rule and the batch size of these settings."""
        trial = base._replace(batch_size=settings.get("batch_size", base.batch_size)).in_steps()
        known = {"batch_size": trial.batch_size, **settings}
        if "iterations" in self._keywords - known.keys():
            if trial.iterations is None:
                raise TypeError(f"{self} asks for iterations, so give iterations or samples, not t")
            known["iterations"] = int(np.max(checks.plain(trial.iterations)))
        return trial._replace(rule=self.rule(known))

    def rule(self, known: Mapping[str, Any]) -> Rule:
        rule = self._function(**{name: x for name, x in known.items() if name in self._keywords})
        return checks.instance("what `family` returns", rule, Rule, "AdaGradNorm()")


def _checked_quantity(quantity: object, problem: Problem) -> str:
    """What a search is about, which by default depends on the problem."""
    data = checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))").spectrum
    usual, why = "excess_risk", "only a classifier has one"
    offered = ["excess_risk", "risk", "squared_distance", "test_risk"]
    if isinstance(data, Classification):
        usual = "risk" if data.test_features is None else "test_risk"
        offered, why = ["risk", "test_risk", *ACCURACIES], "a classifier has no X*"
    elif outputs := problem._outputs:
        offered, why = ["excess_risk", "risk"], f"{problem.loss!r} has none here"
        offered += ["squared_distance"] * outputs.has_target
        offered += ["accuracy"] * (getattr(outputs.loss, "loss", None) != LeastSquares())
    name = checks.choice("quantity", usual if quantity is None else quantity, QUANTITIES)
    if name not in offered:
        raise ValueError(f"quantity cannot be {name!r}, since {why}; choose among {offered}")
    if name.startswith("test_") and getattr(data, "test_features", None) is None:
        raise ValueError(
            f"quantity={name!r} needs test rows, as in "
            "Problem.from_data(features, labels, test=(test_features, test_labels))"
        )
    return name
