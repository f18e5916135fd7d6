"""Coordinate-wise updates on a dense K, whose diagonal is Λ.

The mean step is X′ = −γH·∇R, where H is diagonal and holds the gains. If H is a number times
Λ^(−1/2), then Λ^(1/4)·X follows the usual equations for the covariance Λ^(−1/4)·K·Λ^(−1/4).
Otherwise no basis stays fixed, and the whole covariance of X must be followed.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from highline.algorithms.updates.base import Gains, Instant
from highline.base import limits
from highline.base.arrays import Floats
from highline.base.errors import SolverError
from highline.models.compiled import Averages, CompiledLoss
from highline.models.evaluation import evaluate_averages
from highline.numerics.evaluation import on_array
from highline.problem.finite import Dense
from highline.solver.request import FINISHED, STATISTICS, Request, Solution

# A diagonal whose entries are this close counts as constant.
EVEN = 1e-6
# The share of rtol for a step of the whole covariance, and the least share of the first risk that
# it resolves off least squares.
STEP_SHARE, LEAST_RISK = 0.01, 1e-20
# The stepper keeps this many copies of the covariance, and needs at least this many products.
COPIES, LEAST_PRODUCTS, PRODUCT_COST = 25, 200, 5e-11


def needs_rescaling(request: Request) -> bool:
    return _is_uneven(request) and not has_moving_basis(request)


def has_moving_basis(request: Request) -> bool:
    return not all(u._keeps_shape for u in request.training.updates) and _is_uneven(request)


def _is_uneven(request: Request) -> bool:
    """Whether an update acts on the coordinates of a dense K whose diagonal is not constant."""
    training = request.training
    diagonal = request.setting.diagonal if training.updates else None
    if diagonal is None or diagonal.min() >= (1 - EVEN) * diagonal.max():
        return False
    if not all(update._homogeneous for update in training.updates[:-1]):
        raise ValueError(
            f"no equations are known for {training.rule!r} on a dense covariance with an uneven "
            "diagonal, since its weight decay is coupled; use AdamW's decay, or use simulate"
        )
    return True


def in_fixed_basis(request: Request) -> Request:
    """The request that gives the same risks. Its distances are not those of X."""
    training, diagonal = request.training, request.setting.diagonal
    if request.statistics:
        raise ValueError(
            f"statistics cannot be predicted for {training.rule!r} on a dense covariance with an "
            "uneven diagonal, where it mixes the eigenvectors; leave them out, or use simulate"
        )
    dense, mean = training.problem.spectrum, request.setting.mean
    assert isinstance(dense, Dense) and diagonal is not None
    scales = np.where(diagonal > 0, diagonal / mean, 1.0) ** 0.25
    problem = dataclasses.replace(training.problem, spectrum=dense._rescaled(scales))
    return request._replace(training=training._replace(problem=problem))


class MatrixEquations:
    """The mean of X − X*, each coordinate's memory and the covariance of X, as one vector.

    It holds only a triangle of the covariance. Otherwise, rounding would leave an antisymmetric
    part that never decays.
    """

    def __init__(
        self, request: Request, loss: CompiledLoss, response: Callable[..., Sequence[float]] | None
    ) -> None:
        dense = request.training.problem.spectrum
        assert isinstance(dense, Dense)
        self._request, self._loss, self._response = request, loss, response
        self.d, self.matrix = dense.dimension, dense._function(dense.values)
        self._target = dense.basis @ (dense.values * dense.star)  # K·X*
        self._readouts = [
            dense._function(on_array(f"statistics[{name!r}]", q, dense.values))
            for name, q in request.statistics.items()
        ]
        self._upper, self._places = np.triu_indices(self.d), np.empty((self.d, self.d), int)
        self._places[self._upper] = self._places.T[self._upper] = np.arange(len(self._upper[0]))
        self.start = np.append(dense.basis @ dense.error, np.zeros(self.d + len(self._upper[0])))
        core: Any = request.training.rule._core()
        self._rate = core.rate(None, None)
        self.slopes(0.0, self.start, 1.0)  # The update sets the first values of its memory.

    def parts(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        return y[: self.d], y[self.d : 2 * self.d], y[2 * self.d :][self._places]

    def moments(self, y: Floats) -> tuple[float, float]:
        """E (x − x*)² and E (x − x*)·x*."""
        return self._form(self.matrix, y), float(self.parts(y)[0] @ self._target)

    def column(self, y: Floats) -> list[float]:
        """As in a solution's table."""
        (mean, _, covariance), moments = self.parts(y), self.moments(y)
        excess = evaluate_averages(self._loss, *moments).excess_risk
        forms = [self._form(readout, y) for readout in self._readouts]
        return [excess, self._rate, *moments, mean @ mean + covariance.trace(), *forms]

    def slopes(self, t: float, y: Floats, schedule: float) -> Floats:
        mean, memory, covariance = self.parts(y)
        batch_size, rate = self._request.training.batch_size, schedule * self._rate
        _, _, curvature, mismatch, squared_slope = self._averages(*self.moments(y))
        gradient = curvature * (self.matrix @ mean) + mismatch * self._target
        pull, heat = self.matrix @ covariance, squared_slope / batch_size
        squares = gradient**2 + curvature**2 * np.einsum("ij,ij->i", pull, self.matrix)
        squares += heat * self.matrix.diagonal()

        change, gain, noise = np.empty((3, self.d))
        now = Instant(t, 0.0, rate, batch_size, heat)
        self._request.training.updates[-1]._gains(
            now, Gains(squares, gain, noise, memory, change), 0
        )
        drift, kick = -rate * gain * gradient, rate * gain * np.sqrt(noise * heat / self.d)
        pull *= (rate * curvature * gain)[:, None]
        spread = np.outer(kick, kick) * self.matrix - pull - pull.T
        return np.concatenate([drift, change, spread[self._upper]])

    def _averages(self, variance: float, cross: float) -> Averages:
        found = evaluate_averages(self._loss, variance, cross)
        if not self._response:
            return found
        return Averages(*found[:2], *self._response(1.0, variance, cross, 1.0, *found[2:])[:3])

    def _form(self, matrix: Floats, y: Floats) -> float:
        mean, _, covariance = self.parts(y)
        return float(mean @ matrix @ mean + np.vdot(matrix, covariance))


