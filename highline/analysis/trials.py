"""The ways in which a search can put a value on a rule, from the cheapest to the surest."""

import functools
import inspect
import math
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.analysis.search import LEAST_VALUE
from highline.base import checks
from highline.base.arrays import Floats
from highline.base.errors import SolverError, ValidityWarning, muted, warn
from highline.base.frozen import brief
from highline.methods.base import PROMISED_GAP, Question
from highline.methods.predict import by_equations, curve_for, question_of, warn_about
from highline.models.least_squares import LeastSquares
from highline.problem.classes import Classification, RealRows
from highline.problem.problem import Problem
from highline.results.curves import ACCURACIES, Prediction
from highline.results.times import whole_steps
from highline.training import Training, checked_training

QUANTITIES = ("excess_risk", "risk", "squared_distance", "test_risk", *ACCURACIES)
TRIAL_RTOL = 1e-4
# The loss breaks a tie between accuracies, by adding less than this to the share of errors.
TIE = 1e-11
# This many settings at most have their runs on real rows planned together, to be stacked.
MOST_TOGETHER = 64


def checked_quantity(quantity: object, problem: Problem) -> str:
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
    return name


class Verdict(NamedTuple):
    """The answer of `predict` for a candidate, with its warnings held back."""

    curve: Prediction
    value: float
    stop: int  # where `value` stands in the curve
    error: float  # its standard error
    warnings: Sequence[str]

    @property
    def cautious_value(self) -> float:
        """A mean that a few runs carry is likely to be too low."""
        return self.value + 2 * self.error

    def bears_out(self, trial_value: float) -> bool:
        """Whether real runs reach the value that a trial gave."""
        gap = abs(self.value - trial_value) + self.error
        return gap <= PROMISED_GAP * self.value + LEAST_VALUE

    def warn(self) -> None:
        for message in self.warnings:
            warn(message, ValidityWarning)
        warn_about(self.curve)


