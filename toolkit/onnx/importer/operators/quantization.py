"""Quantization. Codes stay plain integers, with their scales and zero points as operands."""

from collections.abc import Sequence
from string import ascii_lowercase

from onnx import TensorProto

from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, INT32, Fact
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer import fragments
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.operators.products import as_matrices
from nnefkit.onnx.importer.operators.slicing import part
from nnefkit.onnx.importer.operators.windows import conv_attributes
from nnefkit.onnx.importer.reading import dtype_of, type_name, widened_dtype
from nnefkit.onnx.importer.rule import OnnxNode, Rules, positive_axis, unsupported
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import DIV, MAX, MIN
from nnefkit.registry.tract_core.quantized import QuantizedConv, QuantizedEinsum
from nnefkit.registry.tract_core.types import datum_type_name

RULES = Rules()
_NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}


def _per_item(g: FromOnnx, node: OnnxNode, x: Tensor, parameter: Tensor | None) -> Tensor:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter is None:
        return g.tensor(0)
    if dims.volume(parameter.fact.shape) == 1:
        return g.as_index(g.scalar(parameter))
    axis, block = positive_axis(node.get("axis", 1), x.fact.rank), node.get("block_size")
    if not block:
        return emit.unsqueeze(g, parameter, *range(axis), *range(axis + 1, x.fact.rank))
    shape = g.shape(parameter)
    blocks = g.broadcast_to(
        emit.unsqueeze(g, parameter, axis + 1), (*shape[: axis + 1], block, *shape[axis + 1 :])
    )
    return part(g, emit.merge_axes(g, blocks, axis, 2), axis, 0, g.shape(x)[axis])


@RULES.add("QuantizeLinear", "the fragment `quantize_linear`")
def quantize_linear(
    g: FromOnnx, node: OnnxNode, x: Tensor, scale: Tensor, zero: Tensor | None = None
) -> Tensor:
    code = (
        g.shared.stored_types.get(zero) if zero else node.get("output_dtype") or TensorProto.UINT8
    )
    dtype = zero.fact.dtype if zero else widened_dtype(code or 0)
    if dtype.kind not in "iu":
        raise unsupported(f"codes of the type {type_name(code or 0)} are not supported")
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.fact.dtype
    x, steps = (emit.cast(g, tensor, precision) for tensor in (x, _per_item(g, node, x, scale)))
    if precision != FLOAT32:
        x, steps = emit.cast(g, g.apply(DIV, x, steps), FLOAT32), g.tensor(1.0)
    op = fragments.QuantizeLinear(to=datum_type_name(Fact(dtype, ())))
    codes = g.apply(op, x, steps, _zero_point(g, node, x, zero))
    if bounds := _NARROW_RANGES.get(type_name(code or 0)):
        return g.elementwise(MIN, g.elementwise(MAX, codes, bounds[0]), bounds[1])
    return codes


def _zero_point(g: FromOnnx, node: OnnxNode, x: Tensor, zero: Tensor | None) -> Tensor:
    is_zero = zero is not None and zero.fact.value is not None and not zero.fact.value.any()
    return _per_item(g, node, x, None if is_zero else zero)


@RULES.add("DequantizeLinear", "the fragment `dequantize_linear`")
def dequantize_linear(
    g: FromOnnx, node: OnnxNode, x: Tensor, scale: Tensor, zero: Tensor | None = None
) -> Tensor:
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.fact.dtype
    steps = emit.cast(g, _per_item(g, node, x, scale), FLOAT32)
    return emit.cast(
        g, g.apply(fragments.DequantizeLinear(), x, steps, _zero_point(g, node, x, zero)), dtype
    )


@RULES.add("DynamicQuantizeLinear", "the fragment `dynamic_quantize_linear`")
def dynamic_quantize_linear(g: FromOnnx, node: OnnxNode, x: Tensor) -> Sequence[Tensor]:
    return g.apply_all(fragments.DynamicQuantizeLinear(axes=tuple(range(x.fact.rank))), x)