def integrate_matrix(
    request: Request,
    loss: CompiledLoss,
    response: Callable[..., Sequence[float]] | None,
    stretches: list[tuple[float, float, float]],
    report: Callable[[float], None],
) -> Solution:
    """Solve with an explicit stepper, at O(d³) an evaluation. `stretches` has the last first."""
    from scipy.integrate import DOP853

    d, times, setting = request.setting.dimension or 0, request.times, request.setting
    work = f"following the whole covariance of {request.training.rule!r} at d = {d}"
    limits.require_memory(8.0 * COPIES * d * d, work)
    limits.require_time(LEAST_PRODUCTS * PRODUCT_COST * d**3, work)
    system, rtol = MatrixEquations(request, loss, response), max(STEP_SHARE * request.rtol, 1e-13)
    table = np.empty((STATISTICS + len(request.statistics), len(times)))
    t, y, steps, started = 0.0, system.start, 0, time.perf_counter()
    done, widest = int(np.searchsorted(times, 0.0, "right")), system.moments(y)
    table[:, :done] = np.array(system.column(y))[:, None]
    least = LEAST_RISK * (widest[0] + loss.noise_variance) * (not loss.least_squares) + 1e-280

    def tolerances(y: Floats) -> Floats:
        """Errors of these sizes, in every entry, change the excess risk by about rtol."""
        variance = (abs(system.moments(y)[0]) + least) / setting.largest / d
        sizes = [math.sqrt(variance), 1e-250, variance / math.sqrt(d)]
        return np.repeat(rtol * np.array(sizes), [d, d, len(y) - 2 * d])

    for end, first, last in reversed(stretches if done < len(times) else []):

        def slopes(t: float, y: Floats, first: float = first, last: float = last) -> Floats:
            return system.slopes(t, y, request.training.timetable.at(min(max(t, first), last)))

        longest = times[-1] / 25 if request.training.timetable else math.inf
        stepper = DOP853(slopes, t, y, end, longest, rtol, tolerances(y))
        while stepper.status == "running":
            if failure := stepper.step():
                raise SolverError(f"the solver could not pass t = {t:.9g}: {failure}", t)
            t, y, steps, stepper.atol = stepper.t, stepper.y, steps + 1, tolerances(stepper.y)
            between = stepper.dense_output() if done < len(times) and times[done] < t else None
            while done < len(times) and times[done] <= t:
                table[:, done] = system.column(between(times[done]) if between else y)
                done += 1
            widest = max(widest, system.moments(y))
            report(t)
            if steps > 100:
                limits.require_time(
                    (time.perf_counter() - started) * math.sqrt(times[-1] / t), work
                )
    return Solution(table, FINISHED, t, steps, 0.0, widest)
