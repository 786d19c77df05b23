"""Arithmetic on integers and logicals, which the specification has on scalars only.

It is done in float32 where that is provably exact, from the bounds of every integer tensor.
"""

from collections.abc import Callable
from itertools import product
from math import prod
from typing import Any

import numpy as np

from nnefkit.conversion.common import expanded, padded_by_index
from nnefkit.conversion.converter import rule
from nnefkit.conversion.khronos.general import EXACT, LACKS, Bounds, ToKhronos
from nnefkit.nnef.facts import BOOL, FLOAT32, DType, Fact, convert
from nnefkit.nnef.graph import map_operands
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.declaration import Primitive
from nnefkit.registry.standard.activations import Clamp
from nnefkit.registry.standard.binary import (
    ADD,
    AND,
    DIV,
    EQ,
    GT,
    LT,
    MAX,
    MIN,
    MUL,
    NE,
    OR,
    POW,
    SUB,
    Binary,
    Comparison,
    Logic,
    Select,
)
from nnefkit.registry.standard.convolution import Filtering
from nnefkit.registry.standard.joining import Concat, Join
from nnefkit.registry.standard.pooling import Pool
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import (
    IndexReduction,
    LogicalReduction,
    Reduction,
    SumReduce,
)
from nnefkit.registry.standard.sampling import MaxPool
from nnefkit.registry.standard.slicing import Pad
from nnefkit.registry.standard.unary import FLOOR, NOT
from nnefkit.registry.tract_core.elementwise import BITAND, BITNOT, BITOR, BITXOR, SHL, SHR, XOR
from nnefkit.registry.tract_core.types import TypedCast, datum_type_name

_SCALARS_ONLY = "in Khronos's NNEF {op} takes scalars only"


def _range_of(dtype: DType) -> Bounds:
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def bounds_of(g: ToKhronos, tensor: Tensor) -> Bounds:
    if tensor not in g.bounds and (items := g.content(tensor)) is not None and items.size:
        g.bounds[tensor] = int(items.min()), int(items.max())
    return g.bounds.get(tensor) or _range_of(tensor.fact.dtype)


def _is_exact(bounds: Bounds) -> bool:
    return max(map(abs, bounds)) < EXACT


def _fits(bounds: Bounds, dtype: DType) -> bool:
    lowest, highest = _range_of(dtype)
    return lowest <= bounds[0] and bounds[1] <= highest


def require_exact(g: ToKhronos, *bounds: Bounds) -> None:
    if not all(map(_is_exact, bounds)):
        raise g.refusal(
            "the specification has no arithmetic on integers, and these may pass 2^24, "
            "where float32 is not exact"
        )


def as_scalars(g: ToKhronos, tensor: Tensor) -> Tensor:
    """A tensor in float32, which must hold its items exactly."""
    if tensor.fact.dtype.kind != "f":
        require_exact(g, bounds_of(g, tensor))
    return emit.cast(g, tensor, FLOAT32)


def as_integers(g: ToKhronos, real: Tensor, dtype: DType, bounds: Bounds) -> Tensor:
    """Scalars within the bounds, cut toward zero, and wrapped around as the type would."""
    if dtype != BOOL and not _fits(bounds, dtype):
        lowest, highest = _range_of(dtype)
        require_exact(g, bounds, (bounds[0] - lowest, bounds[1] - lowest), (lowest, highest))
        period = float(highest - lowest + 1)
        turns = g.apply(FLOOR, g.apply(DIV, g.apply(SUB, real, float(lowest)), period))
        real, bounds = g.apply(SUB, real, g.apply(MUL, turns, period)), (lowest, highest)
    result = g.keep(TypedCast(to=datum_type_name(Fact(dtype, ()))), [real]).output
    g.bounds[result] = bounds
    return result


def saturated(g: ToKhronos, real: Tensor, dtype: DType) -> Tensor:
    """Scalars cut toward zero, and limited to an integer type's range."""
    bounds = _range_of(dtype)
    return as_integers(g, g.apply(Clamp(), real, *map(float, bounds)), dtype, bounds)


@rule("note-bounds", Operation)
def note_bounds(g: ToKhronos, op: Operation, *operands: Any) -> None:
    inputs = g.node.inputs
    for result in [tensor for tensor in g.node.outputs if tensor.fact.dtype.kind in "iu"]:
        if isinstance(op, IndexReduction):
            g.bounds[result] = 0, prod(g.fixed([inputs[0].fact.shape[a] for a in op.axes])) - 1
        elif isinstance(op, Pool):
            g.bounds[result] = 0, prod(op.size) - 1
        elif isinstance(op, Select | Join):
            each = [bounds_of(g, tensor) for tensor in inputs[isinstance(op, Select) :]]
            g.bounds[result] = min(low for low, _ in each), max(high for _, high in each)
        elif op.moves_data or isinstance(op, TypedCast) and inputs[0].fact.dtype.kind != "f":
            g.bounds[result] = bounds_of(g, inputs[0])


