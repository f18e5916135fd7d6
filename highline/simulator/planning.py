"""What a simulation works out once, before its runs: their layout, their loss and their cost."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.compiled import quantities_read
from highline.algorithms.rules.timetable import BATCH_SIZE, Timetable
from highline.algorithms.updates.base import Stack, Update, factor_among, stack_of
from highline.base import limits
from highline.base.arrays import Floats, Integers
from highline.base.parallel import core_count
from highline.models.base import Loss
from highline.models.batches import ROWS
from highline.models.compiled import CompiledLoss
from highline.models.evaluation import State
from highline.models.least_squares import LeastSquares, is_least_squares
from highline.models.outputs.base import SeveralOutputs
from highline.models.preparation import prepare_loss, rounding_caution, warn_about_start
from highline.problem.classes import Classification, RealRows
from highline.problem.data import Data
from highline.problem.finite import Dense, FixedInstance
from highline.problem.outputs import FiniteOutputs
from highline.problem.random_features import RandomFeatures
from highline.results.batches import Batches
from highline.simulator import outputs
from highline.simulator.costs import Cost, cost_of
from highline.simulator.gaussian import Tails
from highline.simulator.layout import (
    Layout,
    Statistics,
    folded_layout,
    full_layout,
    row_layout,
    weights_layout,
)
from highline.simulator.observation import AVERAGED, CROSS, VARIANCE, reads_averages
from highline.simulator.rows import Table, eigenbasis_table, raw_table
from highline.simulator.samplers import Seeds
from highline.simulator.scores import Scorer
from highline.simulator.snapshots import Examiner, examiner_of
from highline.training import Training

# The accuracy that a loss's Gaussian averages aim for, and the least that is accepted.
AVERAGES_TOLERANCE, LARGEST_AVERAGES_ERROR = 1e-5, 1e-2
# Products gain nothing from more than about this many outputs, and the runs would leave the cache.
STACKED_OUTPUTS, MOST_STACKED = 160, 32
# Nor do they gain on the squared error's own sampler for a smaller batch.
LEAST_STACKED_BATCH = 4


class Plan(NamedTuple):
    """What all the runs of a simulation share."""

    layout: Layout
    rule: Rule
    reads: set[str]  # the quantities that the loop is to show the rule
    updates: list[Update]
    homogeneous: bool  # whether the updates and the layout allow a run to be rescaled
    needs_averages: bool  # whether the loop must find the loss's averages at every step
    loss: Loss
    prepared_loss: CompiledLoss
    tails: Tails
    kept_samples: int  # how many of a Gaussian batch's samples a rate reads one by one
    batch_size: int  # the largest that a step takes
    batches: Batches
    shuffle: bool
    timetable: Timetable
    statistics: Statistics
    steps: Integers  # to record, sorted
    cost: Cost
    seed: int
    table: Table | None  # for real rows
    examiner: Examiner | Scorer | outputs.Run | None  # if the loop's own record is not enough
    eigenvectors: Floats | None  # one row each, if an update acts on the coordinates of a dense K
    drawn: RandomFeatures | outputs.Runs | None  # from which each run draws its `own_plan`

    @property
    def stack(self) -> Stack:
        return stack_of(self.updates, with_buffers=True)


def make_plan(training: Training, statistics: Statistics, steps: Integers, seed: int) -> Plan:
    problem, rule, updates = training.problem, training.rule, training.updates
    instance, batch_size = problem.spectrum, training.batch_size
    assert isinstance(instance, FixedInstance | RandomFeatures | Classification)
    d, vectors = instance.dimension, len(stack_of(updates, with_buffers=True).start)
    homogeneous = all(update._homogeneous for update in updates)
    isotropic = all(update._isotropic for update in updates)
    # Asking compiles the rule, so a fault in it is reported before any work starts.
    reads, needs_averages = quantities_read(rule), reads_averages(training)
    factor, kept_samples = factor_among(updates), 0
    if isinstance(instance, RealRows):
        batch_size = min(batch_size, len(instance.features)) if training.shuffle else batch_size
        limits.require_memory(24.0 * batch_size * core_count(), f"a batch of {batch_size} rows")
    elif factor and factor._reads_loss:
        kept_samples = 0 if is_least_squares(problem.loss) and batch_size == 1 else batch_size
        limits.require_memory(8.0 * ROWS * batch_size * core_count(), f"a batch of {batch_size}")

    examiner: Examiner | Scorer | None = None
    drawn: RandomFeatures | outputs.Runs | None = None
    table = eigenvectors = None
    if isinstance(instance, RandomFeatures):
        layout, drawn = weights_layout(np.zeros((0, d)), np.nan), instance
    elif isinstance(instance, FiniteOutputs):
        assert problem._outputs
        drawn, reads = outputs.Runs.of(instance, problem._outputs, reads), reads - outputs.SUPPLIED
        layout, homogeneous, needs_averages = drawn.layout(drawn.columns), False, False
        updates = sorted([*updates, drawn.layer_rate], key=lambda update: update._place)
    elif isinstance(instance, Classification):
        reads_loss = "mean_squared_eigenvalue" in reads or bool(factor and factor._reads_loss)
        _require_gradients_only(training, "cannot train a classifier on real rows", reads_loss)
        if statistics:
            raise ValueError("statistics are measured from X*, which a classifier does not have")
        layout = weights_layout(instance.x0, float(instance._squared_lengths.mean()) / d)
        table, examiner, homogeneous = raw_table(instance), Scorer(instance), False
    elif isinstance(instance, Data) and isotropic:
        layout = row_layout(instance._fit, statistics, not homogeneous)
        table = eigenbasis_table(instance, layout)
        examiner = examiner_of(instance, False, statistics)
    elif isinstance(instance, Data):
        _require_gradients_only(training, "acts on each coordinate, and cannot run on real rows")
        values, table, needs_averages = instance._fit.values, raw_table(instance), False
        layout = weights_layout(instance.x0, float(values.sum()) / d, float(values @ values) / d)
        examiner = examiner_of(instance, True, statistics)
    elif isotropic:
        layout = folded_layout(instance._finite(), statistics, vectors, not homogeneous)
    else:
        limits.require_memory(
            8.0 * d * (8 + 2 * len(statistics) + (vectors + 3) * core_count()),
            f"{rule!r} acts on each coordinate, and keeping all d = {d} of them",
        )
        layout = full_layout(instance._finite(), statistics)
        if isinstance(instance, Dense):
            if any(update._idealised for update in updates):
                raise ValueError(f"{rule!r} needs a diagonal covariance; use another mode")
            eigenvectors = instance.basis.T.copy()

    # With several outputs, the sampler knows the loss. The loop's own only detects divergence.
    loss = LeastSquares() if isinstance(problem.loss, SeveralOutputs) else problem.loss
    prepared_loss, _ = _prepared_loss(loss, layout, problem.noise_std**2)
    warn_about_start(loss, prepared_loss, _start(layout), d)
    if reason := rounding_caution(loss, prepared_loss.b22, LARGEST_AVERAGES_ERROR):
        raise ValueError(f"{reason}; scale the signal down")
    training.timetable.rows_between(0, 1)  # A user's function is tabulated once, for all the runs.
    return Plan(
        layout=layout,
        rule=rule,
        reads=reads,
        updates=updates,
        homogeneous=homogeneous,
        needs_averages=needs_averages,
        loss=loss,
        prepared_loss=prepared_loss,
        tails=Tails(problem.noise_std**2 * bool(problem.noise_dof), problem.noise_dof or 0.0),
        kept_samples=kept_samples,
        batch_size=batch_size,
        batches=Batches(training.batches, problem, training.shuffle),
        shuffle=training.shuffle,
        timetable=training.timetable,
        statistics=statistics,
        steps=steps,
        cost=cost_of(training),
        seed=seed,
        table=table,
        examiner=examiner,
        eigenvectors=eigenvectors,
        drawn=drawn,
    )


def own_plan(plan: Plan, number: int, seeds: Seeds) -> Plan:
    """The plan of one run that has a problem, a start or an examiner of its own."""
    if isinstance(plan.drawn, RandomFeatures):
        problem, unfit = plan.drawn._draw(np.random.default_rng(seeds(2)))
        vectors, noise_variance = len(plan.stack.start), plan.prepared_loss.noise_variance + unfit
        layout = folded_layout(problem, plan.statistics, vectors, not plan.homogeneous)
        loss, _ = _prepared_loss(plan.loss, layout, noise_variance)
        return plan._replace(layout=layout, prepared_loss=loss)
    assert plan.drawn
    run = outputs.Run(plan.drawn, number, seeds)
    return plan._replace(layout=run.layout, examiner=run)


def _require_gradients_only(training: Training, cannot: str, reads_more: bool = False) -> None:
    """In a data set's own coordinates, an average over the rows would cost O(d²) at every step."""
    reads = quantities_read(training.rule) & {*AVERAGED, "squared_distance"}
    if reads or reads_more or any(update._idealised for update in training.updates):
        raise ValueError(
            f"{training.rule!r} {cannot}, since it needs X*, or the loss or other averages at "
            "every step; use a rule that reads only its gradients"
        )


