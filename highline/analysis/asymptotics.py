"""What the end of a curve looks like."""

import dataclasses
import math

from highline.algorithms.rules.base import Rule, Wrapper
from highline.algorithms.rules.compiled import checked_rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.schedules import Scaled
from highline.algorithms.updates import momentum
from highline.algorithms.updates.base import updates_of
from highline.algorithms.updates.optim import DANA, SGD, optimiser_in
from highline.base import checks
from highline.base.errors import SolverError, muted
from highline.methods.base import PROMISED_GAP
from highline.methods.predict import equations_for, question_of
from highline.models.least_squares import is_least_squares
from highline.problem.data import Data
from highline.problem.problem import Problem
from highline.results.asymptotics import Asymptotics
from highline.results.terms import ONE
from highline.theory.asymptotics import Findings, findings_on
from highline.theory.laws import Laws
from highline.theory.rows import threshold_on_rows
from highline.training import checked_training

# Laws are held against the equations when the slowest mode has had this many relaxation times,
# at a t within these bounds.
RELAXATIONS, EARLIEST, LATEST = 20.0, 1e3, 1e12
# In these phases, nothing at the end depends on the first steps.
FORGETFUL = ("plateau", "noise-limited")


def asymptotics(problem: Problem, rule: Rule, *, batch_size: int = 1) -> Asymptotics:
    """The laws that the excess risk and the learning rate follow as t → ∞.

    They are known for least squares with `Constant`, `Implicit`, `AdaGradNorm`, `RMSpropNorm`,
    `Polyak` and `LineSearch`, and for a constant rate with momentum, weight decay or an average.
    Anything else has the phase `"unknown"`. On a finite problem, a number that real runs may not
    bear out is `None`, and `.note` says why.

    Args:
        problem: A law, or a finite problem. A finite problem's laws are those after its smallest
            eigenvalue has relaxed. Those of a constant rate are then exact for its steps. A
            scaling law gets the power laws that come before that, where they are known, and
            `.note` says when they end. Its limits are still those as t → ∞.
        rule: The learning-rate rule.
        batch_size: How many samples each step averages.
    """
    checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))")
    resolved = checked_rule(rule, is_least_squares(problem.loss), problem.dimension)
    batch_size = checks.integer("batch_size", batch_size)
    found = findings_on(problem, resolved, batch_size)
    elapsed, smallest = found.laws.elapsed(), found.smallest  # They give only a scale of time.
    if problem.dimension:
        found = _as_real_runs_follow(found, problem, resolved, batch_size)
    laws, (risk_limit, rate_limit), threshold, _ = found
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
        _elapsed=elapsed,
        _smallest=smallest,
    )


def largest_stable_lr(problem: Problem, optimiser: Rule, *, batch_size: int = 1) -> float:
    """The constant rate from which the mean risk of least squares grows without bound.

    Args:
        problem: A law, or a finite problem.
        optimiser: `optim.SGD` or DANA-constant, in any wrappers, and the answer is then an `lr`.
            Its `lr` and `schedule` are left out. For a rule around `Constant`, the answer is γ.
        batch_size: How many samples each step averages.

    Raises:
        ValueError: No threshold is known, as for Adam, whose steps are of bounded size.
    """
    checks.instance("optimiser", optimiser, Rule, "optim.SGD(momentum=0.9)")
    core = optimiser._core()
    if isinstance(core, SGD | DANA) or type(core) is Constant:
        found = asymptotics(problem, _at_rest(optimiser), batch_size=batch_size)
        # A momentum that fades can overflow the risk at rates far below its last threshold.
        updates = updates_of(found.rule._at_dimension(problem.dimension))
        fades = any(isinstance(u, momentum.DANA) and u.strength and u.decay for u in updates)
        if (gamma := found.stability_threshold) is not None and not fades:
            inner = optimiser_in(optimiser)
            return inner._lr_for(gamma, problem.dimension or 1) if inner else gamma
    raise ValueError(
        f"no largest stable rate is known for {optimiser!r} on {problem!r}. It needs least squares "
        "and SGD, with at most one fixed momentum, weight decay and an average, or on real rows "
        "none of these; use sweep to see where the risk rises"
    )


def _at_rest(rule: Rule) -> Rule:
    """With a rate of 0, and no schedule."""
    if isinstance(rule, Scaled):
        return _at_rest(rule.rule)
    if isinstance(rule, Wrapper):
        return dataclasses.replace(rule, rule=_at_rest(rule.rule))
    if isinstance(rule, SGD | DANA):
        return dataclasses.replace(rule, lr=0.0, schedule=None)
    return Constant(0.0)


def _as_real_runs_follow(
    found: Findings, problem: Problem, rule: Rule, batch_size: int
) -> Findings:
    """The findings for a finite problem, less any number that real runs may not bear out."""
    if isinstance(data := problem.spectrum, Data):
        threshold = None if updates_of(rule) else threshold_on_rows(data, batch_size)
        found = found._replace(threshold=threshold)
        if type(rule) is Constant and threshold and rule.gamma >= threshold:
            return Findings(Laws("divergent", rate=rule.gamma), (math.inf, rule.gamma), threshold)
    laws = found.laws
    has_constants = laws.phase not in ("unknown", "at rest")
    if not (reason := has_constants and _doubt(found, problem, rule, batch_size)):
        return found
    note = (
        f"Real runs may not follow the constants of these laws, since {reason}. So they are left "
        "out, and predict gives the mean of real runs."
    )
    rate = rule.gamma if type(rule) is Constant else None
    if laws.phase == "divergent" and rate and not isinstance(data, Data):
        return found  # Then so are at least half of all draws of random features.
    if laws.phase in ("divergent", "marginal") or found.threshold is None:
        return Findings(Laws("unknown", rate=rate, note=note), (None, rate), found.threshold)
    risk_limit, rate_limit = (0.0 if limit == 0 else None for limit in found.limits)
    laws = Laws(laws.phase, rate=rate, note=note, exponent=laws.exponents()[0])
    return Findings(laws, (risk_limit, rate or rate_limit), found.threshold)


def _doubt(found: Findings, problem: Problem, rule: Rule, batch_size: int) -> str | None:
    (risk_limit, rate_limit), least = found.limits, problem.spectrum._edges()[0]
    pace = least * (rate_limit or problem._stability_threshold(batch_size))
    late = min(max(RELAXATIONS / pace, EARLIEST), LATEST) if pace else LATEST
    question = question_of(checked_training(problem, rule, [late], None, batch_size), rule, 1e-4)
    try:
        if (method := equations_for(question)).is_exact(question):
            return None
        with muted():
            curve, doubt = method.solve(question)
    except (SolverError, ValueError) as failure:
        return str(failure)
    remembers = found.laws.phase not in FORGETFUL and type(rule._core()) is not Constant
    if doubt and (doubt.until >= late or remembers or found.laws.exponential_rate):
        return doubt.reason
    end = float(curve.excess_risk[0])
    if risk_limit and late < LATEST and not math.isclose(end, risk_limit, rel_tol=PROMISED_GAP / 2):
        return f"the equations of the real steps end at {end:.3g}, and not at {risk_limit:.3g}"
    return None
