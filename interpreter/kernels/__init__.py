"""Fast kernels. Each is chosen for a node's shapes, and may leave it to the reference kernel."""

from collections.abc import Callable
from typing import Any

from nnefkit.interpreter.kernels import (
    activations,
    attention,
    conv_common,
    convolution,
    elementwise,
    pooling,
    products,
    reductions,
    views,
)
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.registry.standard.activations import Relu, Softmax
from nnefkit.registry.standard.binary import Binary
from nnefkit.registry.standard.pooling import Box
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.sampling import MaxPool
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Transpose, Unsqueeze
from nnefkit.registry.standard.slicing import Pad, Slice
from nnefkit.registry.standard.unary import Unary


def _unary(site: Site, op: Unary) -> Kernel | None:
    return activations.sigmoid(site, op) if op.name == "sigmoid" else elementwise.unary(site, op)


# By exact class: a subclass may mean something else.
_CHOOSERS: dict[type, Callable[[Site, Any], Kernel | None]] = {
    Unary: _unary,
    Binary: elementwise.binary,
    Relu: elementwise.relu,
    Reshape: views.reshape,
    Squeeze: views.reshape,
    Unsqueeze: views.reshape,
    Transpose: views.transpose,
    Slice: views.slice_,
    MatMul: products.matmul,
    SumReduce: reductions.sum_reduce,
    Softmax: reductions.softmax,
    MaxPool: pooling.max_pool,
    Box: pooling.box,
    Pad: pooling.pad,
    activations.Activation: activations.activation,
    attention.Attention: attention.attention,
    conv_common.Convolution: convolution.convolution,
    products.Linear: products.linear,
    reductions.SumOfSquares: reductions.sum_of_squares,
}


def fast_kernel(site: Site) -> Kernel | None:
    choose = _CHOOSERS.get(type(site.node.op))
    return choose(site, site.node.op) if choose else None
