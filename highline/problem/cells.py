"""Cutting a law into d cells of equal probability, which become a finite problem's eigenvalues."""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Array, Floats, Integers

SMALLEST_EIGENVALUE = 1e-150


class Cells(NamedTuple):
    """Runs of cells that share an eigenvalue, in ascending order."""

    values: Floats  # the mean of λ over the run
    counts: Integers
    signal: Floats  # ∫λ^(1−δ) dρ over the run, divided by its value: its part of ‖X*‖²


class Histogram(NamedTuple):
    """A law on positive numbers that is uniform within each bin. An atom is a bin of no width."""

    centres: Floats
    widths: Floats
    masses: Floats  # only their proportions matter

    def cells(self, d: int, delta: float, groups: int | None) -> Cells:
        # How many cells lie below each bin, and below the last one's end.
        borders = np.r_[0.0, np.cumsum(self.masses)]
        borders *= d / borders[-1]
        # Rounding must not shave a sliver off an atom, and so mix it into its neighbour.
        whole = np.round(borders)
        borders = np.where(np.abs(borders - whole) <= 1e-12 * whole, whole, borders)
        cut = self._cuts_in_bins if self.widths.any() else self._cuts_between_atoms
        return self._between(cut(borders, groups), borders, delta)

    def _cuts_in_bins(self, borders: Floats, groups: int | None) -> Array:
        d = int(borders[-1])
        if groups is None:
            return np.arange(d + 1)
        smallest = self._between(np.unique([0, 1, d]), borders, 0.0).values[0]
        tops = self.centres + self.widths / 2
        # A thin tail may reach far beyond the last cell, and must not take groups from the rest.
        largest = np.interp(d - 0.5, borders[1:], tops)
        targets = np.geomspace(smallest, largest, groups + 1)
        return distinct_cuts(np.interp(targets, tops, borders[1:]), d)

    def _cuts_between_atoms(self, borders: Floats, groups: int | None) -> Array:
        """A cell that straddles two atoms is a run of its own. Groups never split a run."""
        cuts = np.unique(np.r_[np.floor(borders), np.ceil(borders)])
        if groups is None or len(cuts) - 1 <= groups:
            return cuts
        values = self._between(cuts, borders, 0.0).values
        below = np.searchsorted(values, np.geomspace(values[0], values[-1], groups + 1))
        return cuts[distinct_cuts(below, len(values))]

    def _between(self, cuts: Array, borders: Floats, delta: float) -> Cells:
        """The runs of cells between successive `cuts`."""
        points = np.union1d(cuts, borders)
        middles, sizes = (points[1:] + points[:-1]) / 2, np.diff(points)
        bins = np.searchsorted(borders, points[:-1], side="right") - 1
        runs = np.searchsorted(cuts, points[:-1], side="right") - 1
        shares = sizes / (borders[bins + 1] - borders[bins])
        within = (middles - borders[bins]) / (borders[bins + 1] - borders[bins])
        pieces = self.centres[bins] + self.widths[bins] * (within - 0.5)
        # The centres are a quadrature rule, so the pieces of a bin keep the bin's own total.
        masses = shares * self.masses[bins] / self.masses.sum()
        tilt = (pieces / self.centres[bins]) ** (1 - delta)
        tilt /= np.bincount(bins, shares * tilt)[bins]
        risk = np.bincount(runs, masses * tilt * self.centres[bins] ** (1 - delta))
        counts = np.diff(cuts)
        values = np.bincount(runs, sizes / counts[runs] * pieces).astype(float)
        return Cells(values, counts.astype(np.int64), risk / values)


def with_null_space(positive: Cells, share: float, d: int) -> Cells:
    """Fill up to d cells with zeros, given the cells of a law's positive `share`.

    The null space has a whole dimension, since a cell that straddled its end would be an eigenvalue
    far below the spectrum. So the others are scaled by 1 + O(1/d), which keeps the law's mean.
    """
    count = int(positive.counts.sum())
    values, signal = positive.values * (share * d / count), positive.signal * (count / d)
    if count == d:
        return Cells(values, positive.counts, signal)
    return Cells(np.r_[0, values], np.r_[d - count, positive.counts], np.r_[1 - count / d, signal])


def distinct_cuts(below: Array, total: int) -> Integers:
    """Round `below` to increasing integers from 0 to `total`, leaving no group empty."""
    groups = min(len(below) - 1, total)
    rank = np.arange(groups + 1)
    if groups < len(below) - 1:
        return rank
    spare = np.round(below).astype(np.int64) - rank
    spare[0], spare[-1] = 0, total - groups
    return np.asarray(np.minimum(np.maximum.accumulate(spare), total - groups) + rank)


def require_representable(smallest: float, d: int) -> None:
    if smallest < SMALLEST_EIGENVALUE:
        raise ValueError(
            f"at d = {d} the smallest eigenvalue would be below {SMALLEST_EIGENVALUE:g}, where its "
            "square underflows; use a smaller d or a less singular spectrum"
        )
