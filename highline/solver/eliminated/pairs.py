"""The fast path's own control of the quadrature: a coarse rule confirms a fine one.

The fine rule's modes drive the solve. The coarse one's ride along, with the same rate and the same
noise, and after each step the two must give the same sums. The fine rule is then about three digits
better than the gap shows, which covers the growth of its error along an exponential decay.
"""

import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import EPSILON, Array, Floats
from highline.jit.decorators import vectorised
from highline.solver.quadratures import UNRESOLVED
from highline.solver.request import LEAST_CHECKED

# The two rules may differ by this share of rtol.
ALLOWED_SHARE = 0.3
# Rounding in the sums that are compared.
ROUNDING = 2e-14
# A statistic that changes sign is held to rtol relative to this share of its terms' sizes.
SIGNED_SHARE = 0.02


class Sums(NamedTuple):
    """A sum is (its row)·(the modes)·e^ℓ + offset. The fine rule's nodes come first."""

    rows: Array
    offsets: Floats  # (2, sums): by the fine rule, and by the coarse one
    slack: Floats  # A sum's error is relative to its value, plus this times its terms' sizes.
    fine_count: int


def slack_of(rows: Array, nodes: Array) -> Floats:
    """On a contour, a statistic's signs are those that it has near the real axis."""
    signs = np.sign((rows * nodes).real[:, np.abs(nodes.imag) <= nodes.real])
    return np.asarray(SIGNED_SHARE * (signs.min(axis=1) * signs.max(axis=1) <= 0))


@vectorised
def quadrature_gap(sums: Sums, y: Array, log_scale: float) -> float:
    """The largest relative gap between the two rules' sums, for the modes `y`."""
    worst, half = 0.0, math.exp(log_scale / 2) if log_scale else 1.0
    for r in range(len(sums.rows)):
        row, offset, fine, coarse, size = sums.rows[r], sums.offsets[0, r], 0.0, 0.0, 0.0
        for j in range(sums.fine_count):
            part = (row[j] * y[j]).real
            fine, size = fine + part, size + abs(part)
        others, modes = row[sums.fine_count :], y[sums.fine_count :]
        for j in range(len(others)):
            coarse += (others[j] * modes[j]).real
        # Both may start from one compressed list, whose rounding their difference cannot show.
        gap = EPSILON * size * half * half
        if len(others):
            gap += abs((fine - coarse) * half * half + (offset - sums.offsets[1, r]))
        value = abs(fine * half * half + offset) + sums.slack[r] * size * half * half
        if r == 0 and value < LEAST_CHECKED:
            return 0.0  # The first sum is the modes' own, so they have lost their digits.
        if LEAST_CHECKED < value < math.inf and size > UNRESOLVED:
            worst = max(worst, gap / value - ROUNDING)
    return worst
