"""Activation functions that have parameters, or that NNEF lacks."""

from collections.abc import Callable

from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer import fragments
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.rule import OnnxNode, Rule, Rules
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Elu, LeakyRelu, Selu, Softmax
from nnefkit.registry.standard.binary import EQ, GT, Select
from nnefkit.registry.standard.reductions import ArgmaxReduce
from nnefkit.registry.tract_core.activations import GeluApprox, LogSoftmax, TractSilu

RULES = Rules()

_OPERATIONS: dict[str, tuple[str, Callable[[OnnxNode], Operation]]] = {
    "LeakyRelu": ("`leaky_relu`", lambda node: LeakyRelu(alpha=node["alpha"])),
    "Elu": ("`elu`", lambda node: Elu(alpha=node["alpha"])),
    "Selu": ("`selu`", lambda node: Selu(alpha=node["alpha"], lambda_=node["gamma"])),
    "Mish": ("the fragment `mish`", lambda node: fragments.Mish()),
    "HardSigmoid": (
        "the fragment `hard_sigmoid`",
        lambda node: fragments.HardSigmoid(alpha=node["alpha"], beta=node["beta"]),
    ),
    "Gelu": (
        "the fragment `gelu_erf`, or `tract_core_gelu_approx`",
        lambda node: node.choice(
            "approximate", {"none": fragments.GeluErf(), "tanh": GeluApprox(fast_impl=False)}
        ),
    ),
}


def _activation(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return g.apply(_OPERATIONS[node.op_type][1](node), x)


RULES += [Rule(name, becomes, _activation) for name, (becomes, _) in _OPERATIONS.items()]


@RULES.add("PRelu", "`prelu`")
def prelu(g: FromOnnx, node: OnnxNode, x: Tensor, slope: Tensor) -> Tensor:
    return g.elementwise("prelu", x, slope)


@RULES.add("Swish", "`tract_core_silu`")
def swish(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor | None:
    return g.apply(TractSilu(), x) if node["alpha"] == 1 else None


@RULES.add("ThresholdedRelu", "`gt`, `select`")
def thresholded_relu(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return g.elementwise(Select(), g.elementwise(GT, x, node["alpha"]), x, 0)


def _softmax_axes(node: OnnxNode, x: Tensor) -> tuple[int, ...]:
    """Before opset 13, the axes from `axis` on count as one."""
    axis = node.axis(x.fact.rank)
    return (axis,) if node.opset >= 13 else tuple(range(axis, x.fact.rank))


@RULES.add("Softmax", "`softmax`")
def softmax(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return g.apply(Softmax(axes=_softmax_axes(node, x)), x)


@RULES.add("LogSoftmax", "`tract_core_log_softmax`")
def log_softmax(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return g.apply(LogSoftmax(axes=_softmax_axes(node, x)), x)


@RULES.add("Hardmax", "`argmax_reduce`, `eq`")
def hardmax(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    axes, shape = _softmax_axes(node, x), g.shape(x)
    rows = emit.merge_axes(g, x, axes[0], len(axes)) if len(axes) > 1 else x
    best = g.apply(ArgmaxReduce(axes=axes[:1], dialect=g.dialect), rows)
    is_best = g.apply(EQ, g.positions(rows, axes[0]), best)
    return emit.reshape(g, emit.cast(g, is_best, x.fact.dtype), shape)
