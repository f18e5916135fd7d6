"""A share of the runs, as a task that any thread or process can carry out."""

import math
import time
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.compiled import CompiledRule, compile_rule, quantities_read
from highline.algorithms.rules.stepping import rule_failure, rule_state
from highline.algorithms.updates.base import Coordinates, factor_among
from highline.algorithms.updates.compiled import Chain, Factor, compile_chain, compile_factor
from highline.base.arrays import Floats
from highline.base.parallel import Report
from highline.models.batches import empty_samples
from highline.models.compiled import CompiledLoss
from highline.models.preparation import for_this_thread, prepare_loss
from highline.numerics.memory import isolated
from highline.simulator import loop
from highline.simulator.gaussian import gaussian_source
from highline.simulator.layout import Layout, folded_layout
from highline.simulator.observation import empty_record
from highline.simulator.planning import Plan, b22_of
from highline.simulator.rows import row_source

# The loop returns to Python this often, for progress and for Ctrl-C.
SLICE_SECONDS = 0.05


class Outcome(NamedTuple):
    table: Floats
    diverged_at: float
    b22: float
    minimum: float
    test_risk: Floats


class _Code(NamedTuple):
    """What holds addresses, and so is valid in this process only."""

    rule: CompiledRule
    named: set[str]  # the quantities that the rule names
    loss: CompiledLoss
    chain: Chain
    factor: Factor | None


def run_share(plan: Plan, numbers: range, report: Report) -> list[Outcome]:
    example = Coordinates(np.zeros((1, 1)), *np.zeros((4, 1)))
    loss, update = for_this_thread(plan.loss, plan.prepared_loss), factor_among(plan.updates)
    code = _Code(
        compile_rule(plan.rule),
        quantities_read(plan.rule),
        loss,
        compile_chain(plan.updates, plan.stack, "_step", example),
        compile_factor(update, empty_samples(plan.loss, loss, plan.kept_samples))
        if update
        else None,
    )
    return [_run_one(plan, code, k, lambda share: report(share / len(numbers))) for k in numbers]


def _run_one(plan: Plan, code: _Code, number: int, report: Report) -> Outcome:
    seeds = [np.random.SeedSequence(plan.seed, spawn_key=(number, k)) for k in range(3)]
    layout, loss = _problem_of_run(plan, code.loss, seeds[2])
    factor, frame = code.factor, _frame(plan, layout)
    if plan.table is None:
        samples = factor.samples.table if factor else np.zeros((0, 0))
        source = gaussian_source(layout, plan.batch_size, plan.tails, samples, seeds)
    else:
        source = row_source(plan.table, plan.batch_size, plan.shuffle, seeds[0])
    run, coordinates, updates = _first_state(plan, layout, loss, code.chain)
    rule, examiner = (
        rule_state(code.rule, code.named, layout.mean, layout.mean_square),
        plan.examiner,
    )
    ring = min(examiner.ring_size, len(plan.steps)) if examiner else 0
    record, test_risk = empty_record(plan.steps, layout, ring), np.full(len(plan.steps), np.inf)

    clock, end, size = run.clock[0], int(plan.steps[-1]) + 1, SLICE_SECONDS / plan.seconds_per_step
    examined = 0
    while clock["status"] == loop.RUNNING and (first := int(clock["step"])) < end:
        # A slice also ends where the ring of snapshots is full.
        stop = int(plan.steps[min(examined + ring, len(plan.steps)) - 1]) + 1 if ring else end
        count = min(int(min(max(size, 1), plan.longest_slice)), stop - first)
        started = time.perf_counter()
        factors = plan.timetable.between(first, first + count)
        sampler = source(count)
        loop.take_steps(
            run, coordinates, sampler, loss, rule, updates, factor, frame, record, factors
        )
        size = count * min(SLICE_SECONDS / (time.perf_counter() - started + 1e-9), 4)
        report(count / end)
        if examiner and (clock["step"] == stop or clock["status"] != loop.RUNNING):
            fresh = slice(examined, examined := int(clock["recorded"]))
            snapshots = record.snapshots[: fresh.stop - fresh.start]
            test_risk[fresh] = examiner.examine(snapshots, record.table[fresh])

    t = int(clock["step"]) / layout.dimension
    if clock["status"] == loop.BAD_RULE:
        raise rule_failure(plan.rule, rule, clock["rate"], t)
    if clock["status"] == loop.BAD_LOSS:
        raise ValueError(
            f"the loss {plan.loss!r} gave NaN at t = {t:.6g}, from its derivative or from Gaussian "
            "averages that need too many nodes"
        )
    finished = clock["recorded"] == len(plan.steps)
    b22 = examiner.b22 if examiner else loss.b22
    return Outcome(record.table, math.inf if finished else t, b22, loss.minimum, test_risk)


def _problem_of_run(
    plan: Plan, loss: CompiledLoss, seed: np.random.SeedSequence
) -> tuple[Layout, CompiledLoss]:
    if isinstance(plan.layout, Layout):
        return plan.layout, loss._replace(scratch=isolated(loss.scratch))
    problem, unfit = plan.layout._draw(np.random.default_rng(seed))
    layout = folded_layout(problem, plan.statistics, len(plan.stack.start), not plan.homogeneous)
    return layout, prepare_loss(plan.loss, b22_of(layout), loss.noise_variance + unfit, [], 0.0)[0]


def _frame(plan: Plan, layout: Layout) -> loop.Frame | None:
    if (eigenvectors := plan.eigenvectors) is None:
        return None
    vectors = isolated(np.outer(plan.stack.start, layout.start @ eigenvectors))
    direction, diagonal = np.zeros(len(layout.start)), layout.values @ eigenvectors**2
    own = Coordinates(
        vectors, isolated(direction), vectors[0], layout.star @ eigenvectors, diagonal
    )
    return loop.Frame(eigenvectors, own)


def _first_state(
    plan: Plan, layout: Layout, loss: CompiledLoss, chain: Chain
) -> tuple[loop.Run, Coordinates, loop.Updates | None]:
    stack, spaces = plan.stack, len(layout.degrees)
    vectors, mixes = isolated(np.outer(stack.start, layout.start)), stack.query[1:].any()
    coordinates = Coordinates(
        vectors,
        direction=isolated(np.zeros(len(layout.start))),
        query=isolated(layout.start) if mixes else vectors[0],
        star=layout.star,
        values=layout.values,
    )
    run = loop.Run(
        clock=isolated(np.zeros(1, loop.CLOCK)),
        dimension=float(layout.dimension),
        batch_size=float(plan.batch_size),
        start=layout.start,
        spaces=spaces,
        reported=stack.reported,
        needs_averages=plan.needs_averages,
        may_rescale=plan.homogeneous and bool(loss.exact_fit_curvature > 0),
        rescalings=np.zeros(len(vectors), np.int64),
    )
    # Only the commonest call gets a leaner loop, since each further kind must be compiled.
    if not plan.updates and plan.batch_size == 1 and plan.table is None:
        return run, coordinates, None
    shares = stack.query.copy() if mixes else np.zeros(0)
    return run, coordinates, loop.Updates(chain, shares, isolated(np.zeros((2, spaces))))
