"""Drops steps that change nothing, and spells others more cheaply."""

from nnefkit.interpreter.program import Program, Rules, shape_of
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Convert
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import MUL, POW
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from nnefkit.registry.standard.sources import Cast, Copy
from nnefkit.registry.standard.unary import SQR
from nnefkit.registry.tract_core.types import TypedCast

RESHAPES = (Reshape, Squeeze, Unsqueeze)
_IDLE_BETWEEN_EQUAL_FACTS = (*RESHAPES, Tile, Copy, Cast, TypedCast, Convert)


def reshaped(program: Program, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    is_so = shape_of(tensor) == shape
    return tensor if is_so else program.apply(Reshape(shape=shape), shape, tensor)


def transposed(program: Program, tensor: Tensor, order: list[int]) -> Tensor:
    if order == sorted(order):
        return tensor
    shape = [shape_of(tensor)[axis] for axis in order]
    return program.apply(Transpose(axes=tuple(order)), shape, tensor)


def _drop_idle(program: Program, node: Node) -> Tensor | None:
    if type(node.op) in _IDLE_BETWEEN_EQUAL_FACTS and node.inputs[0].fact == node.output.fact:
        return node.inputs[0]
    return None


def _join_reshapes(program: Program, node: Node) -> Node | None:
    first = program.producers.get(node.inputs[0])
    if first and {type(first.op), type(node.op)} <= {*RESHAPES} and first not in program.irregular:
        return program.replacing(node, Reshape(shape=shape_of(node.output)), *first.operands)
    return None


def _join_transposes(program: Program, node: Node) -> Node | Tensor | None:
    if type(node.op) is not Transpose:
        return None
    order = node.op.order(node.output.fact.rank)
    if list(order) == sorted(order):
        return node.inputs[0]
    first = program.producers.get(node.inputs[0])
    if not first or type(first.op) is not Transpose or first in program.irregular:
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
        return program.replacing(node, MUL, program.apply(SQR, shape_of(x), x), x)
    return program.replacing(node, SQR, x) if program.scalar(exponent) == 2 else None


RULES: Rules = {
    **{kind.name: [_drop_idle] for kind in _IDLE_BETWEEN_EQUAL_FACTS},
    **{kind.name: [_drop_idle, _join_reshapes] for kind in RESHAPES},
    Transpose.name: [_join_transposes],
    POW.name: [_multiply_for_power],
}
