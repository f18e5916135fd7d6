"""The best rates for least squares, given how far the clock u = ∫γ must get and in what time.

In that clock the risk obeys a Volterra equation, R = ω²/2 + F + k ∗ (R/w), where w = 1/γ is the
slowness, k(u) = ⟨λ²e^(−2λu)⟩/B, and F is the excess risk of gradient flow. The final risk is convex
in w, and the horizon ∫w du = T is one constraint. With w constant on each of n cells, the cells'
means of R/w solve a triangular system, and Newton's method finds the one minimum. This was derived
for this library, and is checked numerically but not proved.
"""

import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import Array, Floats
from highline.problem.modes import EIGEN, ERROR, Resolution
from highline.problem.problem import Problem
from highline.results.curves import Prediction

DIGITS = 8.0
# A rate stays this share below the one at which its own cell is unstable. Closer ones gain next to
# nothing, and rounding the schedule could make them diverge.
MARGIN = 1e-3
# A late cell lasts at least this share of the horizon, so that floats can resolve its times.
SHORTEST_CELL = 1e-6
MOST_ITERATIONS, MOST_HALVINGS, LONGEST_STEP = 60, 12, 3.0
# Newton's method ends when it expects to lower the noise by less than this share.
LEAST_GAIN = 1e-9


class Plan(NamedTuple):
    """A rate for each cell, and how long it lasts."""

    risk: float  # the final excess risk
    rates: Floats
    durations: Floats


class Cells(NamedTuple):
    """With y the means of R/w, (w − own)·y = forcing + earlier·y, and E = flow + final·y."""

    widths: Floats
    own: Floats
    earlier: Floats  # strictly lower triangular
    forcing: Floats
    final: Floats
    flow: float


class LongSteps(NamedTuple):
    """A real step adds noise in proportion to each mode's own error, which the limit leaves out.

    That matters only in modes that relax within a few steps. So the slowness w acts as the smaller
    one w − size/(w − pole), which is right to first order in 1/d and at the stability threshold.
    """

    size: float = 0.0
    pole: float = 0.0

    @classmethod
    def fitted(cls, size: float, problem: Problem, batch_size: int) -> "LongSteps":
        least = 1 / problem._stability_threshold(batch_size)
        lost = least - problem.spectrum._mean() / (2 * batch_size)
        return cls(size, max(least - size / lost, 0.0) if lost > 1e-9 * least else 0.0)

    def effective(self, slowness: float) -> float:
        return slowness - self.size / (slowness - self.pole) if slowness > self.pole else 0.0

    def slowness(self, effective: Floats) -> tuple[Floats, Floats]:
        """The inverse of `effective`, and its slope."""
        root = np.hypot(effective - self.pole, 2 * math.sqrt(self.size))
        return (effective + self.pole + root) / 2, (1 + (effective - self.pole) / root) / 2


