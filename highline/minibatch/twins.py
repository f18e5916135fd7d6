"""The few operations that let one definition of a method run compiled or as NumPy.

Compiled, `for j in coordinates(x)` is a loop that allocates nothing. In Python it runs once, with
`j` a slice, so its body works on whole arrays. There `old = x[j]` is a view, not a copy: such a
body must not write to an array while it still needs the old values.
"""

from collections.abc import Iterable

from highline.base.arrays import Floats
from highline.jit.decorators import in_python, jit, vectorised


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


@jit
def assign(target: Floats, source: Floats) -> None:
    for j in coordinates(target):
        target[j] = source[j]