class Trials(NamedTuple):
    """A search's arguments, but for the rule. Its `t` or `iterations` are its stopping times.

    With `samples`, those are, and `iterations` is a cap on the steps.
    """

    problem: Problem
    t: Any
    iterations: Any
    batch_size: Any
    shuffle: bool
    quantity: str
    rtol: float
    method: str
    samples: Any = None

    @property
    def is_horizon(self) -> bool:
        """Whether there is only one stopping time, which stands for a grid of times up to it."""
        given = next((x for x in (self.samples, self.iterations) if x is not None), self.t)
        return np.ndim(checks.plain(given)) == 0

    @property
    def together(self) -> int:
        """How many settings to run at once."""
        return MOST_TOGETHER if isinstance(self.problem.spectrum, RealRows) else 1

    def checked(self) -> Question:
        """Check every argument, on a rule that stands still."""
        question = self.question(Constant(0.0))
        if self.quantity.startswith("test_") and not question.training.has_test_rows:
            raise ValueError(
                f"quantity={self.quantity!r} needs test rows, as in "
                "Problem.from_data(features, labels, test=(test_features, test_labels))"
            )
        return question

    def in_steps(self) -> "Trials":
        """The same, with the steps that fit within any `samples`."""
        if self.samples is None:
            return self
        budgets = [self.samples] if self.is_horizon else self.samples
        run = self.batch_size, self.shuffle, budgets
        training = checked_training(self.problem, Constant(0.0), self.t, None, *run)
        steps = whole_steps(training.times, self.problem.dimension or 1)
        if self.iterations is not None:
            steps = np.minimum(steps, checks.integer("with samples, iterations", self.iterations))
        return self._replace(iterations=int(steps[0]) if self.is_horizon else steps, samples=None)

    def training(self, rule: Rule, whole: bool = False) -> Training:
        """With the stopping times, or with those of the `whole` curve."""
        times = self.t, self.in_steps().iterations
        if self.is_horizon and not whole:
            times = tuple(None if x is None else [x] for x in times)  # type: ignore[assignment]
        return checked_training(self.problem, rule, *times, self.batch_size, self.shuffle)

    def question(self, rule: Rule, whole: bool = False) -> Question:
        question = question_of(self.training(rule, whole), rule, self.rtol, self.method)
        # A classifier's training loss scatters far more than the rest, and would cost many runs.
        usual = () if isinstance(self.problem.spectrum, Classification) else question.promised
        return question._replace(promised=tuple({*usual, self.quantity}))

    def by_equations(self, rule: Rule, whole: bool = False, rtol: float = TRIAL_RTOL) -> Prediction:
        return by_equations(self.training(rule, whole), rule, max(self.rtol, rtol), self.method)

    def costs_of(self, curve: Prediction) -> Floats:
        """What a search makes small: the quantity, or for an accuracy the share of errors."""
        values: Floats = getattr(curve, self.quantity)
        if self.quantity not in ACCURACIES:
            return values
        losses = getattr(curve, self.quantity.replace("accuracy", "risk"))
        return np.where(np.isnan(values), np.inf, 1 - values + TIE * (1 - 1 / (1 + losses)))

    def values_from(self, costs: Any) -> Any:
        """The inverse of `costs_of`. So the accuracy of a run that diverged is −∞."""
        return np.round(1 - costs, 10) if self.quantity in ACCURACIES else costs

    def stop_of(self, curve: Prediction) -> int:
        return len(curve.t) - 1 if self.is_horizon else int(np.argmin(self.costs_of(curve)))

    def cost_of(self, curve: Prediction) -> float:
        return float(self.costs_of(curve)[self.stop_of(curve)])

    def verdict(self, rule: Rule) -> Verdict:
        """If `rtol` cannot be had, the search is not lost."""
        question = self.question(rule, whole=True)
        if self.is_horizon and isinstance(self.problem.spectrum, Classification):
            question = question._replace(settles_from=float(question.training.times.max()))
        with muted() as said:
            try:
                curve = curve_for(question)
            except SolverError as failure:
                curve = curve_for(question._replace(rtol=max(self.rtol, TRIAL_RTOL)))
                said.append(f"the best curve has only rtol = {curve.rtol:g}, since {failure}")
        return self.judged(curve, said)

    def judged(self, curve: Prediction, said: Sequence[str] = ()) -> Verdict:
        stop, errors = self.stop_of(curve), curve.standard_error
        error = float(np.nan_to_num(errors[self.quantity][stop], nan=math.inf)) if errors else 0.0
        return Verdict(curve, float(self.values_from(self.cost_of(curve))), stop, error, said)


class Family:
    """A function from keywords to a rule. The `names` are those that `argument` varies.

    A rule stands for its class, with its own settings as the defaults.
    """

    def __init__(self, family: Any, names: Collection[str], argument: str) -> None:
        self._given = self.function = family
        if isinstance(family, Rule):
            self.function = functools.partial(type(family), **family._fields())
        elif not callable(family):
            raise TypeError(
                "family must be a rule, a rule's class or a function from keywords to a rule, but "
                f"got {reprlib.repr(family)}"
            )
        signature = inspect.signature(self.function)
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

    def case(self, trials: Trials, settings: Mapping[str, Any]) -> tuple[Trials, Rule]:
        """The run and the rule for these settings."""
        trials = trials._replace(batch_size=settings.get("batch_size", trials.batch_size))
        trials = trials.in_steps()
        known = {"batch_size": trials.batch_size, **settings}
        if "iterations" in self._keywords - known.keys():
            if trials.iterations is None:
                raise TypeError(f"{self} asks for iterations, so give iterations or samples, not t")
            known["iterations"] = int(np.max(checks.plain(trials.iterations)))
        rule = self.function(**{name: known[name] for name in self._keywords})
        return trials, checks.instance("what `family` returns", rule, Rule, "AdaGradNorm()")
