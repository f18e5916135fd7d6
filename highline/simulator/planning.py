"""What a simulation works out once, before its runs: their layout, their loss and their cost."""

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
    raw_layout,
    row_layout,
)
from highline.simulator.observation import AVERAGED, CROSS, VARIANCE, reads_averages
from highline.simulator.rows import Table, eigenbasis_table, raw_table
from highline.simulator.scores import Scorer
from highline.simulator.snapshots import Examiner, examiner_of
from highline.training import Training

# The accuracy that a loss's Gaussian averages aim for, and the least that is accepted.
AVERAGES_TOLERANCE, LARGEST_AVERAGES_ERROR = 1e-5, 1e-2
LONGEST_SLICE = 2**15  # in steps, or in real rows. Its tables then stay in the cache.
# Products gain nothing from more than about this many outputs, and the runs would leave the cache.
STACKED_OUTPUTS, MOST_STACKED = 160, 32
# Nor do they gain on the squared error's own sampler for a smaller batch.
LEAST_STACKED_BATCH = 4

_ABOUT_OPTIMUM = AVERAGED | {"squared_distance"}


class Plan(NamedTuple):
    """What all the runs of a simulation share."""

    layout: Layout | RandomFeatures  # or the features from which each run draws its own problem
    table: Table | None  # for real rows
    eigenvectors: Floats | None  # one row each, if an update acts on the coordinates of a dense K
    tails: Tails
    kept_samples: int  # how many of a Gaussian batch's samples a rate reads one by one
    examiner: Examiner | Scorer | outputs.Runs | outputs.Run | None
    shuffle: bool
    loss: Loss
    prepared_loss: CompiledLoss
    rule: Rule
    updates: list[Update]
    stack: Stack
    homogeneous: bool  # whether all the updates are
    needs_averages: bool  # whether the rule or an update reads the loss's averages
    batch_size: int  # the largest that a step takes
    batches: Batches
    statistics: Statistics
    steps: Integers  # to record, sorted
    dimension: int
    timetable: Timetable
    cost: Cost
    longest_slice: int
    seed: int


