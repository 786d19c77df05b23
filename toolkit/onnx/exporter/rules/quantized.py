"""Operations on quantized codes, rounded exactly as a run rounds them.

QuantizeLinear and the QLinear operators round at other points, and would move some codes by one.
"""

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, FLOAT64, INT32, DType, Fact, aligned
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.onnx.exporter.operators import Operator
from nnefkit.onnx.exporter.rules.casts import saturated
from nnefkit.onnx.exporter.rules.products import as_matmul
from nnefkit.onnx.exporter.rules.windows import geometry, pads_plainly
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, DIV, MUL, SUB
from nnefkit.registry.standard.convolution import Conv
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.tract_core.einsum import Einsum, Subscripts, parse_subscripts
from nnefkit.registry.tract_core.elementwise import BITXOR, ROUND_EVEN
from nnefkit.registry.tract_core.quantized import QuantizedConv, QuantizedEinsum, rescaling_factor
from nnefkit.registry.tract_core.types import QuantizedCast

UINT8 = np.dtype(np.uint8)
_MOST_INT32_TERMS = 2**31 // 255**2


def _step(g: ToOnnx, op: Operation, x: Tensor, number: float) -> Tensor:
    return g.apply(op, x, g.number(number, x))


@lowering(QuantizedCast)
def quantized_cast(g: ToOnnx, op: QuantizedCast, input: Tensor) -> Tensor:
    source, target, dtype = op.source, op.target.quantization, op.target.dtype
    if source and target and input.fact.dtype == dtype and dtype.itemsize == 1:
        centred = _step(g, SUB, emit.cast(g, input, FLOAT32), source.zero_point)
        steps = _step(g, MUL, centred, float(np.float32(source.scale) / np.float32(target.scale)))
        return emit.cast(g, _step(g, ADD, g.apply(ROUND_EVEN, steps), target.zero_point), dtype)
    if source and (target or dtype.kind == "f"):
        codes = emit.cast(g, input, FLOAT64 if dtype == FLOAT64 else FLOAT32)
        input = _step(g, MUL, _step(g, SUB, codes, source.zero_point), source.scale)
    if target and input.fact.dtype.kind == "f":
        steps = _step(g, DIV, emit.cast(g, input, FLOAT32), target.scale)
        input = g.apply(ROUND_EVEN, _step(g, ADD, steps, target.zero_point))
    if input.fact.dtype.kind != "f" and not np.can_cast(input.fact.dtype, dtype):
        input = emit.cast(g, input, FLOAT64)  # from where a cast saturates
    return emit.cast(g, input, dtype)


def _centred(g: ToOnnx, codes: Tensor, zero_point: Tensor, dtype: DType = FLOAT64) -> Tensor:
    return g.apply(SUB, emit.cast(g, codes, dtype), emit.cast(g, zero_point, dtype))


def _rescaled(g: ToOnnx, total: Tensor, bias: Tensor, *parameters: Tensor) -> Tensor:
    a_scale, b_scale, c0, c_scale = parameters
    a, b, c = (emit.cast(g, scale, FLOAT32) for scale in (a_scale, b_scale, c_scale))
    known = [items for items in map(g.content, (a, b, c)) if items is not None]
    if len(known) == 3:
        items = rescaling_factor(*aligned(*known))
        factor = g.constant(items, items.dtype)
    else:
        factor = emit.cast(g, g.apply(DIV, g.apply(MUL, a, b), c), FLOAT64)
    is_idle = (g.scalar(bias), g.scalar(factor), g.scalar(c0)) == (0, 1, 0)
    if is_idle and total.fact.dtype == g.node.output.fact.dtype:
        return total
    total = g.apply(ADD, emit.cast(g, total, FLOAT64), emit.cast(g, bias, FLOAT64))
    product = g.apply(MUL, emit.cast(g, total, factor.fact.dtype), factor)
    steps = emit.cast(g, g.apply(ROUND_EVEN, product), FLOAT64)
    return saturated(g, g.apply(ADD, steps, emit.cast(g, c0, FLOAT64)), g.node.output.fact.dtype)


