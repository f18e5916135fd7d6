"""The exact mean squared error of the methods that are affine on least squares.

A period maps z to Mz for a random M, so Q = E[zzᵀ] obeys the linear recursion Q ← E[MQMᵀ].
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, errors, limits
from highline.base.arrays import Floats, Integers
from highline.base.errors import DIVERGED
from highline.base.progress import Progress
from highline.minibatch.affine import AffineSteps, Draw, outcomes
from highline.minibatch.batches import cut, period, recorded_epochs
from highline.minibatch.objectives import LeastSquares, point
from highline.minibatch.optimisers import Optimiser
from highline.minibatch.results import Prediction

# Shuffled orders are averaged over every permutation: 40,320 of them at this limit.
MOST_SHUFFLED_BATCHES = 8
# The largest matrix's side is z's length in the cyclic order, and otherwise the number of distinct
# entries of Q. Near 800, its eigenvalues take under a second, which Ctrl-C has to wait out.
MOST_STATE = 800
MOST_RANDOM_STATE = 40
# Rounding errors build up over 1/(1 − rate) epochs. Closer to 1 than this, they show.
NEUTRAL = 1e-10
# Errors below this share of `_rounded_size` can be 1% off, or more.
ROUNDING_FLOOR = 1e-26
# Rough costs of building one step's matrix, and of a product within a matrix multiplication.
SECONDS_PER_MATRIX = 5e-5
SECONDS_PER_PRODUCT = 2e-10


class Recursion(NamedTuple):
    """q ← operator·q each period. q is z, or Q's upper triangle; its last entry is always 1."""

    operator: Floats
    start: Floats
    squared_distance: Callable[[Floats], Floats]
    degree: int


def predict(
    objective: LeastSquares,
    method: Optimiser,
    epochs: int | Sequence[int] | Integers,
    *,
    batch_size: int,
    order: str = "reshuffled",
    x0: ArrayLike | None = None,
    progress: bool | None = None,
) -> Prediction:
    """For a finite sum, the exact E‖x − x*‖² of `optimise`, averaged over the batch orders.

    The cost grows with the logarithm of the epochs, except for `SSA2`, whose map changes at every
    step. Reshuffled and symmetric orders allow at most 8 batches. The method's state may hold 40
    numbers in a random order and 800 in the cyclic one: d for `SGD` and `Implicit`, 2d for
    `HeavyBall` and `SSA2`, and up to 2(N + 1)d for `Balanced` on N batches.

    Args:
        objective: Least squares with a unique minimiser.
        method: `SGD`, `HeavyBall`, `Balanced`, `Implicit` or `SSA2`.
        epochs: A horizon, or the epochs wanted.
        batch_size: As in `optimise`.
        order: As in `optimise`.
        x0: The start. The default is the origin.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.

    Raises:
        ValueError: The method is not affine, or the problem is past a limit.

    Warns:
        DivergenceWarning: The error passes 1e300 by the last epoch.
        ValidityWarning: The rate is so close to 1 that the stationary value is NaN, or an error is
            so small that it is only the rounding of x*.
    """
    checks.instance("objective", objective, LeastSquares, "LeastSquares(features, labels)")
    checks.instance("method", method, Optimiser, "SGD(0.01)")
    if not method._affine:
        raise ValueError(
            f"method must be affine on quadratics, but {type(method).__name__} is not; average "
            "runs of optimise instead"
        )
    asked = recorded_epochs(epochs, order)
    batches = cut(objective.size, batch_size)
    x0 = point("x0", x0, objective.dimension)
    state = method._state_rows(batches) * len(x0)
    _require_size(order, batches.number, state, MOST_STATE)
    moments = state if order == "cyclic" else min(state, MOST_RANDOM_STATE + 1) ** 2
    limits.require_memory(32 * (moments + 5) * len(asked), f"predicting {len(asked)} epochs")
    if objective.minimiser is None:
        raise ValueError(
            "objective must have a unique minimiser, but the columns of its features are "
            "dependent, or nearly so; drop some, or give a ridge above 0"
        )
    periods = asked // period(order)
    with np.errstate(all="ignore"):
        steps = AffineSteps(objective, objective.minimiser, method, batches, order, x0)
        if order != "cyclic":
            _require_size(order, batches.number, len(steps.carried) - 1, MOST_RANDOM_STATE)
        walked = 0 if method._autonomous else int(periods.max())
        seconds = _seconds_per_period(order, batches.number, state, method._autonomous)
        limits.require_time((walked + 1) * seconds, "predict")
        with Progress(walked + 1, "predict", progress) as bar:
            limit = _recursion(steps, order, batches.number, len(x0), bar)
            if method._autonomous:
                values, overflow = _leap(limit, periods), _first_overflow(limit, int(periods.max()))
            else:
                values, overflow = _walk(steps, periods, len(x0), bar)
        rate, stationary = _long_run(limit)
    if abs(1 - rate) < NEUTRAL:
        cause, stationary = f"the rate is within {NEUTRAL:g} of 1, so rounding builds up", math.nan
        if periods.max() > 1 / NEUTRAL:
            raise ValueError(f"{cause}; ask for at most {1 / NEUTRAL:g} epochs")
        errors.warn(f"{cause}, and the stationary value is NaN", errors.ValidityWarning)
    _warn_of_rounding(objective, limit, asked, values, stationary)
    diverged_at = overflow * period(order)
    if math.isfinite(diverged_at):
        errors.warn(
            f"the mean squared error passes {DIVERGED:g} at epoch {diverged_at:g}, and is inf from "
            "there on",
            errors.DivergenceWarning,
        )
    return Prediction(
        objective=objective,
        method=method,
        batch_size=batches.size,
        order=order,
        x0=x0,
        epochs=asked,
        squared_distance=np.where(asked < diverged_at, np.maximum(values, 0), np.inf),
        stationary=stationary,
        rate=rate ** (1 / period(order)),
        diverged_at=diverged_at if math.isfinite(diverged_at) else None,
    )


