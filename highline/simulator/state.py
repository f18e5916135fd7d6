"""All that the loop keeps for one plan. It holds addresses, and so is for this process only."""

import math
from typing import Any

import numpy as np

from highline.algorithms.rules.compiled import compile_rule
from highline.algorithms.rules.stepping import rule_failure, rule_state
from highline.algorithms.updates.base import Coordinates, factor_among
from highline.algorithms.updates.compiled import Chain, compile_chain, compile_factor
from highline.base.arrays import Floats
from highline.models.batches import empty_samples
from highline.models.preparation import for_this_thread
from highline.numerics.memory import isolated
from highline.simulator import loop
from highline.simulator.observation import READOUTS, Record
from highline.simulator.planning import Plan


class State:
    """It serves one run after another. Its `direction` and its `snapshots` are given to it."""

    def __init__(self, plan: Plan, direction: Floats, snapshots: Floats) -> None:
        self._plan, layout, stack = plan, plan.layout, plan.stack
        loss = for_this_thread(plan.loss, plan.prepared_loss)
        self.loss = loss._replace(scratch=isolated(loss.scratch))
        self.rule = rule_state(compile_rule(plan.rule), plan.reads, layout.mean, layout.mean_square)
        self.table = np.empty((len(plan.steps), READOUTS + len(layout.readouts)))
        record = Record(plan.steps.copy(), self.table, layout.readouts, layout.omitted, snapshots)
        self.coordinates = _coordinates(plan, layout.start, direction, layout.star, layout.values)
        self._run = run = loop.Run(
            clock=isolated(np.zeros(1, loop.CLOCK)),
            dimension=float(layout.dimension),
            start=layout.start,
            spaces=len(layout.degrees),
            reported=stack.reported,
            needs_averages=plan.needs_averages,
            may_rescale=plan.homogeneous and bool(loss.exact_fit_curvature > 0),
            rescalings=np.zeros(len(stack.start), np.int64),
        )
        self.clock, self._positions = run.clock[0], stack.start[:, None]

        chain, updates = compile_chain(plan.updates, stack, "_step", self.coordinates), None
        # Only the commonest call gets a leaner loop, since each further kind must be compiled.
        if plan.updates or plan.batch_size > 1 or plan.table:
            shares = stack.query.copy() if stack.query[1:].any() else np.zeros(0)
            updates = loop.Updates(chain, shares, isolated(np.zeros((2, run.spaces))))
        update, frame = factor_among(plan.updates), _frame(plan, chain)
        self.samples = empty_samples(plan.loss, loss, plan.kept_samples)
        factor = compile_factor(update, self.samples) if update else None
        self._rest = self.loss, self.rule, updates, factor, frame, record

        small = [run.clock, run.rescalings, self.rule.now, self.rule.memory, self.loss.scratch]
        small += [frame.coordinates.vectors] if frame else []
        self._first_values = [(array, array.copy()) for array in small]

    def arguments(self, sampler: Any, timetable: Floats) -> tuple[Any, ...]:
        """Those of `loop.take_steps`."""
        return self._run, self.coordinates, sampler, *self._rest, timetable

    def restart(self) -> None:
        for array, first in self._first_values:
            array[...] = first
        vectors, direction, query, *_ = self.coordinates
        np.multiply(self._positions, self._run.start, out=vectors)
        direction[:], query[:], self.table[:] = 0.0, self._run.start, np.inf

    def diverged_at(self) -> float:
        """For a run that has ended. If it ended on a fault, that is raised."""
        (status, step, recorded, rate), plan = self.clock.item(), self._plan
        t = step / self._run.dimension
        if status == loop.BAD_RULE:
            raise rule_failure(plan.rule, self.rule, rate, t)
        if status == loop.BAD_LOSS:
            raise ValueError(
                f"the loss {plan.loss!r} gave NaN at t = {t:.6g}, from its derivative or from "
                "Gaussian averages that need too many nodes"
            )
        return math.inf if recorded == len(plan.steps) else t


def _coordinates(
    plan: Plan, start: Floats, direction: Floats, star: Floats, values: Floats
) -> Coordinates:
    vectors = isolated(np.outer(plan.stack.start, start))
    query = isolated(start) if plan.stack.query[1:].any() else vectors[0]
    return Coordinates(vectors, direction, query, star, values)


def _frame(plan: Plan, chain: Chain) -> loop.Frame | None:
    if (eigenvectors := plan.eigenvectors) is None:
        return None
    start, star = plan.layout.start @ eigenvectors, plan.layout.star @ eigenvectors
    own = _coordinates(plan, start, isolated(0 * star), star, plan.layout.values @ eigenvectors**2)
    # An average comes last among the updates.
    first = len(chain.addresses) - bool(plan.stack.reported)
    averages = Chain(chain.addresses[first:], chain.first[first:], chain.settings[first:])
    return loop.Frame(eigenvectors, own, averages)
