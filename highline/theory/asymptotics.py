"""What the end of a curve looks like, without solving for it."""

from typing import NamedTuple

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.compiled import checked_rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.implicit import Implicit
from highline.algorithms.updates.base import updates_of
from highline.base import checks
from highline.base.errors import ValidityWarning, warn
from highline.models.preparation import is_least_squares
from highline.problem.data import Data
from highline.problem.problem import Problem
from highline.results.asymptotics import Asymptotics
from highline.results.phase_diagram import INFINITE_RISK
from highline.results.terms import ONE, PowerTerm
from highline.theory.landscape import Landscape
from highline.theory.laws import Laws, laws_of
from highline.theory.update_laws import has_laws, laws_with_updates
from highline.theory.window import window_of

NOTABLE_ERROR = 1e-7


class Findings(NamedTuple):
    laws: Laws  # For a scaling law, they are those of its window.
    limits: tuple[float | None, float | None] = None, None  # of the excess risk and of the rate
    threshold: float | None = None
    smallest: PowerTerm | None = None  # the smallest eigenvalue, as a power of d


def asymptotics(problem: Problem, rule: Rule, *, batch_size: int = 1) -> Asymptotics:
    """The laws that the excess risk and the learning rate follow as t → ∞.

    They are known for least squares with `Constant`, `Implicit`, `AdaGradNorm`, `RMSpropNorm`,
    `Polyak` and `LineSearch`, and for a constant rate with momentum, weight decay or an average.
    Anything else has the phase `"unknown"`. No curve is solved.

    Args:
        problem: A law, or a finite problem. A finite problem's laws are those after its smallest
            eigenvalue has relaxed. Those of a constant rate are then exact for its steps. A
            scaling law gets the power laws that come before that, where they are known, and
            `.note` says when they end. Its limits are still those as t → ∞.
        rule: The learning-rate rule.
        batch_size: How many samples each step averages.

    Warns:
        ValidityWarning: The real rows of a data set are unstable at a rate that Gaussian rows bear.
    """
    checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))")
    resolved = checked_rule(rule, is_least_squares(problem.loss), problem.dimension)
    batch_size = checks.integer("batch_size", batch_size)
    laws, (risk_limit, rate_limit), threshold, smallest = findings_on(problem, resolved, batch_size)
    if problem.noise_dof and problem.noise_std and laws.phase != "unknown":
        laws = laws.noting(
            "These laws see only the variance of the Student-t noise. Rare large steps take single "
            "runs further from them than Gaussian noise would."
        )
    rate = None if laws.rate is None else ONE * laws.rate
    return Asymptotics(
        phase=laws.phase,
        excess_risk_exponent=laws.exponents()[0],
        exponential_rate=laws.exponential_rate,
        excess_risk_limit=risk_limit,
        learning_rate_exponent=laws.exponents()[1],
        learning_rate_limit=rate_limit,
        stability_threshold=threshold,
        note=laws.note,
        problem=problem,
        rule=rule,
        batch_size=batch_size,
        _risk=laws.risk,
        _rate=() if rate is None else (rate,),
        _elapsed=laws.elapsed(),
        _smallest=smallest,
    )


def findings_on(problem: Problem, rule: Rule, batch_size: int) -> Findings:
    """What `asymptotics` reports, for arguments that have been checked."""
    delta = problem.delta if problem.signal_scale else 0.0
    if not problem.spectrum._finite_risk(delta):
        return Findings(Laws(INFINITE_RISK, note="Only problem.at_dimension(d) makes sense here."))
    if not is_least_squares(problem.loss):
        return Findings(Laws("unknown", note="Long-time laws are known for least squares only."))
    if (error := problem.spectrum._error(delta)) > NOTABLE_ERROR:
        warn(
            f"the density of {problem.spectrum!r} can be integrated only to {error:.1g}, and "
            "its long-time laws are no more accurate",
            ValidityWarning,
        )
    land, updates, core = Landscape(problem, batch_size), updates_of(rule), rule._core()
    if updates and has_laws(updates):
        gamma = core.gamma if type(core) is Constant and not rule._schedules() else None
        laws, threshold = laws_with_updates(problem, land, gamma, updates)
        return Findings(_on_real_rows(laws, problem, None), laws.limits(), threshold)

    final = _on_real_rows(laws_of(land, rule), problem, rule if batch_size == 1 else None)
    laws, end = window_of(problem, land, rule, final)
    smallest = land.smallest if end is None else ONE / (2 * end)
    return Findings(laws, final.limits(), land.threshold, smallest)


def _on_real_rows(laws: Laws, problem: Problem, rule: Rule | None) -> Laws:
    """`rule` is `None` unless it takes plain steps on single rows, for which bounds are known."""
    if not isinstance(data := problem.spectrum, Data):
        return laws
    if rule is None:
        return laws.noting(
            "These laws treat the rows as Gaussian, and real rows may be less stable."
        )
    safe, unsafe = data._bounds_on_threshold()
    note = (
        "These laws treat the rows as Gaussian. On the real rows, a constant rate loses stability "
        f"between γ = {safe:.3g} and {unsafe:.3g}."
    )
    unstable = isinstance(laws.rate, float) and laws.rate > unsafe and type(rule) is not Implicit
    if unstable and laws.phase not in ("divergent", "at rest"):
        warn(f"γ ends at {laws.rate:.3g}, where these laws fail. {note}", ValidityWarning)
    return laws.noting(note)
