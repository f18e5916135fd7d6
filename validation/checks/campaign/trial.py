"""Trying calls in another process, so that one which hangs or crashes ends only itself."""

import ast
import dataclasses
import multiprocessing
import time
import traceback
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba.core import event

import highline as hl
from validation.checks.campaign.calls import IMPORTS
from validation.checks.campaign.judges import JUDGES

# The limit on the wall clock while a process starts or compiles.
SETUP_SECONDS = 900.0
# Chaotic equations have no curve that is within rtol, so the right answer is a refusal. It must
# come this soon and name a time, and the call that ends there is judged like any other.
REFUSAL_SECONDS = 10.0


class Outcome(NamedTuple):
    failure: str | None = None
    seconds: float = 0.0  # of processor time, less compilation
    judges: tuple[str, ...] = ()  # those that applied, and finished
    misses: tuple[str, ...] = ()
    excused: bool = False  # a warning said that the accuracy may be lost
    shortened: str | None = None  # a refusal whose advice, to end earlier, was taken


def predict(*arguments, rtol=1e-8, **keywords) -> hl.Prediction:
    """A result may state a larger error for its averages, but its solve must still reach `rtol`."""
    return dataclasses.replace(hl.predict(*arguments, rtol=rtol, **keywords), rtol=rtol)


def may_be_chaotic(rule: hl.Rule) -> bool:
    """Whether it is momentum with a rate that follows the run."""
    has_momentum = isinstance(rule, hl.Momentum | hl.DANA | hl.ScheduleFree)
    return has_momentum and not isinstance(rule._core(), hl.Constant | hl.Schedule)


def outcomes(source: str, clock=time.process_time) -> Iterator[Outcome]:
    """What is known of a call once it returns, and again after each judge."""
    scope, call = {}, ast.parse(source, mode="eval")
    exec(IMPORTS, scope)
    call.body.func = ast.parse("lambda *arguments, **keywords: (arguments, keywords)").body[0].value
    started, failure, shortened = clock(), None, None
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            arguments, keywords = eval(compile(call, "<call>", "eval"), scope)
            try:
                curve = predict(*arguments, **keywords)
            except hl.SolverError as error:
                is_prompt = clock() - started <= REFUSAL_SECONDS
                if not (is_prompt and error.time > 0 and may_be_chaotic(arguments[1])):
                    raise
                shortened, arguments = str(error), (*arguments[:2], error.time)
                yield Outcome(f"no answer on taking the advice of: {error}")
                curve = predict(*arguments, **keywords)
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
    ours = hl.ValidityWarning, hl.DivergenceWarning
    stray = [f"a stray warning: {w.message}" for w in caught if not issubclass(w.category, ours)]
    outcome = Outcome(
        failure or next(iter(stray), None),
        clock() - started,
        excused=any("rounding" in str(w.message) for w in caught),
        shortened=shortened,
    )
    yield outcome
    if failure:
        return
    for judge in JUDGES:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            expectations = list(judge(curve, lambda **new: predict(*arguments, **keywords | new)))
        if expectations:
            misses = filter(None, (expectation.miss(curve.rtol) for expectation in expectations))
            outcome = outcome._replace(
                judges=(*outcome.judges, judge.__name__),
                misses=(*outcome.misses, *(f"{judge.__name__}: {miss}" for miss in misses)),
            )
        yield outcome


class Compilation(event.Listener):
    """Keeps numba's work off the clocks of both processes."""

    def __init__(self, pipe):
        self.pipe, self.depth, self.seconds = pipe, 0, 0.0

    def clock(self):
        return time.process_time() - self.seconds

    def on_start(self, _):
        self.depth += 1
        if self.depth == 1:
            self.seconds -= time.process_time()
            self.pipe.send("compiling")

    def on_end(self, _):
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.process_time()
            self.pipe.send("running")


def serve(pipe):
    compilation = Compilation(pipe)
    event.register("numba:compiler_lock", compilation)
    while True:
        source = pipe.recv()
        pipe.send("running")
        outcome = Outcome()
        try:
            for outcome in outcomes(source, compilation.clock):
                pipe.send(outcome)
        except Exception:
            pipe.send(outcome._replace(failure=f"while judging: {traceback.format_exc(-1)}"))
        pipe.send("done")


class Worker:
    """Gives a call `limit` seconds, and then each judge as many."""

    def __init__(self, limit: float):
        self.limit, self.process = limit, None

    def attempt(self, source: str) -> Outcome:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        self.pipe.send(source)
        outcome, patience = Outcome(f"no answer in {self.limit:g} s", self.limit), SETUP_SECONDS
        try:
            while self.pipe.poll(patience):
                message = self.pipe.recv()
                if message == "done":
                    return outcome
                outcome = message if isinstance(message, Outcome) else outcome
                patience = SETUP_SECONDS if message == "compiling" else self.limit
        except (EOFError, ConnectionError):
            outcome = outcome._replace(failure="the process died", seconds=0.0)
        self.close()
        return outcome

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None