def _compact(g: FromOnnx, tensor: Tensor | None, default: float) -> Tensor:
    """A zero point or a scale: a scalar where all its items are equal."""
    if tensor is None:
        return g.tensor(default)
    value = tensor.fact.value
    if value is not None and value.size and (value == value.flat[0]).all():
        return g.tensor(value.flat[0].item())
    return g.scalar(tensor) if dims.volume(tensor.fact.shape) == 1 else tensor


def _parameters(g: FromOnnx, *pairs: Tensor | None) -> list[Tensor]:
    """Three pairs of a zero point and a scale."""
    return [_compact(g, x, default) for x, default in zip(pairs, (0, 1.0) * 3, strict=True)]


def _as_tract_takes(g: FromOnnx, tensor: Tensor) -> Tensor:
    return emit.cast(g, tensor, FLOAT32 if tensor.fact.dtype.kind == "f" else INT32)


def _subscripts(g: FromOnnx, rank: int, parameters: list[Tensor]) -> tuple[str, list[Tensor]]:
    """The einsum of a quantized product, and its parameters without their axis of extent 1."""
    batch = ascii_lowercase.translate(dict.fromkeys(map(ord, "kmn")))[: rank - 2]
    terms, squeezed = [f"{batch}mk", f"{batch}kn", ""], []
    for tensor, letter in zip(parameters, "mmnnmm", strict=True):
        if tensor.fact.rank > 1:  # [..., m, 1] or [..., 1, n]
            tensor = emit.squeeze(g, tensor, tensor.fact.rank - (2 if letter == "n" else 1))
        terms.append((batch + letter)[len(batch) + 1 - tensor.fact.rank :])
        squeezed.append(tensor)
    return f"{','.join(terms)}->{batch}mn", squeezed


@RULES.add("MatMulInteger", "the fragment `matmul_integer`")
def matmul_integer(
    g: FromOnnx,
    node: OnnxNode,
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
) -> Tensor:
    a, b, lost = as_matrices(g, a, b)
    parameters = _parameters(g, a_zero, None, b_zero, None, None, None)
    expr, (a_zero, _, b_zero, *_) = _subscripts(g, a.fact.rank, parameters)
    return emit.squeeze(g, g.apply(fragments.MatMulInteger(expr=expr), a, b, a_zero, b_zero), *lost)


@RULES.add("QLinearMatMul", "`tract_core_einsum_q`")
def qlinear_matmul(g: FromOnnx, node: OnnxNode, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    a, b, lost = as_matrices(g, a, b)
    parameters = _parameters(g, a_zero, a_scale, b_zero, b_scale, zero, scale)
    expr, parameters = _subscripts(g, a.fact.rank, parameters)
    op = QuantizedEinsum(expr=expr, acc="i32", output=datum_type_name(zero.fact))
    operands = (_as_tract_takes(g, tensor) for tensor in (g.tensor(0), *parameters))
    return emit.squeeze(g, g.apply(op, [a, b], *operands), *lost)


def _conv(
    g: FromOnnx, node: OnnxNode, x: Tensor, w: Tensor, operands: list[Tensor], to: str
) -> Tensor:
    op = QuantizedConv(**conv_attributes(g, node, x, w), output_dt=to)
    return g.apply(op, x, w, *(_as_tract_takes(g, tensor) for tensor in operands))


@RULES.add("ConvInteger", "`tract_core_qconv`")
def conv_integer(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
) -> Tensor:
    parameters = _parameters(g, w_zero, None, x_zero, None, None, None)
    return _conv(g, node, x, w, [g.tensor(0), *parameters], "i32")


@RULES.add("QLinearConv", "`tract_core_qconv`")
def qlinear_conv(g: FromOnnx, node: OnnxNode, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    parameters = _parameters(g, w_zero, w_scale, x_zero, x_scale, zero, scale)
    operands = [bias[0] if bias else g.tensor(0), *parameters]
    return _conv(g, node, x, w, operands, datum_type_name(zero.fact))
