"""Finds layer norms and GELUs, which NNEF spells in many steps and ONNX in one."""

from collections.abc import Iterator

from attrs import frozen

from nnefkit.nnef.facts import FLOAT32, Fact
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.patterns import Match, Pattern, either
from nnefkit.nnef.rewriting import Rewriter, Rule, rewrite
from nnefkit.nnef.values import Tensor
from nnefkit.onnx import patterns
from nnefkit.registry.standard.binary import ADD, DIV, MUL
from nnefkit.registry.standard.reductions import MeanReduce, Moments


@frozen
class LayerNorm(Operation):
    """A normalization over the axes from `axis` on, with an optional scale and bias."""

    name = "layer_norm"
    axis: int
    epsilon: float

    def infer(self, x: Fact, scale: Fact | None, bias: Fact | None) -> Fact:
        return x


@frozen
class GaussianGelu(Operation):
    """GELU as ONNX has it. The specification's `gelu` is another function."""

    name = "gelu"
    approximate: str | None = None

    def infer(self, x: Fact) -> Fact:
        return x


_GELUS = {GaussianGelu(): patterns.GELU_ERF, GaussianGelu("tanh"): patterns.GELU_TANH}
_SCALED = patterns.times(patterns.LAYER_NORM, "scale")
_LAYER_NORM = either(patterns.plus(_SCALED, "bias"), _SCALED, patterns.LAYER_NORM)


def _matches(g: Rewriter, pattern: Pattern, node: Node) -> Iterator[Match]:
    dtype = node.output.fact.dtype
    if dtype.kind == "f" and dtype.itemsize <= FLOAT32.itemsize:
        found = patterns.spelt_out(g.source, pattern, node.output)
        yield from (match for match in found if match["x"].fact.value is None)


def _gelu(g: Rewriter, node: Node) -> Tensor | None:
    for gelu, pattern in _GELUS.items():
        for found in _matches(g, pattern, node):
            return g.apply(gelu, found["x"])
    return None


def _layer_norm(g: Rewriter, node: Node) -> Tensor | None:
    for found in _matches(g, _LAYER_NORM, node):
        x, scale, bias = found["x"], found.get("scale"), found.get("bias")
        axes, epsilon = patterns.norm_arguments(found) or ((), 0.0)
        axis = x.fact.rank - len(axes)
        is_trailing = axes and axes == tuple(range(axis, x.fact.rank))
        affine = (1,) * axis + x.fact.shape[axis:]
        if is_trailing and all(t.fact.shape == affine for t in (scale, bias) if t):
            like = [x.fact] * (1 + bool(scale) + bool(bias))
            return g.add(LayerNorm(axis, epsilon), (x, scale, bias), like).output
    return None


def fused(graph: Graph) -> Graph:
    """A later step of a chain makes its own fused node; those of earlier steps then go unread."""
    if any(isinstance(node.op, MeanReduce | Moments) for node in graph.all_nodes()):
        means = Rule("means", (MeanReduce, Moments), lambda g, n: n.op.expand(g, *n.operands))
        graph = rewrite(graph, [means], repeat=True).graph
    roots = (ADD.name, MUL.name, DIV.name)
    return rewrite(graph, [Rule("gelu", roots, _gelu), Rule("norm", roots, _layer_norm)]).graph
