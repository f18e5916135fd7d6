"""Packs: a few floats that compiled code treats as one number, in SIMD registers.

LLVM vectorises only an innermost loop. With packs, the loop over many small problems can be the
outermost one, and the code inside it reads as if there were one problem. Packs have the four
operations of arithmetic, with each other and with floats.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 8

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


@extending.intrinsic  # type: ignore[untyped-decorator]
def load(_context: Any, array: Any, index: Any) -> Any:
    """The pack that starts at `array.flat[index]`, in a contiguous array of floats."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return _PACK(array, types.intp), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def store(_context: Any, array: Any, index: Any, pack: Any) -> Any:
    """The opposite of `load`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=8)

    return types.none(array, types.intp, _PACK), generate


@extending.intrinsic  # type: ignore[untyped-decorator]
def total(_context: Any, pack: Any) -> Any:
    """The sum of a pack's numbers."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        (sums,), lanes = values, ir.VectorType(cgutils.int32_t, LANES)
        for level in reversed(range(LANES.bit_length() - 1)):
            partners = lanes([lane ^ 2**level for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return types.float64(_PACK), generate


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


def _define_arithmetic(function: Any, instruction: str) -> None:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        operands = (_in_every_lane(builder, value) for value in values)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    operands = (_PACK, _PACK), (_PACK, types.float64), (types.float64, _PACK)
    extending.type_callable(function)(lambda _: lambda a, b: _PACK if (a, b) in operands else None)
    for kinds in operands:
        extending.lower_builtin(function, *kinds)(generate)


def _in_every_lane(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


_define_indexing(operator.getitem, _PACK(_MATRIX, _INDEX))
_define_indexing(operator.setitem, types.none(_MATRIX, _INDEX, _PACK))
_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.iadd, "fadd")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.isub, "fsub")
_define_arithmetic(operator.truediv, "fdiv")
