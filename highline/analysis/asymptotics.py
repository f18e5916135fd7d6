"""What the end of a curve looks like."""

import dataclasses
import math

import numpy as np

from highline.algorithms.rules.base import Rule, Wrapper
from highline.algorithms.rules.compiled import checked_rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.polyak import Polyak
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
from highline.problem.spectra.base import CRITICAL
from highline.results.asymptotics import Asymptotics
from highline.results.terms import ONE
from highline.theory.asymptotics import Findings, findings_on
from highline.theory.laws import Laws, unstable
from highline.theory.rows import threshold_on_rows
from highline.training import checked_training

# Laws are held against the equations when the slowest mode has had this many relaxation times,
# at a t within these bounds.
RELAXATIONS, EARLIEST, LATEST = 20.0, 1e3, 1e12
# In these phases, nothing at the end depends on the first steps.
FORGETFUL = ("plateau", "noise-limited")
BLOWS_UP = "the equations of the real steps blow up"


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
    laws, (_, gamma), threshold, _ = found
    if isinstance(data := problem.spectrum, Data):
        threshold = None if updates_of(rule) else threshold_on_rows(data, batch_size)
        found = found._replace(threshold=threshold)
    if laws.phase in ("unknown", "at rest"):
        return found
    # Polyak settles at a positive rate only without noise, and then that rate is constant.
    rate = gamma if type(rule._core()) in (Constant, Polyak) and gamma else None
    # Past the threshold of random features, at least half of their draws diverge.
    if rate and threshold and (past := unstable(rate, threshold, CRITICAL)):
        return found if past.phase == laws.phase else Findings(past, past.limits(), threshold)
    if not (reason := _doubt(found, problem, rule, batch_size)):
        return found
    note = (
        f"Real runs may not follow these laws, since {reason}. So their constants are left out, "
        "and predict gives the mean of real runs."
    )
    if laws.phase in ("divergent", "marginal") or threshold is None or reason == BLOWS_UP:
        return Findings(Laws("unknown", rate=rate, note=note), (None, rate), threshold)
    risk_limit, rate_limit = (0.0 if limit == 0 else None for limit in found.limits)
    laws = Laws(laws.phase, rate=rate, note=note, exponent=laws.exponents()[0])
    return Findings(laws, (risk_limit, rate or rate_limit), threshold)


def _doubt(found: Findings, problem: Problem, rule: Rule, batch_size: int) -> str | None:
    """Why the equations of the real steps do not confirm the laws, if they do not."""
    laws, (risk, rate), least = found.laws, found.limits, problem.spectrum._edges()[0]
    pace = least * (rate or problem._stability_threshold(batch_size))
    late = min(max(RELAXATIONS / pace, EARLIEST), LATEST) if pace else LATEST
    times, weights = [late], [1.0]
    if isinstance(problem.spectrum, Data) and laws.phase == "noise-limited" and rate:
        # Uneven noise changes an average's C/t. These weights cancel the next term, in 1/t².
        times, weights = [late / 2, late], [-0.5, 2.0]
        risk = laws.risk[0].at(np.array(late)).item()
    question = question_of(checked_training(problem, rule, times, None, batch_size), rule, 1e-4)
    try:
        if (method := equations_for(question)).is_exact(question):
            return None
        with muted():
            curve, doubt = method.solve(question)
    except (SolverError, ValueError) as failure:
        return str(failure)
    if curve.diverged_at is not None and laws.phase != "divergent":
        return BLOWS_UP
    remembers = laws.phase not in FORGETFUL and type(rule._core()) is not Constant
    if doubt and (doubt.until >= late or remembers or laws.phase == "exponential"):
        return doubt.reason
    risk_end, rate_end = curve.excess_risk @ weights, curve.learning_rate[-1]
    for name, law, end in ("excess risk", risk, risk_end), ("rate", rate, rate_end):
        if law and late < LATEST and not math.isclose(end, law, rel_tol=PROMISED_GAP / 2):
            return f"the equations of the real steps take the {name} to {end:.3g}, not {law:.3g}"
    return None
