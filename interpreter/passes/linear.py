"""Fuses a product with its bias, its activation and its siblings, so threads meet less often."""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from nnefkit.interpreter.kernels.activations import Activation
from nnefkit.interpreter.kernels.products import CACHED_WEIGHTS, FEW_ROWS, SMALL_WEIGHTS, Linear
from nnefkit.interpreter.program import ANY, Program, inner
from nnefkit.nnef import dims, patterns
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import ADD
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.slicing import Slice

_BIASED = patterns.op(ADD, inner(MatMul, "x", "weights", name="product"), "bias", commutes=True)
_LINEAR = inner(Linear, "x", name="linear")


def fuse_linear(program: Program) -> None:
    """Not for a scan's body, whose products may yet be taken out of the loop."""
    program.rewrite({ADD.name: [_with_bias], ANY: [_with_activation]})
    _join_siblings(program)


def _with_bias(program: Program, node: Node) -> Node | None:
    for found in patterns.matches(program, _BIASED, node.output):
        product, (*rows, columns) = found["product"], node.output.fact.shape
        stack, bias = (program.constants.get(found[name]) for name in ("weights", "bias"))
        if stack is None or bias is None or stack.dtype != FLOAT32 or product.op.transposeA:
            continue
        is_large = stack.size >= SMALL_WEIGHTS and not dims.at_least(FEW_ROWS, dims.volume(rows))
        is_one_matrix = dims.volume(stack.shape[:-2]) == 1
        is_by_column = bias.shape == (*[1] * len(rows), columns)
        if is_large and is_one_matrix and is_by_column and product.output.fact == node.output.fact:
            matrix = stack.reshape(stack.shape[-2:])
            fused = Linear(matrix.T if product.op.transposeB else matrix, bias.ravel())
            return Node(fused, (found["x"],), node.outputs, product.origin)
    return None


def _with_activation(program: Program, node: Node) -> Node | None:
    op = node.op
    found = patterns.match(program, _LINEAR, node.inputs[0]) if type(op) is Activation else None
    if not found or found["linear"].op.activation:
        return None
    linear = found["linear"]
    return Node(linear.op.changed(activation=op), linear.operands, node.outputs, linear.origin)


def _join_siblings(program: Program) -> None:
    """Small layers on one input, such as those of queries, keys and values, become one."""
    siblings = defaultdict[Tensor, dict[Node, Linear]](dict)
    for node in program.nodes:
        op = node.op
        if isinstance(op, Linear) and not op.activation and op.matrix.size <= CACHED_WEIGHTS:
            siblings[node.inputs[0]][node] = op
    slices: dict[Node, Node] = {}

    def join(_: Program, node: Node) -> Node | None:
        (x,) = node.inputs
        if node in siblings[x] and len(siblings[x]) > 1:
            layers = siblings.pop(x)
            matrix = np.concatenate([op.matrix.T for op in layers.values()]).T
            bias = np.concatenate([op.bias for op in layers.values()])
            shape = node.output.fact.shape
            whole = program.apply(Linear(matrix, bias), (*shape[:-1], len(bias)), x)
            ends = accumulate(len(op.bias) for op in layers.values())
            for (layer, op), end in zip(layers.items(), ends, strict=True):
                begin = end - len(op.bias)
                part = Slice(axes=(len(shape) - 1,), begin=(begin,), end=(end,), dialect=TRACT)
                slices[layer] = program.replacing(layer, part, whole)
        return slices.get(node)

    program.rewrite({Linear.name: [join]})
