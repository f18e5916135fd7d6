"""The limit of large d, by integrating over the eigenvalues or around them."""

from collections.abc import Iterator

from highline.algorithms.rules.averaging import averaging_caution
from highline.methods import gaps
from highline.methods.base import Question
from highline.methods.equations import Equations
from highline.methods.gaps import Gap, Path
from highline.methods.rows import feedback_gap
from highline.models.least_squares import is_least_squares
from highline.problem.data import Data
from highline.results.times import last_steps
from highline.solver.request import Request


class Eigen(Equations):
    name, takes_steps = "eigen", False

    def obstacle(self, question: Question) -> str | None:
        training, spectrum = question.training, question.training.problem.spectrum
        needs_rows = question.method == "auto" or training.shuffle or not training.is_plain
        if isinstance(spectrum, Data) and needs_rows:
            return "it takes the rows for fresh Gaussian samples, with no order or coordinates"
        is_law_by_default = question.method == "auto" and not training.problem.dimension
        if is_law_by_default and (default := spectrum._default_method) != self.name:
            return super().obstacle(question) or f"this spectrum needs method={default!r}"
        return super().obstacle(question)

    def is_exact(self, question: Question) -> bool:
        training = question.training
        return (
            not training.problem.dimension
            and is_least_squares(training.problem.loss)
            and not any(update._model_error for update in training.updates)
            and not averaging_caution(training.rule)
        )

    def request(self, question: Question) -> Request:
        training = question.training
        if not (d := training.problem.dimension):
            return super().request(question)
        if question.method == "auto":  # It stands in for the real steps.
            return super().request(question.at(last_steps(training.times, d)))
        return super().request(question._replace(training=training.in_the_limit()))

    def gaps(self, path: Path) -> Iterator[Gap]:
        training = path.request.training
        if isinstance(data := training.problem.spectrum, Data):
            yield feedback_gap(path, data, tolerated=1.0)
        if training.problem.dimension and training.is_plain:
            yield from _long_steps(path)
        if path.question.method == "auto":
            yield from gaps.of_gaussian_samples(path)
        else:  # The limit was asked for, and it is no fault that single runs scatter about it.
            yield from gaps.of_algorithm(path)


class Contour(Eigen):
    name = "contour"

    def obstacle(self, question: Question) -> str | None:
        if not all(update._analytic for update in question.training.updates):
            return (
                "the contour cannot serve it, since the equations of momentum and of "
                "coordinate-wise rules hold only on the real axis; use method='eigen', with "
                "eigenvalues or a Density"
            )
        return super().obstacle(question)


def _long_steps(path: Path) -> Iterator[Gap]:
    """The limit drops terms of relative size γλ/d, and Δ/d for a vector that forgets at rate Δ."""
    training, d = path.request.training, path.request.training.problem.dimension or 1
    ratios = {"γ·λ_max/d": path.rates.max(initial=0.0) * training.problem.spectrum._edges()[1] / d}
    ratios |= {f"{name}/d": x / d for u in training.updates for name, x in u._rates().items()}
    for name, ratio in ratios.items():
        yield Gap(
            f"{name} reaches {ratio:.2g}, but the limit of large d needs it below about 0.05; "
            f"method='discrete' follows the real steps at d = {d}",
            gaps.WARNED_GAP * ratio / 0.05,
        )
