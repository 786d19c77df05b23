"""The commonest operators that onnxruntime's optimizer and quantizer write."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer import fragments
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.operators.normalizations import layer_norm
from nnefkit.onnx.importer.operators.products import as_matrices
from nnefkit.onnx.importer.operators.quantization import dequantize_linear, quantize_linear
from nnefkit.onnx.importer.rule import OnnxNode, Rules, unsupported
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import LeakyRelu
from nnefkit.registry.standard.binary import ADD, MUL
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import MeanReduce
from nnefkit.registry.standard.unary import SIGMOID
from nnefkit.registry.tract_core.activations import GeluApprox

RULES = Rules()
DOMAIN = "com.microsoft"


@RULES.add("Gelu BiasGelu", "the fragment `gelu_erf`", DOMAIN)
@RULES.add("FastGelu", "`tract_core_gelu_approx`", DOMAIN)
def gelu(g: FromOnnx, node: OnnxNode, x: Tensor, bias: Tensor | None = None) -> Tensor:
    op = GeluApprox(fast_impl=False) if node.op_type == "FastGelu" else fragments.GeluErf()
    return g.apply(op, g.elementwise(ADD, x, bias) if bias else x)


@RULES.add("QuickGelu", "`sigmoid`, `mul`", DOMAIN)
def quick_gelu(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    alpha = node.get("alpha", 1.702)
    return g.apply(MUL, x, g.apply(SIGMOID, x if alpha == 1 else g.elementwise(MUL, x, alpha)))


@RULES.add("SkipLayerNormalization", "`add`, the fragment `layer_norm`", DOMAIN)
def skip_layer_normalization(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Tensor | None]:
    if node.wants(1) or node.wants(2):
        raise unsupported("its statistics are not supported")
    total = g.elementwise(ADD, g.elementwise(ADD, x, bias) if bias else x, skip)
    op = fragments.LayerNorm(axes=(x.fact.rank - 1,), epsilon=node.get("epsilon", 1e-12))
    return [layer_norm(g, total, scale, shift, op), None, None, total]


@RULES.add("FusedMatMul", "`matmul`", DOMAIN)
def fused_matmul(g: FromOnnx, node: OnnxNode, a: Tensor, b: Tensor) -> Tensor:
    if node.get("transBatchA") or node.get("transBatchB"):
        raise unsupported("transposing the batch axes is not supported")
    op = MatMul(
        transposeA=bool(node.get("transA")) and a.fact.rank > 1,
        transposeB=bool(node.get("transB")) and b.fact.rank > 1,
    )
    a, b, lost = as_matrices(g, a, b)
    product, alpha = emit.squeeze(g, g.apply(op, a, b), *lost), node.get("alpha", 1.0)
    return product if alpha == 1 else g.elementwise(MUL, product, alpha)


RULES.add("QuantizeLinear", "the fragment `quantize_linear`", DOMAIN)(quantize_linear)
RULES.add("DequantizeLinear", "the fragment `dequantize_linear`", DOMAIN)(dequantize_linear)


def _global_average(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    first = 1 if node.get("channels_last") else 2
    return g.apply(MeanReduce(axes=tuple(range(first, first + x.fact.rank - 2))), x)


_ON_FLOATS: dict[str, Callable[..., Tensor]] = {
    "QLinearAdd": lambda g, node, a, b: g.elementwise(ADD, a, b),
    "QLinearMul": lambda g, node, a, b: g.elementwise(MUL, a, b),
    "QLinearSigmoid": lambda g, node, x: g.apply(SIGMOID, x),
    "QLinearLeakyRelu": lambda g, node, x: g.apply(LeakyRelu(alpha=node.get("alpha", 0.01)), x),
    "QLinearGlobalAveragePool": _global_average,
}
_THROUGH_FLOATS = "the operation on floats, between `dequantize_linear` and `quantize_linear`"


def _dequantized(g: FromOnnx, node: OnnxNode, triples: Sequence[Any]) -> list[Tensor]:
    return [dequantize_linear(g, node, *triples[i : i + 3]) for i in range(0, len(triples), 3)]


@RULES.add(" ".join(_ON_FLOATS), _THROUGH_FLOATS, DOMAIN)
def qlinear(g: FromOnnx, node: OnnxNode, *inputs: Any) -> Tensor:
    """Each operand comes with its scale and its zero point, and the result's two come last."""
    end = 6 if node.op_type in ("QLinearAdd", "QLinearMul") else 3
    y = _ON_FLOATS[node.op_type](g, node, *_dequantized(g, node, inputs[:end]))
    scale, zero = (*inputs[end:], g.constant(0, inputs[0].fact.dtype))[:2]
    codes: Tensor = quantize_linear(g, node, y, scale, zero)
    return codes


@RULES.add("QLinearConcat", _THROUGH_FLOATS, DOMAIN)
def qlinear_concat(
    g: FromOnnx, node: OnnxNode, scale: Tensor, zero: Tensor, *inputs: Tensor
) -> Any:
    y = emit.concat(g, _dequantized(g, node, inputs), node.axis(inputs[0].fact.rank))
    return quantize_linear(g, node, y, scale, zero)


@RULES.add("QGemm", _THROUGH_FLOATS, DOMAIN)
def qgemm(g: FromOnnx, node: OnnxNode, *inputs: Any) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero = inputs[:6]
    bias, scale, zero = (*inputs[6:], None, None, None)[:3]
    op = MatMul(transposeA=bool(node.get("transA")), transposeB=bool(node.get("transB")))
    by_column = partial(emit.reshape, g, shape=(-1, 1) if op.transposeB else (1, -1))
    weights = g.apply(fragments.DequantizeLinear(), b, by_column(b_scale), by_column(b_zero))
    y = g.apply(op, dequantize_linear(g, node, a, a_scale, a_zero), weights)
    if bias:
        steps = g.elementwise(MUL, a_scale, b_scale)
        y = g.elementwise(ADD, y, g.elementwise(MUL, emit.cast(g, bias, FLOAT32), steps))
    y = y if node.get("alpha", 1) == 1 else g.elementwise(MUL, y, node["alpha"])
    return quantize_linear(g, node, y, scale, zero) if scale else y
