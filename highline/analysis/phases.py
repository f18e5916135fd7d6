"""Sweeping the (β, δ) plane of power laws."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.compiled import checked_rule, compile_rule
from highline.algorithms.rules.constant import Constant
from highline.analysis.search import LEAST_VALUE
from highline.base import checks, limits
from highline.base.arrays import Floats
from highline.base.errors import DivergenceWarning, ValidityWarning, muted, warn
from highline.base.frozen import UserCode
from highline.base.parallel import Report, core_count, run_tasks
from highline.methods.predict import by_equations, equations_for, question_of
from highline.models.grids import EXCESS_FLOOR
from highline.models.least_squares import is_least_squares
from highline.problem.modes import Modes
from highline.problem.problem import Problem
from highline.problem.spectra.eigenvalues import Isotropic
from highline.problem.spectra.power_law import PowerLaw
from highline.results.phase_diagram import DIVERGED, FAILED, INFINITE_RISK, PhaseDiagram
from highline.results.times import LATEST
from highline.solver import request as status
from highline.solver.eliminated.solve import can_eliminate, most_steps, prepare_cases
from highline.solver.quadratures import resolutions
from highline.solver.refinement import solve_to_tolerance
from highline.solver.request import EXCESS, LOOSEST_RTOL, RATE, TIGHTEST_RTOL, Request, Solution
from highline.theory.asymptotics import findings_on
from highline.theory.landscape import Landscape
from highline.theory.laws import NO_LAW, Laws, laws_of
from highline.training import checked_training

DEFAULT_T_MAX = 1e12
# Slopes are then good to about 3e-6, and a looser tolerance saves little time.
DEFAULT_RTOL = 1e-5
# A slope is a one-sided difference of second order, over times this far apart in ln t.
LOG_SPACING = 0.05
# Another loss's excess risk must be this many times its absolute error.
ABOVE_FLOOR = 1e3
# A batch repays the cost of sending it, and is still done soon after Ctrl-C.
LARGEST_BATCH = 100
BATCHES_PER_WORKER = 8
CELL_SECONDS, OTHER_CELL_SECONDS, CELL_BYTES = 0.001, 0.02, 600
# The part of a cell that holds the GIL: with one rule, a rule of its own, and a schedule.
PYTHON_SECONDS, OWN_RULE_PYTHON_SECONDS, SCHEDULED_PYTHON_SECONDS = 5e-5, 3e-4, 4e-3


class Sweep(NamedTuple):
    """What all cells share."""

    rule: Rule | Callable[[Problem], Rule]
    noise_std: float
    t_max: float
    rtol: float
    batch_size: int
    problem: Problem | None

    def problem_at(self, law: PowerLaw, delta: float = 0.0) -> Problem:
        if self.problem is None:
            return Problem(law, delta=delta, noise_std=self.noise_std)
        return dataclasses.replace(self.problem, spectrum=law, delta=delta)


class Cell(NamedTuple):
    """What was found at one (β, δ). Pairs are for the excess risk and the learning rate."""

    phase: str
    reason: str = ""
    measured: tuple[float, float] = (math.nan, math.nan)
    theory: tuple[float | None, float | None] = (None, None)


def phase_diagram(
    rule: Rule | Callable[[Problem], Rule],
    *,
    beta: ArrayLike,
    delta: ArrayLike,
    problem: Problem | None = None,
    noise_std: float = 0.0,
    batch_size: int = 1,
    t_max: float = DEFAULT_T_MAX,
    rtol: float = DEFAULT_RTOL,
    executor: Any = None,
    progress: bool | None = None,
) -> PhaseDiagram:
    """Measure the exponents of the excess risk and of γ, for each pair of β and δ.

    A cell is least squares on `Problem(PowerLaw(beta), delta=delta, noise_std=noise_std)`. One
    that diverges or fails holds NaN, with its reason, and the rest go on.

    Args:
        rule: The learning-rate rule, or a function from a cell's problem to its rule.
        beta: The values of β, each below 1.
        delta: The values of δ, each at least 0.
        problem: A law whose loss, start and noise each cell takes, in place of least squares. Its
            excess risk must stay clear of rounding, so lower `t_max`.
        noise_std: The standard deviation ω of the label noise.
        batch_size: How many samples each step averages.
        t_max: The time at which the slopes of the solved curves are taken, in log–log axes.
        rtol: As for `predict`.
        executor: A `concurrent.futures.Executor` or a Dask `Client`. By default, this machine's
            cores. The result does not depend on it.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Warns:
        DivergenceWarning: Once, if cells diverged.
        ValidityWarning: Once, if cells failed.
    """
    betas = checks.array("beta", beta, ndim=(0, 1)).ravel()
    deltas = checks.array("delta", delta, ndim=(0, 1), at_least=0).ravel()
    checks.number("beta", betas.max(), below=1)
    if problem is not None:
        checks.instance("problem", problem, Problem, "Problem(Isotropic())")
        if problem.dimension or noise_std:
            raise ValueError("problem must be a law, and then it also gives the noise_std")
        noise_std = problem.noise_std
    sweep = Sweep(
        _checked_rule(rule),
        Problem(Isotropic(), noise_std=noise_std).noise_std,
        checks.number("t_max", t_max, above=0, at_most=LATEST),
        checks.number("rtol", rtol, at_least=TIGHTEST_RTOL, at_most=LOOSEST_RTOL),
        checks.integer("batch_size", batch_size),
        problem,
    )
    shape = len(betas), len(deltas)
    count, work = math.prod(shape), f"a phase diagram of {shape[0]} × {shape[1]} cells"
    limits.require_time(count * (OTHER_CELL_SECONDS if problem else CELL_SECONDS), work)
    limits.require_memory(count * CELL_BYTES, work)
    # Compile the solver here, where Ctrl-C can stop it, and once for all local workers.
    plain = Constant(1.0)
    if problem:  # This also refuses it, or warns of its start, once.
        by_equations(checked_training(sweep.problem_at(PowerLaw(0.0)), plain, 0.0), plain)
    with contextlib.suppress(ValueError):  # Each cell reports its own failure.
        first = sweep.rule if isinstance(sweep.rule, Rule) else plain
        by_equations(checked_training(Problem(PowerLaw(0.0)), first, 0.0), first)

    points = np.stack(np.meshgrid(betas, deltas, indexing="ij"), axis=-1).reshape(count, 2)
    # An executor does not say how many workers it has, so allow for many.
    workers = core_count() if executor is None else max(core_count(), 16)
    batches = max(math.ceil(count / LARGEST_BATCH), min(count, BATCHES_PER_WORKER * workers))
    tasks = [functools.partial(_solve_batch, sweep, p) for p in np.array_split(points, batches)]
    seconds = OWN_RULE_PYTHON_SECONDS
    if isinstance(sweep.rule, Rule):
        seconds = SCHEDULED_PYTHON_SECONDS if sweep.rule._schedules() else PYTHON_SECONDS
    in_python = count * seconds
    done = run_tasks(
        tasks, executor=executor, progress=progress, title="phase diagram", python_seconds=in_python
    )
    cells = [cell for batch in done for cell in batch]

    exponents = np.array([cell.measured + cell.theory for cell in cells], dtype=float)
    risk, rate, theory_risk, theory_rate = exponents.T.reshape(4, *shape).copy()
    diagram = PhaseDiagram(
        beta=betas,
        delta=deltas,
        excess_risk_exponent=risk,
        learning_rate_exponent=rate,
        theory_excess_risk_exponent=theory_risk,
        theory_learning_rate_exponent=theory_rate,
        phase=np.array([cell.phase for cell in cells]).reshape(shape),
        failures=tuple(
            (*divmod(k, len(deltas)), cell.reason) for k, cell in enumerate(cells) if cell.reason
        ),
        **sweep._asdict(),
    )
    for phase, category in (DIVERGED, DivergenceWarning), (FAILED, ValidityWarning):
        if message := diagram._trouble(phase):
            warn(message, category)
    return diagram


def _checked_rule(rule: Any) -> Any:
    if callable(rule) and not isinstance(rule, Rule | UserCode | type):
        return rule
    # Compiled here, so that a faulty rule is refused once, not in each cell.
    compile_rule(checked_rule(rule, least_squares=True))
    return rule


def _solve_batch(sweep: Sweep, points: Floats, report: Report) -> list[Cell]:
    cells, rows = [], itertools.groupby(points.tolist(), key=lambda point: point[0])
    for beta, row in rows:
        law, deltas = PowerLaw(beta), [delta for _, delta in row]
        # One rule for all cells is compiled once, and the fast path then takes a row at a time.
        shared, solved = None, {}
        if isinstance(sweep.rule, Rule) and not sweep.problem:
            shared = _request(sweep, sweep.problem_at(law), sweep.rule)
            solved = _solve_row(sweep, shared, law, list(filter(law._finite_risk, deltas)))
        for delta in deltas:
            cells.append(solved.get(delta) or _solve_cell(sweep, law, delta, shared, report))
            report(1 / len(points))
    return cells


def _solve_row(
    sweep: Sweep, request: Request, law: PowerLaw, deltas: list[float]
) -> dict[float, Cell]:
    """The cell of each δ that needs only the fast path's first try. All share their nodes."""
    if not (deltas and can_eliminate(request)):
        return {}
    rules: list[Modes] = []
    for resolution in itertools.islice(resolutions(request), 2):
        nodes, weights, frozen = law._tilted(np.array([0.0, *deltas]), resolution)
        rules.insert(0, Modes(nodes, np.vstack([weights, -weights[1:]]), frozen))
        if "squared_distance" not in request.reads:
            frozen[1:] = math.inf  # The solver then does not follow the distance.
    solve, rule = prepare_cases(request, rules, len(deltas)), request.training.rule
    # The laws hold the GIL, and should overlap another thread's solve. So they come just before
    # ours. Preparing drops the GIL now and then, and if it came between, threads fell into step.
    try:
        lands = (Landscape(sweep.problem_at(law, delta), sweep.batch_size) for delta in deltas)
        theories = [laws_of(land, rule) for land in lands]
    except (ArithmeticError, ValueError):
        return {}  # Solved alone, the cell at fault will report it.
    (tables, endings), most = solve(), most_steps(request.rtol)
    solutions = map(Solution, tables, *zip(*endings.tolist(), strict=True))
    return {
        delta: _measured(laws, solution, LEAST_VALUE)
        for delta, laws, solution in zip(deltas, theories, solutions, strict=True)
        if solution.status in (status.FINISHED, status.DIVERGED) and solution.steps <= most
    }


