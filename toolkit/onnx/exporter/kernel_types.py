"""The item types for which runtimes commonly have a kernel, where ONNX allows more or fewer."""

import numpy as np

from nnefkit.nnef.facts import FLOAT32, INT32, INT64, DType

_TABLE = {
    "f4": "Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Erf Gelu LeakyRelu PRelu Elu Selu "
    "Softplus HardSigmoid",
    "f4 f8 i4 i8": "Pow ReduceSum ReduceMean ReduceProd CumSum MatMul Einsum Trilu",
    "f4 f8 i1 i2 i4 i8": "Neg",
    "f4 f8 i1 i4 i8 u1": "ReduceMax ReduceMin ArgMax ArgMin TopK",
    "f4 f8 i1 i4 i8 u1 u4 u8": "Min Max Clip Pad",
    "f4 f8 i1 i2 i4 i8 u1 u2 u4 u8": "Less LessOrEqual Greater GreaterOrEqual",
    "f4 f8 i4 i8 u1 U": "Where",
}
_KERNELS = {
    op_type: {np.dtype(code) for code in ("f2", *codes.split())}
    for codes, op_types in _TABLE.items()
    for op_type in op_types.split()
}
COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def kernel_type(op_type: str, dtype: DType) -> DType:
    """The type in which an operator computes on such items."""
    if op_type not in _KERNELS or dtype in _KERNELS[op_type] or dtype.kind == "U":
        return dtype
    if dtype.kind == "f":
        return FLOAT32
    return INT32 if dtype.itemsize < INT32.itemsize else INT64