def _warn_of_rounding(
    objective: LeastSquares, limit: Recursion, epochs: Integers, values: Floats, stationary: float
) -> None:
    floor = ROUNDING_FLOOR * _rounded_size(objective)
    if limit.operator[:-1, -1].any():
        spoilt, settled = (values < floor) & (epochs > 0), stationary < floor
    else:
        # No gradient at x* drives the error, so it decays with the relative accuracy of its start.
        first = np.abs(limit.start[:-1]).max() ** (2 / limit.degree)
        spoilt, settled = (epochs > 0) & (first < floor), False
    parts = [f"the error at epoch {epochs[spoilt].min()}"] if spoilt.any() else []
    parts += ["the stationary value"] * settled
    if parts:
        errors.warn(
            f"rounding in x* spoils a squared distance below {floor:.1g}, such as "
            f"{' and '.join(parts)}; read such a value only as less than that",
            errors.ValidityWarning,
        )


def _rounded_size(objective: LeastSquares) -> float:
    """‖x*‖², plus the squares of the terms that cancel in the gradient there, in the units of x."""
    features, labels, x = objective.features, objective.labels, objective.minimiser
    assert x is not None
    inverse = np.linalg.inv(objective._hessian(x))
    scores = np.abs(features) @ np.abs(x) + np.abs(labels)
    terms = np.abs(features @ x - labels) @ np.abs(features) / len(labels)
    by_scores = (features @ inverse) * scores[:, None] / len(labels)
    return float(x @ x + np.sum(by_scores**2) + np.sum((np.abs(inverse) @ terms) ** 2))


def _require_size(order: str, number: int, state: int, most: int) -> None:
    if order in ("reshuffled", "symmetric") and number > MOST_SHUFFLED_BATCHES:
        raise ValueError(
            f"averaging over all orders of {number} batches is too costly: the limit is "
            f"{MOST_SHUFFLED_BATCHES} batches; raise batch_size, take the cyclic or replacement "
            "order, or average runs of optimise instead"
        )
    if state > most:
        raise ValueError(
            f"an exact prediction is too costly for a method that holds {state} numbers: the limit "
            f"is {MOST_RANDOM_STATE} in a random order and {MOST_STATE} in the cyclic one; average "
            "runs of optimise instead"
        )


def _seconds_per_period(order: str, number: int, state: int, autonomous: bool) -> float:
    product = SECONDS_PER_PRODUCT * (state + 10) ** 3
    if order == "replacement":
        draws = 1 if autonomous else number
        return number * (draws * (SECONDS_PER_MATRIX + product) + state * product)
    choices = 1 if order == "cyclic" else number
    per_step = choices * SECONDS_PER_MATRIX + outcomes(order, number) * product
    return period(order) * number * per_step


