"""Known reasons for a gap between a prediction and real SGD."""

from collections.abc import Mapping

import numpy as np

from highline.arrays import Array, Floats
from highline.losses.phase_retrieval import PhaseRetrieval
from highline.losses.preparation import is_least_squares
from highline.problem.data import Data
from highline.problem.finite import Instance
from highline.results.curves import Prediction, Simulation
from highline.rules.adagrad_norm import AdaGradNorm
from highline.rules.d_adaptation import DAdaptation
from highline.rules.dog import DoG
from highline.rules.rmsprop_norm import RMSpropNorm
from highline.rules.schedules import Scaled, Schedule
from highline.updates.bcos import Coordinatewise

# How closely the heuristic equations of coordinate-wise rules were found to hold.
HEURISTIC_ALLOWANCE = 0.03
SMALL_INTRINSIC_DIMENSION = 100.0
# One sample's share of b² from which its bias is worth naming.
LARGE_FIRST_STEP = 0.02
# Past this, the bias is not excused: the equations are then a poor guide, and users should know.
LARGEST_SMALL_B_ALLOWANCE = 0.05
# The share of the stability threshold from which it is worth naming.
NEAR_THE_EDGE = 0.75
# A tolerance wider than a factor of 2 tests little.
WEAK_TOLERANCE = 0.7


def known_bias(simulation: Simulation) -> float:
    """What the tolerance adds for the biases of particular rules."""
    if isinstance(_unscaled(simulation.rule), Coordinatewise):
        return HEURISTIC_ALLOWANCE
    return min(_first_share(simulation) / 2, LARGEST_SMALL_B_ALLOWANCE)


def breaks_of(rule: object) -> list[float]:
    """The listed jumps, in order. This calls none of the user's code, which a loaded rule lacks."""
    inner = breaks_of(rule.rule) if isinstance(rule, Scaled) else []
    return sorted([*rule.breaks, *inner]) if isinstance(rule, Schedule | Scaled) else []


def notes_on(
    prediction: Prediction,
    simulation: Simulation,
    within: Mapping[str, Array],
    tolerance: Mapping[str, Floats],
) -> tuple[str, ...]:
    notes: list[str | None] = []
    if not all(ok.all() for ok in within.values()):
        notes += [_other_settings(prediction, simulation), _real_rows(simulation)]
        notes.append(_unlisted_jump(simulation, within))
        if prediction.method != "exact":
            notes += [_few_directions(simulation), _edge(simulation), _saddle(simulation)]
    elif len(weak := simulation.t[np.max([*tolerance.values()], axis=0) > WEAK_TOLERANCE]):
        span = " to ".join(f"{t:.3g}" for t in sorted({weak.min(), weak.max()}))
        notes += [
            f"at {len(weak)} of {len(simulation.t)} times (t = {span}), the runs are too spread "
            "out, or too few steps old, to see an error of a factor of 2; use more runs or a "
            "larger d.",
            _few_directions(simulation),
        ]
    notes.append(_small_b(simulation))
    if isinstance(_unscaled(simulation.rule), Coordinatewise) and prediction.method != "exact":
        notes.append(
            "the equations of a coordinate-wise rule are heuristic, so the tolerance includes "
            f"{HEURISTIC_ALLOWANCE:.0%} for them. They need d(1 − β) ≫ 1."
        )
    return tuple(note for note in notes if note)


def _unscaled(rule: object) -> object:
    return _unscaled(rule.rule) if isinstance(rule, Scaled) else rule


def _other_settings(prediction: Prediction, simulation: Simulation) -> str | None:
    if prediction.problem is None:
        return None
    if repr(prediction.rule) != repr(simulation.rule):
        return f"the prediction is for another rule, {prediction.rule!r}."
    if prediction.problem.dimension is None:
        return (
            "the prediction is for a law, which a finite problem follows only until its smallest "
            "eigenvalue relaxes, and up to its random start; predict for simulation.problem."
        )
    if prediction.problem.spectrum != simulation.problem.spectrum or (
        repr(prediction.problem) != repr(simulation.problem)
    ):
        return "the prediction is for another problem than simulation.problem."
    return None


def _unlisted_jump(simulation: Simulation, within: Mapping[str, Array]) -> str | None:
    if [name for name, ok in within.items() if not ok.all()] != ["learning_rate"]:
        return None
    outside = np.unique(simulation.t[~within["learning_rate"]])
    if len(outside) > 1 or len(np.unique(simulation.t)) == 1:
        return None
    return (
        f"only the rate differs, and only at t = {outside[0]:.6g}. If it jumps there, the runs may "
        "be a step short of the jump: list that time in the breaks of a Schedule or Scaled."
    )


def _real_rows(simulation: Simulation) -> str | None:
    if not isinstance(simulation.problem.spectrum, Data):
        return None
    return (
        "the prediction treats the rows as Gaussian, with noise independent of them, but the runs "
        "drew the real rows. Rows of very unequal norm, clusters, residuals that depend on the "
        "row, and few rows for each dimension all open a gap that no number of runs will close."
    )


def _first_share(simulation: Simulation) -> float:
    """G/(b²d): what the first sample adds to an adaptive rule's squared denominator, over b²."""
    rule, d = _unscaled(simulation.rule), simulation.problem.dimension or 1
    if not isinstance(rule, AdaGradNorm | RMSpropNorm | DoG | DAdaptation):
        return 0.0
    # G = 2mR on least squares, which is near enough on other losses.
    risk = float(np.median(simulation.risk[:, np.argmin(simulation.t)]))
    return 2 * simulation.problem.spectrum._mean() * abs(risk) / (rule.b**2 * d)


def _small_b(simulation: Simulation) -> str | None:
    share = _first_share(simulation)
    if not share > LARGE_FIRST_STEP:
        return None
    return (
        f"the finite-d bias of {type(_unscaled(simulation.rule)).__name__} grows as 1/(b²d), and "
        f"here one sample adds about {share:.2g} times b² to a denominator that the equations take "
        f"to change smoothly. The tolerance includes {known_bias(simulation):.1%} for it. Use a "
        "larger b or d."
    )


def _edge(simulation: Simulation) -> str | None:
    rates = np.median(simulation.learning_rate, axis=0)
    nearness = (
        rates[np.isfinite(rates)].max(initial=0.0) / simulation.problem._stability_threshold()
    )
    if not (is_least_squares(simulation.problem.loss) and nearness > NEAR_THE_EDGE):
        return None
    return (
        f"the rate reaches {nearness:.2g} times the edge of stability, where the O(1/d) bias "
        "is amplified. If that is the cause, the gap shrinks in proportion as d grows."
    )


def _few_directions(simulation: Simulation) -> str | None:
    spectrum = simulation.problem.spectrum
    assert isinstance(spectrum, Instance)
    intrinsic = spectrum.dimension * spectrum._mean() / spectrum._edges()[1]
    if intrinsic > SMALL_INTRINSIC_DIMENSION:
        return None
    return (
        f"the intrinsic dimension Tr K/‖K‖ is only {intrinsic:.3g}, and runs follow the equations "
        "only where it is large. For least squares at a fixed rate, method='exact' holds for any K."
    )


def _saddle(simulation: Simulation) -> str | None:
    if not isinstance(simulation.problem.loss, PhaseRetrieval):
        return None
    return (
        "no theorem covers phase retrieval, and from a small overlap the runs leave the saddle at "
        "times that differ from the equations' and from each other's."
    )
