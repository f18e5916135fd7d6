"""What the methods that solve equations share: from a question to a request, and to its curves."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from highline.algorithms.rules.compiled import compiled_with_reads
from highline.algorithms.updates.base import without_equations
from highline.base.arrays import Floats
from highline.base.errors import SolverError
from highline.base.progress import Progress
from highline.methods.base import Answer, Method, Question
from highline.methods.gaps import Gap, Path, doubt_of, of_numerics, path_of, probe_times
from highline.models.grids import EXCESS_FLOOR
from highline.models.outputs.base import Overlaps
from highline.problem.classes import NO_EQUATIONS, Classification
from highline.problem.problem import Problem
from highline.results.curves import Prediction, covariance_of
from highline.results.times import whole_steps
from highline.solver import request as solver
from highline.solver.refinement import solve_to_tolerance
from highline.solver.request import CROSS, DISTANCE, EXCESS, RATE, STATISTICS, VARIANCE, Request
from highline.solver.setting import setting_of, within
from highline.training import Training

# A search's trials are this loose or looser, and one solve serves each of them.
TRIAL_RTOL = 1e-5
# The most outputs and fixed vectors, together. A step's cost grows as up to their sixth power.
MOST_COLUMNS = 32


class Equations(Method):
    """A subclass says where its equations apply, and how large their gaps to real runs may be."""

    takes_steps: ClassVar[bool]

    def gaps(self, path: Path) -> Iterator[Gap]:
        """Each reason for a gap, with its size along the path."""
        raise NotImplementedError

    def obstacle(self, question: Question) -> str | None:
        training = question.training
        if isinstance(training.problem.spectrum, Classification):
            return NO_EQUATIONS
        if outputs := training.problem._outputs:
            if not training.is_plain:
                return "with several outputs, clipping and coordinate-wise rules have no equations"
            if (count := sum(outputs.solved_sizes)) > MOST_COLUMNS:
                return (
                    f"the equations allow {MOST_COLUMNS} outputs and fixed vectors together, but "
                    f"there are {count}; real runs on problem.at_dimension(d) allow more"
                )
        if name := without_equations(training.updates):
            return f"no equations are known for {name}"
        if not training.is_plain and training.varying:
            return f"no equations are known for it with {training.varying}"
        return None

    def request(self, question: Question) -> Request:
        training = question.training
        d, times = training.problem.dimension if self.takes_steps else None, np.sort(training.times)
        times, step_time = (whole_steps(times, d), 1 / d) if d else (times, 0.0)
        setting = setting_of(training, self.takes_steps) if training.updates else None
        return Request(
            within(training, setting) if setting else training,
            *compiled_with_reads(training.rule),
            times,
            step_time,
            question.rtol,
            self.name == "contour",
            question.statistics,
            setting,
            confirms=question.is_judged or question.rtol < TRIAL_RTOL,
            is_last_resort=not d and question.method == "auto",
        )

    def integrate(self, request: Request, report: Callable[[float], None]) -> solver.Answer:
        return solve_to_tolerance(request, report)

    def solve(self, question: Question) -> Answer:
        training, asked = question.training, question.training.times
        is_exact = self.is_exact(question)
        is_judged = question.is_judged and not is_exact
        # Whether the equations hold at the end depends on all that came before.
        probes = probe_times(training) if is_judged else asked[:0]
        times = np.append(asked, probes) if is_judged else asked
        request = self.request(question.at(times) if is_judged else question)
        # Only the gap to real runs needs what the rule saw, and the fast path does not keep that.
        is_for_runs = self.takes_steps or question.method == "auto"
        if is_judged and training.problem.dimension and is_for_runs:
            request = request._replace(observes=True)

        with Progress(math.log1p(request.horizon), "predict", question.progress) as bar:

            def report(reached: float) -> None:
                question.heartbeat()
                bar.reach(math.log1p(reached))

            found = self.integrate(request, report)

        table = _finished_table(request, found)
        if is_judged or np.count_nonzero(times[1:] < times[:-1]):
            places = np.argsort(np.argsort(times, kind="stable"))
            table = table[:, places[: len(asked)]]
        curve = self._prediction(question, found, np.ascontiguousarray(table), is_exact)
        if not is_judged:
            return Answer(curve)
        path = path_of(question, request, found, places[len(asked) :])
        return Answer(curve, doubt_of(path, itertools.chain(self.gaps(path), of_numerics(path))))

    def _prediction(
        self, question: Question, found: solver.Answer, table: Floats, is_exact: bool
    ) -> Prediction:
        training, solution = question.training, found.solution
        # Once it has underflowed, a sum of squares is all rounding, of either sign.
        squares, has_test = np.maximum(table, 0.0), len(question.statistics) + STATISTICS
        excess, variance, distance = squares[EXCESS], squares[VARIANCE], squares[DISTANCE]
        curves: dict[str, Any]
        if (outputs := training.problem._outputs) and found.model:
            curves = outputs.curves(
                found.model, Overlaps.of(table[STATISTICS:].T, *outputs.solved_sizes)
            )
            curves = curves | {"squared_distance": distance if outputs.has_target else None}
        else:
            curves = {
                "squared_distance": distance if found.has_distance else np.nan * excess,
                "covariance": covariance_of(variance, table[CROSS], found.b22),
                "test_risk": table[-1] if len(table) > has_test else None,
            }
        return Prediction(
            t=training.times,
            risk=found.minimum + excess,
            excess_risk=excess,
            learning_rate=table[RATE],
            statistics={name: table[i] for i, name in enumerate(question.statistics, STATISTICS)},
            problem=training.problem,
            rule=question.rule,
            batch_size=training.batches,
            shuffle=training.shuffle,
            _counts_steps=training.counts_steps,
            method=self.name,
            rtol=max(question.rtol, found.averages_error),
            averages_error=found.averages_error,
            diverged_at=solution.time if solution.status == solver.DIVERGED else None,
            steps=solution.steps,
            nodes=found.nodes,
            _is_exact=is_exact,
            **curves,
        )


def _finished_table(request: Request, found: solver.Answer) -> Floats:
    """The solution's table, with the schedule in its rates."""
    training: Training = request.training
    table = live = found.solution.table
    if found.solution.status == solver.DIVERGED:
        live = table[:, : np.count_nonzero(table[EXCESS] < math.inf)]
    reached = request.times[: live.shape[1]]
    if request.step_time:
        reached = np.minimum(reached / (training.problem.dimension or 1), training.times.max())
    if training.timetable:
        live[RATE] *= training.timetable.over(reached)
    _require_sound(live, reached, training.problem, found)
    return table


def _require_sound(table: Floats, times: Floats, problem: Problem, found: solver.Answer) -> None:
    """A last guard: the dense output is evaluated at points that no step has tested."""
    least = table.min(axis=1, initial=0.0).tolist()  # A NaN is carried along.
    if least[RATE] < 0 or math.isnan(sum(least)):
        t = float(times[np.isnan(table).any(axis=0) | (table[RATE] < 0)][0])
        raise SolverError(f"the rule or the loss gave NaN or a negative rate at t = {t:.6g}", t)
    minimum, floor = found.minimum, found.model.floor if found.model else EXCESS_FLOOR
    if least[EXCESS] < (lowest := -1e3 * floor * max(1.0, abs(minimum))):
        raise SolverError(
            f"the risk of {problem.loss!r} fell below what was taken for its minimum, "
            f"{minimum:.9g}; define minimum(self, moments) on the loss",
            float(times[table[EXCESS] < lowest][0]),
        )