def stacks_of(plans: list[Plan], places: list[int]) -> Iterator[list[int]]:
    """Group the plans at these `places` into stacks that fit in the cache and in memory.

    Runs can be stacked if they draw the same batches of the same rows, and stop at the same steps.
    """
    groups: dict[object, list[int]] = {}
    for place in places:
        groups.setdefault(_shared_by(plans[place]) or place, []).append(place)
    for group in groups.values():
        count = -(-len(group) // _largest_stack([plans[place] for place in group]))
        yield from (part.tolist() for part in np.array_split(group, count))


def _shared_by(plan: Plan) -> tuple[object, ...] | None:
    """What the runs of one stack have in common, if this plan's can be stacked."""
    factor = factor_among(plan.updates)
    if plan.table is None or (factor and factor._reads_loss) or plan.timetable.varies(BATCH_SIZE):
        return None
    if plan.batch_size < LEAST_STACKED_BATCH and not plan.table.has_classes:
        return None
    batches = id(plan.table.features), plan.seed, plan.shuffle, plan.batch_size
    return *batches, plan.steps.tobytes(), bool(factor)


def _largest_stack(plans: list[Plan]) -> int:
    table, layout, batch_size = plans[0].table, plans[0].layout, plans[0].batch_size
    if table is None:
        return 1
    size, width = len(layout.start), table.features.shape[1]
    outputs, vectors = size // width, max(len(plan.stack.start) for plan in plans)
    # In bytes: the gathered batch, and for each run its vectors, its snapshot and its products.
    batch = table.features.itemsize * batch_size * width
    each = 8.0 * (size * (vectors + 6) + 2 * outputs * batch_size)
    if table.has_classes:  # The squared error has a sampler that needs no products.
        limits.require_memory((batch + each) * core_count(), f"batches of {batch_size} rows")
    fitting = (limits.most_bytes() / core_count() - batch) / each if len(plans) > 1 else 1
    return max(int(min(STACKED_OUTPUTS / outputs, MOST_STACKED, fitting)), 1)


def with_finer_averages(plan: Plan, table: Floats) -> Plan | None:
    """A new plan, if the grid of a user's loss, chosen at the start, fails where a run went."""
    visited = table[np.isfinite(table[:, VARIANCE])]
    if plan.prepared_loss.least_squares or not len(visited):
        return None
    extremes = visited[visited[:, VARIANCE].argmax()], visited[-1]
    states = [(float(row[VARIANCE]), float(row[CROSS])) for row in extremes]
    loss, error = _prepared_loss(plan.loss, plan.layout, plan.prepared_loss.noise_variance, *states)
    if not error <= LARGEST_AVERAGES_ERROR:
        raise ValueError(
            f"the risks of {plan.loss!r} can be averaged only to {error:.1g}, as happens at a kink "
            "or a jump; define its averages in closed form"
        )
    same = np.array_equal(loss.grid, plan.prepared_loss.grid)
    return None if same else plan._replace(prepared_loss=loss)


def _start(layout: Layout) -> State:
    weighted = layout.values * layout.start
    return float(weighted @ layout.start), float(weighted @ layout.star)


def _prepared_loss(
    loss: Loss, layout: Layout, noise_variance: float, *later: State
) -> tuple[CompiledLoss, float]:
    b22 = float((layout.values * layout.star) @ layout.star)
    return prepare_loss(loss, b22, noise_variance, [_start(layout), *later], AVERAGES_TOLERANCE)
