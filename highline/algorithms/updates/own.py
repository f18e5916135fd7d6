"""A user's own update, which is written once, for one coordinate."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
import numpy as np

from highline.algorithms.rules.base import Wrapper
from highline.algorithms.rules.compiled import first_memory
from highline.algorithms.updates import base
from highline.algorithms.updates.base import Coefficients, Entry, Instant, Setting, Vector
from highline.algorithms.updates.linearity import is_linear
from highline.base.arrays import Floats
from highline.jit import plugins
from highline.jit.decorators import copy_function
from highline.jit.members import Members, members_of
from highline.jit.plugins import carray, on_stack, read


class Update(Wrapper):
    """The base class of your own updates. A subclass wraps a rule, which gives the rate.

    1. Declare settings as annotated fields, as for a `Rule`. They come after `rule`.
    2. If each coordinate remembers something, define `start`.
    3. Define `step`, which numba compiles.

    A linear `step`, whose memory starts at 0, has exact equations. Any other is predicted by runs.
    """

    def start(self) -> Mapping[str, float]:
        """Return the name and first value of each number in one coordinate's `memory`."""
        return {}

    def step(self, now: Any, memory: Any, direction: float) -> float:
        """Change `memory`, and return a new direction. The weight falls by `now.lr` times that.

        Args:
            now: It has `.iteration`, which counts from 0, `.weight`, and `.lr`, which is γ/d.
            memory: This coordinate's, by name.
            direction: This coordinate of the batch's mean gradient, after any update inside this.
        """
        raise NotImplementedError

    def _updates(self) -> tuple[Any, ...]:
        return (*super()._updates(), OwnUpdate(self))


class Now(NamedTuple):
    iteration: Any
    weight: Any
    lr: Any


class OwnUpdate(base.Update):
    """What the engines need, derived from a user's `step`. Each call looks at that afresh."""

    def __init__(self, written: Update) -> None:
        self._written = written

    @property
    def _owner(self) -> Update:
        return self._written

    @functools.cached_property
    def _method(self) -> Any:
        if not (methods := plugins.methods_of(self._written, Update, ["step"])):
            name = type(self._written).__name__
            raise TypeError(f"the update {name} must define step(self, now, memory, direction)")
        return methods["step"]

    @functools.cached_property
    def _words(self) -> set[str]:
        return members_of(self._written, [self._method]).words

    @functools.cached_property
    def _first(self) -> dict[str, float]:
        return first_memory(self._written)

    def _applied(self, now: Now, direction: Any, memories: Any, **scope: Any) -> list[Any]:
        """The new direction and memories, from a call in Python."""
        memory = SimpleNamespace(**dict(zip(self._first, memories, strict=True)))
        moved = copy_function(self._method, **scope)(self._written, now, memory, direction)
        return [moved, *(getattr(memory, name) for name in self._first)]

    @functools.cached_property
    def _isotropic(self) -> bool:
        def on_symbols(unknown: Any, known: Any) -> list[Any]:
            # Unlike those of `math`, NumPy's functions take symbols.
            memories = [unknown] * len(self._first)
            return self._applied(Now(known, unknown, known), unknown, memories, math=np)

        return not any(self._first.values()) and is_linear(on_symbols)

    def _names_in(self, method: str) -> set[str]:
        """In the words of the built-in updates."""
        if method != "_step" and not (method == "_matrices" and self._isotropic):
            return set()
        words = {"weight": "star", "iteration": "t", "lr": "rate"}
        return {method, *(words[word] for word in words.keys() & self._words)}

    @property
    def _is_rough(self) -> bool:
        return not self._words.isdisjoint(("iteration", "lr"))

    _dephases = False

    def _vectors(self) -> tuple[Vector, ...]:
        return (Vector(),) * len(self._first)

    def _matrix(self, iteration: int, lr: float, direction: Floats, own: int) -> Floats:
        """The new direction and memories, for each of the unit vectors."""
        columns = [
            self._applied(Now(iteration, unit[0], lr), given, unit[own : own + len(self._first)])
            for given, unit in zip(direction, np.eye(len(direction)), strict=True)
        ]
        return np.array(columns, float).T

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        step = self._matrix(round(now.t / now.h), now.h * now.rate, rows.direction, own)
        kept = slice(own, own + len(self._first))
        rows.direction[:] = step[0]
        rows.slopes[kept] = (step[1:] - np.eye(len(rows.direction))[kept]) / now.h

    def _within(self, setting: Setting) -> base.Update:
        if setting.real_steps:
            return self
        if not self._is_rough:
            step = self._matrix(0, 0.0, np.eye(len(self._first) + 2)[-1], 1)
            kept, inputs = step[1:, 1:-1], step[:, [-1, 0]]
            if np.abs(np.linalg.eigvals(kept)).max(initial=0.0) < 1:
                settled = np.linalg.solve(np.eye(len(kept)) - kept, inputs[1:])
                return Settled(*(inputs[0] + step[0, 1:-1] @ settled).tolist())
        raise ValueError(
            "in the limit of large d, an update must forget, and may not read now.iteration or "
            "now.lr; use problem.at_dimension(d)"
        )

    def plugin(self, method: str, arrays: object) -> tuple[int, Members]:
        members, first = members_of(self._written, [self._method]), self._first
        bindings = {
            "IS_STEP": method == "_step",
            "ARRAYS": numba.typeof(arrays),
            "SIZE": len(first),
        }
        bindings["MEMORY"] = np.dtype([(name, float) for name in first or ["__spare"]])
        bindings["FIRST"] = *first.values(), 0.0
        code = {"METHOD": self._method}
        return plugins.compile_plugin(_template, members, code, **bindings), members


@dataclasses.dataclass(frozen=True)
class Settled(base.Linear):
    """A linear update in the limit of large d, where a memory of some steps takes no time."""

    gain: float
    pull: float

    @property
    def _homogeneous(self) -> bool:
        return not self.pull

    def _transform(self, now: Instant, _: float, at: Entry) -> tuple[float, float]:
        return self.gain * at.direction + self.pull * (at.error + at.star), 0.0


INSTANT = plugins.floats_of(Instant)
# `compile_plugin` binds these names afresh in each copy of the template.
METHOD: Any = None
SELF: Any = None
ARRAYS: Any = None
MEMORY: Any = None
FIRST: Any = None
SIZE, IS_STEP = 0, True


def _template(settings: Any, instant: Any, arrays: Any, _: Any, own: float) -> float:
    """Call the user's step on each coordinate of a run, or else on each unit vector."""
    owner, now, run = read(SELF, settings), read(INSTANT, instant), read(ARRAYS, arrays)
    space, iteration, row = on_stack(SIZE), round(now.t / now.h), int(own)
    numbers, memory = carray(space, SIZE, np.float64), carray(space, 1, MEMORY)[0]
    try:
        for j in range(len(run.direction)):
            weight = run.vectors[0, j] + run.star[j] if IS_STEP else 1.0 * (j == 0)
            for i in range(SIZE):
                if IS_STEP:
                    numbers[i] = run.vectors[row + i, j] if iteration else FIRST[i]
                else:
                    numbers[i] = j == row + i
            seen = Now(iteration, weight, now.h * now.rate)
            run.direction[j] = METHOD(owner, seen, memory, run.direction[j])
            for i in range(SIZE):
                if IS_STEP:
                    run.vectors[row + i, j] = numbers[i]
                else:
                    run.slopes[row + i, j] = (numbers[i] - (j == row + i)) / now.h
    except Exception:  # It could not cross the C call, and would be lost.
        run.direction[0] = math.nan
    return 0.0
