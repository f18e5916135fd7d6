"""The few operations that let one definition of a method run compiled or as NumPy.

Compiled, `for j in coordinates(x)` is a loop that allocates nothing. In Python it runs once, with
`j` a slice, so its body works on whole arrays. There `old = x[j]` is a view, not a copy: such a
body must not write to an array while it still needs the old values.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from highline.base.arrays import Floats
from highline.jit.decorators import jit, vectorised

F = TypeVar("F", bound=Callable[..., Any])


class _Twin:
    def __init__(self, helper: Any, python: Callable[..., Any]) -> None:
        self.py_func, self.targetoptions = helper.py_func, helper.targetoptions
        self._helper, self._python = helper, python

    def __call__(self, *arguments: Any) -> Any:
        return self._python(*arguments)

    @property
    def _numba_type_(self) -> Any:
        return self._helper._numba_type_


def in_python(python: Callable[..., Any]) -> Callable[[F], F]:
    """Decorate a compiled helper, so that a call from Python runs `python` in its place."""

    def decorate(helper: F) -> F:
        return cast(F, _Twin(helper, python))

    return decorate


@in_python(lambda x: (slice(None),))
@jit
def coordinates(x: Floats) -> Iterable[int]:
    return range(len(x))


@in_python(lambda a, b: a @ b)
@vectorised
def dot(a: Floats, b: Floats) -> float:
    result = 0.0
    for j in range(len(a)):
        result += a[j] * b[j]
    return result


@in_python(lambda a: a.mean())
@vectorised
def mean(a: Floats) -> float:
    result = 0.0
    for j in range(len(a)):
        result += a[j]
    return result / len(a)


@jit
def assign(target: Floats, source: Floats) -> None:
    for j in coordinates(target):
        target[j] = source[j]
