"""Numbers by name: how compiled code sees `self`, `now`, `memory` and the like.

A view is a pointer to float64 values, whose type knows their names. Unlike a named tuple it cannot
be indexed or unpacked, so the names that a function mentions are all that it can read.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate


class View(types.Type):  # type: ignore[misc]
    """The numba type of a view. Errors call it `name`, and the `whole` fields read as integers."""

    def __init__(
        self, name: str, fields: Iterable[str], whole: Iterable[str] = (), writable: bool = False
    ) -> None:
        self.fields, self.whole, self.writable = tuple(fields), tuple(whole), writable
        super().__init__(name)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.name, self.fields, self.whole, self.writable

    @property
    def mangling_args(self) -> tuple[str, tuple[str, ...]]:
        # Cached machine code is linked by name, so two layouts may not share one.
        return self.name, (*self.fields, *self.whole)

    def with_members(
        self,
        constants: Mapping[str, object],
        methods: Mapping[str, Callable[..., Any]],
        options: Mapping[str, object],
    ) -> Any:
        """This view, with attributes that are fixed at compile time, and with methods."""
        if not (constants or methods):
            return self
        kind = type("Owner", (View,), {})  # numba attaches members to a class of types.
        extending.register_model(kind)(extending.models.OpaqueModel)
        for name, value in constants.items():
            extending.overload_attribute(kind, name, jit_options=options)(_always(_getter(value)))
        for name, method in methods.items():
            extending.overload_method(kind, name, jit_options=options)(_always(method))
        return kind(*self.key)


def _always(implementation: Callable[..., Any]) -> Any:
    """An overload that has one implementation, whatever the types."""
    overload: Any = lambda *_, **__: implementation  # noqa: E731
    overload.__signature__ = inspect.signature(implementation)
    return overload


def _getter(value: object) -> Callable[[Any], object]:
    return lambda _: value


extending.register_model(View)(extending.models.OpaqueModel)


@extending.intrinsic  # type: ignore[untyped-decorator]
def view(_context: Any, kind: Any, pointer: Any) -> Any:
    """In compiled code, the view of the type `kind` on the values at `pointer`."""
    return kind.instance_type(kind, pointer), lambda _context, _builder, _types, values: values[1]


@extending.infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = View

    def generic_resolve(self, kind: View, name: str) -> Any:
        if name not in kind.fields:
            return None
        return types.int64 if name in kind.whole else types.float64


def _address(builder: Any, kind: View, pointer: Any, name: str) -> Any:
    values = builder.bitcast(pointer, ir.DoubleType().as_pointer())
    return builder.gep(values, [ir.IntType(32)(kind.fields.index(name))])


@extending.lower_getattr_generic(View)  # type: ignore[untyped-decorator]
def _load(_context: Any, builder: Any, kind: View, pointer: Any, name: str) -> Any:
    value = builder.load(_address(builder, kind, pointer, name))
    return builder.fptosi(value, ir.IntType(64)) if name in kind.whole else value


@extending.lower_setattr_generic(View)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind, given = signature.args
    if not kind.writable:
        raise TypingError(f"{kind.name}.{name} is read-only")
    number = context.cast(builder, values[1], given, types.float64)
    builder.store(number, _address(builder, kind, values[0], name))