@rule("narrowing-cast", TypedCast, purpose=LACKS)
def narrowing_cast(g: ToKhronos, op: TypedCast, input: Tensor) -> Tensor | None:
    dtype = g.node.output.fact.dtype
    if dtype.kind not in "iu" or dtype.kind == "i" and dtype.itemsize >= 4:
        return None
    if input.fact.dtype.kind != "f":
        bounds = bounds_of(g, input)
        return None if _fits(bounds, dtype) else as_integers(g, as_scalars(g, input), dtype, bounds)
    return saturated(g, g.apply(Select(), g.apply(EQ, input, input), input, 0.0), dtype)


@rule("integer-pad", Pad, purpose=_SCALARS_ONLY)
def pad(g: ToKhronos, op: Pad, input: Tensor) -> Tensor | None:
    dtype = input.fact.dtype
    if dtype.kind == "f":
        return None
    if op.border != "constant":
        return padded_by_index(g, op, input)
    value = g.constant(convert(np.array(op.value), dtype))
    for axis, amounts in enumerate(map(g.fixed, op.padding)):
        before, after = (
            [emit.broadcast_to(g, value, input.fact.with_extent(axis, amount).shape)]
            if amount > 0
            else []
            for amount in amounts
        )
        input = g.apply(Concat(axis=axis), [*before, input, *after]) if before + after else input
        end = input.fact.shape[axis] + min(amounts[1], 0)
        input = emit.strided_slice(g, input, axis, max(-amounts[0], 0), end)
    return input


@rule(
    "integer-logic", Logic, LogicalReduction, purpose="{op} takes logicals only in Khronos's NNEF"
)
def logic(g: ToKhronos, op: Operation, *operands: Tensor) -> Tensor | None:
    if operands[0].fact.dtype == BOOL:
        return None
    result = g.apply(op, *(emit.cast(g, tensor, BOOL) for tensor in operands))
    return emit.cast(g, result, g.node.output.fact.dtype)


@rule("xor", XOR.name, purpose=LACKS)
def xor(g: ToKhronos, op: Operation, x: Tensor, y: Tensor) -> Tensor:
    return g.apply(Select(), x, g.apply(NOT, y), y)


@rule("bitnot", BITNOT.name, purpose=LACKS)
def bitnot(g: ToKhronos, op: Operation, x: Tensor) -> Tensor:
    dtype = x.fact.dtype
    return g.apply(NOT, x) if dtype == BOOL else g.apply(SUB, g.constant(~dtype.type(0)), x)


@rule("bitwise", BITAND.name, BITOR.name, BITXOR.name, purpose=LACKS)
def bitwise(g: ToKhronos, op: Operation, x: Tensor, y: Tensor) -> Tensor:
    combine, dtype = {BITAND.name: AND, BITOR.name: OR, BITXOR.name: XOR}[op.name], x.fact.dtype
    if dtype == BOOL:
        return g.apply(combine, x, y)
    x_real, y_real = as_scalars(g, x), as_scalars(g, y)
    count = max(abs(bound) for tensor in (x, y) for bound in bounds_of(g, tensor)).bit_length()
    last, powers = g.node.output.fact.rank, 2.0 ** np.arange(count + 1)

    def bits(real: Tensor) -> Tensor:
        shifted = g.apply(FLOOR, g.apply(DIV, real, g.along(powers, last)))
        return g.apply(NE, shifted, g.apply(MUL, g.apply(FLOOR, g.apply(MUL, shifted, 0.5)), 2.0))

    # The last bit is the sign, and counts negatively.
    values = g.along([*powers[:-1], -powers[-1]], last)
    terms = g.apply(Select(), g.apply(combine, bits(x_real), bits(y_real)), values, 0.0)
    total = emit.squeeze(g, g.apply(SumReduce(axes=(last,)), terms), last)
    lowest, highest = _range_of(dtype)
    return as_integers(g, total, dtype, (max(-(2**count), lowest), min(2**count - 1, highest)))


@rule("shift", SHL.name, SHR.name, purpose=LACKS)
def shift(g: ToKhronos, op: Operation, x: Tensor, y: Tensor) -> Tensor:
    (low, high), (least, most) = bounds_of(g, x), bounds_of(g, y)
    if least < 0:
        raise g.refusal("the shift may be negative")
    most = min(most, 8 * x.fact.dtype.itemsize)
    power = g.apply(POW, 2.0, g.apply(MIN, emit.cast(g, y, FLOAT32), float(most)))
    if op.name == SHR.name:
        real, bounds = g.apply(FLOOR, g.apply(DIV, as_scalars(g, x), power)), (low, high)
    else:
        real, bounds = g.apply(MUL, as_scalars(g, x), power), (low << most, high << most)
        require_exact(g, bounds)
    return as_integers(g, real, x.fact.dtype, (min(bounds[0], 0), max(bounds[1], 0)))


