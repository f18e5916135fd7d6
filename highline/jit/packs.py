"""Packs: a few floats that compiled code treats as one number, in SIMD registers.

LLVM vectorises only an innermost loop. With packs, the loop over many small problems can be the
outermost one, and the code inside it reads as if there were one problem. Packs have the four
operations of arithmetic, with each other and with floats. A pack from a complex array holds half as
many numbers, with each real part before its imaginary part.
"""

import functools
import operator
from typing import Any, ClassVar

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates

from highline.base.arrays import Integers

LANES = 8

_LANE = np.arange(LANES)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_POINTER = _VECTOR.as_pointer()


class _Plain(types.Type):  # type: ignore[misc]
    """A numba type that is one LLVM value."""

    layout: Any


class _Pack(_Plain):
    layout = _VECTOR


class _Matrix(_Plain):
    """The address of some packs, and the number in each row. It is indexed as `matrix[a, b]`."""

    layout = ir.LiteralStructType([_POINTER, cgutils.intp_t])


@extending.register_model(_Pack)
@extending.register_model(_Matrix)
class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Plain) -> None:
        super().__init__(manager, kind, kind.layout)


_PACK, _MATRIX, _INDEX = _Pack("pack"), _Matrix("matrix of packs"), types.UniTuple(types.intp, 2)
_COMPLEX = _Pack("complex pack")


@extending.intrinsic  # type: ignore[untyped-decorator]
def load(_context: Any, array: Any, index: Any) -> Any:
    """The pack that starts at `array.flat[index]`, in a contiguous array."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return _pack_of(array)(array, types.intp), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def store(_context: Any, array: Any, index: Any, pack: Any) -> Any:
    """The opposite of `load`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=8)

    return types.none(array, types.intp, _pack_of(array)), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def total(_context: Any, pack: Any) -> Any:
    """The sum of a pack's numbers, or of their real parts."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        (sums,) = values
        for level in reversed(range(pack == _COMPLEX, LANES.bit_length() - 1)):
            sums = builder.fadd(sums, _shuffled(builder, sums, _LANE ^ 2**level))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return types.float64(pack), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def lane(_context: Any, pack: Any, index: Any) -> Any:
    """One of a pack's floats."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float64(pack, types.intp), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def if_positive(_context: Any, test: Any, pack: Any, otherwise: Any) -> Any:
    """The floats of `pack` where those of `test` are above 0, and elsewhere the others."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", values[0], _VECTOR(None)), *values[1:])

    return pack(test, pack, otherwise), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def root_of_size(_context: Any, pack: Any) -> Any:
    """√|x| for each float x."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        for name in "fabs", "sqrt":
            kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v{LANES}f64"
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            values = [builder.call(function, values)]
        return values[0]

    return _PACK(_PACK), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def matrix_in(_context: Any, array: Any, columns: Any) -> Any:
    """A matrix of packs, in the memory of `array`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first = _address(context, builder, array, values[0], cgutils.intp_t(0))
        return cgutils.make_anonymous_struct(builder, [first, values[1]])

    return _MATRIX(array, types.intp), generate


@extending.intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def local_matrix(_context: Any, size: Any) -> Any:
    """A square matrix of a constant size. It can live in registers, until its function returns."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.ArrayType(_VECTOR, size.literal_value**2))
        first = builder.bitcast(memory, _POINTER)
        return cgutils.make_anonymous_struct(builder, [first, values[0]])

    return _MATRIX(size), generate


def _pack_of(array: Any) -> _Pack:
    return _COMPLEX if array.dtype == types.complex128 else _PACK


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _POINTER)


def _define_indexing(function: Any, signature: Any) -> None:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        (first, columns), (a, b) = (cgutils.unpack_tuple(builder, each, 2) for each in values[:2])
        entry = builder.gep(first, [builder.add(builder.mul(a, columns), b)])
        if function is operator.getitem:
            return builder.load(entry, align=8)
        builder.store(values[2], entry, align=8)
        return None

    def getting(matrix: Any, _index: Any) -> Any:
        return signature if matrix == _MATRIX else None

    def setting(matrix: Any, index: Any, _pack: Any) -> Any:
        return getting(matrix, index)

    extending.type_callable(function)(
        lambda _: getting if function is operator.getitem else setting
    )
    extending.lower_builtin(function, *signature.args)(generate)


def _define_arithmetic(function: Any, instruction: str, pack: _Pack) -> None:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return (_apply_complex if pack == _COMPLEX else _apply)(builder, instruction, *values)

    operands = (pack, pack), (pack, types.float64), (types.float64, pack)

    @templates.infer_global(function)
    class _Typing(templates.AbstractTemplate):  # type: ignore[misc]
        # This puts it before numba's own templates, which are slow to refuse a pack.
        metadata: ClassVar = {"target": "cpu"}

        def generic(self, kinds: Any, _keywords: Any) -> Any:
            return pack(*kinds) if kinds in operands else None

    for kinds in operands:
        extending.lower_builtin(function, *kinds)(generate)


def _apply(builder: Any, instruction: str, *values: Any) -> Any:
    operands = (x if x.type == _VECTOR else _spread(builder, x, 0 * _LANE) for x in values)
    return getattr(builder, instruction)(*operands, flags=["contract"])


def _apply_complex(builder: Any, instruction: str, a: Any, b: Any) -> Any:
    apply, signs = functools.partial(_apply, builder), _VECTOR([1.0, -1.0] * (LANES // 2))
    if instruction in ("fadd", "fsub"):
        a, b = (x if x.type == _VECTOR else _spread(builder, x, _LANE % 2) for x in (a, b))
    elif instruction == "fdiv" and b.type == _VECTOR:
        squares = apply("fmul", b, b)
        norm = apply("fadd", squares, _shuffled(builder, squares, _LANE ^ 1))
        return _apply_complex(builder, "fmul", a, apply("fdiv", apply("fmul", b, signs), norm))
    elif a.type == b.type:
        real, imaginary = _shuffled(builder, a, _LANE & ~1), _shuffled(builder, a, _LANE | 1)
        turned = apply("fmul", _shuffled(builder, b, _LANE ^ 1), signs)  # −i·b
        return apply("fsub", apply("fmul", real, b), apply("fmul", imaginary, turned))
    return apply(instruction, a, b)


def _spread(builder: Any, value: Any, order: Integers) -> Any:
    """`value` in each lane where `order` is 0, and 0 in the others."""
    first = builder.insert_element(_VECTOR(None), value, cgutils.int32_t(0))
    return _shuffled(builder, first, order)


def _shuffled(builder: Any, pack: Any, order: Integers) -> Any:
    return builder.shuffle_vector(pack, pack, ir.VectorType(cgutils.int32_t, LANES)(order.tolist()))


_define_indexing(operator.getitem, _PACK(_MATRIX, _INDEX))
_define_indexing(operator.setitem, types.none(_MATRIX, _INDEX, _PACK))
for _kind in _PACK, _COMPLEX:
    for _name in "add", "iadd", "sub", "isub", "mul":
        _define_arithmetic(getattr(operator, _name), f"f{_name.removeprefix('i')}", _kind)
    _define_arithmetic(operator.truediv, "fdiv", _kind)