def _request(sweep: Sweep, problem: Problem, rule: object) -> Request:
    checks.instance("what the function `rule` returns", rule, Rule, "AdaGradNorm()")
    times = sweep.t_max * np.exp(LOG_SPACING * np.arange(-2, 1))
    training = checked_training(problem, rule, times, None, sweep.batch_size)
    question = question_of(training, training.rule, sweep.rtol)
    return equations_for(question).request(question)


def _solve_cell(
    sweep: Sweep, law: PowerLaw, delta: float, shared: Request | None, report: Report
) -> Cell:
    if not law._finite_risk(delta):
        return Cell(INFINITE_RISK)
    problem, rule, laws = sweep.problem_at(law, delta), cast(Any, sweep.rule), NO_LAW
    try:
        rule = rule if isinstance(rule, Rule) else rule(problem)
        request = shared or _request(sweep, problem, rule)
        laws = findings_on(problem, request.training.rule, sweep.batch_size).laws
        request = request._replace(training=request.training._replace(problem=problem))
        with muted():
            found = solve_to_tolerance(request, lambda _: report(0))
        if found.solution.status == status.FINISHED:
            found.solution.table[RATE] *= request.training.timetable.over(request.times)
        floor = found.model.floor if found.model else EXCESS_FLOOR
        least = LEAST_VALUE if is_least_squares(problem.loss) else ABOVE_FLOOR * floor
        return _measured(laws, found.solution, least)
    except (TypeError, CancelledError):
        raise  # A fault of the program, or the end of the sweep: neither is this cell's.
    except Exception as error:
        return Cell(FAILED, f"{type(error).__name__}: {error}", theory=laws.exponents())


def _measured(laws: Laws, solution: Solution, least: float) -> Cell:
    table, theory = solution.table.tolist(), laws.exponents()
    if solution.status == status.DIVERGED:
        return Cell(DIVERGED, f"the risk is infinite from t = {solution.time:.6g}", theory=theory)
    slopes = risk, rate = _slope(table[EXCESS], least), _slope(table[RATE], LEAST_VALUE)
    if not math.isnan(risk + rate):
        return Cell(laws.phase, "", slopes, theory)
    name, least = ("excess risk", least) if math.isnan(risk) else ("learning rate", LEAST_VALUE)
    reason = f"the {name} is below {least:g} near t_max, so it has no slope"
    return Cell(FAILED, reason, slopes, theory)


def _slope(values: list[float], least: float) -> float:
    """d ln(value) / d ln t at the last of three times."""
    if not min(values) >= least:
        return math.nan
    first, second, third = values
    return (3 * math.log(third / second) - math.log(second / first)) / (2 * LOG_SPACING)
