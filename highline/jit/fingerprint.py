"""What a function's compiled code depends on.

numba freezes globals and callees into machine code, yet its cache looks only at the function's
own file. A digest of everything that the function reaches closes that gap.
"""

import contextlib
import dis
import functools
import hashlib
import types
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from highline.base import checks

# Their functions are numba's to translate, and do not change while a program runs.
_LIBRARIES = {"builtins", "cmath", "llvmlite", "math", "numba", "numpy", "operator", "scipy"}


def python_function(value: object) -> types.FunctionType | None:
    """The Python function behind `value`, if it is one that we or a user wrote."""
    if isinstance(value, types.ModuleType | type) or not callable(value):
        return None
    function = getattr(value, "py_func", None) or getattr(value, "_defn", value)
    if isinstance(function, types.FunctionType) and not is_library(function.__module__):
        return function
    return None


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> tuple[frozenset[str], tuple[str, ...]]:
    """Every global, attribute and string that `code` mentions, and then its globals alone."""
    words = set(code.co_names)
    loaded = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            words |= _names(constant)[0]
            loaded.update(_names(constant)[1])
        elif isinstance(constant, str):
            words.add(constant)
    return frozenset(words), tuple(sorted(loaded))


def words(function: types.FunctionType) -> frozenset[str]:
    """Every global, attribute and string that `function` itself mentions."""
    return _names(function.__code__)[0]


def references(function: types.FunctionType) -> dict[str, Any]:
    """The globals and enclosed variables that `function` uses, by name."""
    code, scope = function.__code__, function.__globals__
    found = {name: scope[name] for name in _names(code)[1] if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not assigned yet, as numba will say.
            found[name] = cell.cell_contents
    return found


def is_namespace(value: object) -> bool:
    """Whether `value` is a module or a class, ours or a user's, that code takes members from."""
    if isinstance(value, types.ModuleType):
        return not is_library(value.__name__)
    if not isinstance(value, type) or type(value) is not type:
        return False
    # A class from `exec` claims to be built in, but its instances have a dictionary.
    return "__dict__" in dir(value) and not issubclass(value, tuple | BaseException)


def members(namespace: object, names: Collection[str]) -> dict[str, Any]:
    """Those of `names` that a module or a class has."""
    # `dir` also lists what a module imports on demand: our own names, but NumPy's old ones too.
    present = vars(np) if namespace is np else dir(namespace)
    return {name: getattr(namespace, name) for name in sorted(names) if name in present}


def reachable(*roots: object) -> Iterator[Any]:
    """The `roots`, and each function and constant that they use, directly or not."""
    seen: dict[tuple[int, frozenset[str]], int] = {}
    stack: list[tuple[Any, frozenset[str]]] = [(root, frozenset()) for root in roots]
    while stack:
        value, names = stack.pop()
        function = python_function(value)
        if function is None and not is_namespace(value):
            yield checks.plain(value)
            if isinstance(value, tuple):
                stack.extend((item, names) for item in value if callable(item))
            continue
        visit = (id(function), frozenset[str]()) if function else (id(value), names)
        if visit in seen:
            yield "again", seen[visit]
            continue
        seen[visit] = len(seen)
        if function is None:
            found = members(value, names)
            yield list(found)
            stack.extend((member, names) for member in found.values())
            continue
        used = references(function)
        yield function
        yield getattr(value, "targetoptions", None), list(used)
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        stack.extend((item, words(function)) for item in (*used.values(), *defaults))


def words_used(*roots: object) -> set[str]:
    """Every name that `roots` or their callees mention: a superset of the fields they read."""
    return set().union(*(words(f) for f in map(python_function, reachable(*roots)) if f))


def digest(*roots: object, extra: object = None, lasting: bool = True) -> str:
    """A short hash that changes whenever the machine code of `roots` would.

    An object that cannot be looked into, such as a ufunc, goes by its name if the hash is to be
    `lasting`, and otherwise by its identity, so that a new one of the same name is noticed.
    """
    contents = [_content(value, lasting) for value in reachable(*roots)]
    return hashlib.blake2b(repr((extra, contents)).encode(), digest_size=8).hexdigest()


def _content(value: Any, lasting: bool) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, int | float | complex | str | bytes | np.dtype | None):
        return value
    if isinstance(value, types.FunctionType) and not is_library(value.__module__):
        return _content(value.__code__, lasting)
    if isinstance(value, types.CodeType):
        arguments = value.co_varnames, value.co_argcount, value.co_exceptiontable
        return value.co_code, value.co_names, arguments, _content(value.co_consts, lasting)
    if isinstance(value, tuple | list):
        return [_content(item, lasting) for item in value], getattr(value, "_fields", None)
    if isinstance(value, set | frozenset | dict):
        items = value.items() if isinstance(value, dict) else value
        return sorted(repr(_content(item, lasting)) for item in items)
    name = getattr(value, "__name__", type(value).__name__)
    fields = getattr(getattr(value, "instance_class", value), "_fields", None)
    return name if lasting else id(value), repr(fields)
