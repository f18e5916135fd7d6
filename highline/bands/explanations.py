"""Known reasons for a gap between a prediction and real SGD."""

from collections.abc import Iterator, Mapping

import numpy as np

from highline.algorithms.rules.adagrad_norm import AdaGradNorm
from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.d_adaptation import DAdaptation
from highline.algorithms.rules.dog import DoG
from highline.algorithms.rules.rmsprop_norm import RMSpropNorm
from highline.bands.spread.corrections import intrinsic_dimension
from highline.base.arrays import Array
from highline.base.frozen import brief
from highline.models.least_squares import is_least_squares
from highline.models.phase_retrieval import PhaseRetrieval
from highline.problem.data import Data
from highline.results.curves import Prediction, Simulation

SMALL_INTRINSIC_DIMENSION = 100.0
# One sample's share of b² from which its bias is worth naming.
LARGE_FIRST_STEP = 0.02
# The share of the stability threshold from which it is worth naming.
NEAR_THE_EDGE = 0.75
# A run whose risk has grown by this factor, and has not come back, is diverging.
RUNAWAY = 1e3


def notes_on(
    prediction: Prediction,
    simulation: Simulation,
    within: Mapping[str, Array],
    failure: str | None,
    model_error: float,
) -> tuple[str, ...]:
    """`failure` says why the predicted spread could not be used."""
    notes = [failure and f"the test used the runs' own spread, since {failure}."]
    runaway = divergence_of(simulation)
    if not all(ok.all() for ok in within.values()):
        notes.append(_other_settings(prediction, simulation))
        notes += [f"{runaway}."] if runaway else _causes(prediction, simulation)
    if not runaway and (share := first_share(simulation)) > LARGE_FIRST_STEP:
        notes.append(
            f"the finite-d bias of {type(simulation.rule._core()).__name__} grows as 1/(b²d), and "
            f"here one sample adds about {share:.2g} times b² to a denominator that the equations "
            "take to change smoothly. Use a larger b or d."
        )
    if model_error and prediction.method != "exact":
        notes.append(
            "the equations of this rule are heuristic, so the tolerance includes "
            f"{model_error:.0%} for them."
        )
    return tuple(note for note in notes if note)


def divergence_of(simulation: Simulation) -> str | None:
    """What to say if every run diverges, which neither a larger d nor more runs would cure."""
    risks = simulation.risk[:, np.argsort(simulation.t)]
    first, last = np.abs(risks[:, 0]), risks[:, -1]
    if not (np.isinf(last) | ((last / RUNAWAY > first) & (last > risks.max(axis=1) / 2))).all():
        return None
    nearness = _nearness(simulation)
    rate = f", which reaches {nearness:.3g} times plain SGD's edge of stability," * (nearness > 1)
    return f"every run diverges, so lower the rate{rate} or end earlier"


def _nearness(simulation: Simulation) -> float:
    """The largest rate over the stability threshold, which only least squares has."""
    problem, rates = simulation.problem, np.median(simulation.learning_rate, axis=0)
    if not is_least_squares(problem.loss):
        return 0.0
    threshold = problem._stability_threshold(int(np.max(simulation.batch_size)))
    return float(rates[np.isfinite(rates)].max(initial=0.0) / threshold)


def _other_settings(prediction: Prediction, simulation: Simulation) -> str | None:
    if prediction.problem is None:
        return None
    if repr(prediction.rule) != repr(simulation.rule):
        return f"the prediction is for another rule, {prediction.rule!r}."
    if not (
        callable(sizes := prediction.batch_size) or np.array_equal(sizes, simulation.batch_size)
    ):
        return f"the prediction is for another batch size, {brief(sizes)}."
    if prediction.shuffle != simulation.shuffle:
        return f"the prediction is for another order of the rows, shuffle={prediction.shuffle}."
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


def _causes(prediction: Prediction, simulation: Simulation) -> Iterator[str]:
    problem = simulation.problem
    if isinstance(problem.spectrum, Data):
        yield (
            "the equations of real rows are an approximation, and method='eigen' even treats the "
            "rows as Gaussian. Rows of very unequal norm, clusters, residuals that depend on the "
            "row, and few rows for each dimension all open a gap that no number of runs will close."
        )
    if prediction.method == "exact" or (prediction.method == "discrete" and prediction._is_exact):
        return
    if (intrinsic := intrinsic_dimension(problem)) <= SMALL_INTRINSIC_DIMENSION:
        yield (
            f"the intrinsic dimension Tr K/‖K‖ is only {intrinsic:.3g}, and runs follow the "
            "equations only where it is large. For least squares at a fixed rate, method='exact' "
            "holds for any K."
        )
    if (nearness := _nearness(simulation)) > NEAR_THE_EDGE:
        yield (
            f"the rate reaches {nearness:.2g} times the edge of stability, where the O(1/d) bias "
            "is amplified. If that is the cause, the gap shrinks in proportion as d grows."
        )
    if isinstance(problem.loss, PhaseRetrieval):
        yield (
            "no theorem covers phase retrieval, and from a small overlap the runs leave the saddle "
            "at times that differ from the equations' and from each other's."
        )


def first_share(simulation: Simulation) -> float:
    """G/(b²d): what the first sample adds to an adaptive rule's squared denominator, over b²."""
    rule = simulation.rule._core() if isinstance(simulation.rule, Rule) else None
    if not isinstance(rule, AdaGradNorm | RMSpropNorm | DoG | DAdaptation):
        return 0.0
    # G = 2mR/B on least squares, which is near enough on other losses.
    problem, risk = simulation.problem, np.median(simulation.risk[:, np.argmin(simulation.t)])
    gradient = 2 * problem.spectrum._mean() * abs(risk) / np.ravel(simulation.batch_size)[0]
    return float(gradient / (rule.b**2 * (problem.dimension or 1)))
