"""Normalizations."""

from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer import fragments
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.reading import dtype_of
from nnefkit.onnx.importer.rule import OnnxNode, Rules, positive_axis, unsupported
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, DIV, EQ, SUB, Select
from nnefkit.registry.standard.normalizations import BatchNormalization
from nnefkit.registry.standard.reductions import MeanReduce, SumReduce
from nnefkit.registry.standard.unary import ABS, RSQRT, SQR, SQRT
from nnefkit.registry.tract_onnx.images import Lrn

RULES = Rules()


def _by_channel(g: FromOnnx, values: Tensor, like: Tensor) -> Tensor:
    """With an axis in front, NNEF broadcasts these along the channels."""
    return (
        emit.unsqueeze(g, emit.cast(g, values, like.fact.dtype), 0)
        if like.fact.rank > 1
        else values
    )


@RULES.add("BatchNormalization", "`batch_normalization`; not in training mode")
def batch_normalization(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
) -> Tensor:
    if node.get("training_mode") or node.wants(1):
        raise unsupported("it is in training mode")
    parameters = (_by_channel(g, values, x) for values in (mean, variance, bias, scale))
    return g.apply(BatchNormalization(epsilon=node["epsilon"]), x, *parameters)


@RULES.add("InstanceNormalization", "the fragment `layer_norm`")
def instance_normalization(
    g: FromOnnx, node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor
) -> Tensor:
    wide, op = (
        emit.cast_wide(g, x),
        fragments.LayerNorm(axes=tuple(range(2, x.fact.rank)), epsilon=node["epsilon"]),
    )
    return emit.cast(
        g, g.apply(op, wide, _by_channel(g, scale, wide), _by_channel(g, bias, wide)), x.fact.dtype
    )


@RULES.add("GroupNormalization", "`reshape`, the fragment `layer_norm`")
def group_normalization(
    g: FromOnnx, node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor
) -> Tensor:
    """Opset 18 has a scale and a bias for each group, and opset 21 for each channel."""
    groups = node["num_groups"]
    wide = emit.merge_axes(g, emit.cast_wide(g, x), 1, 1, groups, g.shape(x)[1] // groups)
    op = fragments.LayerNorm(axes=tuple(range(2, wide.fact.rank)), epsilon=node["epsilon"])
    parameters = (
        _by_channel(g, emit.reshape(g, values, (groups, -1)), wide) for values in (scale, bias)
    )
    return emit.cast(g, emit.merge_axes(g, g.apply(op, wide, *parameters), 1, 2), x.fact.dtype)


def _last_axes(node: OnnxNode, x: Tensor) -> tuple[int, ...]:
    return tuple(range(positive_axis(node.get("axis", -1), x.fact.rank), x.fact.rank))


def layer_norm(
    g: FromOnnx, x: Tensor, scale: Tensor, bias: Tensor | None, op: fragments.LayerNorm
) -> Tensor:
    wide = (emit.cast_wide(g, tensor) for tensor in (x, scale, bias or g.tensor(0.0)))
    return emit.cast(g, g.elementwise(op, *wide), x.fact.dtype)


@RULES.add("LayerNormalization", "the fragment `layer_norm`")
def layer_normalization(
    g: FromOnnx, node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    axes, epsilon = _last_axes(node, x), node.get("epsilon", 1e-5)
    y = layer_norm(g, x, scale, bias, fragments.LayerNorm(axes=axes, epsilon=epsilon))
    if not node.wants(1) and not node.wants(2):
        return [y]
    stashed = emit.cast(g, x, dtype_of(node.get("stash_type", 1)))
    mean = g.apply(MeanReduce(axes=axes), stashed)
    variance = g.apply(MeanReduce(axes=axes), g.apply(SQR, g.apply(SUB, stashed, mean)))
    return [y, mean, g.apply(RSQRT, g.apply(ADD, variance, epsilon))]


@RULES.add("RMSNormalization SimplifiedLayerNormalization", "the fragment `rms_norm`")
def rms_normalization(g: FromOnnx, node: OnnxNode, x: Tensor, scale: Tensor) -> Tensor:
    op, wide = (
        fragments.RmsNorm(axes=_last_axes(node, x), epsilon=node.get("epsilon", 1e-5)),
        emit.cast_wide(g, x),
    )
    return emit.cast(
        g, g.elementwise(op, wide, emit.cast(g, scale, wide.fact.dtype)), scale.fact.dtype
    )


@RULES.add("LpNormalization", "`sum_reduce`, `div`")
def lp_normalization(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    wide, total = emit.cast_wide(g, x), SumReduce(axes=(node.axis(x.fact.rank),))
    norm = g.apply(total, g.apply(node.choice("p", {1: ABS, 2: SQR}), wide))
    norm = g.apply(SQRT, norm) if node["p"] == 2 else norm
    divisor = g.elementwise(Select(), g.elementwise(EQ, norm, 0), 1, norm)
    return emit.cast(g, g.apply(DIV, wide, divisor), x.fact.dtype)


@RULES.add("LRN", "`tract_onnx_lrn`")
def local_response_normalization(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return g.apply(Lrn(**{name: node[name] for name in ("alpha", "beta", "bias", "size")}), x)
