"""Finds the layer norms and activations that exporters spell out, as their last node is built.

The nodes before that one stay only if something else reads them.
"""

from collections.abc import Callable
from math import isclose

from nnefkit.nnef import dims
from nnefkit.nnef.graph import Node
from nnefkit.nnef.patterns import Match, Op, Pattern, either, matches, op
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import GraphBuilder
from nnefkit.onnx.importer.fragments import GeluErf, LayerNorm, RmsNorm
from nnefkit.onnx.importer.rule import shortest
from nnefkit.registry import emit
from nnefkit.registry.standard.shapes import Reshape, Unsqueeze
from nnefkit.registry.tract_core.activations import GELU_BEND, GELU_SLOPE, GeluApprox, TractSilu

_ROUNDING = 1e-6
_NUMBERS = {
    "half": 0.5,
    "one": 1.0,
    "three": 3.0,
    "root_2": 2**0.5,
    "root_half": 0.5**0.5,
    "bend": GELU_BEND,
    "slope": GELU_SLOPE,
}
"""The value of each name that stands for a constant in a pattern."""


def _plus(a: Pattern, b: Pattern) -> Op:
    return op("add", a, b, commutes=True)


def _times(a: Pattern, b: Pattern) -> Op:
    return op("mul", a, b, commutes=True)


def _product(a: Pattern, b: Pattern, c: Pattern) -> Pattern:
    return either(_times(_times(a, b), c), _times(_times(a, c), b), _times(_times(b, c), a))


def _over_root_mean_square(x: Pattern) -> Pattern:
    power = _plus(op("mean_reduce", either(op("sqr", x), op("mul", x, x)), name="mean"), "epsilon")
    root = op("sqrt", power)
    return either(op("div", x, root), _times(x, either(op("recip", root), op("div", "one", root))))


_ERF = op("tract_core_erf", either(op("div", "x", "root_2"), _times("x", "root_half")))
_CUBE = either(op("pow", "x", "three"), _times(_times("x", "x"), "x"))
_BENT = either(_times("bend", _CUBE), _times("x", _times("x", _times("bend", "x"))))
_TANH = op("tanh", _times("slope", _plus("x", _BENT)))
_CENTERED = op("sub", "x", op("mean_reduce", "x", name="center"))


def _number(tensor: Tensor) -> float | None:
    value = tensor.fact.value
    return None if value is None or value.ndim or value.dtype.kind != "f" else float(value)


def _layer_norm(g: GraphBuilder, found: Match) -> Tensor | None:
    axes, epsilon = found["mean"].op.axes, _number(found["epsilon"])
    if epsilon is None or found["center"].op.axes != axes:
        return None
    return g.apply(LayerNorm(axes=axes, epsilon=shortest(epsilon)), found["x"], 1.0, 0.0)


def _rms_norm(g: GraphBuilder, found: Match) -> Tensor | None:
    if (epsilon := _number(found["epsilon"])) is None:
        return None
    return g.apply(RmsNorm(axes=found["mean"].op.axes, epsilon=shortest(epsilon)), found["x"], 1.0)


def _with_scale(g: GraphBuilder, found: Match) -> Tensor | None:
    norm = found["norm"]
    x, scale, *bias = norm.inputs
    if (
        _number(scale) != 1
        or any(_number(b) != 0 for b in bias)
        or not found["factor"].fact.constant
    ):
        return None
    return g.apply(norm.op, x, found["factor"], *bias)


def _with_bias(g: GraphBuilder, found: Match) -> Tensor | None:
    if _number(found["bias"]) != 0 or not found["term"].fact.constant:
        return None
    return g.apply(found["norm"].op, found["x"], found["scale"], found["term"])


_LAYER_NORM = op(LayerNorm, "x", "scale", "bias", name="norm")
_FUSIONS: list[tuple[Pattern, Callable[[GraphBuilder, Match], Tensor | None]]] = [
    (_product("x", "half", _plus(_ERF, "one")), lambda g, m: g.apply(GeluErf(), m["x"])),
    (
        _product("x", "half", _plus(_TANH, "one")),
        lambda g, m: g.apply(GeluApprox(fast_impl=False), m["x"]),
    ),
    (_times("x", op("sigmoid", "x")), lambda g, m: g.apply(TractSilu(), m["x"])),
    (_over_root_mean_square(_CENTERED), _layer_norm),
    (_over_root_mean_square("x"), _rms_norm),
    (_times(either(_LAYER_NORM, op(RmsNorm, "x", "scale", name="norm")), "factor"), _with_scale),
    (_plus(_LAYER_NORM, "term"), _with_bias),
]


def _joined_reshapes(g: GraphBuilder, node: Node) -> Tensor | None:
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


def fused(g: GraphBuilder, tensor: Tensor) -> Tensor:
    """The result of one call that computes the same as a tensor's nodes, or else the tensor."""
    node = g.producers.get(tensor)
    if node and node.op.is_reshape:
        return _joined_reshapes(g, node) or tensor
    if node is None or node.op.name not in ("add", "mul", "div") or tensor.fact.dtype != "float32":
        return tensor
    for pattern, build in _FUSIONS:
        for found in matches(g, pattern, tensor):
            numbers = ((_number(found[name]), _NUMBERS[name]) for name in found.keys() & _NUMBERS)
            if all(a is not None and isclose(a, b, rel_tol=_ROUNDING) for a, b in numbers) and (
                result := build(g, found)
            ):
                return result
    return tensor
