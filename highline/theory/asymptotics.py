"""Which long-time laws belong to a problem and a rule."""

from typing import NamedTuple

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.updates.base import updates_of
from highline.models.least_squares import is_least_squares
from highline.problem.problem import Problem
from highline.results.phase_diagram import INFINITE_RISK
from highline.results.terms import ONE, PowerTerm
from highline.theory.landscape import Landscape
from highline.theory.laws import Laws, laws_of
from highline.theory.update_laws import has_laws, laws_with_updates
from highline.theory.window import window_of

# Laws are given only for a density whose moments are known to this share.
LARGEST_ERROR = 1e-3


class Findings(NamedTuple):
    laws: Laws  # For a scaling law, they are those of its window.
    limits: tuple[float | None, float | None] = None, None  # of the excess risk and of the rate
    threshold: float | None = None
    smallest: PowerTerm | None = None  # the smallest eigenvalue, as a power of d


def findings_on(problem: Problem, rule: Rule, batch_size: int) -> Findings:
    """What the equations of Gaussian samples give, for arguments that have been checked."""
    delta = problem.delta if problem.signal_scale else 0.0
    if (error := problem.spectrum._error(delta)) > LARGEST_ERROR:
        return Findings(Laws("unknown", note=f"The density can be integrated only to {error:.1g}."))
    if not problem.spectrum._finite_risk(delta):
        return Findings(Laws(INFINITE_RISK, note="Only problem.at_dimension(d) makes sense here."))
    if not is_least_squares(problem.loss):
        return Findings(Laws("unknown", note="Long-time laws are known for least squares only."))
    land, updates, core = Landscape(problem, batch_size), updates_of(rule), rule._core()
    if updates and has_laws(updates):
        gamma = core.gamma if type(core) is Constant and not rule._schedules() else None
        laws, final, threshold = laws_with_updates(land, gamma, updates)
        return Findings(laws, final.limits(), threshold)

    final = laws_of(land, rule)
    laws = window_of(land, rule, final)
    smallest = land.smallest if laws.end is None else ONE / (2 * laws.end)
    return Findings(laws, final.limits(), None if updates else land.threshold, smallest)