def _recursion(
    steps: AffineSteps, order: str, number: int, dimension: int, bar: Progress
) -> Recursion:
    """The recursion of every period, or the limit of those that change."""
    z, draws = steps.start, steps.draws(math.inf)
    if order == "cyclic":
        return Recursion(next(draws[0]())[0], z, lambda q: (q[:dimension] ** 2).sum(axis=0), 1)
    share = 1 / (outcomes(order, number) + 1)
    operator = _second_moment_map(draws[0], bar, share)
    if order == "replacement":
        operator = (
            np.linalg.matrix_power(_second_moment_map(draws[1], bar, share), number) @ operator
        )
    i, j = np.triu_indices(len(z))
    variances = (i == j) & (i < dimension)
    return Recursion(operator, z[i] * z[j], lambda q: q[variances].sum(axis=0), 2)


def _second_moment_map(draw: Draw, bar: Progress, share: float) -> Floats:
    """The matrix of Q ↦ E[MQMᵀ], on Q's upper triangle. Each M is `share` of the work."""
    total, count = np.zeros(()), 0
    for maps in draw():
        flat = maps.reshape(len(maps), -1)
        total, count = total + flat.T @ flat, count + len(maps)
        bar.advance(share * len(maps))
    side = math.isqrt(len(total))
    i, j = np.triu_indices(side)
    # Entry (ab, kl) is E[M_ak·M_bl].
    rows = total.reshape((side,) * 4).transpose(0, 2, 1, 3)[i, j] / count
    return np.asarray(rows[:, i, j] + (i != j) * rows[:, j, i])


def _leap(recursion: Recursion, periods: Integers) -> Floats:
    """The error after each number of periods, by repeated squaring."""
    q = np.repeat(recursion.start[:, None], len(periods), axis=1)
    power = recursion.operator
    for bit in range(int(periods.max()).bit_length()):
        power = power @ power if bit else power
        chosen = (periods >> bit) & 1 == 1
        q[:, chosen] = power @ q[:, chosen]
    return recursion.squared_distance(q)


def _first_overflow(recursion: Recursion, last: int) -> float:
    """The first period after which the error is past DIVERGED, if it is after the last."""
    below, above = -1, last
    while True:
        tried = np.unique(np.linspace(below + 1, above, 256).astype(np.int64))
        past = ~(_leap(recursion, tried) <= DIVERGED)
        if not past[-1]:
            return math.inf
        k = int(np.argmax(past))
        below, above = int(tried[k - 1]) if k else below, int(tried[k])
        if above == below + 1:
            return float(above)


def _walk(
    steps: AffineSteps, periods: Integers, dimension: int, bar: Progress
) -> tuple[Floats, float]:
    """The error after each number of periods, one period at a time, and the first overflow."""
    values = np.full(len(periods), np.inf)
    moments = np.outer(steps.start, steps.start)
    for done in range(int(periods.max()) + 1):
        for draw in steps.draws(done - 1) if done else []:
            sums = [((maps @ moments @ maps.mT).sum(axis=0), len(maps)) for maps in draw()]
            moments = np.sum([total for total, _ in sums], axis=0) / sum(n for _, n in sums)
        error = moments.diagonal()[:dimension].sum()
        if not error <= DIVERGED:
            return values, float(done)
        values[periods == done] = error
        bar.advance(1)
    return values, math.inf


def _long_run(recursion: Recursion) -> tuple[float, float]:
    """A period's contraction of the root mean square, and the stationary error."""
    linear, forcing = recursion.operator[:-1, :-1], recursion.operator[:-1, -1]
    if not np.isfinite(recursion.operator).all():
        return math.inf, math.inf
    # The means inside a second-moment map decay more slowly than the squares do, so leave them out.
    squares = np.arange(len(linear))
    if recursion.degree == 2:
        _, j = np.triu_indices(math.isqrt(2 * len(recursion.start)))
        squares = np.flatnonzero(j < j[-1])
    radius = np.abs(np.linalg.eigvals(linear[np.ix_(squares, squares)])).max()
    rate = float(radius ** (1 / recursion.degree))
    if rate >= 1:
        return rate, math.inf
    rest = np.linalg.solve(np.eye(len(linear)) - linear, forcing)
    return rate, max(0.0, float(recursion.squared_distance(np.append(rest, 1))))
