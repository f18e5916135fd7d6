"""What an object's methods can read from `self`, sorted by how compiled code gets it."""

import inspect
import keyword
import numbers
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats
from highline.jit import fingerprint
from highline.jit.translation import as_constant

# Python 3.14 evaluates an annotation when it is read. This format allows unknown names.
_LAZY_ANNOTATIONS, _FORWARD_REFERENCES = sys.version_info >= (3, 14), 3


class Members(NamedTuple):
    """The attributes that some methods mention, directly or through others."""

    owner: type
    # Whether each is declared `int`. They are passed at run time, so that a sweep compiles once.
    numbers: dict[str, bool]
    constants: dict[str, Any]  # arrays, strings and functions, which are compiled in
    methods: dict[str, Callable[..., Any]]
    words: set[str]  # every name in all this code: a superset of the fields that it reads

    def settings(self, owner: object) -> Floats:
        """The numbers of `owner`, as a plug-in reads them. An integer keeps its own bits.

        A spare 0 comes last, since numba cannot call a method of an empty tuple.
        """
        settings = np.zeros(len(self.numbers) + 1)
        for i, (name, whole) in enumerate(self.numbers.items()):
            (settings.view(np.int64) if whole else settings)[i] = checks.plain(getattr(owner, name))
        return settings


def members_of(owner: object, methods: Iterable[Callable[..., Any]]) -> Members:
    found = Members(type(owner), {}, {}, {}, set())
    fresh = fingerprint.words_used(*methods)
    while fresh:
        found.words.update(fresh)
        for name in sorted(filter(is_field_name, fresh)):
            if hasattr(owner, name):
                _add(found, name, checks.plain(getattr(owner, name)), owner)
        code = *found.methods.values(), *found.constants.values()
        fresh = fingerprint.words_used(*code) - found.words
    return found


def is_field_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and name.isidentifier()
        and not (name.startswith("__") or keyword.iskeyword(name))
    )


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Like `inspect.signature`, even if an annotation names something that is not defined."""
    options: dict[str, Any] = (
        {"annotation_format": _FORWARD_REFERENCES} if _LAZY_ANNOTATIONS else {}
    )
    return inspect.signature(function, **options)


def _add(found: Members, name: str, value: Any, owner: object) -> None:
    """File one attribute. One that cannot be compiled is left out, and reported only if read."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Real | np.bool_):
        # `eta=1` must stay a float, since numba's integers overflow and make 2 ** -1 zero.
        whole = isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63
        found.numbers[name] = whole and _annotation(type(owner), name) in (int, "int")
    elif isinstance(value, types.MethodType):
        function = fingerprint.python_function(value.__func__)
        if function and (value.__self__ is owner or value.__self__ is type(owner)):
            found.methods[name] = function
    elif fingerprint.python_function(value):
        found.constants[name] = value
    elif isinstance(value, np.ufunc | types.BuiltinFunctionType):
        # numba can call these, but cannot hold them as values.
        found.constants[name] = lambda *arguments: value(*arguments)
    elif isinstance(constant := as_constant(value), str | tuple | np.ndarray | None):
        found.constants[name] = constant


def _annotation(cls: type, name: str) -> object:
    options: dict[str, Any] = {"format": _FORWARD_REFERENCES} if _LAZY_ANNOTATIONS else {}
    annotations = (inspect.get_annotations(parent, **options) for parent in cls.__mro__)
    return next((declared[name] for declared in annotations if name in declared), None)
