"""Element-wise arithmetic, comparisons and logic."""

from collections.abc import Callable
from math import log

import numpy as np

from nnefkit.nnef.facts import BOOL, INT64, Fact
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, AND, DIV, EQ, GE, LT, MUL, NE, POW, SUB, Select
from nnefkit.registry.standard.unary import ABS, CEIL, FLOOR, LOG, NOT, RCP, ROUND, SIGN, SQR, SQRT
from nnefkit.registry.tract_core.elementwise import (
    BITAND,
    BITNOT,
    BITOR,
    BITXOR,
    ERF,
    ROUND_EVEN,
    SHL,
    SHR,
    XOR,
    IsInf,
    IsNan,
)

_SAME_NAME = (
    "neg abs sign floor ceil exp log sqrt tanh sigmoid not sin cos tan sinh cosh asin acos atan "
    "asinh acosh atanh add sub mul div pow min max"
)
_OPERATORS = {name: name.title() for name in _SAME_NAME.split()} | {
    "rcp": "Reciprocal",
    "recip": "Reciprocal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
    Select.name: "Where",
    ERF.name: "Erf",
    ROUND_EVEN.name: "Round",
    IsNan.name: "IsNaN",
}
_FORMULAS: dict[str, Callable[[ToOnnx, Tensor], Tensor]] = {
    "sqr": lambda g, x: g.apply(MUL, x, x),
    "square": lambda g, x: g.apply(MUL, x, x),
    "rsqr": lambda g, x: g.apply(RCP, g.apply(SQR, x)),
    "rsqrt": lambda g, x: g.apply(RCP, g.apply(SQRT, x)),
}
_LOGIC = {"and": "And", "or": "Or", XOR.name: "Xor"}
_BITWISE = {BITAND.name: "And", BITOR.name: "Or", BITXOR.name: "Xor", BITNOT.name: "Not"}
_NEUTRAL = {ADD.name: 0, SUB.name: 0, MUL.name: 1, DIV.name: 1}


@lowering(*_NEUTRAL)
def idle(g: ToOnnx, op: Operation, x: Tensor, y: Tensor) -> Tensor | None:
    """Such as the bias that a `linear` leaves out."""
    return x if g.scalar(y) == _NEUTRAL[op.name] and x.fact.rank >= y.fact.rank else None


@lowering(FLOOR.name, CEIL.name, ROUND.name)
def whole(g: ToOnnx, op: Operation, x: Tensor) -> Tensor | None:
    return None if x.fact.dtype.kind == "f" else x


@lowering(POW.name)
def integer_power(g: ToOnnx, op: Operation, x: Tensor, y: Tensor) -> Tensor | None:
    """By squaring where the exponent is known: a runtime's Pow goes through floats."""
    if x.fact.dtype.kind == "f":
        return None
    exponent, zero = g.scalar(y), g.number(0, x)
    if exponent is None or exponent < 1 or y.fact.rank > x.fact.rank:
        is_unit = g.apply(EQ, g.apply(ABS, x), g.number(1, x))
        is_fraction = g.apply(AND, g.apply(LT, y, zero), g.apply(NOT, is_unit))
        return g.apply(Select(), is_fraction, zero, g.onnx("Pow", *g.aligned(x, g.apply(ABS, y))))
    result = x
    for bit in f"{exponent:b}"[1:]:
        result = g.apply(MUL, result, result)
        result = g.apply(MUL, result, x) if bit == "1" else result
    return result


@lowering(*_OPERATORS)
def direct(g: ToOnnx, op: Operation, *operands: Tensor) -> Tensor:
    return g.onnx(_OPERATORS[op.name], *g.aligned(*operands))


@lowering(*_FORMULAS)
def formula(g: ToOnnx, op: Operation, x: Tensor) -> Tensor:
    return _FORMULAS[op.name](g, x)


@lowering("log2")
def log2(g: ToOnnx, op: Operation, x: Tensor) -> Tensor:
    """In float64, so that a power of two gives a whole number once it is rounded back."""
    wide = emit.cast(g, x, np.dtype(np.float64))
    return emit.cast(g, g.apply(DIV, g.apply(LOG, wide), g.number(log(2), wide)), x.fact.dtype)


@lowering(NE.name)
def unequal(g: ToOnnx, op: Operation, x: Tensor, y: Tensor) -> Tensor:
    return g.apply(NOT, g.apply(EQ, x, y))


@lowering(ROUND.name)
def round_away(g: ToOnnx, op: Operation, x: Tensor) -> Tensor:
    """ONNX rounds halves to even."""
    even, half = g.apply(ROUND_EVEN, x), g.number(0.5, x)
    is_half = g.apply(EQ, g.apply(ABS, g.apply(SUB, x, even)), half)
    return g.apply(Select(), is_half, g.apply(ADD, x, g.apply(MUL, g.apply(SIGN, x), half)), even)


@lowering(IsInf)
def is_inf(g: ToOnnx, op: IsInf, x: Tensor) -> Tensor:
    signs = {"detect_positive": op.detect_positive, "detect_negative": op.detect_negative}
    return g.onnx_all("IsInf", [x], [g.node.output.fact], **signs)[0]


@lowering(*_LOGIC)
def logic(g: ToOnnx, op: Operation, x: Tensor, y: Tensor) -> Tensor:
    fact, flags = g.node.output.fact, g.aligned(emit.cast(g, x, BOOL), emit.cast(g, y, BOOL))
    return emit.cast(g, g.onnx(_LOGIC[op.name], *flags, like=Fact(BOOL, fact.shape)), fact.dtype)


@lowering(*_BITWISE)
def bitwise(g: ToOnnx, op: Operation, *operands: Tensor) -> Tensor:
    prefix = "" if operands[0].fact.dtype == BOOL else "Bitwise"
    return g.onnx(prefix + _BITWISE[op.name], *g.aligned(*operands))


@lowering(SHL.name, SHR.name)
def shift(g: ToOnnx, op: Operation, x: Tensor, y: Tensor) -> Tensor:
    """ONNX shifts unsigned items only, and by fewer bits than they have."""
    fact, unsigned = g.node.output.fact, np.dtype(np.uint64)
    keeps_sign = op is SHR and fact.dtype.kind == "i"
    if keeps_sign:  # flipping a negative number before and after shifts ones in
        flips = g.apply(
            MUL, emit.cast(g, g.apply(LT, x, g.number(0, x)), fact.dtype), g.number(-1, x)
        )
        x = g.apply(BITXOR, x, flips)
    bits, count = (emit.cast(g, tensor, unsigned) for tensor in (x, y))
    direction, like = "LEFT" if op is SHL else "RIGHT", Fact(unsigned, fact.shape)
    shifted = g.onnx("BitShift", *g.aligned(bits, count), like=like, direction=direction)
    is_gone = g.apply(GE, count, g.number(8 * INT64.itemsize, count))
    result = emit.cast(g, g.apply(Select(), is_gone, g.number(0, bits), shifted), fact.dtype)
    return g.apply(BITXOR, result, flips) if keeps_sign else result


RULES = [
    *(idle, whole, integer_power, direct, formula, log2, unequal, round_away, is_inf),
    *(logic, bitwise, shift),
]
