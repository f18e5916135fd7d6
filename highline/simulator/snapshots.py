"""What a run on real rows reports at a cost of O(d²), from copies of its recorded iterates."""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.numerics.evaluation import on_array
from highline.problem.data import LEAST_TEST_SHARE, Data, HeldOut
from highline.problem.fit import Fit
from highline.results.curves import covariance_of
from highline.simulator.layout import Statistics


class Examiner(NamedTuple):
    """Turns snapshots into results."""

    fit: Fit
    x0: Floats
    least_risk: float
    held_out: tuple[HeldOut, ...]  # about X₀ and about X*, if there are test rows
    raw: bool  # whether a snapshot is X in the data's own coordinates, or X − X* in the eigenbasis
    readouts: dict[str, Floats]  # q(λ) for each curve. The last entry is for the null space.

    @np.errstate(over="ignore", invalid="ignore")
    def examine(self, snapshots: Floats) -> dict[str, Floats]:
        """The curves that the loop's own record lacks, by name."""
        fit, modes = self.fit, snapshots.shape[1] // len(self.x0)
        vectors, found = snapshots.reshape(-1, len(self.x0), modes), {}
        if self.raw:
            found = self._described(errors := vectors - fit.star @ fit.basis.T)
        if not self.held_out:
            return found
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
        return found | {"test_risk": risks}

    def _described(self, errors: Floats) -> dict[str, Floats]:
        fit, rank = self.fit, np.count_nonzero(self.fit.values)
        basis, values, star = fit.basis[:, :rank], fit.values[:rank], fit.star[:, :rank]
        inside = _times(errors, basis)
        squares = np.pad((inside**2).sum(axis=1), ((0, 0), (0, 1)))
        if rank < len(basis):
            squares[:, -1] = ((errors - _times(inside, basis.T)) ** 2).sum(axis=(1, 2))
        variance, cross = squares[:, :-1] @ values, (inside * star).sum(axis=1) @ values
        return {name: squares @ weights for name, weights in self.readouts.items()} | {
            "risk": self.least_risk + variance / 2,
            "excess_risk": variance / 2,
            "covariance": covariance_of(variance, cross, (star**2).sum(axis=0) @ values),
        }


def examiner_of(data: Data, raw: bool, statistics: Statistics) -> Examiner | None:
    """`None` if the loop's own record has everything."""
    if not raw and data._held_out is None:
        return None
    values = data._fit.values[data._fit.values > 0]
    points = np.r_[values, 0.0 if len(values) < data.dimension else values[0]]
    readouts = {"squared_distance": np.ones(len(points))}
    for name, q in statistics.items():
        readouts[f"statistic:{name}"] = on_array(f"statistics[{name!r}]", q, points)
    fit, held_out = data._fit, tuple[HeldOut, ...]()
    if first := data._held_out:
        held_out = first, data._held_out_about(fit.star @ fit.basis.T, first.factors)
    return Examiner(fit, np.atleast_2d(data.x0), data.residual_std**2 / 2, held_out, raw, readouts)


def _times(stack: Floats, matrix: Floats) -> Floats:
    """`stack @ matrix`, as one product and not one for each matrix of the stack."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], matrix.shape[1])
