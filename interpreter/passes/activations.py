"""Finds GELU, SiLU, leaky ReLU and sums of squares among element-wise steps."""

from math import isclose, prod, sqrt

from nnefkit.interpreter.kernels import activations
from nnefkit.interpreter.kernels.elementwise import FEWEST_ITEMS
from nnefkit.interpreter.kernels.reductions import SumOfSquares, sums_fast
from nnefkit.interpreter.program import Program, Rules, shape_of
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import ADD, DIV, LT, MUL, Select
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.unary import SIGMOID, SQR, Unary
from nnefkit.registry.tract_core.elementwise import ERF

_ROUNDING = 2e-7


def scaled(program: Program, tensor: Tensor) -> tuple[Tensor, float]:
    """The tensor as another of its shape times a number, which is 1 if no private step says so."""
    if node := program.private(tensor, MUL) or program.private(tensor, DIV):
        for x, factor in (node.inputs, node.inputs[::-1]) if node.op is MUL else (node.inputs,):
            if (number := program.scalar(factor)) and x.fact == tensor.fact:
                return x, number if node.op is MUL else 1 / number
    return tensor, 1.0


def _is_large(node: Node) -> bool:
    return node.output.fact.dtype == FLOAT32 and prod(shape_of(node.output)) >= FEWEST_ITEMS


def _gelu(program: Program, node: Node) -> Node | None:
    """The product of x, 0.5 and 1 + erf(x / sqrt(2)), in any order."""
    if node.op is not MUL or not _is_large(node):
        return None
    for pair, third in (node.inputs, node.inputs[::-1]):
        if not (inner := program.private(pair, MUL)):
            continue
        factors = [*inner.inputs, third]
        others = [tensor for tensor in factors if program.scalar(tensor) != 0.5]
        for x, gate in (others, others[::-1]) if len(others) == 2 else ():
            if x.fact == node.output.fact and _is_gate_of(program, gate, x):
                return program.replacing(node, activations.GELU, x)
    return None


def _is_gate_of(program: Program, gate: Tensor, x: Tensor) -> bool:
    total = program.private(gate, ADD)
    for one, term in (total.inputs, total.inputs[::-1]) if total else ():
        if program.scalar(one) == 1 and (erf := program.private(term, ERF)):
            argument, factor = scaled(program, erf.inputs[0])
            return argument is x and isclose(factor, sqrt(0.5), rel_tol=_ROUNDING)
    return False


def _silu(program: Program, node: Node) -> Node | None:
    if node.op is not MUL or not _is_large(node):
        return None
    for x, gate in (node.inputs, node.inputs[::-1]):
        if (sigmoid := program.private(gate, SIGMOID)) and sigmoid.inputs[0] is x:
            return program.replacing(node, activations.SILU, x)
    return None


def _leaky_relu(program: Program, node: Node) -> Node | None:
    if type(node.op) is not Select or not _is_large(node):
        return None
    condition, below, x = node.inputs
    test, (same, slope) = program.private(condition, LT), scaled(program, below)
    if not test or test.inputs[0] is not x or program.scalar(test.inputs[1]) != 0:
        return None
    fits = same is x and 0 < slope <= 1 and x.fact == node.output.fact
    return program.replacing(node, activations.leaky_relu(slope), x) if fits else None


def _sum_of_squares(program: Program, node: Node) -> Node | None:
    if type(node.op) is not SumReduce or not sums_fast(node.inputs[0], node.op.axes):
        return None
    square = program.private(node.inputs[0], Unary) or program.private(node.inputs[0], MUL)
    if square and square.op.name in (SQR.name, "square", MUL.name) and len(set(square.inputs)) == 1:
        return program.replacing(node, SumOfSquares(node.op), square.inputs[0])
    return None


RULES: Rules = {
    MUL.name: [_gelu, _silu],
    Select.name: [_leaky_relu],
    SumReduce.name: [_sum_of_squares],
}