@rule("integer-comparison", Comparison, MIN.name, MAX.name, purpose=_SCALARS_ONLY)
def comparison(g: ToKhronos, op: Binary, x: Tensor, y: Tensor) -> Tensor | None:
    """Rounding keeps the order, so one exact side is enough."""
    if x.fact.dtype.kind == "f":
        return None
    if not _is_exact(bounds_of(g, x)):
        require_exact(g, bounds_of(g, y))
    if isinstance(op, Comparison):
        return g.apply(op, emit.cast(g, x, FLOAT32), emit.cast(g, y, FLOAT32))
    result = g.apply(Select(), g.apply(LT if op.name == MIN.name else GT, x, y), x, y)
    choose = min if op.name == MIN.name else max
    low, high = map(choose, bounds_of(g, x), bounds_of(g, y))
    g.bounds[result] = low, high
    return result


def _at_corners(function: Callable[..., int]) -> Callable[..., Bounds]:
    def bounds(*operands: Bounds) -> Bounds:
        values = [function(*corner) for corner in product(*operands)]
        return min(values), max(values)

    return bounds


def _magnitude(bounds: Bounds) -> int:
    return max(map(abs, bounds))


_products = _at_corners(lambda a, b: a * b)
_ELEMENTWISE: dict[str, Callable[..., Bounds]] = {
    ADD.name: _at_corners(lambda a, b: a + b),
    SUB.name: _at_corners(lambda a, b: a - b),
    MUL.name: _products,
    DIV.name: lambda a, b: (-_magnitude(a) if min(a[0], b[0]) < 0 else 0, _magnitude(a)),
    "neg": _at_corners(lambda a: -a),
    "abs": lambda a: (0, _magnitude(a)),
    **dict.fromkeys(("sqr", "square"), lambda a: (0, _magnitude(a) ** 2)),
}


def _result_bounds(g: ToKhronos, op: Operation, inputs: list[Tensor]) -> Bounds | None:
    """Bounds that hold for every partial result too."""
    each, shape = [bounds_of(g, tensor) for tensor in inputs], g.fixed(inputs[0].fact.shape)
    if op.name in _ELEMENTWISE:
        return _ELEMENTWISE[op.name](*each)
    if isinstance(op, SumReduce):
        return _products(each[0], (1, prod(shape[axis] for axis in op.axes)))
    if isinstance(op, MatMul):
        return _products(_products(*each), (1, shape[-2 if op.transposeA else -1]))
    if isinstance(op, Filtering):
        terms = prod(g.fixed(inputs[1].fact.shape[2:])) * shape[1]
        return _ELEMENTWISE[ADD.name](_products(_products(*each[:2]), (0, terms)), each[2])
    if isinstance(op, MaxPool):
        return _range_of(inputs[0].fact.dtype)
    return each[0] if isinstance(op, Reduction) else None


@rule("integer-arithmetic", Primitive, purpose=_SCALARS_ONLY)
def arithmetic(g: ToKhronos, op: Primitive, *operands: Any) -> Any:
    inputs, dtype = g.node.inputs, g.node.output.fact.dtype
    if not inputs or inputs[0].fact.dtype.kind == "f" or not g.is_standard(op):
        return None
    if "tensor<scalar>" not in str(op.signature.operands[0].type):
        return None
    if op.name in ("floor", "ceil", "round"):
        return inputs[0]
    if op.name == "sign":
        signs = g.apply(op, emit.cast(g, inputs[0], FLOAT32))
        return as_integers(g, signs, dtype, (max(_range_of(dtype)[0], -1), 1))
    if isinstance(op, IndexReduction):
        return g.apply(op, as_scalars(g, inputs[0]))
    if (bounds := _result_bounds(g, op, inputs)) is None:
        if results := expanded(g, op, *operands):
            return results
        raise g.refusal("the specification has it for scalars only")
    require_exact(g, bounds)
    real = g.apply(op, *map_operands(lambda tensor: as_scalars(g, tensor), operands))
    if isinstance(op, MaxPool):  # a window of padding alone gives the type's lowest value
        real = g.apply(MAX, real, float(bounds[0]))
    return as_integers(g, real, dtype, bounds)


RULES = [narrowing_cast, pad, logic, xor, bitnot, bitwise, shift, comparison, arithmetic]
