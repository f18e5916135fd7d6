"""Compiling an object's methods into plug-ins that cached kernels call by address.

A kernel that took the methods themselves would be compiled again for each class, and could not
be cached. So every plug-in has one C signature, `double f(void*, void*, void*, void*, double)`,
and a small template turns those pointers into the named tuples that the method reads.
"""

import inspect
import re
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba import extending
from numba.core import cgutils

from highline.jit import decorators, fingerprint
from highline.jit.decorators import IS_TESTED, KERNEL_COMPILER, cache_on_disk, copy_function
from highline.jit.members import Members
from highline.jit.references import Reference
from highline.jit.translation import Translator

carray = numba.carray

_SIGNATURE = numba.float64(*[numba.types.voidptr] * 4, numba.float64)
_compiled: dict[str, Any] = {}
_lock = threading.Lock()


@extending.intrinsic  # type: ignore[untyped-decorator]
def call(_context: Any, address: Any, a: Any, b: Any, c: Any, d: Any, x: Any) -> Any:
    """In compiled code, call the plug-in at `address` with four arrays or tuples, and a number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pointer(kind: Any, value: Any) -> Any:
            if isinstance(kind, numba.types.Array):
                return context.make_array(kind)(context, builder, value).data
            return (
                value if isinstance(kind, Reference) else cgutils.alloca_once_value(builder, value)
            )

        pointers = list(map(pointer, signature.args[1:5], values[1:5]))
        kind = ir.FunctionType(ir.DoubleType(), [p.type for p in pointers] + [ir.DoubleType()])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), [*pointers, values[5]])

    return numba.float64(numba.intp, a, b, c, d, numba.float64), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def read(_context: Any, kind: Any, pointer: Any) -> Any:
    """In compiled code, the tuple of the numba type `kind` that lies at `pointer`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(values[1], target))

    return kind.instance_type(kind, pointer), generate


@extending.intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def on_stack(_context: Any, count: Any) -> Any:
    """In compiled code, a pointer to room for a constant number of floats, and at least one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.DoubleType(), max(count.literal_value, 1))
        return builder.bitcast(room, cgutils.voidptr_t)

    return numba.types.voidptr(count), generate


def floats_of(cls: Any) -> Any:
    """The numba type of the named tuple `cls`, where every field is a float."""
    return numba.types.NamedUniTuple(numba.float64, len(cls._fields), cls)


def tuple_class(name: str, fields: Iterable[str]) -> Any:
    """A named tuple for compiled code. Unlike `namedtuple`, it allows a leading underscore."""
    return type(name, (tuple,), {"_fields": tuple(fields)})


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


def compile_plugin(
    template: Callable[..., float],
    members: Members,
    methods: dict[str, Callable[..., Any]],
    **bindings: Any,
) -> int:
    """Compile `template` and return its address, which stays valid while the process lives.

    In the template's globals, each key of `methods` becomes that method, compiled, and SELF the
    type of `members`, whose `settings` the plug-in must be passed. `bindings` are set there too.

    Raises:
        TypeError: numba cannot compile a method. Its own error is the cause.
    """
    decorators.require_compiler()
    layouts = [(repr(value), getattr(value, "fields", None)) for value in bindings.values()]
    # A user's code is compiled afresh in each process, so an edit can never be missed.
    ours = members.owner.__module__.startswith("highline.")
    key = fingerprint.digest(
        template,
        *methods.values(),
        *members.methods.values(),
        *members.constants.values(),
        extra=(layouts, members.numbers, [*members.methods], [*members.constants], ours),
        lasting=ours,
    )
    with _lock:
        if key not in _compiled:
            translator = Translator(key, ours)
            bindings["SELF"] = _type_of_self(members, translator)
            bindings |= {name: translator.compiled(method) for name, method in methods.items()}
            function = copy_function(template, suffix=key, **bindings)
            try:
                _compiled[key] = _c_function(function, cached=ours and IS_TESTED)
            except Exception as error:
                names = " and ".join(method.__name__ for method in methods.values())
                raise TypeError(
                    f"numba cannot compile the {names} of {members.owner.__name__}: {_fault(error)}"
                ) from error
        return int(_compiled[key].address)


def _c_function(function: types.FunctionType, cached: bool) -> Any:
    """numba's public `cfunc` compiles at once, before it could be given our cache."""
    options = {"error_model": "numpy"}
    if not cached:
        return numba.cfunc(_SIGNATURE, pipeline_class=KERNEL_COMPILER, **options)(function)
    from numba.core.ccallback import CFunc

    plugin = CFunc(function, (_SIGNATURE.args, numba.float64), {}, options, KERNEL_COMPILER)
    cache_on_disk(plugin, function)
    plugin.compile()
    return plugin


def _type_of_self(members: Members, translator: Translator) -> Any:
    """A named tuple of the numbers, with the constants and the methods attached to its type."""
    kind: Any = type("Owner", (numba.types.NamedTuple,), {})  # numba attaches them to a class.
    extending.register_model(kind)(extending.models.TupleModel)
    for name, value in members.constants.items():
        getter = _getter(translator.value(value, ()))
        extending.overload_attribute(kind, name, jit_options=translator.options)(_always(getter))
    for name, method in members.methods.items():
        copy = translator.copy(method)
        extending.overload_method(kind, name, jit_options=translator.options)(_always(copy))
    numbers = [numba.int64 if whole else numba.float64 for whole in members.numbers.values()]
    return kind([*numbers, numba.float64], tuple_class("self", [*members.numbers, "__spare"]))


def _always(implementation: Callable[..., Any]) -> Any:
    """An overload that has one implementation, whatever the types."""
    overload: Any = lambda *_, **__: implementation  # noqa: E731
    overload.__signature__ = inspect.signature(implementation)
    return overload


def _getter(value: object) -> Callable[[Any], object]:
    return lambda _: value


def _fault(error: Exception) -> str:
    """The line of numba's page of output that says what is wrong."""
    lines = (line.strip() for line in re.sub(r"\x1b\[\d*m", "", str(error)).splitlines())
    vague = "Failed in", "No implementation", "- Resolution"
    line = next((x for x in lines if x and not x.startswith(vague)), type(error).__name__)
    return f"it does not know {line}" if isinstance(error, KeyError) else line[:160]
