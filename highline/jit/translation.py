"""Making plain Python code fit for numba, with no decorator from its author."""

import numbers
import types
from collections.abc import Collection
from typing import Any

import numba
import numpy as np

from highline.base import checks
from highline.jit import fingerprint
from highline.jit.decorators import INTERNAL, OPTIONS, copy_function

# A user's code may allocate and print. A bad index raises, which a plug-in turns into NaN.
USER_OPTIONS = {"error_model": "numpy", "boundscheck": True, "no_cpython_wrapper": True}


def _clip(value: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(value, low), high)


def _where(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(condition, yes, no)[()]


# numba's own forms need an array or return one, but a rule or a loss works with numbers.
_SCALAR_FORMS: dict[str, Any] = {"clip": _clip, "where": _where}


def as_constant(value: Any) -> Any:
    """`value` in a form that numba can freeze and loop over, if it is a sequence of numbers."""
    if isinstance(value, np.ndarray):
        return np.array(value, order="C") if value.dtype.kind in "biufc" else value.tolist()
    if isinstance(value, list | range) or type(value) is tuple:
        if not all(isinstance(item, numbers.Real) for item in value):
            return tuple(map(as_constant, value))
        if not isinstance(value, tuple):
            return np.array(value)
        if len(set(map(type, value))) > 1:
            return tuple(map(float, value))
    return value


class Translator:
    """Compiles copies of functions, and of all that they call, with their globals as they stand."""

    def __init__(self, suffix: str, ours: bool) -> None:
        self.suffix, self.options = suffix, INTERNAL | OPTIONS if ours else USER_OPTIONS
        self.done: dict[object, Any] = {}

    def copy(self, function: Any) -> types.FunctionType:
        """A Python copy of `function`, whose callees are compiled."""
        names, used = fingerprint.words(function), fingerprint.references(function)
        bindings = {name: self.value(value, names) for name, value in used.items()}
        copy = copy_function(function, suffix=self.suffix, **bindings)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def compiled(self, function: Any) -> Any:
        if function not in self.done:
            self.done[function] = function  # Recursion is left for numba to refuse.
            self.done[function] = numba.njit(**self.options)(self.copy(function))
        return self.done[function]

    def value(self, value: Any, names: Collection[str]) -> Any:
        """What stands for `value` in code that mentions `names`."""
        function = fingerprint.python_function(value)
        # A user's own njit function may hold constants that have since been edited.
        if function and isinstance(value, types.FunctionType | numba.core.dispatcher.Dispatcher):
            return self.compiled(function)
        for name, form in _SCALAR_FORMS.items():
            if value is getattr(np, name):
                return numba.njit(**self.options)(form)
        if not (fingerprint.is_namespace(value) or (value is np and _SCALAR_FORMS.keys() & names)):
            return as_constant(checks.plain(value))
        # numba reads members from modules only, so a class becomes one.
        visit = value, frozenset(names)
        if visit not in self.done:
            module = self.done[visit] = types.ModuleType(value.__name__)
            for name, member in fingerprint.members(value, names).items():
                setattr(module, name, self.value(member, names))
        return self.done[visit]
