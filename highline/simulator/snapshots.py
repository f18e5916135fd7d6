"""What a run on real rows reports at a cost of O(d²), from copies of its recorded iterates."""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.numerics.evaluation import on_array
from highline.problem.data import LEAST_TEST_SHARE, Data, HeldOut
from highline.problem.fit import Fit
from highline.simulator.layout import Statistics
from highline.simulator.observation import CROSS, EXCESS, READOUTS, VARIANCE

# The most numbers that a stack's snapshots hold, before they are examined.
MOST_KEPT = 2**19


class Examiner(NamedTuple):
    """Turns snapshots into results."""

    fit: Fit
    x0: Floats
    held_out: tuple[HeldOut, ...]  # about X₀ and about X*, if there are test rows
    raw: bool  # whether a snapshot is X in the data's own coordinates, or X − X* in the eigenbasis
    readouts: Floats  # q(λ), for q = 1 and each statistic. The last column is for the null space.
    lacks: tuple[str, ...] = ()  # the fields of a result that have no meaning

    @property
    def b22(self) -> float:
        return float((self.fit.star**2).sum(axis=0) @ self.fit.values)

    @np.errstate(over="ignore", invalid="ignore")
    def examine(self, snapshots: Floats, table: Floats) -> dict[str, Floats]:
        """Correct these rows of the record's `table` if they are raw, and return further curves."""
        fit, modes = self.fit, snapshots.shape[1] // len(self.x0)
        vectors = snapshots.reshape(-1, len(self.x0), modes)
        if self.raw:
            self._describe(errors := vectors - fit.star @ fit.basis.T, table)
        if not self.held_out:
            return {}
        if self.raw:
            moves = vectors - self.x0
        else:
            moves = _times(vectors - fit.error[:, :modes], fit.basis[:, :modes].T)
        about_start, about_star = self.held_out
        risks = about_start.risks(moves)
        if (tiny := risks < LEAST_TEST_SHARE * about_start.risk).any():
            if not self.raw:  # A null space without coordinates still holds its part of X₀.
                frozen = fit.error[:, modes:] @ fit.basis[:, modes:].T
                errors = _times(vectors, fit.basis[:, :modes].T) + frozen
            risks[tiny] = about_star.risks(errors[tiny])
        return {"test_risk": risks}

    def _describe(self, errors: Floats, table: Floats) -> None:
        fit, rank = self.fit, self.readouts.shape[1] - 1
        basis, values = fit.basis[:, :rank], fit.values[:rank]
        inside = _times(errors, basis)
        squares = np.pad((inside**2).sum(axis=1), ((0, 0), (0, 1)))
        if rank < len(basis):
            squares[:, -1] = ((errors - _times(inside, basis.T)) ** 2).sum(axis=(1, 2))
        table[:, VARIANCE] = squares[:, :-1] @ values
        table[:, EXCESS] = table[:, VARIANCE] / 2
        table[:, CROSS] = (inside * fit.star[:, :rank]).sum(axis=1) @ values
        table[:, READOUTS:] = squares @ self.readouts.T


def ring_size(numbers: int) -> int:
    """How many snapshots to keep at once, if each has this many `numbers`."""
    return max(MOST_KEPT // numbers, 1)


def examiner_of(data: Data, raw: bool, statistics: Statistics) -> Examiner | None:
    """`None` if the loop's own record has everything."""
    if not raw and data._held_out is None:
        return None
    values = data._fit.values[data._fit.values > 0]
    points = np.r_[values, 0.0 if len(values) < data.dimension else values[0]]
    readouts = [on_array(f"statistics[{name!r}]", q, points) for name, q in statistics.items()]
    every = np.array([np.ones(len(points)), *readouts])
    fit, held_out = data._fit, tuple[HeldOut, ...]()
    if first := data._held_out:
        held_out = first, data._held_out_about(fit.star @ fit.basis.T, first.factors)
    return Examiner(fit, np.atleast_2d(data.x0), held_out, raw, every)


def _times(stack: Floats, matrix: Floats) -> Floats:
    """`stack @ matrix`, as one product and not one for each matrix of the stack."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], matrix.shape[1])
