"""The spread and the shift at the times that were asked for, and how far each can be trusted."""

import itertools
from typing import NamedTuple

import numpy as np

from highline.bands.spread.path import Path
from highline.bands.spread.steps import Derivatives, Steps, differentiate, ratio
from highline.bands.spread.sweep import DISCRETE, OVERSHOOT, TRUE, Moments, sweep
from highline.bands.spread.system import RATE, REPORTED, SAMPLE, System
from highline.base.arrays import Floats, Integers
from highline.base.errors import SolverError
from highline.results.times import last_steps
from highline.training import Training

# Covariances are kept between at most this many times. Results at other times are interpolated.
MOST_ANCHORS = 128
# There are about this many points in each step of the path, and at most this gap in log t.
POINTS_A_STEP, WIDEST_GAP = 2.0, 0.2
# A kink in the rate is looked for within this many deviations of the path.
PROBE = 5.0
# A rate whose logarithm changes by this much between two points may have jumped.
JUMP = 0.15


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
    """The corrections by name, and the largest values of what must be small for them to hold."""

    of: dict[str, Correction]
    anchors: Integers  # the places of some times, at distinct steps and in order
    step_ratio: float  # γ·λ_max/d
    first_share: float  # the change in log γ that one step's sample makes
    batch_share: float  # the share of a batch's G that is its mean gradient's, if the rule reads G
    kurtosis: float  # of f′
    kink: float  # the gap of log γ from a straight line, across the runs
    blow_up: float  # the time from which nothing is known, or `inf`


def corrections(training: Training) -> Corrections:
    """Raises `SolverError` if the rule is too rough to follow."""
    system, d, asked = System(training), training.problem.dimension or 1, training.times
    stops = last_steps(asked, d)
    _, firsts = np.unique(stops, return_index=True)
    anchors = firsts[np.linspace(0, len(firsts) - 1, min(len(firsts), MOST_ANCHORS)).astype(int)]
    path = Path(system, max(asked.max(), 1e-100))
    grid = _grid(path, stops[anchors])
    points = path.at(grid)
    local = differentiate(system, points)
    steps = Steps(system, points, local)
    places = np.searchsorted(grid, np.minimum(stops[anchors], grid[-1]))
    found = sweep(system, points, local, steps, places)
    if not (finite := np.isfinite(found.variance + found.shifts[:, TRUE]).all(axis=1)).all():
        t = float(grid[~finite][0])
        raise SolverError(f"the rule has no finite derivative at t = {t:.6g}", t)

    rates = system.timetable.over(grid) * local.values[:, RATE]
    kinks = np.outer(_kinks(system, grid, local, found), np.arange(len(REPORTED)) == RATE)
    doubt = (np.abs(found.shifts[:, OVERSHOOT]) + _jumps(grid * d, rates, found)) / d
    # In deviations. A running maximum keeps what a run gained by passing a kink early.
    bias_at_kink = 1.5 if system.rule.watch else 0.5
    # The runs stop at a whole step, up to 1/d before the time asked for.
    lag = _log_values(path, stops) - _log_values(path, asked)
    lag = np.where(np.isfinite(lag), lag, 0.0)

    def correction(q: int) -> Correction:
        return Correction(
            np.interp(stops, grid, found.variance[:, q]) / d,
            np.interp(stops, grid, found.shifts[:, TRUE, q] + found.shifts[:, OVERSHOOT, q]) / d,
            np.interp(stops, grid, found.shifts[:, DISCRETE, q]) / d,
            lag[:, q],
            found.between[..., q] / d,
            np.interp(stops, grid, kinks[:, q]) / PROBE,
            np.interp(stops, grid, doubt[:, q] + kinks[:, q] * bias_at_kink / PROBE),
        )

    lead = np.abs(local.lead) + np.abs(local.lead_by_slope) / system.batch_size**0.5
    return Corrections(
        {name: correction(q) for q, name in enumerate(REPORTED)},
        anchors,
        step_ratio=float(rates.max()) * training.problem.spectrum._edges()[1] / d,
        first_share=float(lead.max()) / 2 / d,
        batch_share=float(steps.sample_means[:, TRUE].max()) / d * (SAMPLE in system.varying),
        kurtosis=float(steps.kurtosis.max()),
        kink=float(kinks.max()),
        blow_up=float(grid[-1]) if path.blew_up else np.inf,
    )


def _grid(path: Path, anchors: Floats) -> Floats:
    """The anchors and both sides of each break, with points between them where they are sparse."""
    end, step_time = path.times[-1], path.system.step_time
    sides = np.outer(path.system.timetable.breaks, [1 - 1e-12, 1 + 1e-12]).ravel()
    fixed = np.unique(np.minimum(np.r_[0.0, sides, anchors, end], end))
    logs = np.log1p(path.times / step_time)
    needed = np.r_[0, np.cumsum(np.maximum(POINTS_A_STEP, np.diff(logs) / WIDEST_GAP))]
    marks = np.interp(np.log1p(fixed / step_time), logs, needed)
    between = [np.linspace(a, b, round(b - a) + 1)[1:-1] for a, b in itertools.pairwise(marks)]
    return np.union1d(fixed, step_time * np.expm1(np.interp(np.hstack(between), needed, logs)))


def _log_values(path: Path, t: Floats) -> Floats:
    """In slices, since there may be millions of times."""
    system, parts = path.system, np.array_split(t, 1 + len(t) // 4096)
    found = [system.respond(part, system.inputs(path.at(part).states)[:, None]) for part in parts]
    return np.log(np.vstack([each.values[:, 0, : len(REPORTED)] for each in found]))


def _kinks(system: System, t: Floats, local: Derivatives, found: Moments) -> Floats:
    """The largest gap of log γ from its tangent, along the main axes of the inputs' spread."""
    variances, axes = np.linalg.eigh(found.inputs)
    lengths = PROBE * np.sqrt(np.maximum(variances, 0.0) * system.step_time)
    moves = np.minimum(lengths, 1.0)[..., None] * axes.swapaxes(1, 2)
    moves = np.concatenate([0 * moves[:, :1], moves, -moves], axis=1)
    inputs = local.inputs[:, None] + local.sizes[:, None] * np.expm1(moves)
    rates = system.respond(t, inputs).values[..., RATE]
    tangent = moves @ ratio(local.first[..., RATE], rates[:, :1])[..., None]
    gaps = np.where(rates == rates[:, :1], 0.0, np.log(rates / rates[:, :1])) - tangent[..., 0]
    return np.asarray(np.nan_to_num(np.abs(gaps), nan=1e3, posinf=1e3).max(axis=1))


def _jumps(steps: Floats, rates: Floats, found: Moments) -> Floats:
    """A jump in the rate takes effect at a whole step, up to half of one from where ν puts it."""
    jumped = (np.abs(np.diff(np.log(rates + 1e-300))) > JUMP) & (steps[:-1] >= 1)
    changes = np.abs(np.diff(found.slopes, axis=0)) * jumped[:, None] / 2
    return np.cumsum(np.vstack([0 * changes[:1], changes]), axis=0)
