"""Finds the layer norms and activations that exporters spell out, as their last node is built.

The nodes before that one stay only if something else reads them.
"""

from collections.abc import Callable
from functools import partial

from nnefkit.nnef import dims
from nnefkit.nnef.graph import Node
from nnefkit.nnef.patterns import Match, Pattern, either, op
from nnefkit.nnef.values import Tensor
from nnefkit.onnx import patterns
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.fragments import GeluErf, LayerNorm, RmsNorm
from nnefkit.onnx.importer.rule import shortest
from nnefkit.registry import emit
from nnefkit.registry.standard.shapes import Reshape, Unsqueeze
from nnefkit.registry.tract_core.activations import GeluApprox, TractSilu


def _norm(kind: type[LayerNorm | RmsNorm], g: FromOnnx, found: Match) -> Tensor | None:
    if not (arguments := patterns.norm_arguments(found)):
        return None
    affine = (1.0, 0.0) if kind is LayerNorm else (1.0,)
    return g.apply(kind(axes=arguments[0], epsilon=shortest(arguments[1])), found["x"], *affine)


def _with_scale(g: FromOnnx, found: Match) -> Tensor | None:
    norm = found["norm"]
    x, scale, *bias = norm.inputs
    is_plain = patterns.number(scale) == 1 and all(patterns.number(b) == 0 for b in bias)
    if not is_plain or not found["factor"].fact.constant:
        return None
    return g.apply(norm.op, x, found["factor"], *bias)


def _with_bias(g: FromOnnx, found: Match) -> Tensor | None:
    if patterns.number(found["bias"]) != 0 or not found["term"].fact.constant:
        return None
    return g.apply(found["norm"].op, found["x"], found["scale"], found["term"])


_LAYER_NORM = op(LayerNorm, "x", "scale", "bias", name="norm")
_ANY_NORM = either(_LAYER_NORM, op(RmsNorm, "x", "scale", name="norm"))
_FUSIONS: list[tuple[Pattern, Callable[[FromOnnx, Match], Tensor | None]]] = [
    (patterns.GELU_ERF, lambda g, found: g.apply(GeluErf(), found["x"])),
    (patterns.GELU_TANH, lambda g, found: g.apply(GeluApprox(fast_impl=False), found["x"])),
    (patterns.SILU, lambda g, found: g.apply(TractSilu(), found["x"])),
    (patterns.LAYER_NORM, partial(_norm, LayerNorm)),
    (patterns.RMS_NORM, partial(_norm, RmsNorm)),
    (patterns.times(_ANY_NORM, "factor"), _with_scale),
    (patterns.plus(_LAYER_NORM, "term"), _with_bias),
]


def _joined_reshapes(g: FromOnnx, node: Node) -> Tensor | None:
    first, op = g.producers.get(node.inputs[0]), node.op
    if first is None or not first.op.is_reshape or dims.UNKNOWN in node.output.fact.shape:
        return None
    (x,) = first.inputs
    if x.fact.shape == node.output.fact.shape:
        return x
    if isinstance(op, Unsqueeze) and isinstance(first.op, Unsqueeze):
        places = [axis for axis in range(node.output.fact.rank) if axis not in op.axes]
        return emit.unsqueeze(g, x, *sorted([*op.axes, *(places[axis] for axis in first.op.axes)]))
    is_whole = isinstance(op, Reshape) and op == Reshape(shape=op.shape) and 0 not in op.shape
    return g.apply(op, x) if is_whole else None


def fused(g: FromOnnx, tensor: Tensor) -> Tensor:
    """The result of one call that computes the same as a tensor's nodes, or else the tensor."""
    node = g.producers.get(tensor)
    if node and node.op.is_reshape:
        return _joined_reshapes(g, node) or tensor
    if node is None or node.op.name not in ("add", "mul", "div") or tensor.fact.dtype != "float32":
        return tensor
    for pattern, build in _FUSIONS:
        for found in patterns.spelt_out(g, pattern, tensor):
            if result := build(g, found):
                return result
    return tensor
