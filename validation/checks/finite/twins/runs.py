"""The one training loop."""

import functools

import numpy as np

from validation.checks.finite.twins.problems import dot
from validation.checks.finite.twins.rules import Move, at_step

# Runs are taken in blocks of about this much work a step, so that their arrays stay in the cache.
BLOCK_WORK = 50_000


class Step:
    """What the parts of a rule read, and the `rate` and `direction` that they change."""

    def __init__(self, k, problem, batch_size, batch, query, star):
        self.k, self.d, self.t, self.problem = k, problem.d, k / problem.d, problem
        self.batch_size, self.batch, self.query, self.star = batch_size, batch, query, star
        self.rate, self.direction = 1.0, batch.gradient

    @functools.cached_property
    def squared_gradient(self):
        return dot(self.batch.gradient, self.batch.gradient) / self.d


class Training:
    """One rule on one problem."""

    def __init__(self, problem, rule, batch_size=1, shuffle=False):
        self.problem, self.rule, self.sizes, self.shuffle = problem, rule, batch_size, shuffle
        self.batch_size = batch_size = at_step(batch_size, 0)
        self.parts = sorted([*rule.parts(), Move()], key=lambda part: part.stage)
        self.query_share = sum(getattr(part, "query_share", 0) for part in self.parts)
        self.needs_whole_batches = batch_size == 1 or any(p.needs_whole_batches for p in self.parts)
        self.work = problem.work(batch_size, self.needs_whole_batches)

    def with_rule(self, rule):
        return Training(self.problem, rule, self.sizes, self.shuffle)

    def steps_within(self, samples):
        steps, used, epoch = 0, 0, self.problem.n if self.shuffle else np.inf
        while (used := used + min(at_step(self.sizes, steps), epoch - used % epoch)) <= samples:
            steps += 1
        return steps

    def start(self, error):
        memory = {"error": error}
        for part in self.parts:
            memory |= part.start(error)
        return memory

    def query(self, memory):
        """Where the gradient is taken."""
        if share := self.query_share:
            return (1 - share) * memory["error"] + share * memory["average"]
        return memory["error"]

    def reported(self, memory):
        return memory.get("average", memory["error"])

    def step(self, now, memory):
        for part in self.parts:
            part.step(now, memory)

    def runs(self, count, steps, generator):
        """Each quantity, with a row a run and a column for each of the increasing `steps`."""
        size = max(int(BLOCK_WORK / self.work), 8)
        blocks = [
            self._block(min(size, count - i), steps, generator) for i in range(0, count, size)
        ]
        return {name: np.vstack([block[name] for block in blocks]) for name in blocks[0]}

    @np.errstate(over="ignore", invalid="ignore")
    def _block(self, count, steps, generator):
        problem, records, taken = self.problem.for_runs(count, generator), [], 0
        memory = self.start(problem.start + np.zeros((count, 1)))
        draw = problem.sampler(self, generator)
        for stop in steps:
            for k in range(taken, stop):
                query, size = self.query(memory), at_step(self.sizes, k)
                batch = draw(query, size=size)
                self.step(Step(k, problem, size, batch, query, problem.star), memory)
            records.append(problem.measure(self.reported(memory)))
            taken = stop
        found = {name: np.hstack([record[name] for record in records]) for name in records[0]}
        # Only a run that blew up holds NaN.
        return {name: np.where(np.isnan(values), np.inf, values) for name, values in found.items()}
