"""Fuses a convolution with the batch norm, bias, residual sum and bounds that follow it."""

from math import isnan, prod

import numpy as np

from nnefkit.grammar.limits import current_limits
from nnefkit.interpreter.kernels.conv_common import Convolution
from nnefkit.interpreter.program import Program, Rules, inner, shape_of
from nnefkit.nnef import dims, patterns
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Relu
from nnefkit.registry.standard.binary import ADD, DIV, MAX, MIN, MUL, SUB
from nnefkit.registry.standard.convolution import Conv

# Folding a gain or a bias beyond this could overflow where the separate steps do not.
_GREATEST_FOLDED = 1e12
# The fast kernels make the whole border, even where strides skip nearly all of it.
_MOST_BORDER_UNREAD = 16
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
    batch, outputs, *counts = shape_of(node.output)
    source, windows = shape_of(input), op.windows(input.fact, filter.fact)[2:]
    patches = prod(counts) * prod(shape_of(filter)[2:])
    sides = [dims.known((window.before, window.after)) for window in windows]
    padded = prod(n + sum(map(abs, pair)) for n, pair in zip(source[2:], sides, strict=True))
    if batch * source[1] * max(patches, padded) * FLOAT32.itemsize > current_limits().run_bytes:
        return None  # for the reference kernel to refuse
    if padded > _MOST_BORDER_UNREAD * (patches + prod(source[2:])):
        return None
    fused = Convolution(
        windows,
        op.border,
        op.groups or source[1],
        program.constants[filter],
        np.ones(outputs),
        np.broadcast_to(program.constants[bias].ravel(), outputs).astype(np.float64),
    )
    return program.replacing(node, fused, input)


def _absorb(program: Program, node: Node) -> Node | None:
    op, inputs = node.op, node.inputs
    for result, *other in (inputs, inputs[::-1]) if op is ADD or op is MUL else (inputs,):
        found = patterns.match(program, _FUSED, result)
        if not found or result.fact != node.output.fact:
            continue
        conv = found["conv"]
        fused, operands = conv.op, conv.operands
        assert isinstance(fused, Convolution)
        if type(op) is Relu or op is MIN or op is MAX:
            bound = program.scalar(other[0]) if other else 0.0
            if bound is None or isnan(bound):
                continue
            fused = fused.changed(
                bounds=(*fused.bounds, (np.fmin if op is MIN else np.fmax, bound))
            )
        elif fused.bounds or len(operands) > 1:
            continue
        elif (values := _per_channel(program, other[0])) is not None:
            if not (affine := _followed_by(fused, node, values)):
                continue
            fused = affine
        elif op is ADD and other[0].fact == result.fact:
            operands = (*operands, other[0])
        else:
            continue
        return Node(fused, operands, node.outputs, conv.origin)
    return None


def _per_channel(program: Program, tensor: Tensor) -> Array | None:
    value = program.constants.get(tensor)
    if value is None or value.size != prod(value.shape[1:2]):
        return None
    return value.ravel().astype(np.float64)


def _followed_by(fused: Convolution, node: Node, values: Array) -> Convolution | None:
    gain, bias = fused.gain, fused.bias
    if node.op is ADD or node.op is SUB:
        bias = bias + values if node.op is ADD else bias - values
    elif node.op is MUL or node.op is DIV:
        factors = values if node.op is MUL else 1 / values
        gain, bias = gain * factors, bias * factors
    else:
        return None
    is_tame = (np.abs(np.concatenate([gain, bias])) <= _GREATEST_FOLDED).all()
    return fused.changed(gain=gain, bias=bias) if is_tame else None


RULES: Rules = {
    Conv.name: [_start],
    **{op.name: [_absorb] for op in (ADD, SUB, MUL, DIV, MIN, MAX, Relu)},
}
