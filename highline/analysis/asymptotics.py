"""What the end of a curve looks like, without solving for it."""

from highline import checks
from highline.analysis.landscape import Landscape
from highline.analysis.laws import Laws, laws_of
from highline.analysis.window import window_of
from highline.errors import ValidityWarning, warn
from highline.losses.preparation import is_least_squares
from highline.problem.data import Data
from highline.problem.problem import Problem
from highline.results.asymptotics import Asymptotics
from highline.results.phase_diagram import INFINITE_RISK
from highline.results.terms import ONE
from highline.rules.base import Rule
from highline.rules.compiled import checked_rule
from highline.rules.implicit import Implicit

NOTABLE_ERROR = 1e-7


def asymptotics(problem: Problem, rule: Rule) -> Asymptotics:
    """The laws that the excess risk and the learning rate follow as t → ∞.

    They are known for least squares with `Constant`, `Implicit`, `AdaGradNorm`, `RMSpropNorm`,
    `Polyak` and `LineSearch`. Anything else has the phase `"unknown"`. No curve is solved.

    Args:
        problem: A law, or a finite problem. A finite problem's laws are those after its smallest
            eigenvalue has relaxed. Those of a constant rate are then exact for its steps. A
            scaling law gets the power laws that come before that, where they are known, and
            `.note` says when they end. Its limits are still those as t → ∞.
        rule: The learning-rate rule.

    Warns:
        ValidityWarning: The real rows of a data set are unstable at a rate that Gaussian rows bear.
    """
    checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))")
    rule = checked_rule(rule, is_least_squares(problem.loss))
    land, delta = None, problem.delta if problem.signal_scale else 0.0
    if not problem.spectrum._finite_risk(delta):
        laws = Laws(INFINITE_RISK, note="Only problem.at_dimension(d) makes sense here.")
    elif not is_least_squares(problem.loss):
        laws = Laws("unknown", note="Long-time laws are known for least squares only.")
    else:
        land = Landscape(problem)
        laws = laws_of(land, rule)
        if isinstance(problem.spectrum, Data):
            laws = _on_real_rows(laws, problem.spectrum, rule)
        if (error := problem.spectrum._error(delta)) > NOTABLE_ERROR:
            warn(
                f"the density of {problem.spectrum!r} can be integrated only to {error:.1g}, and "
                "its long-time laws are no more accurate",
                ValidityWarning,
            )

    risk_limit, rate_limit = laws.limits()
    smallest = land.smallest if land else None
    if land:
        laws, end = window_of(problem, land, rule, laws)
        smallest = smallest if end is None else ONE / (2 * end)
    rate, leading = None if laws.rate is None else ONE * laws.rate, laws.leading()
    return Asymptotics(
        phase=laws.phase,
        excess_risk_exponent=None if leading is None else leading.power + 0.0,
        exponential_rate=laws.exponential_rate,
        excess_risk_limit=risk_limit,
        learning_rate_exponent=None if rate is None else rate.power + 0.0,
        learning_rate_limit=rate_limit,
        stability_threshold=land.threshold if land else None,
        note=laws.note,
        problem=problem,
        rule=rule,
        _risk=laws.risk,
        _rate=() if rate is None else (rate,),
        _elapsed=laws.elapsed(),
        _smallest=smallest,
    )


def _on_real_rows(laws: Laws, data: Data, rule: Rule) -> Laws:
    safe, unsafe = data._bounds_on_threshold()
    note = (
        "These laws treat the rows as Gaussian. On the real rows, a constant rate loses stability "
        f"between γ = {safe:.3g} and {unsafe:.3g}."
    )
    unstable = isinstance(laws.rate, float) and laws.rate > unsafe and type(rule) is not Implicit
    if unstable and laws.phase not in ("divergent", "at rest"):
        warn(f"γ ends at {laws.rate:.3g}, where these laws fail. {note}", ValidityWarning)
    return laws.noting(note)
