"""The compounds that ONNX has an operator for: activations and normalizations."""

from collections.abc import Callable
from typing import Any

from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.onnx.exporter.fusions import GaussianGelu, LayerNorm
from nnefkit.registry import emit
from nnefkit.registry.nnefkit_activations.activations import HardSigmoid
from nnefkit.registry.standard.activations import (
    Clamp,
    Elu,
    LeakyRelu,
    Prelu,
    Relu,
    Selu,
    Softmax,
    Softplus,
)
from nnefkit.registry.standard.binary import ADD, DIV, POW
from nnefkit.registry.standard.normalizations import BatchNormalization
from nnefkit.registry.standard.reductions import MeanReduce
from nnefkit.registry.standard.unary import SQRT
from nnefkit.registry.tract_core.activations import GeluApprox, HardSwish, LogSoftmax, RmsNorm

_OPERATORS: dict[type[Operation], tuple[str, Callable[[Any], dict[str, Any]]]] = {
    Relu: ("Relu", lambda op: {}),
    Softplus: ("Softplus", lambda op: {}),
    HardSwish: ("HardSwish", lambda op: {}),
    LeakyRelu: ("LeakyRelu", lambda op: {"alpha": float(op.alpha)}),
    Elu: ("Elu", lambda op: {"alpha": float(op.alpha)}),
    Selu: ("Selu", lambda op: {"alpha": float(op.alpha), "gamma": float(op.lambda_)}),
    HardSigmoid: ("HardSigmoid", lambda op: {"alpha": float(op.alpha), "beta": float(op.beta)}),
    GaussianGelu: ("Gelu", lambda op: {"approximate": op.approximate}),
}


def _is_narrow_float(tensor: Tensor) -> bool:
    """Runtimes have these operators for no other types, so the others take the expansion."""
    return tensor.fact.dtype.kind == "f" and tensor.fact.dtype.itemsize <= FLOAT32.itemsize


@lowering(*_OPERATORS)
def activation(g: ToOnnx, op: Operation, x: Tensor) -> Tensor | None:
    if type(op) not in _OPERATORS or not _is_narrow_float(x):
        return None
    op_type, attributes = _OPERATORS[type(op)]
    return g.onnx(op_type, x, **attributes(op))


@lowering(GeluApprox)
def gelu_approx(g: ToOnnx, op: GeluApprox, x: Tensor) -> Tensor | None:
    return g.apply(GaussianGelu("tanh"), x) if _is_narrow_float(x) and not op.fast_impl else None


@lowering(Clamp)
def clamp(g: ToOnnx, op: Clamp, x: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    low, high = g.scalar(a), g.scalar(b)
    is_ordered = low is not None and high is not None and low <= high
    if not is_ordered or not _is_narrow_float(x) or x.fact != g.node.output.fact:
        return None
    return g.onnx("Clip", x, g.number(low, x), g.number(high, x))


@lowering(Prelu)
def prelu(g: ToOnnx, op: Prelu, x: Tensor, alpha: Tensor) -> Tensor | None:
    fits = x.fact == g.node.output.fact and x.fact.dtype == alpha.fact.dtype
    if not fits or not _is_narrow_float(x) or g.content(x) is not None:
        return None
    return g.onnx("PRelu", *g.aligned(x, alpha))


@lowering(Softmax, LogSoftmax)
def softmax(g: ToOnnx, op: Softmax | LogSoftmax, x: Tensor) -> Tensor | None:
    if len(op.axes) != 1:
        return None
    return g.onnx("Softmax" if isinstance(op, Softmax) else "LogSoftmax", x, axis=op.axes[0])


@lowering(LayerNorm)
def layer_norm(
    g: ToOnnx, op: LayerNorm, x: Tensor, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    scale, bias = (t and emit.squeeze(g, t, *range(op.axis)) for t in (scale, bias))
    scale = scale or g.filled(x.fact.shape[op.axis :], g.number(1, x))
    axis = op.axis - x.fact.rank  # runtimes fuse the residual sum only where it is -1
    return g.onnx("LayerNormalization", x, scale, bias, axis=axis, epsilon=op.epsilon)


@lowering(RmsNorm)
def rms_norm(g: ToOnnx, op: RmsNorm, input: Tensor) -> Tensor:
    """In the steps that runtimes know to fuse."""
    x = emit.cast_wide(g, input)
    power = g.apply(MeanReduce(axes=(op.axis,)), g.apply(POW, x, g.number(2, x)))
    root = g.apply(SQRT, g.apply(ADD, power, g.number(op.eps, x)))
    return emit.cast(g, g.apply(DIV, x, root), input.fact.dtype)


@lowering(BatchNormalization)
def batch_norm(g: ToOnnx, op: BatchNormalization, x: Tensor, *others: Tensor) -> Tensor | None:
    channels = (1, *x.fact.shape[1:2])
    if x.fact.rank < 2 or x.fact != g.node.output.fact or not _is_narrow_float(x):
        return None
    for fact in (tensor.fact for tensor in others):
        is_vector = fact.shape[:2] == channels and dims.volume(fact.shape[2:]) == 1
        if not is_vector or fact.dtype != x.fact.dtype:
            return None
    mean, variance, offset, scale = (g.reshape(tensor, channels[1:]) for tensor in others)
    return g.onnx("BatchNormalization", x, scale, offset, mean, variance, epsilon=float(op.epsilon))


RULES = [activation, gelu_approx, clamp, prelu, softmax, layer_norm, rms_norm, batch_norm]