def make_plan(training: Training, statistics: Statistics, steps: Integers, seed: int) -> Plan:
    problem, rule, updates = training.problem, training.rule, training.updates
    timetable, batch_size = training.timetable, training.batch_size
    instance, stack = problem.spectrum, stack_of(updates, with_buffers=True)
    assert isinstance(instance, FixedInstance | RandomFeatures | Classification)
    d, vectors = instance.dimension, len(stack.start)
    homogeneous = all(update._homogeneous for update in updates)
    # Asking compiles the rule, so a fault in it is reported before any work starts.
    needs_averages = reads_averages(training)
    tails = Tails(problem.noise_std**2 * bool(problem.noise_dof), problem.noise_dof or 0.0)
    factor, squares, kept_samples = factor_among(updates), is_least_squares(problem.loss), 0
    if factor and factor._reads_loss and not isinstance(instance, RealRows):
        kept_samples = 0 if squares and batch_size == 1 else batch_size
        limits.require_memory(8.0 * ROWS * batch_size * core_count(), f"a batch of {batch_size}")

    layout: Layout | RandomFeatures
    examiner: Examiner | Scorer | outputs.Runs | None
    table, examiner, eigenvectors, longest_slice = None, None, None, LONGEST_SLICE
    if isinstance(instance, RealRows):
        batch_size = min(batch_size, len(instance.features)) if training.shuffle else batch_size
        limits.require_memory(24.0 * batch_size * core_count(), f"a batch of {batch_size} rows")
        longest_slice = max(LONGEST_SLICE // batch_size, 1)
    if isinstance(instance, RandomFeatures):
        layout = instance
    elif isinstance(instance, Classification):
        _require_gradients_only(rule, updates, statistics)
        layout, table, examiner = _class_layout(instance), raw_table(instance), Scorer(instance)
        homogeneous = False  # since the loss is not
    elif isinstance(instance, FiniteOutputs):
        assert problem._outputs
        examiner = outputs.Runs.of(instance, problem._outputs, quantities_read(rule))
        layout, homogeneous, needs_averages = examiner.layout(examiner.columns), False, False
        updates = sorted([*updates, examiner.layer_rate], key=lambda update: update._place)
        stack = stack_of(updates, with_buffers=True)
    elif isinstance(instance, Data):
        if raw := not all(update._isotropic for update in updates):
            _require_samples_only(rule, updates)
            layout, table, needs_averages = (
                raw_layout(instance, statistics),
                raw_table(instance),
                False,
            )
        else:
            layout = row_layout(instance._fit, statistics, not homogeneous)
            table = eigenbasis_table(instance, layout)
        examiner = examiner_of(instance, raw, statistics)
    elif all(update._isotropic for update in updates):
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
    own_loss = LeastSquares() if isinstance(problem.loss, SeveralOutputs) else problem.loss
    if isinstance(layout, Layout) and own_loss is problem.loss:
        loss, _ = _prepared_loss(training, layout, [])
        warn_about_start(problem.loss, loss, _start(layout), d)
        if reason := rounding_caution(problem.loss, loss.b22, LARGEST_AVERAGES_ERROR):
            raise ValueError(f"{reason}; scale the signal down")
    else:
        loss, _ = prepare_loss(own_loss, 0.0, problem.noise_std**2, [], 0.0)
    timetable.rows_between(0, 1)  # A user's function is tabulated here, once for all the runs.
    return Plan(
        layout=layout,
        table=table,
        eigenvectors=eigenvectors,
        tails=tails,
        kept_samples=kept_samples,
        examiner=examiner,
        shuffle=training.shuffle,
        loss=own_loss,
        prepared_loss=loss,
        rule=rule,
        updates=updates,
        stack=stack,
        homogeneous=homogeneous,
        needs_averages=needs_averages,
        batch_size=batch_size,
        batches=Batches(training.batches, problem, training.shuffle),
        statistics=statistics,
        steps=steps,
        dimension=d,
        timetable=timetable,
        cost=cost_of(training),
        longest_slice=longest_slice,
        seed=seed,
    )


def _require_samples_only(rule: Rule, updates: list[Update]) -> None:
    """In a data set's own coordinates, an average over the rows would cost O(d²) at every step."""
    if any(update._idealised for update in updates) or quantities_read(rule) & _ABOUT_OPTIMUM:
        raise ValueError(
            f"{rule!r} cannot run on real rows: it acts on each coordinate, and also needs X*, or "
            "averages over all the rows, at every step; use a rule that reads only its gradients"
        )


def _require_gradients_only(rule: Rule, updates: list[Update], statistics: Statistics) -> None:
    if statistics:
        raise ValueError("statistics are measured from X*, which a classifier does not have")
    reads = quantities_read(rule) & {*_ABOUT_OPTIMUM, "mean_squared_eigenvalue"}
    factor = factor_among(updates)
    if reads or any(update._idealised for update in updates) or (factor and factor._reads_loss):
        raise ValueError(
            f"{rule!r} cannot train a classifier on real rows, since it needs X*, or the loss or "
            "other averages at every step; use a rule that reads only its gradients"
        )


def _class_layout(data: Classification) -> Layout:
    """The weights themselves, as in `raw_layout`, with m for every eigenvalue."""
    mean, size = float(data._squared_lengths.mean()) / data.dimension, data.x0.size
    vectors = np.full(size, mean), np.zeros(size), data.x0.flatten(), np.zeros(0)
    return Layout(*vectors, np.ones((1, size)), np.zeros(1), data.dimension, mean, np.nan)


def stacks_of(plans: list[Plan]) -> list[list[int]]:
    """Group the plans, by their places, into stacks that fit in the cache and in memory.

    Runs can be stacked if they draw the same batches of the same rows, and stop at the same steps.
    """
    groups: dict[object, list[int]] = {}
    for place, plan in enumerate(plans):
        groups.setdefault(_shared_by(plan) or place, []).append(place)
    stacks = []
    for places in groups.values():
        count = -(-len(places) // _largest_stack([plans[place] for place in places]))
        stacks += [part.tolist() for part in np.array_split(places, count)]
    return stacks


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
    if table is None or not isinstance(layout, Layout):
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


def with_finer_averages(plan: Plan, training: Training, table: Floats) -> Plan | None:
    """A new plan, if the grid of a user's loss, chosen at the start, fails where a run went."""
    visited = table[np.isfinite(table[:, VARIANCE])]
    if not isinstance(plan.layout, Layout) or plan.prepared_loss.least_squares or not len(visited):
        return None
    extremes = visited[visited[:, VARIANCE].argmax()], visited[-1]
    states = [(float(row[VARIANCE]), float(row[CROSS])) for row in extremes]
    loss, error = _prepared_loss(training, plan.layout, states)
    if not error <= LARGEST_AVERAGES_ERROR:
        raise ValueError(
            f"the risks of {plan.loss!r} can be averaged only to {error:.1g}, as happens at a kink "
            "or a jump; define its averages in closed form"
        )
    same = np.array_equal(loss.grid, plan.prepared_loss.grid)
    return None if same else plan._replace(prepared_loss=loss)


def b22_of(layout: Layout) -> float:
    return float((layout.values * layout.star) @ layout.star)


def _start(layout: Layout) -> State:
    weighted = layout.values * layout.start
    return float(weighted @ layout.start), float(weighted @ layout.star)


def _prepared_loss(
    training: Training, layout: Layout, later: list[State]
) -> tuple[CompiledLoss, float]:
    problem, states = training.problem, [_start(layout), *later]
    noise_variance = problem.noise_std**2
    return prepare_loss(problem.loss, b22_of(layout), noise_variance, states, AVERAGES_TOLERANCE)
