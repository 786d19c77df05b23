"""Drops steps that change nothing, and spells others more cheaply."""

from nnefkit.interpreter.program import ANY, Program, Rules
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import MUL, POW
from nnefkit.registry.standard.shapes import Reshape, Tile, Transpose
from nnefkit.registry.standard.unary import SQR


def reshaped(program: Program, tensor: Tensor, shape: Shape) -> Tensor:
    is_so = tensor.fact.shape == shape
    return tensor if is_so else program.apply(Reshape(shape=shape), shape, tensor)


def transposed(program: Program, tensor: Tensor, order: list[int]) -> Tensor:
    if order == sorted(order):
        return tensor
    shape = [tensor.fact.shape[axis] for axis in order]
    return program.apply(Transpose(axes=tuple(order)), shape, tensor)


def _drop_idle(program: Program, node: Node) -> Tensor | None:
    may_be_idle = node.op.keeps_order or type(node.op) is Tile
    return node.inputs[0] if may_be_idle and node.inputs[0].fact == node.output.fact else None


def _join_reshapes(program: Program, node: Node) -> Node | None:
    first = program.producers.get(node.inputs[0]) if node.op.is_reshape else None
    if first and first.op.is_reshape and first not in program.unoptimizable:
        return program.replacing(node, Reshape(shape=node.output.fact.shape), *first.operands)
    return None


def _join_transposes(program: Program, node: Node) -> Node | Tensor | None:
    if type(node.op) is not Transpose:
        return None
    order = node.op.order(node.output.fact.rank)
    if list(order) == sorted(order):
        return node.inputs[0]
    first = program.producers.get(node.inputs[0])
    if not first or type(first.op) is not Transpose or first in program.unoptimizable:
        return None
    before = first.op.order(len(order))
    joined = Transpose(axes=tuple(before[axis] for axis in order))
    return program.replacing(node, joined, *first.operands)


def _multiply_for_power(program: Program, node: Node) -> Node | None:
    if node.op is not POW:
        return None
    x, exponent = node.inputs
    if x.fact != node.output.fact or x.fact.dtype.kind != "f" or x.fact.dtype.itemsize < 4:
        return None
    if program.scalar(exponent) == 3:
        return program.replacing(node, MUL, program.apply(SQR, x.fact.shape, x), x)
    return program.replacing(node, SQR, x) if program.scalar(exponent) == 2 else None


RULES: Rules = {
    ANY: [_drop_idle, _join_reshapes],
    Transpose.name: [_join_transposes],
    POW.name: [_multiply_for_power],
}
