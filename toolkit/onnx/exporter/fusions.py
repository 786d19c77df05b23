"""Finds layer norms and GELUs, which NNEF spells in many steps and ONNX in one."""

from collections.abc import Iterator
from math import isclose, sqrt
from typing import Any

from attrs import frozen

from nnefkit.nnef import patterns
from nnefkit.nnef.facts import FLOAT32, Fact
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.patterns import Match, Pattern, either, op
from nnefkit.nnef.rewriting import Rewriter, Rule, rewrite
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import ADD, DIV, MUL, POW, SUB
from nnefkit.registry.standard.reductions import MeanReduce, Moments, SumReduce
from nnefkit.registry.standard.unary import RSQRT, SQR, SQRT, TANH
from nnefkit.registry.tract_core.activations import GELU_BEND, GELU_SLOPE
from nnefkit.registry.tract_core.elementwise import ERF, PowConst

_ROUNDING = 2e-7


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


def _scalar(tensor: Tensor) -> Any:
    value = tensor.fact.value
    return value.item() if value is not None and value.size == 1 and value.dtype != object else None


def _with_number(operation: Operation, x: Pattern, number: float, commutes: bool = True) -> Pattern:
    """The operation on `x` and a constant of that value."""

    def has_number(node: Node) -> bool:
        items = [item for item in map(_scalar, node.inputs) if item is not None]
        return len(items) == 1 and isclose(items[0], number, rel_tol=_ROUNDING)

    name = f"{operation.name} {number}"
    return op(operation, x, name, where=has_number, commutes=commutes)


def _times(x: Pattern, factor: float) -> Pattern:
    return either(_with_number(MUL, x, factor), _with_number(DIV, x, 1 / factor, commutes=False))


def _product(a: Pattern, b: Pattern) -> Pattern:
    return op(MUL, a, b, commutes=True)


def _power(x: Pattern, exponent: int) -> Pattern:
    by_attribute = op(PowConst, x, where=lambda node: node.op == PowConst(exponent=exponent))
    square = either(op(SQR, x), op("square", x), op(MUL, x, x))
    spelt = square if exponent == 2 else _product(_power(x, exponent - 1), x)
    return either(spelt, by_attribute, _with_number(POW, x, exponent, commutes=False))


def _gelu_of(curve: Pattern) -> Pattern:
    gate = _with_number(ADD, curve, 1)
    return either(
        _product(_times("x", 0.5), gate),
        _product("x", _times(gate, 0.5)),
        _times(_product("x", gate), 0.5),
    )


def _mean(x: Pattern, name: str) -> Pattern:
    return op(SumReduce, x, name=name, where=lambda node: getattr(node.op, "normalize", False))


_BENT = op(ADD, "x", _times(_power("x", 3), GELU_BEND), commutes=True)
_GELUS = {
    GaussianGelu(): _gelu_of(op(ERF, _times("x", sqrt(0.5)))),
    GaussianGelu("tanh"): _gelu_of(op(TANH, _times(_BENT, GELU_SLOPE))),
}
_CENTRED = op(SUB, "x", _mean("x", "mean"))
# `moments` centres the items once for the variance, and its caller does so again.
_SPREAD = op(
    ADD,
    _mean(_power(op(SUB, "x", _mean("x", "inner mean")), 2), "variance"),
    "epsilon",
    commutes=True,
)
_NORMAL = either(_product(_CENTRED, op(RSQRT, _SPREAD)), op(DIV, _CENTRED, op(SQRT, _SPREAD)))
_SCALED = _product(_NORMAL, "scale")
_LAYER_NORM = either(op(ADD, _SCALED, "bias", commutes=True), _SCALED, _NORMAL)


def _matches(g: Rewriter, pattern: Pattern, node: Node) -> Iterator[Match]:
    """The matches whose other operands change neither the type nor the shape of `x`."""
    fact = node.output.fact
    if fact.dtype.kind == "f" and fact.dtype.itemsize <= FLOAT32.itemsize:
        found = patterns.matches(g.source, pattern, node.output)
        yield from (m for m in found if m["x"].fact == fact and m["x"].fact.value is None)


def _gelu(g: Rewriter, node: Node) -> Tensor | None:
    for gelu, pattern in _GELUS.items():
        for found in _matches(g, pattern, node):
            return g.apply(gelu, found["x"])
    return None


def _layer_norm(g: Rewriter, node: Node) -> Tensor | None:
    for found in _matches(g, _LAYER_NORM, node):
        x, epsilon = found["x"], _scalar(found["epsilon"])
        reduced = {tuple(sorted(found[n].op.axes)) for n in ("mean", "inner mean", "variance")}
        axis = x.fact.rank - len(found["mean"].op.axes)
        is_trailing = reduced == {tuple(range(axis, x.fact.rank))} and axis < x.fact.rank
        scale, bias = found.get("scale"), found.get("bias")
        affine = (1,) * axis + x.fact.shape[axis:]
        fits = all(t.fact.shape == affine for t in (scale, bias) if t)
        if is_trailing and fits and epsilon is not None:
            like = [x.fact] * (1 + bool(scale) + bool(bias))
            return g.add(LayerNorm(axis, float(epsilon)), (x, scale, bias), like).output
    return None


def fused(graph: Graph) -> Graph:
    """A later step of a chain makes its own fused node; those of earlier steps then go unread."""
    if any(isinstance(node.op, MeanReduce | Moments) for node in graph.all_nodes()):
        means = Rule("means", (MeanReduce, Moments), lambda g, n: n.op.expand(g, *n.operands))
        graph = rewrite(graph, [means], repeat=True).graph
    roots = (ADD.name, MUL.name, DIV.name)
    return rewrite(graph, [Rule("gelu", roots, _gelu), Rule("norm", roots, _layer_norm)]).graph
