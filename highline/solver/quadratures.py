"""Two quadratures over the spectrum, of which the coarser confirms the finer.

The fine one's modes drive the solve. The coarse one's ride along, with the same rate and the same
noise, and after each step the two must give the same sums. This needs no knowledge of the update.
The fine rule is then about three digits better than the gap shows, which covers the growth of its
error along an exponential decay.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import EPSILON, Array, Floats
from highline.jit.decorators import jit, vectorised
from highline.numerics.evaluation import on_array
from highline.numerics.ode.error_norm import TINY
from highline.problem.modes import CROSS, EIGEN, ERROR, SIGNAL, Modes, Resolution
from highline.solver.request import Request

EXTRA_DIGITS, EXTRA_SHARE = 3.0, 0.2
# A statistic may not be smooth at the lower edge, so then the fine rule also reaches further.
EXTRA_REACH = 1e3
# Below this, no relative accuracy is promised.
LEAST_CHECKED = 1e-290
# Rounding in the sums that are compared.
ROUNDING = 2e-14
# A statistic that changes sign is held to rtol relative to this share of its terms' sizes.
SIGNED_SHARE = 0.02
# A stored sum below this is within the error that steps are allowed, and is reported as 0.
UNRESOLVED = 1e-6 * TINY
SMALLEST_NORMAL = float(np.finfo(float).tiny)

_SIGN_PROBES = np.r_[np.geomspace(1e-9, 0.01, 16), np.linspace(0.02, 1, 50)]

# The modes may be stored divided by e^ℓ. A sum is (its row)·(the modes)·e^(power·ℓ/2) + offset.
SUM = np.dtype(
    [
        ("power", float),
        ("offset", float),
        ("coarse_offset", float),
        # Its gap is relative to its value, plus `slack` times its terms' sizes, plus `floor`.
        ("slack", float),
        ("floor", float),
    ],
    align=True,
)


class Quadratures(NamedTuple):
    """The fine rule's nodes, and then the coarse one's. There are none of those if it is exact."""

    nodes: Array
    weights: Array  # one row a measure, as in `Modes`
    fine_count: int
    frozen: list[list[float]]  # for each of the two rules, the four masses that never move
    reference: float  # X − reference·X* takes the place of X − X* in the measures

    def recentred(self) -> "Quadratures":
        """The same rules, with the measures of X − X* in place of those of X."""
        shift = np.eye(4)
        shift[ERROR, CROSS], shift[ERROR, SIGNAL], shift[CROSS, SIGNAL] = -2, 1, -1
        frozen = [[0.0, distance, 0.0, 0.0] for distance in self.frozen_distances()]
        return Quadratures(self.nodes, shift @ self.weights, self.fine_count, frozen, 1.0)

    def frozen_distances(self) -> list[float]:
        """The part of ‖X − X*‖² that never moves, by each rule."""
        if self.reference:
            return [masses[ERROR] for masses in self.frozen]
        return [
            math.inf if m[SIGNAL] == math.inf else m[ERROR] - 2 * m[CROSS] + m[SIGNAL]
            for m in self.frozen
        ]


class Sums(NamedTuple):
    """The linear sums over the modes that a solve needs."""

    rows: Array
    terms: Array  # of SUM
    fine: Floats  # 1 for the fine rule's unknowns, and 0 for the coarse one's
    confirmed_by: int  # 1 if there is a coarse rule, and otherwise 0


class Readout(NamedTuple):
    """A function q(λ), for the sum (X − X*)ᵀq(K)(X − X*)."""

    row: Array  # q(λ)/λ at the nodes
    at_zero: float = 0.0
    slack: float = 0.0

    def offsets(self, rules: Quadratures) -> list[float]:
        return [self.at_zero and self.at_zero * mass for mass in rules.frozen_distances()]


def resolutions_for(request: Request, coarse: Resolution) -> list[Resolution]:
    """Those of the fine rule and the coarse one."""
    if any(update._dephases for update in request.training.updates):
        return [coarse]  # A second solve is needed anyway, and that confirms the first.
    rough = bool(request.statistics) and not request.contour
    digits = coarse.digits + max(EXTRA_DIGITS, EXTRA_SHARE * coarse.digits)
    return [Resolution(coarse.reach * (EXTRA_REACH if rough else 1), digits), coarse]


def quadratures(request: Request, coarse: Resolution, reference: float = 1.0) -> Quadratures:
    problem, resolutions = request.training.problem, resolutions_for(request, coarse)
    with np.errstate(over="ignore", invalid="ignore"):
        apart = request.by_coordinate
        rules = [problem._modes(each, request.contour, reference, apart) for each in resolutions]
        if not all(update._homogeneous for update in request.training.updates):
            _require_finite_travel(request, rules[0])
            rules = [with_null_space_node(r, problem.spectrum._atom_at_zero()) for r in rules]
        first, second = rules[0], rules[-1]
        frozen = [first.frozen.tolist(), second.frozen.tolist()]
        if len(first.nodes) == len(second.nodes) and np.array_equal(first.nodes, second.nodes):
            nodes, weights = first.nodes.copy(), first.weights.copy()
        else:
            nodes = np.concatenate((first.nodes, second.nodes))
            weights = np.concatenate((first.weights, second.weights), axis=1)
        if not cmath.isfinite(weights.sum()):
            raise ValueError(f"the initial risk of {problem!r} overflows; rescale the problem")
    if request.contour:
        # Near the edge of stability, γm/2 = 1, the least error in m would be multiplied many times.
        eigen = weights[EIGEN, : len(first.nodes)]
        eigen *= problem.spectrum._mean() / eigen.sum().real
    return Quadratures(nodes, weights, len(first.nodes), frozen, reference)


def _require_finite_travel(request: Request, modes: Modes) -> None:
    problem, rule = request.training.problem, request.training.rule
    if "squared_travel" in request.reads and problem.overlap and modes.frozen[SIGNAL] == math.inf:
        raise ValueError(
            f"{rule!r} reads ‖X − X₀‖, which is infinite at once: X₀ has an infinite norm on "
            f"{problem!r}, and this rule shrinks it; use overlap=0, or problem.at_dimension(d)"
        )


def with_null_space_node(modes: Modes, null_share: float) -> Modes:
    """Give the frozen mass a node of its own, for an update that moves it like any other.

    `null_share` of the eigenvalues are exactly 0. They have no gradient, and so get no noise.
    """
    node = min(1e-100 * abs(modes.nodes).max(), abs(modes.nodes).min())
    finite = np.isfinite(modes.frozen)
    masses = np.where(finite, modes.frozen, 0.0)
    masses[EIGEN] = max(masses[EIGEN] - null_share, 0.0)
    weights = np.column_stack((node * masses, modes.weights))
    return Modes(np.append(node, modes.nodes), weights, np.where(finite, 0.0, modes.frozen))


def reported_readouts(request: Request, rules: Quadratures) -> list[Readout]:
    """‖X − X*‖², and then each statistic."""
    readouts, has_frozen_mass = [Readout(1 / rules.nodes, 1.0)], any(rules.frozen_distances())
    for name, q in request.statistics.items():
        title = f"statistics[{name!r}]"
        low, high = request.training.problem.spectrum._edges()
        signs = np.sign(on_array(title, q, low + (high - low) * _SIGN_PROBES))
        passes_zero = signs.min() < 0 < signs.max() or not signs.any()
        at_zero = float(on_array(title, q, np.zeros(1))[0]) if has_frozen_mass else 0.0
        row = on_array(title, q, rules.nodes) / rules.nodes
        readouts.append(Readout(row, at_zero, SIGNED_SHARE * passes_zero))
    return readouts


def require_analytic(request: Request, reach: float) -> None:
    """A pole of a statistic inside the contour would add its residue: test Cauchy's formula."""
    low, high = request.training.problem.spectrum._edges()
    offsets, factors = Resolution(reach, digits=24).contour(low, high - low)
    inside = (high - low) * np.array([0.01, 0.3, 0.9])
    for name, q in request.statistics.items():
        title = f"statistics[{name!r}]"
        terms = on_array(title, q, low + offsets) * factors / (inside[:, None] - offsets)
        exact = on_array(title, q, low + inside)
        allowed = request.rtol * np.abs(exact).max() + 1e-13 * np.abs(terms).sum(axis=1)
        if (np.abs(terms.sum(axis=1).real - exact) > allowed).any():
            raise ValueError(
                f"{title} is not analytic inside the contour, or grows too fast there; use a "
                "polynomial or a decaying exponential, or method='eigen'"
            )


