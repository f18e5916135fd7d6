"""Matrix products in kernels. numba's own `np.dot` needs the reference counting that they skip."""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils

from highline.base.arrays import Array
from highline.jit.decorators import jit

_AS_IT_IS, _TRANSPOSED = np.uint8(ord("N")), np.uint8(ord("T"))


class Gemm(NamedTuple):
    """The routine of `scipy.linalg.cython_blas` for one type of float. It is for this process."""

    address: int
    one: Any
    zero: Any


def gemm_for(kind: np.dtype[Any]) -> Gemm:
    name = {4: "sgemm", 8: "dgemm"}[kind.itemsize]
    address = extending.get_cython_function_address("scipy.linalg.cython_blas", name)
    return Gemm(address, kind.type(1), kind.type(0))


@jit
def multiply(gemm: Gemm, a: Array, b: Array, transposed: bool, out: Array) -> None:
    """Write a·b, or a·bᵀ. BLAS sees each C-ordered array as its transpose, so they swap places."""
    m, n, k = np.int32(len(a)), np.int32(out.shape[1]), np.int32(a.shape[1])
    how, stride = (_TRANSPOSED, k) if transposed else (_AS_IT_IS, n)
    _call(gemm.address, (how, _AS_IT_IS, n, m, k, gemm.one, b, stride, a, k, gemm.zero, out, n))


@extending.intrinsic  # type: ignore[untyped-decorator]
def _call(_context: Any, address: Any, arguments: Any) -> Any:
    """Call a routine that takes all its `arguments` by reference, as in Fortran."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        pointers = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, numba.types.Array)
            else cgutils.alloca_once_value(builder, value)
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        ]
        routine = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], routine.as_pointer()), pointers)

    return numba.types.none(numba.intp, arguments), generate
