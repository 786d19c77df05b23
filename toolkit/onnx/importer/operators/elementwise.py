"""Arithmetic, comparisons, logic and casts."""

import operator
from functools import partial, reduce

from nnefkit.nnef import dims
from nnefkit.nnef.facts import BOOL, FLOAT64, INT32, INT64, DType
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer import fragments
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.reading import dtype_of
from nnefkit.onnx.importer.rule import OnnxNode, OnnxValue, Rule, Rules, unsupported
from nnefkit.onnx.importer.shape_arithmetic import as_integers, is_symbolic, on_items, quotient
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import (
    ADD,
    AND,
    DIV,
    GT,
    LT,
    MAX,
    MIN,
    MUL,
    NE,
    OR,
    POW,
    SUB,
    Select,
)
from nnefkit.registry.standard.unary import ABS, SQR

RULES = Rules()

_SAME_OPERATION = {
    **{name: name.lower() for name in ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Sign")},
    **{name: name.lower() for name in ("Sqrt", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{name: name.lower() for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    **{name: name.lower() for name in ("Not", "Relu", "Sigmoid", "Softplus")},
    "Reciprocal": "recip",
    "Erf": "tract_core_erf",
    "Round": "tract_core_round_even",
    "IsNaN": "tract_core_is_nan",
    "HardSwish": "tract_core_hard_swish",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Xor": "tract_core_xor",
    "BitwiseNot": "tract_core_bitnot",
    "BitwiseAnd": "tract_core_bitand",
    "BitwiseOr": "tract_core_bitor",
    "BitwiseXor": "tract_core_bitxor",
    "Where": "select",
    "Sub": "sub",
}
_VARIADIC = {"Add": ADD, "Sum": ADD, "Mul": MUL, "Max": MAX, "Min": MIN, "And": AND, "Or": OR}
_NEUTRAL = {ADD: 0, MUL: 1, AND: True, OR: False}


def _same_operation(g: FromOnnx, node: OnnxNode, *inputs: Tensor) -> Tensor:
    return g.elementwise(_SAME_OPERATION[node.op_type], *inputs)


def _variadic(g: FromOnnx, node: OnnxNode, *inputs: Tensor) -> Tensor:
    op = _VARIADIC[node.op_type]
    for x, other in (inputs, inputs[::-1]) if len(inputs) == 2 else ():
        value = other.fact.value
        is_single = value is not None and value.size == 1 and value.ndim <= x.fact.rank
        # A bias that happens to be 0 stays, so that the model keeps its weights.
        if is_single and value == _NEUTRAL.get(op) and other not in g.shared.labels:
            return x
    # Of a NaN and a number, NNEF's `min` and `max` give the second, and ONNX's the NaN.
    ordered = sorted(inputs, key=lambda x: not x.fact.constant) if op in (MIN, MAX) else inputs
    return reduce(partial(g.elementwise, op), ordered)


RULES += [Rule(name, f"`{op}`", _same_operation) for name, op in _SAME_OPERATION.items()]
RULES += [Rule(name, f"`{op.name}`", _variadic) for name, op in _VARIADIC.items()]


@RULES.add("Div", "`div`")
def divide(g: FromOnnx, node: OnnxNode, x: Tensor, y: Tensor) -> Tensor:
    if is_symbolic(x) and y.fact.value is not None:
        return on_items(g, partial(quotient, g), x, y)
    return g.elementwise(DIV, x, y)


@RULES.add("Mean", "`add`, `div`")
def mean(g: FromOnnx, node: OnnxNode, *inputs: Tensor) -> Tensor:
    return g.elementwise(DIV, reduce(partial(g.elementwise, ADD), inputs), len(inputs))


@RULES.add("Pow", "`pow`, `sqr`")
def power(g: FromOnnx, node: OnnxNode, x: Tensor, y: Tensor) -> Tensor:
    exponent, dtype = y.fact.value, x.fact.dtype
    if exponent is not None and exponent.size == 1 and y.fact.rank <= x.fact.rank and exponent == 2:
        return g.apply(SQR, x)
    common = FLOAT64 if dtype.kind != "f" and y.fact.dtype != dtype else dtype
    return emit.cast(g, g.elementwise(POW, emit.cast(g, x, common), emit.cast(g, y, common)), dtype)


@RULES.add("Mod", "`div`, `mul`, `sub`; for floats, the fragment `remainder`")
def modulo(g: FromOnnx, node: OnnxNode, x: Tensor, y: Tensor) -> Tensor:
    if is_symbolic(x) and _at_least(y, 1) and not is_symbolic(y) and not node["fmod"]:
        return on_items(g, operator.mod, x, y)
    if x.fact.dtype.kind == "f":
        rest = _float_remainder(g, x, y)
    else:
        rest = g.elementwise(SUB, x, g.elementwise(MUL, divide(g, node, x, y), y))
    if node["fmod"] or x.fact.dtype.kind == "u" or _at_least(x, 0) and _at_least(y, 0):
        return rest
    against = g.elementwise(NE, g.elementwise(LT, rest, 0), g.elementwise(LT, y, 0))
    wraps = g.elementwise(AND, g.elementwise(NE, rest, 0), against)
    return g.elementwise(Select(), wraps, g.elementwise(ADD, rest, y), rest)


def _at_least(x: Tensor, least: int) -> bool:
    value = x.fact.value
    return (
        value is not None
        and value.dtype.kind != "f"
        and all(dims.at_least(item, least) for item in value.ravel().tolist())
    )


def _float_remainder(g: FromOnnx, x: Tensor, y: Tensor) -> Tensor:
    """It has the sign of x. Long division in digits of 26 bits is exact up to quotients of 2^78."""
    rest, divisor = (g.apply(ABS, emit.cast(g, tensor, FLOAT64)) for tensor in (x, y))
    for step in (
        g.elementwise(MUL, divisor, 2.0**52),
        g.elementwise(MUL, divisor, 2.0**26),
        divisor,
    ):
        rest = g.elementwise(fragments.Remainder(), rest, step)
    return g.elementwise(MUL, emit.cast(g, rest, x.fact.dtype), g.elementwise("sign", x))


@RULES.add("Log1p", "the fragment `log1p`")
def log1p(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return emit.cast(g, g.apply(fragments.Log1p(), emit.cast_wide(g, x)), x.fact.dtype)


@RULES.add("Expm1", "the fragment `expm1`")
def expm1(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return emit.cast(g, g.apply(fragments.Expm1(), emit.cast_wide(g, x)), x.fact.dtype)


@RULES.add("BitShift", "`tract_shl`, `tract_shr`")
def bit_shift(g: FromOnnx, node: OnnxNode, x: Tensor, y: Tensor) -> Tensor:
    return g.elementwise(
        node.choice("direction", {"LEFT": "tract_shl", "RIGHT": "tract_shr"}), x, y
    )


@RULES.add("IsInf", "`tract_core_is_inf`")
def is_inf(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    signs = {name: bool(node[name]) for name in ("detect_positive", "detect_negative")}
    return g.apply(g.operation("tract_core_is_inf").changed(**signs), x)


@RULES.add("Clip", "`clamp`, `min`, `max`")
def clip(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
) -> Tensor:
    if node.opset < 11:
        low, high = (g.constant(node[name], x.fact.dtype) for name in ("min", "max"))
    bounds = [bound.fact.value for bound in (low, high) if bound and g.is_constant(bound)]
    if low and high and len(bounds) == 2 and x.fact.dtype.kind == "f" and bounds[0] <= bounds[1]:  # type: ignore[operator]
        return g.elementwise("clamp", x, low, high)
    x = g.elementwise(MAX, low, x) if low else x
    return g.elementwise(MIN, high, x) if high else x


@RULES.add("Cast", "`tract_core_cast`")
def cast(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return _cast(g, x, dtype_of(node["to"]))


@RULES.add("CastLike", "`tract_core_cast`")
def cast_like(g: FromOnnx, node: OnnxNode, x: Tensor, like: Tensor) -> Tensor:
    return _cast(g, x, like.fact.dtype)


def _cast(g: FromOnnx, x: Tensor, dtype: DType) -> Tensor:
    if dtype == BOOL != x.fact.dtype and is_symbolic(x):
        return g.elementwise(NE, x, 0)
    if dtype in (INT32, INT64) and x.fact.value is None and (extents := as_integers(g, x, dtype)):
        return extents
    return emit.cast(g, x, dtype)


@RULES.add("Identity", "nothing")
def identity(g: FromOnnx, node: OnnxNode, x: OnnxValue) -> list[OnnxValue]:
    return [x]


@RULES.add("Dropout", "nothing; not in training mode")
def dropout(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    ratio: Tensor | None = None,
    training: Tensor | None = None,
) -> list[Tensor]:
    if (
        training
        and g.value(training, "'training_mode'")
        and (not ratio or g.value(ratio, "'ratio'"))
    ):
        raise unsupported("it is in training mode")
    kept = g.constant(1, BOOL if node.opset >= 10 else x.fact.dtype)
    return [x, g.broadcast_to(kept, g.shape(x))] if node.wants(1) else [x]


@RULES.add("Binarizer", "`gt`", "ai.onnx.ml")
def binarizer(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    numbers = x if x.fact.dtype.kind == "f" else emit.cast(g, x, FLOAT64)
    return emit.cast(g, g.elementwise(GT, numbers, node["threshold"]), x.fact.dtype)
