"""Finer grids, where the path's own would show in the result.

The solver's steps follow the state. But the sweep also integrates the rule's derivatives, which
jump at a kink, so `resolved` adds points where those are not nearly straight.

The sweep's error is then of second order in the spacing, so `extrapolated` measures and removes it
by Richardson's method. That takes finer grids where a variance is the small remainder of large
terms. Without noise, for example, AdaGrad-Norm's last rate is almost the same in every run, though
its earlier rates are not.
"""

from typing import TypeVar

import numpy as np

from highline.bands.spread.path import Path, path_at
from highline.bands.spread.steps import Derivatives, differentiate, ratio
from highline.bands.spread.sweep import Sweep, variance_of
from highline.bands.spread.system import RATE, System
from highline.base.arrays import Floats, Integers

# The rate, as a share of its largest, and its elasticities may be this far from straight.
BEND = 0.01
# A gap is cut into at most this many pieces in each round. Two find a kink to 0.5% of its time.
MOST_PIECES, ROUNDS = 6, 2
# Extrapolation may change a variance by this share. A spread below the second over d is rounding.
TOLERANCE, LEAST_SPREAD = 0.08, 0.01
MOST_BISECTIONS = 5

Grid = tuple[Path, Derivatives]
Table = TypeVar("Table", Path, Derivatives)


def resolved(system: System, path: Path) -> Grid:
    """The path with more points where the rule changes quickly, and the rule's derivatives."""
    local = differentiate(system, path)
    for _ in range(ROUNDS * (len(path.t) > 2)):
        t, gaps = path.t, np.diff(path.t)
        rates = system.timetable.over(t) * local.values[:, RATE]
        elasticities = ratio(local.first[..., RATE], local.values[:, RATE, None])
        changes = np.diff(np.c_[ratio(rates, rates.max()), np.arcsinh(elasticities)], axis=0)
        turns = np.abs(np.gradient(changes / gaps[:, None], t[1:] - gaps / 2, axis=0))
        # A gap that merely lies beside a jump changes little itself.
        bends = np.minimum(turns * gaps[:, None] ** 2 / 2, np.abs(changes)).max(axis=1)
        pieces = np.minimum(np.sqrt(np.nan_to_num(bends) / BEND), gaps / system.step_time)
        pieces = np.clip(pieces.round(), 1, MOST_PIECES).astype(int)
        if pieces.max() == 1:
            break
        cuts = [t[k] + gaps[k] * np.arange(1, n) / n for k, n in enumerate(pieces) if n > 1]
        path, local = _with_points(system, (path, local), np.hstack(cuts))
    return path, local


def extrapolated(sweep: Sweep) -> tuple[Floats, Floats, bool]:
    """The variances, the covariances between the anchors, and whether those hold."""
    system, path, anchors = sweep.system, sweep.path, sweep.anchors
    (plain, *rest), plain_between = sweep.orders, sweep.between
    errors, between, largest = _errors_of(sweep), plain_between, np.inf
    leading, least = plain - errors, LEAST_SPREAD**2 * system.step_time
    for bisections in range(MOST_BISECTIONS + 1):
        variance = variance_of(np.array([leading, *rest]))
        holds = (np.abs(errors) <= TOLERANCE * variance + least)[anchors].all()
        earlier, largest = largest, np.abs(errors[anchors]).max()
        if holds or largest > earlier or bisections == MOST_BISECTIONS:  # Only rounding grows.
            break
        t = sweep.path.t
        finer, local = _with_points(system, (sweep.path, sweep.local), (t[1:] + t[:-1]) / 2)
        places = np.searchsorted(finer.t, path.t)
        sweep = Sweep(system, finer, local, places[anchors], whole=False)
        better = (4 * sweep.orders[0, places] - plain) / 3
        errors, leading = (leading - better) / 3, better
        between = (4 * sweep.between - plain_between) / 3
        plain, plain_between = sweep.orders[0, places], sweep.between
    return variance, between, bool(holds)


def _errors_of(sweep: Sweep) -> Floats:
    """Half of the points give four times the error, so the two grids differ by three times it."""
    points = np.arange(len(sweep.path.t))
    kept = np.union1d(points[::2], points[-1])
    path, local = _rows(kept, sweep.path), _rows(kept, sweep.local)
    gaps = Sweep(sweep.system, path, local, kept[:0], whole=False).orders[0] - sweep.orders[0, kept]
    return np.array([np.interp(points, kept, gap / 3) for gap in gaps.T]).T


def _with_points(system: System, grid: Grid, t: Floats) -> Grid:
    added = path_at(system, np.r_[0.0, t])
    _, order = np.unique(np.r_[grid[0].t, added.t], return_index=True)
    return _rows(order, grid[0], added), _rows(order, grid[1], differentiate(system, added))


def _rows(kept: Integers, *tables: Table) -> Table:
    """Some rows of the `tables`, taken one after another."""
    return type(tables[0])(*(np.concatenate(parts)[kept] for parts in zip(*tables, strict=True)))
