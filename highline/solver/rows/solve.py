"""From a request to its table, for a data set's real rows."""

import math
from collections.abc import Callable

import numpy as np

from highline.algorithms.rules.compiled import QUANTITY_COUNT
from highline.algorithms.rules.stepping import rule_failure, rule_state
from highline.algorithms.rules.timetable import FACTOR
from highline.algorithms.updates.base import Stack, coefficients_for, stack_of
from highline.algorithms.updates.compiled import compile_chain
from highline.base import limits
from highline.base.arrays import Floats
from highline.jit.packs import LANES
from highline.numerics.evaluation import on_array
from highline.problem.data import Data
from highline.results.curves import flushed
from highline.solver.moments import moments_on
from highline.solver.request import (
    CROSS,
    DISTANCE,
    DIVERGED,
    EXCESS,
    FINISHED,
    LEAST_SEEN,
    RATE,
    RUNNING,
    STALLED,
    VARIANCE,
    Answer,
    Request,
    Solution,
)
from highline.solver.rows.forms import Form, form_of
from highline.solver.rows.steps import CLOCK, Model, Record, State, take_steps
from highline.solver.rows.tables import Tables, tables_of

# Every step is taken, at up to about a microsecond each.
MOST_STEPS = 10**9
STEP_COST = 1e-6
# The loop returns to Python after this many steps, or this many records.
SLICE_STEPS, SLICE_RECORDS = 2**15, 2**10
# With no more nodes than this, F is worked out afresh at every step, and no steps are merged.
FEW_NODES, STALENESS, MERGING = 12, 0.03**2, 2.5e-3


@np.errstate(over="ignore", invalid="ignore")
def solve_on_rows(request: Request, report: Callable[[float], None]) -> Answer:
    """With test rows, the table has their risk as one more row."""
    training, data = request.training, request.training.problem.spectrum
    assert isinstance(data, Data)
    _require_few_steps(request.times[-1])
    steps, index = np.unique(request.times.astype(np.int64), return_inverse=True)
    d, tables, stack = data.dimension, tables_of(data), stack_of(training.updates)
    model, rows = _model(request, data, tables, stack), coefficients_for(stack)
    state, readouts = _first_state(model, stack), _readouts(request, tables)
    chain = compile_chain(training.updates, stack, "_matrices", rows)
    rule = rule_state(request.rule, request.reads, model.mean, np.sum(tables.modes.values**2) / d)

    table = np.full((DISTANCE + len(readouts), len(steps)), np.inf)
    observed = np.full((len(steps), QUANTITY_COUNT + rule.memory.shape[1]), np.nan)
    clock, done = state.clock[0], 0
    while clock["status"] == RUNNING and done < len(steps):
        due, first = steps[done : done + SLICE_RECORDS], int(clock["step"])
        timetable = training.timetable.rows_between(first, min(first + SLICE_STEPS, due[-1] + 1))
        columns = np.empty((len(due), *state.seen.shape))
        record = Record(due, columns, np.empty(len(due)), observed[done:])
        clock["recorded"] = 0
        take_steps(model, state, rule, chain, rows, record, timetable[FACTOR])
        count = int(clock["recorded"])
        out = table[:, done : done + count]
        out[RATE] = record.rates[:count]
        _describe(model, record.columns[:count], tables, readouts, out)
        done += count
        report(int(clock["step"]) / d)

    step = int(clock["step"])
    if clock["status"] == STALLED:
        raise rule_failure(training.rule, rule, clock["rate"], step / d)
    status = FINISHED if done == len(steps) else DIVERGED
    taken, b22 = min(step, int(steps[-1])), float(data.values @ data.star**2)
    more = {"gain": clock["gain"], "observed": observed[index]}
    solution = Solution(flushed(table[:, index]), status, step / d, taken, **more)
    return Answer(solution, len(model.values), b22, model.floor / 2)


def _require_few_steps(steps: float) -> None:
    if steps > MOST_STEPS:
        raise ValueError(
            f"on real rows, method='discrete' takes every step, and at most {MOST_STEPS:g}, but "
            f"{steps:.3g} were asked for; ask for fewer, or use method='eigen' without shuffle, "
            "which takes the rows for Gaussian"
        )
    limits.require_time(STEP_COST * steps, f"predicting {steps:.3g} steps on real rows")


def _model(request: Request, data: Data, tables: Tables, stack: Stack) -> Model:
    training, nodes, floor = request.training, tables.nodes, data.residual_std**2
    origins = np.zeros((2, len(tables.directions), len(nodes.values)))
    origins[1, 0] = 1.0
    size = len(stack.start) + len(tables.directions) + 2 * training.shuffle
    places, upper = np.empty((size, size), np.int64), np.triu_indices(size)
    places[upper] = places[upper[::-1]] = range(len(upper[0]))
    return Model(
        values=nodes.values,
        masses=nodes.values * nodes.weights.sum(axis=1),
        mean=float(tables.modes.values.sum()) / data.dimension,
        noise=tables.noise,
        energy=tables.energy.alone,
        distance=(tables.distance.alone, tables.distance.variances),
        floor=floor,
        least_seen=LEAST_SEEN * (floor + float(tables.energy.alone[0, 0].sum())),
        staleness=STALENESS * (len(nodes.values) > FEW_NODES),
        merging=MERGING * (len(nodes.values) > FEW_NODES and len(stack.start) == 1),
        dimension=float(data.dimension),
        rows=len(data.features),
        batch_size=training.batch_size,
        shuffle=training.shuffle,
        positions=stack.start,
        reported=stack.reported,
        is_adaptive=bool(request.reads - {"t"}),
        origins=origins,
        places=places[: len(stack.start)],
    )


def _first_state(model: Model, stack: Stack) -> State:
    (k, size), count, start = model.places.shape, len(model.values), model.origins[1]
    nodes, no_constants = np.pad(model.values, (0, -count % LANES)), np.zeros((0, 0))
    moments = moments_on(nodes, 0 * nodes, no_constants, stack.query, size, np.zeros(k, bool))
    z = np.zeros((model.places.max() + 1, len(nodes)))
    z[model.places[:, k], :count] = model.positions[:, None]
    flattened = np.append(start + math.nan, 1.0)
    shapes = np.zeros(count + 1), flattened[:-1].reshape(start.shape), flattened
    seen = np.zeros((size, count)), np.zeros(count), np.zeros(count), np.zeros(count)
    return State(np.zeros(1, CLOCK), moments, z, *shapes, *seen, np.zeros((k, k + 1)))


def _readouts(request: Request, tables: Tables) -> list[Form]:
    """The table's rows from the distance on."""
    readouts = [tables.distance]
    for name, q in request.statistics.items():
        weights = on_array(f"statistics[{name!r}]", q, tables.modes.values)
        readouts.append(form_of(weights, tables.nodes, tables.directions))
    return readouts + ([tables.test] if tables.test else [])


def _describe(
    model: Model, columns: Floats, tables: Tables, readouts: list[Form], out: Floats
) -> None:
    """Write some columns of the table, from the reported vector's rows of Z."""
    means = columns[:, len(model.positions) :][:, : len(tables.directions)]
    cancelled = columns[:, -2] ** 2 / model.rows if model.shuffle else 0.0
    variances = np.maximum(columns[:, model.reported] - cancelled, 0.0)
    out[VARIANCE] = tables.energy.at(means, variances)
    out[EXCESS], out[CROSS] = out[VARIANCE] / 2, (means * tables.cross).sum(axis=(1, 2))
    out[DISTANCE:] = [readout.at(means, variances) for readout in readouts]
    if tables.test:
        out[-1] = np.maximum(out[-1], 0.0)