@jit
def true_value(stored: float, power: float, log_scale: float) -> float:
    """stored·e^(power·ℓ/2), even where that factor alone would underflow.

    A subnormal number has lost its relative accuracy, so it is reported as 0.
    """
    half = math.exp(power * log_scale / 4) if log_scale else 1.0
    value = stored * half * half
    return 0.0 if abs(stored) < UNRESOLVED or abs(value) < SMALLEST_NORMAL else value


@vectorised
def quadrature_gap(sums: Sums, y: Array, log_scale: float) -> float:
    """The largest relative gap between the two rules' sums, for the modes `y`."""
    worst = 0.0
    for r in range(len(sums.rows)):
        row, term = sums.rows[r], sums.terms[r]
        fine = coarse = size = 0.0
        for j in range(len(row)):
            part = (row[j] * y[j]).real
            fine += part * sums.fine[j]
            coarse += part * (1 - sums.fine[j])
            size += abs(part) * sums.fine[j]
        half = math.exp(term.power * log_scale / 4) if log_scale else 1.0
        gap = abs((fine - coarse) * half * half + (term.offset - term.coarse_offset))
        # Both may start from one compressed list, whose rounding their difference cannot show.
        gap = gap * sums.confirmed_by + EPSILON * size * half * half
        value = abs(fine * half * half + term.offset) + term.slack * size * half * half + term.floor
        if r == 0 and value < LEAST_CHECKED:
            return 0.0  # The first sum is the modes' own, so they have lost their digits.
        if LEAST_CHECKED < value < math.inf and size > UNRESOLVED:
            worst = max(worst, gap / value - ROUNDING)
    return worst