class Control:
    """Plans with no rate above `max_rate`, for u up to `reach`.

    `constant` is the prediction for the best constant rate. It gives the problem, the horizon, the
    batch size and the method, and shows about how far the risk will fall.
    """

    def __init__(self, constant: Prediction, max_rate: float, reach: float) -> None:
        problem, batch_size = constant.problem, constant.batch_size
        modes = problem._modes(Resolution(reach, DIGITS), constant.method == "contour")
        self._horizon, self._edges = float(constant.t[-1]), problem.spectrum._edges()
        self._e_folds = max(math.log(constant.risk[0]) - math.log(constant.risk[-1]), 0.0)
        self._constant_total = float(constant.learning_rate[0]) * self._horizon
        # The label noise is one more mode, the last, which never decays.
        self._nodes = np.append(modes.nodes, 0)
        self._signal = np.append(modes.weights[ERROR], problem._noise_variance()) / 2
        self._kernel = np.append(modes.nodes * modes.weights[EIGEN], 0) / batch_size
        self._steps, least = LongSteps(), 1 / max_rate
        if constant.method in ("discrete", "exact") and (d := problem.dimension):
            overshoot = (batch_size + 1) / (2 * batch_size * d)
            size = overshoot * float(self._kernel.sum()) / 2
            self._steps = LongSteps.fitted(size, problem, batch_size)
            # At w = overshoot·λ_max the fastest mode only changes sign, and it must fade in time.
            least = max(least, overshoot * self._edges[1] * (1 + (d * self._horizon) ** -0.5))
        self._least = self._steps.effective(least)

    def plan(self, total: float, count: int) -> Plan | None:
        """The best plan of `count` cells that ends at u = `total`, if any fits in the horizon."""
        # An exponential decay is taken out of the risk, so that a cell may span many e-folds.
        decay = min(self._e_folds / max(total, self._constant_total), 2 * self._edges[0])
        with np.errstate(all="ignore"):
            cells = self._cells(total, count, decay)
            found = _Newton(cells, self._steps, self._horizon, self._least).solve()
        if found is None:
            return None
        noise, slowness = found
        risk = math.exp(math.log(cells.flow + noise) - decay * total)
        return Plan(risk, 1 / slowness, cells.widths * slowness)

    def _cells(self, total: float, count: int, decay: float) -> Cells:
        """They are even in log((u + a)/(total − u + a)), where a = 1/λ_max."""
        odds = np.linspace(-math.log1p(total * self._edges[1]), 0, count // 2 + 1)
        half = 1 / (np.cosh(odds[1:] / 2) * np.cosh(odds[:-1] / 2))
        widths = np.concatenate([half, half[::-1]]) * (total / 2 / half.sum())
        kept, mean, own = _decays(np.outer(widths, 2 * self._nodes - decay))

        # What is left in each mode of the start, and of a unit of noise from each cell.
        sources = np.vstack([self._signal, self._kernel * mean * widths[:, None]])
        felt = np.zeros((count, count + 1))
        for i in range(count):
            felt[i, : i + 1] = (sources[: i + 1] @ mean[i]).real
            sources[: i + 1] *= kept[i]
        # On a contour, a tiny entry can round to below 0.
        felt, left = np.maximum(felt, 0.0), np.maximum(sources[:, :-1].sum(axis=1).real, 1e-300)
        own = widths * (own @ self._kernel).real
        return Cells(widths, own, felt[:, 1:], felt[:, 0], left[1:], float(left[0]))


def _decays(x: Array) -> tuple[Array, Array, Array]:
    """e^(−x), its mean over [0, x], and the mean of (1 − e^(−s))/x over s in [0, x]."""
    tiny = np.abs(x) < 1e-4
    mean = np.where(tiny, 1 - x / 2, -np.expm1(-x) / x)
    # Subnormal numbers are slow.
    return np.where(x.real < 100, np.exp(-x), 0), mean, np.where(tiny, 0.5 - x / 6, (1 - mean) / x)


class _Newton:
    """Minimises the noise final·y. The unknowns are the logarithms of the slacks w − own."""

    def __init__(self, cells: Cells, steps: LongSteps, horizon: float, least: float) -> None:
        self._cells, self._steps, self._horizon = cells, steps, horizon
        is_late = np.arange(len(cells.widths)) >= len(cells.widths) / 2
        lasting = is_late * SHORTEST_CELL * horizon / cells.widths
        self._least = np.maximum(np.maximum(least, lasting) - cells.own, MARGIN * cells.own)

    def solve(self) -> tuple[float, Floats] | None:
        """The least noise, and the slowness of each cell."""
        cells = self._cells
        if self._overrun(self._least) >= 0:
            return None
        # The optimum if the noise did not feed on itself, kept stable if there is time for that.
        stable = np.maximum(cells.earlier.sum(axis=1), self._least)
        if self._overrun(stable) < 0:
            free = np.sqrt(cells.final * cells.forcing / cells.widths) + 1e-150
            slack = self._fitted(free, self._least, stable)
        else:
            slack = self._fitted(stable, self._least)
        if not (noise := self._noise(slack)) < math.inf:
            return None
        for _ in range(MOST_ITERATIONS):
            step, gain = self._step(slack, noise)
            if not gain > LEAST_GAIN:
                break
            for halvings in range(MOST_HALVINGS):
                trial = self._fitted(slack * np.exp(step / 2**halvings), self._least)
                if (lower := self._noise(trial)) < noise:
                    break
            else:
                break
            slack, noise = trial, lower
        return noise, self._steps.slowness(cells.own + slack)[0]

    def _overrun(self, slack: Floats) -> float:
        slowness, _ = self._steps.slowness(self._cells.own + slack)
        return float(self._cells.widths @ slowness) / self._horizon - 1

    def _fitted(self, shape: Floats, least: Floats, base: Floats | float = 0.0) -> Floats:
        """The slacks max(base + c·shape, least), with the c at which they last the horizon."""
        own, widths = self._cells.own, self._cells.widths
        # The duration is convex in c, so Newton's method falls to the root from above.
        scale = self._horizon / (widths @ shape)
        for _ in range(MOST_ITERATIONS):
            slack = np.maximum(base + scale * shape, least)
            slowness, slope = self._steps.slowness(own + slack)
            if not (overrun := widths @ slowness - self._horizon) > 1e-11 * self._horizon:
                break
            scale -= overrun / (widths @ (slope * shape * (slack > least)))
        return slack

    def _noise(self, slack: Floats) -> float:
        from scipy.linalg.lapack import dtrtrs

        cells = self._cells
        return float(cells.final @ dtrtrs(np.diag(slack) - cells.earlier, cells.forcing, True)[0])

    def _step(self, slack: Floats, noise: float) -> tuple[Floats, float]:
        """A step that keeps the duration, to first order, and the share of the noise it removes."""
        from scipy.linalg.lapack import dposv, dtrtri

        cells = self._cells
        inverse = dtrtri(np.diag(slack) - cells.earlier, True)[0]
        ahead, behind = slack * (inverse @ cells.forcing), slack * (cells.final @ inverse) / noise
        saving = ahead * behind / slack
        time = cells.widths * slack * self._steps.slowness(cells.own + slack)[1]
        # At the optimum, time saves noise at one price in every cell that is not held by a bound.
        inside = slack > self._least
        price = saving[inside].sum() / time[inside].sum()
        hessian = behind[:, None] * inverse * ahead
        hessian += hessian.T + np.diag(price * time - saving)
        free, step = inside | (saving > price * time), np.zeros(len(slack))
        sides = np.column_stack([saving, time])[free]
        down, longer = dposv(hessian[free][:, free], sides)[1].T
        step[free] = down - longer * (time[free] @ down) / (time[free] @ longer)
        return step / max(np.abs(step).max() / LONGEST_STEP, 1.0), float(saving @ step)
