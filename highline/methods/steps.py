"""The real steps at the problem's own d, on Gaussian samples."""

from collections.abc import Iterator

from highline.algorithms.rules.compiled import quantities_read
from highline.methods import gaps
from highline.methods.base import Question
from highline.methods.equations import Equations
from highline.methods.gaps import KNOWN_IN_ADVANCE, Gap, Path
from highline.methods.rows import feedback_gap
from highline.models.least_squares import is_least_squares
from highline.problem.data import Data
from highline.problem.finite import FixedInstance
from highline.training import Training


class Discrete(Equations):
    name, takes_steps = "discrete", True

    def obstacle(self, question: Question) -> str | None:
        training, problem = question.training, question.training.problem
        if problem.dimension is None:
            return "it needs one finite problem, such as problem.at_dimension(d), and not a law"
        if isinstance(problem.spectrum, Data) and (training.shuffle or question.method != "exact"):
            return "it takes the rows for fresh Gaussian samples, so it cannot shuffle them"
        return super().obstacle(question)

    def is_exact(self, question: Question) -> bool:
        return has_exact_mean(question.training)

    def gaps(self, path: Path) -> Iterator[Gap]:
        if isinstance(data := path.request.training.problem.spectrum, Data):
            yield feedback_gap(path, data, tolerated=1.0)
        yield from gaps.of_gaussian_samples(path)


class Exact(Discrete):
    name = "exact"

    def obstacle(self, question: Question) -> str | None:
        if not (obstacle := super().obstacle(question)) and (need := _need(question.training)):
            need = need.format(loss=question.training.problem.loss, rule=question.training.rule)
            return f"it needs {need}; method='discrete' approximates this case"
        return obstacle


def has_exact_mean(training: Training) -> bool:
    """Whether the equations of the real steps are those of the mean of real runs, exactly."""
    return not (isinstance(training.problem.spectrum, Data) or _need(training))


def _need(training: Training) -> str | None:
    """What an exact mean lacks. Most callers never show it, so its fields are left to fill."""
    if not isinstance(training.problem.spectrum, FixedInstance):
        return "one finite problem, but random features differ with each draw"
    if not is_least_squares(training.problem.loss):
        return "least squares, but the loss is {loss!r}"
    if not training.is_plain or quantities_read(training.rule) - KNOWN_IN_ADVANCE:
        return "a rate fixed in advance, such as Constant or Schedule, but got {rule!r}"
    return None
