"""Comparing runs from drawn starts with their equations, by when each reaches given risks.

Each start leaves a plateau at its own time, so at one time the risks say little.
"""

import math

import numpy as np

from highline.bands.outcomes import EXCESS_FLOOR, LEAST_RUNS
from highline.bands.significance import FALSE_ALARMS, MARGIN
from highline.base.arrays import Floats
from highline.methods.base import PROMISED_GAP
from highline.results.comparison import Comparison
from highline.results.curves import Prediction, Simulation

# A risk is tested where the median falls at least this steeply in log–log axes, and where this
# share of the starts reach it. Elsewhere, a run's scatter decides when it first gets there.
LEAST_SLOPE, LEAST_REACHED = 0.5, 0.75
NOTE = (
    "the starts were drawn, so each gap is in the time at which the runs reach the excess risk "
    "that the median has at that t. Flat stretches are not tested."
)


def by_passages(prediction: Prediction, simulation: Simulation, rtol: float) -> Comparison:
    """Welch's test of the logarithms of those times. SGD's own noise may shorten them by 5%."""
    from scipy.special import stdtrit

    counts = len(prediction.starts["risk"]) if prediction.starts else 0, simulation.runs
    if not (prediction.starts and simulation.drew_starts and min(counts) >= LEAST_RUNS):
        raise ValueError(
            f"to compare drawn starts, give both predict and simulate starts={LEAST_RUNS} or more"
        )
    times, first, index = np.unique(simulation.t, return_index=True, return_inverse=True)
    median, *groups = (
        np.log(np.clip(each[..., first], EXCESS_FLOOR, 1e300))
        for each in (
            prediction.excess_risk,
            prediction.starts["excess_risk"],
            simulation.excess_risk,
        )
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        falls = np.r_[0.0, -np.diff(median) / np.diff(np.log(times))]
        solved, real = (np.log([_passages(times, x, median) for x in group]) for group in groups)
        is_reached = (solved < math.log(times[-1] or 1)).mean(axis=0) >= LEAST_REACHED
        tested = (falls >= LEAST_SLOPE) & is_reached & np.isfinite(solved + real[:1]).all(axis=0)
        gap = np.where(tested, real.mean(axis=0) - solved.mean(axis=0), 0.0)
        error = np.sqrt(sum(x.var(axis=0, ddof=1) / len(x) for x in (solved, real)))
    quantile = -stdtrit(min(counts) - 1, FALSE_ALARMS / 2 / max(tested.sum(), 1))
    tolerance = np.where(tested, quantile * error + PROMISED_GAP, np.inf)
    missed = (tolerance + MARGIN * error + PROMISED_GAP)[tested]
    within = np.abs(gap) <= tolerance
    return Comparison(
        agrees=bool(within.all()),
        deviation={"excess_risk": float(np.abs(np.expm1(gap)).max())},
        gap={"excess_risk": np.expm1(gap)[index]},
        within={"excess_risk": within[index]},
        tolerance={"excess_risk": tolerance[index]},
        notes=(NOTE,),
        prediction=prediction,
        simulation=simulation,
        rtol=rtol,
        _resolution=math.expm1(missed.max()) if len(missed) else math.inf,
        _remedy="more starts would narrow that" if len(missed) else "it needs later times, or more",
    )


def _passages(times: Floats, curve: Floats, levels: Floats) -> Floats:
    """When a curve is first down to each level. If it never is, the last time stands for that."""
    after = np.searchsorted(-np.minimum.accumulate(curve), -levels).clip(1, len(times) - 1)
    drops = np.maximum(curve[after - 1] - curve[after], 1e-300)
    shares = np.clip((curve[after - 1] - levels) / drops, 0.0, 1.0)
    return np.asarray(times[after - 1] + shares * (times[after] - times[after - 1]))
