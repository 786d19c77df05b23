"""The calls that compute a node in a workspace. Each function may decline, by giving False."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.conv_common import Convolution
from nnefkit.interpreter.kernels.elementwise import ufunc_of
from nnefkit.interpreter.kernels.memory import packed
from nnefkit.interpreter.kernels.products import CACHED_WEIGHTS
from nnefkit.interpreter.kernels.reductions import MOST_ITEMS_SUMMED
from nnefkit.interpreter.static import convolution, pulses
from nnefkit.interpreter.static.workspace import Workspace, owner_of, spread, zeros
from nnefkit.interpreter.streaming.ending import Ending
from nnefkit.nnef.facts import FLOAT32, Array, aligned, convert
from nnefkit.nnef.graph import Node, as_results
from nnefkit.nnef.operation import Operation
from nnefkit.registry.standard.activations import Relu
from nnefkit.registry.standard.binary import Binary
from nnefkit.registry.standard.convolution import Deconv
from nnefkit.registry.standard.joining import Concat, Split, Unstack
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.shapes import Transpose
from nnefkit.registry.standard.slicing import Pad, Slice
from nnefkit.registry.standard.unary import SIGMOID, Unary
from nnefkit.registry.tract_core.fourier import Fft, Stft
from nnefkit.registry.tract_extra.exp_norms import ExpMeanNorm, ExpUnitNorm
from nnefkit.registry.tract_pulse.delay import Delay, frames_of
from nnefkit.registry.tract_pulse.padding import PulsePad

_FEWEST_WEIGHTS_HALVED = 1 << 17


def record(space: Workspace, node: Node) -> bool:
    op = space.binding.op(node.op)
    recorder = _reshape if op.is_reshape else _RECORDERS.get(type(op))
    return recorder is not None and recorder(space, node, op)


def _reshape(space: Workspace, node: Node, op: Operation) -> bool:
    x, shape = space.array(node.inputs[0]), space.binding.shape(node.output)
    is_view = owner_of(x.reshape(shape)) is owner_of(x)
    space.arrays[node.output] = (x if is_view else space.copied(x)).reshape(shape)
    return True


def _views(space: Workspace, node: Node, op: Operation) -> bool:
    x = space.array(node.inputs[0])
    views = as_results(op.run(x))
    if not all(isinstance(view, np.ndarray) and owner_of(view) is owner_of(x) for view in views):
        return False
    space.arrays.update(zip(node.outputs, views, strict=True))
    return True


def _unary(space: Workspace, node: Node, op: Unary) -> bool:
    x = space.array(node.inputs[0])
    if x.dtype.kind == "f" and isinstance(op.kernel, np.ufunc):
        space.map(op.kernel, x, space.allocate(node.output))
    elif op is SIGMOID:
        space.map(np.negative, x, out := space.allocate(node.output))
        space.map(np.exp, out, out)
        space.map(np.add, out, ones := np.ones_like(out), out)
        space.map(np.divide, ones, out, out)  # numpy does not vectorise `reciprocal`
    return node.output in space.arrays


def _relu(space: Workspace, node: Node, op: Relu) -> bool:
    out = space.allocate(node.output)
    space.map(np.fmax, space.array(node.inputs[0]), zeros(out.shape, out.dtype), out)
    return True


def _binary(space: Workspace, node: Node, op: Binary) -> bool:
    if (ufunc := ufunc_of(node, space.constants)) is None:
        return False
    out, arrays = space.allocate(node.output), aligned(*map(space.array, node.inputs))
    operands = [
        spread(ufunc, array, out.shape) if tensor in space.constants else array
        for tensor, array in zip(node.inputs, arrays, strict=True)
    ]
    space.map(ufunc, *operands, out)
    return True


def _concat(space: Workspace, node: Node, op: Concat) -> bool:
    out, start = space.allocate(node.output), 0
    for tensor in node.inputs:
        part = space.array(tensor)
        space.copy(part, frames_of(out, op.axis, start, start := start + part.shape[op.axis]))
    return True


def _pad(space: Workspace, node: Node, op: Pad) -> bool:
    x, padding = space.array(node.inputs[0]), [space.binding.known(pair) for pair in op.padding]
    if op.border != "constant" or any(amount < 0 for pair in padding for amount in pair):
        return False
    out = space.allocate(node.output)
    out[...] = convert(np.array(op.value), x.dtype)
    inside = (slice(before, before + n) for (before, _), n in zip(padding, x.shape, strict=True))
    space.copy(x, out[tuple(inside)] if x.ndim else out)
    return True


def _matmul(space: Workspace, node: Node, op: MatMul) -> bool:
    a, b = map(space.array, node.inputs)
    a, b = a.mT if op.transposeA else a, b.mT if op.transposeB else b
    products = prod(space.binding.shape(node.output)) * a.shape[-1]
    if a.dtype != FLOAT32 or products > blas.MOST_PRODUCTS or max(a.size, b.size) > CACHED_WEIGHTS:
        return False
    is_one_row = a.size == a.shape[-1] and b.size == products
    if is_one_row and node.inputs[1] in space.constants and b.size >= _FEWEST_WEIGHTS_HALVED:
        row, out = space.contiguous(a).reshape(-1), space.allocate(node.output).reshape(-1)
        space.calls.append(_in_halves(row, b.reshape(b.shape[-2:]), out))
        return True
    a, b = (
        packed(array) if tensor in space.constants else space.contiguous(array)
        for tensor, array in zip(node.inputs, (a, b), strict=True)
    )
    space.multiply(a, b, space.allocate(node.output))
    return True


def _in_halves(row: Array, weights: Array, out: Array) -> Callable[[], None]:
    """Each run starts with the half of the columns that the last one left in the cache."""
    parts = zip(np.array_split(weights, 2, 1), np.array_split(out, 2), strict=True)
    halves = [partial(row.dot, packed(columns), results) for columns, results in parts]

    def multiply() -> None:
        for half in halves:
            half()
        halves.reverse()

    return multiply


def _sum_reduce(space: Workspace, node: Node, op: SumReduce) -> bool:
    """Over the last axes, as a product with ones."""
    x = space.array(node.inputs[0])
    first = x.ndim - len(op.axes)
    count = prod(x.shape[first:])
    if x.dtype != FLOAT32 or min(op.axes, default=-1) != first or count > MOST_ITEMS_SUMMED:
        return False
    rows, out = space.contiguous(x).reshape(-1, count), space.allocate(node.output)
    space.multiply(rows, np.ones((count, 1), FLOAT32), out.reshape(-1, 1))
    if op.normalize:
        space.map(np.divide, out, np.array(count, FLOAT32), out)
    return True


# By exact class: a subclass may mean something else.
_RECORDERS: dict[type, Callable[[Workspace, Node, Any], bool]] = {
    **dict.fromkeys((Transpose, Slice, Split, Unstack), _views),
    Unary: _unary,
    Relu: _relu,
    Binary: _binary,
    Concat: _concat,
    Pad: _pad,
    MatMul: _matmul,
    SumReduce: _sum_reduce,
    Convolution: convolution.convolution,
    Deconv: convolution.deconvolution,
    Delay: pulses.delay,
    PulsePad: pulses.padding,
    Ending: pulses.padding,
    ExpMeanNorm: pulses.mean_norm,
    ExpUnitNorm: pulses.unit_norm,
    Fft: pulses.fft,
    Stft: pulses.stft,
}
