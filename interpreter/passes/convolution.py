"""Fuses a convolution with the batch norm, bias, residual sum and bounds that follow it."""

from math import prod

import numpy as np

from nnefkit.grammar.limits import current_limits
from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.kernels.conv_common import Convolution, Stage
from nnefkit.interpreter.program import Program, Rules, inner
from nnefkit.nnef import patterns
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Relu
from nnefkit.registry.standard.binary import ADD, DIV, MAX, MIN, MUL, SUB, Binary
from nnefkit.registry.standard.convolution import Conv

# The fast kernels make the whole border, even where strides skip nearly all of it.
_MOST_BORDER_UNREAD = 16
_UFUNCS: dict[str, np.ufunc] = {
    ADD.name: np.add,
    SUB.name: np.subtract,
    MUL.name: np.multiply,
    DIV.name: np.divide,
    MIN.name: np.fmin,
    MAX.name: np.fmax,
    Relu.name: np.fmax,
}
_FUSED = patterns.either(
    inner(Convolution, "x", name="conv"), inner(Convolution, "x", "residual", name="conv")
)


def _start(program: Program, node: Node) -> Node | None:
    op = node.op
    if type(op) is not Conv or node.output.fact.dtype != FLOAT32 or node.output.fact.rank < 3:
        return None
    input, filter, bias = node.inputs
    if filter not in program.constants or bias not in program.constants:
        return None
    windows = op.windows(input.fact, filter.fact)[2:]
    outputs, _, *size = program.constants[filter].shape

    def is_in_bounds(binding: Binding) -> bool:
        """Otherwise it is for the reference kernel to run, or to refuse."""
        batch, channels, *extents = binding.shape(input)
        patches = prod(binding.shape(node.output)[2:]) * prod(size)
        sides = [binding.known((window.before, window.after)) for window in windows]
        padded = prod(n + sum(map(abs, pair)) for n, pair in zip(extents, sides, strict=True))
        fits = batch * channels * max(patches, padded) * FLOAT32.itemsize <= most_bytes
        return fits and padded <= _MOST_BORDER_UNREAD * (patches + prod(extents))

    most_bytes, channels = current_limits().run_bytes, input.fact.shape[1]
    if not isinstance(channels, int) or not program.assumes(is_in_bounds, input):
        return None
    values = np.broadcast_to(program.constants[bias].ravel(), outputs)
    epilogue: tuple[Stage, ...] = ((np.add, values),) if values.any() else ()
    groups = op.groups or channels
    fused = Convolution(windows, op.border, groups, program.constants[filter], epilogue)
    return program.replacing(node, fused, input)


def _absorb(program: Program, node: Node) -> Node | None:
    op, inputs = node.op, node.inputs
    if type(op) not in (Binary, Relu):
        return None
    for result, *other in (inputs, inputs[::-1]) if op is ADD or op is MUL else (inputs,):
        found = patterns.match(program, _FUSED, result)
        if not found or result.fact != node.output.fact:
            continue
        conv = found["conv"]
        fused, operands = conv.op, conv.operands
        values = _per_channel(program, other[0]) if other else np.zeros(1, FLOAT32)
        if values is not None:
            values = np.broadcast_to(values, len(fused.filter))
        elif op is ADD and len(operands) == 1 and other[0].fact == result.fact:
            operands = (*operands, other[0])
        else:
            continue
        fused = fused.changed(epilogue=(*fused.epilogue, (_UFUNCS[op.name], values)))
        return Node(fused, operands, node.outputs, conv.origin)
    return None


def _per_channel(program: Program, tensor: Tensor) -> Array | None:
    """None too for a NaN, which `fmin` and `fmax` treat otherwise than `min` and `max` do."""
    value = program.constants.get(tensor)
    if value is None or value.size != prod(value.shape[1:2]) or np.isnan(value).any():
        return None
    return value.ravel()


RULES: Rules = {Conv.name: [_start], **{name: [_absorb] for name in _UFUNCS}}
