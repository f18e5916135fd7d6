"""The spread and the shift at the times that were asked for, and how far each can be trusted."""

from typing import NamedTuple

import numpy as np

from highline.bands.spread.kinks import PROBE, effects_of_kinks
from highline.bands.spread.path import log_values, path_through
from highline.bands.spread.refinement import extrapolated, resolved
from highline.bands.spread.sweep import DISCRETE, OVERSHOOT, TRUE, Sweep
from highline.bands.spread.system import RATE, REPORTED, SAMPLE, System
from highline.base.arrays import Floats, Integers
from highline.base.errors import SolverError
from highline.problem.problem import Problem
from highline.results.times import last_steps
from highline.training import Training

# Covariances are kept between at most this many times. Results at other times are interpolated.
MOST_ANCHORS = 128
# A rate whose logarithm changes by this much between two points may have jumped.
JUMP = 0.15
# With an overshoot of this many deviations, the spread is about 5% too wide.
LARGEST_OVERSHOOT = 0.6


class Correction(NamedTuple):
    """One quantity at each time. The rate is the rule's own, before any schedule."""

    variance: Floats  # of one run's logarithm
    shift: Floats  # of the mean, relative to the limit
    discrete_shift: Floats  # the part of that which `method="discrete"` has
    lag: Floats  # the change in the limit's logarithm, back to the last whole step
    covariance: Floats  # of the logarithms, between the anchors
    # Bounds on what a kink, a jump or a running maximum may add:
    doubt_in_spread: Floats
    doubt_in_shift: Floats


class Corrections(NamedTuple):
    """The corrections by name, and whether they hold."""

    of: dict[str, Correction]
    anchors: Integers  # the places of some times, at distinct steps and in order
    blow_up: float  # the time from which nothing is known, or `inf`
    smallness: float  # the largest of the numbers that must be small
    largest_shift: float  # of the real steps from the limit, at any time up to the last
    failure: str | None  # the first of those that is too large
    roughness: str | None  # why they hold only within their doubts, which a test allows for


def corrections(training: Training) -> Corrections:
    """Raises `SolverError` if the rule is too rough to follow."""
    system, d, asked = System(training), training.problem.dimension or 1, training.times
    stops = last_steps(asked, d)
    _, firsts = np.unique(stops, return_index=True)
    anchors = firsts[np.linspace(0, len(firsts) - 1, min(len(firsts), MOST_ANCHORS)).astype(int)]
    path, blew_up = path_through(system, stops[anchors])
    path, local = resolved(system, path)
    grid = path.t
    places = np.searchsorted(grid, np.minimum(stops[anchors], grid[-1]))
    found = Sweep(system, path, local, places, whole=True)
    steps, finite = found.steps, np.isfinite(found.orders.sum(axis=0) + found.shifts[:, TRUE])
    if not finite.all():
        t = float(grid[~finite.all(axis=1)][0])
        raise SolverError(f"the rule has no finite derivative at t = {t:.6g}", t)
    variance, between, is_resolved = extrapolated(found)

    effects = effects_of_kinks(system, grid, local, found.inputs / d)
    kinks, wider, higher = effects[..., None] * (np.arange(len(REPORTED)) == RATE)
    variance = np.maximum(variance + d * wider, 0.0)
    shift = (found.shifts[:, TRUE] + found.shifts[:, OVERSHOOT]) / d + higher
    doubt = (np.abs(found.shifts[:, OVERSHOOT]) + _jumps(found, d)) / d
    # In deviations. A running maximum keeps what a run gained by passing a kink early.
    bias_at_kink = 1.5 if system.rule.watch else 0.5
    # The runs stop at a whole step, up to 1/d before the time asked for.
    lag = np.subtract(*np.split(log_values(system, np.r_[stops, asked]), 2))
    lag = np.where(np.isfinite(lag), lag, 0.0)

    def correction(q: int) -> Correction:
        return Correction(
            np.interp(stops, grid, variance[:, q]) / d,
            np.interp(stops, grid, shift[:, q]),
            np.interp(stops, grid, found.shifts[:, DISCRETE, q]) / d,
            lag[:, q],
            between[..., q] / d,
            np.interp(stops, grid, kinks[:, q]) / PROBE,
            np.interp(stops, grid, doubt[:, q] + kinks[:, q] * bias_at_kink / PROBE),
        )

    lead = np.abs(local.lead) + np.abs(local.lead_by_slope) / system.batch_size**0.5
    intrinsic, kurtosis = intrinsic_dimension(training.problem), steps.kurtosis.max()
    stiffest = steps.rates.max() * training.problem.spectrum._edges()[1] / d
    own_share = lead.max() / 2 / d
    mean_share = steps.sample_means[:, TRUE].max() / d * (SAMPLE in system.varying)
    blow_up = float(grid[-1]) if blew_up else np.inf
    # Each is a number that must be small, its limit, and what to say if it is past that.
    conditions = [
        (1 / intrinsic, 1 / 25, f"the intrinsic dimension Tr K/‖K‖ is only {intrinsic:.3g}"),
        (stiffest, 0.05, f"γ·λ_max/d reaches {stiffest:.2g}"),
        (own_share, 0.05, f"one sample changes the logarithm of the rate by about {own_share:.2g}"),
        (mean_share, 0.1, f"the mean gradient of so large a batch adds {mean_share:.0%} to G"),
        (kurtosis / 600, 0.05, f"only one sample in {kurtosis:.0f} has a gradient that matters"),
        (0.25 * (kinks.max() > 1), 0, "the rate jumps or reaches 0 in some runs only"),
        (0.25 * (not is_resolved), 0, "the runs' fluctuations cancel too closely to be computed"),
        (float(blew_up), 0, f"the risk blows up by t = {blow_up:.3g}"),
    ]
    smallness = float(max(size for size, _, _ in conditions))
    failure = next((reason for size, limit, reason in conditions if size > limit), None)
    of = {name: correction(q) for q, name in enumerate(REPORTED)}
    overshoots = np.abs(found.shifts[places, OVERSHOOT]) / d
    is_flat = (overshoots > LARGEST_OVERSHOOT * np.sqrt(variance[places] / d) + 1 / d).any()
    roughness = "the rule's running maximum is set by noise on a plateau" if is_flat else None
    largest_shift = float(np.abs(found.shifts[:, DISCRETE]).max() / d)
    return Corrections(of, anchors, blow_up, smallness, largest_shift, failure, roughness)


def intrinsic_dimension(problem: Problem) -> float:
    return (problem.dimension or 1) * problem.spectrum._mean() / problem.spectrum._edges()[1]


def _jumps(found: Sweep, d: int) -> Floats:
    """A jump in the rate takes effect at a whole step, up to half of one from where ν puts it."""
    moves = np.abs(np.diff(np.log(found.steps.rates + 1e-300)))
    jumped = (moves > JUMP) & (d * found.path.t[:-1] >= 1)
    changes = np.abs(np.diff(found.slopes, axis=0)) * jumped[:, None] / 2
    return np.cumsum(np.vstack([0 * changes[:1], changes]), axis=0)
