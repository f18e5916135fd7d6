"""Passing a large named tuple by its address.

numba passes a tuple as all of its parts, and an array alone has seven. For a tuple of dozens of
arrays, that triples the time to compile, and costs more than a short function does to run.
"""

from typing import Any

from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate


class Reference(types.Type):  # type: ignore[misc]
    """The address of a named tuple. Only its fields can be read, and a nested tuple is another."""

    def __init__(self, target: Any) -> None:
        self.target, self.instance_class = target, target.instance_class
        super().__init__(f"&{target.instance_class.__name__}")

    @property
    def key(self) -> Any:
        return self.target

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return "Reference", (self.target,)


extending.register_model(Reference)(extending.models.OpaqueModel)


@extending.intrinsic  # type: ignore[untyped-decorator]
def by_reference(_context: Any, value: Any) -> Any:
    """In a kernel, a stand-in for a named tuple. It is valid until that kernel returns."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, values[0]), cgutils.voidptr_t)

    return Reference(value)(value), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def reference_at(_context: Any, kind: Any, pointer: Any) -> Any:
    """In a plug-in, a stand-in for the named tuple of the numba type `kind` at `pointer`."""
    return Reference(kind.instance_type)(kind, pointer), lambda *arguments: arguments[-1][1]


@extending.infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:
        field = dict(zip(kind.target.fields, kind.target, strict=True)).get(name)
        return Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@extending.lower_getattr_generic(Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, kind: Reference, address: Any, name: str) -> Any:
    index = kind.target.fields.index(name)
    whole = builder.bitcast(address, context.get_value_type(kind.target).as_pointer())
    field = cgutils.gep_inbounds(builder, whole, 0, index)
    if isinstance(kind.target[index], types.BaseNamedTuple):
        return builder.bitcast(field, cgutils.voidptr_t)
    return builder.load(field)
