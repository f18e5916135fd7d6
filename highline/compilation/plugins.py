"""Compiling an object's methods into plug-ins that cached kernels call by address.

A kernel that took the methods themselves would be compiled again for each class, and could not
be cached. So every plug-in has one C signature, `double f(double*, double*, double*, double*,
double)`, and a small template turns those arrays into the views that the method reads.
"""

import inspect
import re
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from highline.arrays import Floats
from highline.compilation import fingerprint
from highline.compilation.jit import cached_if_possible, copy_function
from highline.compilation.members import Members
from highline.compilation.translation import OPTIONS, Translator
from highline.compilation.views import View

carray = numba.carray

_compiled: dict[str, Any] = {}
_lock = threading.Lock()

# What numba says, and what it means here. The first that matches is the fault.
_FAULTS = {
    r"Untyped global name 'super'|LOAD_SUPER_ATTR|'__class__'": (
        "super() does not compile; name the parent, as in Parent.method(self, ...)"
    ),
    r"Unknown attribute '(\w+)' of type self\b": (
        r"self.\1 is missing, or is not a number, a string, an array or a function"
    ),
    r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'": r"it does not know \2.\1",
    r"Unknown attribute 'peak' of type now": "now.peak needs watch, which cannot itself read it",
    r"(\w+\.\w+ is read-only)": r"\1",
    r"Unknown attribute '(\w+)' of type (\w+)": r"\2 has no \1",
    r"Cannot resolve setattr: \((\w+)\)\.(\w+)": r"\1 has no number called \2",
    r"Untyped global name '(\w+)'.*": r"\1 is not a number, an array or a function that it knows",
    r"(?:name|global name) '(\w+)' is not defined": r"\1 is not defined",
    r"(?:getitem\(|failed to unpack )(now|memory|sample|moments)\b": r"read \1 by name",
    r"IMPORT_NAME": "imports belong outside the method",
    r">>> float\((?:none|OptionalType)": "it must return a number",
}


@intrinsic  # type: ignore[untyped-decorator]
def call(_context: Any, address: Any, a: Any, b: Any, c: Any, d: Any, x: Any) -> Any:
    """In compiled code, call the plug-in at `address` with four float64 arrays and a number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[1:5], values[1:5], strict=True)
        ]
        kind = ir.FunctionType(ir.DoubleType(), [p.type for p in pointers] + [ir.DoubleType()])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), [*pointers, values[5]])

    return numba.float64(numba.intp, a, b, c, d, numba.float64), generate


@intrinsic  # type: ignore[untyped-decorator]
def read(_context: Any, cls: Any, pointer: Any) -> Any:
    """In compiled code, the named tuple `cls` of the float64 values at `pointer`."""
    size = len(cls.instance_class._fields)
    kind = numba.types.NamedUniTuple(numba.float64, size, cls.instance_class)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(values[1], context.get_value_type(kind).as_pointer()))

    return kind(cls, pointer), generate


def methods_of(owner: object, base: type, names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """Those of the methods `names` that the class of `owner` overrides from `base`."""
    found: dict[str, Callable[..., Any]] = {}
    for name in names:
        method, model = inspect.getattr_static(owner, name), getattr(base, name)
        if method is model:
            continue
        function = fingerprint.python_function(method)
        if not function or name in vars(owner) or not _takes(function, model.__code__.co_argcount):
            arguments = ", ".join(inspect.signature(model).parameters)
            raise TypeError(f"{type(owner).__name__}.{name} must be a method {name}({arguments})")
        found[name] = function
    return found


def _takes(function: types.FunctionType, count: int) -> bool:
    most = function.__code__.co_argcount
    return most - len(function.__defaults__ or ()) <= count <= most


def as_array(values: dict[str, float]) -> Floats:
    """The numbers behind a view of `values`. There is always one, so that it has an address."""
    return np.array(list(values.values()) or [0.0], dtype=np.float64)


def compile_plugin(
    template: Callable[..., float],
    members: Members,
    methods: dict[str, Callable[..., Any]],
    **bindings: Any,
) -> int:
    """Compile `template` and return its address, which stays valid while the process lives.

    In the template's globals, each key of `methods` becomes that method, compiled, and SELF the
    view of `members`, whose numbers the plug-in must be passed. `bindings` are set there too.

    Raises:
        TypeError: numba cannot compile a method. The message names the class and the fault.
    """
    settings = View("self", members.numbers, members.whole)
    layouts = [getattr(value, "key", value) for value in (settings, *bindings.values())]
    # A user's code is compiled afresh in each process, so an edit can never be missed.
    ours = members.owner.__module__.startswith("highline.")
    key = fingerprint.digest(
        template,
        *methods.values(),
        *members.methods.values(),
        *members.constants.values(),
        extra=(layouts, [*members.methods], [*members.constants]),
        lasting=ours,
    )
    with _lock:
        if key not in _compiled:
            translator = Translator(key)
            bindings["SELF"] = settings.with_members(
                {name: translator.value(value, ()) for name, value in members.constants.items()},
                {name: translator.copy(method) for name, method in members.methods.items()},
                OPTIONS,
            )
            bindings |= {name: translator.compiled(method) for name, method in methods.items()}
            function = copy_function(template, suffix=key, **bindings)
            try:
                _compiled[key] = (
                    cached_if_possible(_cfunc, function) if ours else _cfunc()(function)
                )
            except Exception as error:
                raise TypeError(_explain(members.owner, methods, error)) from None
        return int(_compiled[key].address)


def _cfunc(cache: bool = False) -> Any:
    pointer = numba.types.voidptr
    signature = numba.float64(pointer, pointer, pointer, pointer, numba.float64)
    return numba.cfunc(signature, cache=cache, error_model="numpy")


def _explain(owner: type, methods: dict[str, Callable[..., Any]], error: Exception) -> str:
    """numba's page of output, cut down to the fault and where it is."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    if re.search(r">>> <lambda>\(self", text):  # The fault lies in another method of self.
        text = text.partition("raised a specific error:")[2] or text
    lines = (re.sub(r"^\s*(\w+Error: )?", "", line) for line in text.splitlines())
    vague = ("Failed in", "No implementation", "- Resolution")
    fault = next((x for x in lines if x and not x.startswith(vague)), type(error).__name__)
    fault = fault.replace(">>>", "it has no")
    for pattern, meaning in _FAULTS.items():
        if match := re.search(pattern, text):
            fault = match.expand(meaning)
            break
    files = {re.split(r"[/\\]", method.__code__.co_filename)[-1] for method in methods.values()}
    places = re.findall(r"""(?:File "| at )(?:.*[/\\])?([^/\\"\n]+)(?:", line | \()(\d+)""", text)
    place = next((f" ({file}, line {line})" for file, line in places if file in files), "")
    names = " and ".join(method.__name__ for method in methods.values())
    return (
        f"numba cannot compile the {names} of {owner.__name__}{place}: {fault[:160].rstrip('.:')}"
    )
