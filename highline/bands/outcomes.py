"""One quantity of a prediction, held against the runs by whichever test applies."""

import math
from typing import NamedTuple

import numpy as np

from highline.bands.expectations import NEXT_ORDER, Theory, predicted_bias, unknown_bias
from highline.bands.significance import OwnSpread, PredictedSpread, spreads_too_widely
from highline.base.arrays import Booleans, Floats
from highline.models.least_squares import is_least_squares
from highline.results.curves import Prediction, Simulation
from highline.results.times import whole_steps

# The runs' own spread cannot be measured with fewer.
LEAST_RUNS = 5
# Values below these are not told apart: the engines promise no relative accuracy there.
RELATIVE_FLOOR, EXCESS_FLOOR = 1e-280, 1e-11
ROUNDING = 1e-12


class Outcome(NamedTuple):
    test: PredictedSpread | OwnSpread
    shift: Floats  # the expected log(mean/prediction)
    gap: Floats
    within: Booleans
    # Part of a step changes the quantity by any factor, or both sides are 0 or infinite.
    untestable: Booleans
    too_wide: bool  # The runs contradict their predicted spread.


def outcome_of(
    name: str, reading: str, curve: Prediction, simulation: Simulation, theory: Theory, tests: int
) -> Outcome:
    predicted, values, runs = getattr(curve, name), getattr(simulation, name), simulation.runs
    is_rate, t, d = name == "learning_rate", simulation.t, simulation.problem.dimension or 1
    finite = np.isfinite(predicted) & np.isfinite(values).all(axis=0)
    diverged = np.isinf(predicted) & np.isinf(values).any(axis=0)
    values, steps = np.where(finite, values, 1.0), whole_steps(t, d)
    floor = RELATIVE_FLOOR if is_rate or is_least_squares(simulation.problem.loss) else EXCESS_FLOOR
    schedule = theory.schedule if is_rate else None
    if schedule is not None:  # Its zero may round to 1e-17.
        floor = max(floor, ROUNDING * values.max())
    mean = np.maximum((values / runs).sum(axis=0), floor)
    expected = np.maximum(np.where(finite, predicted, 1.0), floor)
    log_gap, logs = np.log(mean) - np.log(expected), np.log(np.maximum(values, 1e-20 * floor))
    settled = diverged | (finite & (np.maximum(mean, expected) == floor))

    # The runs stop at a whole step. That matters most before the first, and at a schedule's jump.
    lag = theory.schedule_lag if is_rate and reading == "limit" else np.zeros(len(t))
    untestable = ((steps == 0) & (t > 0) & (mean == floor)) | ~(np.abs(lag) < math.log(2))
    lag, tested = np.where(untestable, 0.0, lag), finite & ~untestable & ~settled

    allowance = curve.rtol + ROUNDING + theory.model_error * (reading != "exact")
    # A curve for the law itself misses the terms of order 1/d in a finite problem's spectrum.
    law_slack = (reading == "limit" and not (curve.problem and curve.problem.dimension)) / d
    test: PredictedSpread | OwnSpread
    if theory.corrections and not theory.failure:
        known, anchors = theory.corrections.of[name], theory.corrections.anchors
        shift, slack = predicted_bias(name, reading, theory.corrections, of_logarithms=True)
        middle = np.log(expected) + lag + shift - known.variance / 2
        observed, middle = np.maximum([logs.mean(axis=0), middle], math.log(floor))
        # The 1/d² covers what is left where the leading order cancels.
        widening = (1 + NEXT_ORDER * theory.corrections.smallness) ** 2
        spread = np.sqrt(widening * known.variance + 1 / d**2) + known.doubt_in_spread
        between = anchors, widening * known.covariance
        test = PredictedSpread(
            observed - middle, spread, slack + law_slack, allowance, steps, *between
        )
        too_wide = runs >= LEAST_RUNS and spreads_too_widely(logs * tested, test, tests)
    else:
        spread, too_wide = _own_spread(t, np.maximum(values, floor), floor, is_rate), False
        if theory.corrections:
            shift, slack = predicted_bias(name, reading, theory.corrections, of_logarithms=False)
        else:
            own = mean if schedule is None else _unscheduled(mean, schedule, floor)
            shift, slack = unknown_bias(name, reading, simulation, own, spread, floor)
        test = OwnSpread(log_gap - lag - shift, spread, slack + law_slack, allowance, steps)
        if is_rate:  # A rate clipped to 0 has no relative error, unless the runs are clearly above.
            settled |= (predicted == 0) & (test.tolerance(runs, tests) >= 1)

    within = test.within(runs, tests, tested & ~settled) & (finite | diverged)
    gap = np.expm1(np.minimum(log_gap, 700.0) * ~untestable)
    gap = np.select([finite | diverged, np.isinf(predicted)], [gap, -1.0], np.inf)
    within &= predicted >= -floor
    return Outcome(test, shift + lag, gap, within, untestable | settled, too_wide)


def _own_spread(t: Floats, values: Floats, floor: float, is_rate: bool) -> Floats:
    spread = (values / (values / len(values)).sum(axis=0)).std(axis=0, ddof=1)
    if not is_rate:
        # Most samples miss the rare large runs, but the spread of the logarithm shows them.
        positive = (values > floor).all(axis=0)
        spread = np.maximum(spread, np.log(values).std(axis=0, ddof=1) * positive)
    # A few runs can all cross by chance, so a spread below both of its neighbours is raised.
    _, first, index = np.unique(t, return_index=True, return_inverse=True)
    padded = np.pad(spread[first], 1)
    return np.asarray(np.maximum(spread, np.minimum(padded[:-2], padded[2:])[index]))


def _unscheduled(rates: Floats, schedule: Floats, floor: float) -> Floats:
    """The rule's own rate, whose changes are the ones that carry a bias."""
    return np.asarray(rates / np.where((rates > floor) & (schedule > 0), schedule, 1.0))