def _as_unsigned(g: ToOnnx, codes: Tensor, zero_point: Tensor) -> tuple[Tensor, Tensor] | None:
    """Bytes and their one zero point, moved to uint8: some processors saturate mixed products."""
    dtype, points, source = codes.fact.dtype, g.content(zero_point), g.producers.get(zero_point)
    if dtype.itemsize != 1:
        return None
    if points is not None and len(values := np.unique(points)) == 1:
        bounds, point = np.iinfo(dtype), values.item()
        if point in range(bounds.min, bounds.max + 1):
            zero_point = g.constant(point, dtype)
    elif source and isinstance(source.op, Operator) and source.op.op_type == "Cast":
        is_widened = np.can_cast(dtype, zero_point.fact.dtype)
        zero_point = source.inputs[0] if is_widened else zero_point
    if zero_point.fact.dtype != dtype or dims.volume(zero_point.fact.shape) != 1:
        return None

    def unsigned(items: Tensor) -> Tensor:
        """Flipping the top bit adds 128."""
        if dtype == UINT8:
            return items
        return g.apply(BITXOR, emit.cast(g, items, UINT8), g.constant(128, UINT8))

    return unsigned(codes), unsigned(g.reshape(zero_point, ()))


@lowering(QuantizedConv)
def quantized_conv(
    g: ToOnnx, op: QuantizedConv, input: Tensor, filter: Tensor, *others: Tensor
) -> Tensor:
    bias, a0, a_scale, b0, b_scale, c0, c_scale = (
        g.reshape(tensor, (1, dims.volume(tensor.fact.shape))) for tensor in others
    )
    windows, depth = op.windows(input.fact, filter.fact), dims.volume(filter.fact.shape[1:])
    is_plain = op.border == "constant" and pads_plainly(windows) and len(windows) > 2
    x, w = _as_unsigned(g, input, others[3]), _as_unsigned(g, filter, others[1])
    if x and w and is_plain and dims.at_least(_MOST_INT32_TERMS, depth):
        (groups,), like = g.fixed([op.groups or input.fact.shape[1]]), g.node.output.fact
        operands, like = (x[0], w[0], x[1], w[1]), Fact(INT32, like.shape)
        total = g.onnx("ConvInteger", *operands, like=like, group=groups, **geometry(windows[2:]))
    else:
        centred = _centred(g, input, b0), _centred(g, filter, emit.transpose(g, a0, (1, 0)))
        total = g.apply(Conv(**op.geometry(), groups=op.groups), *centred, g.constant(0.0, FLOAT64))
    return _rescaled(g, total, bias, a_scale, b_scale, c0, c_scale)


def _integer_product(
    g: ToOnnx, product: Subscripts, inputs: list[Tensor], zero_points: tuple[Tensor, Tensor]
) -> Tensor | None:
    extents = product.extents([tensor.fact.shape for tensor in inputs])
    depth = dims.volume(
        extent for letter, extent in extents.items() if letter not in product.output
    )
    a, b = (_as_unsigned(g, *pair) for pair in zip(inputs, zero_points, strict=True))
    if not a or not b or not dims.at_least(_MOST_INT32_TERMS, depth):
        return None

    def multiply(left: Tensor, right: Tensor, is_swapped: bool) -> Tensor:
        like = Fact(INT32, MatMul().infer(left.fact, right.fact).shape)
        points = (b[1], a[1]) if is_swapped else (a[1], b[1])
        return g.onnx("MatMulInteger", left, right, *points, like=like)

    return as_matmul(g, product, [a[0], b[0]], multiply)


@lowering(QuantizedEinsum)
def quantized_einsum(
    g: ToOnnx, op: QuantizedEinsum, inputs: list[Tensor], *others: Tensor
) -> Tensor:
    subscripts = parse_subscripts(op.expr)
    (a, b, *letters), c = subscripts.inputs, subscripts.output
    bias, a0, a_scale, b0, b_scale, c0, c_scale = (
        g.apply(Einsum(expr=f"{own}->{frame}", acc="f64"), [tensor])
        for tensor, own, frame in zip(others, letters, (c, a, c, b, c, c, c), strict=True)
    )
    product = Subscripts((a, b), c)
    total = _integer_product(g, product, inputs, (others[1], others[3]))
    if total is None:
        centred = [_centred(g, inputs[0], a0), _centred(g, inputs[1], b0)]
        total = g.apply(Einsum(expr=str(product), acc="f64"), centred)
    return _rescaled(g, total, bias, a_scale, b_scale, c0, c_scale)


RULES = [quantized_cast, quantized_conv, quantized_einsum]
