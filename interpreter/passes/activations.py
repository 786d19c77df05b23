"""Finds GELU, SiLU, leaky ReLU and sums of squares among element-wise steps."""

from math import isclose, sqrt

import numpy as np

from nnefkit.interpreter.kernels import activations
from nnefkit.interpreter.kernels.elementwise import Scaling
from nnefkit.interpreter.kernels.reductions import SumOfSquares, sums_fast
from nnefkit.interpreter.program import Program, Rules, inner, may_be_large
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.graph import Node
from nnefkit.nnef.patterns import either, match, matches, op
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import ADD, DIV, LT, MUL, Select
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.unary import SIGMOID, SQR
from nnefkit.registry.tract_core.elementwise import ERF

_ROUNDING = 1e-3  # float16's


_SCALED = either(inner(MUL, "x", "factor", commutes=True), inner(DIV, "x", "divisor"))
_GATE = inner(ADD, "one", inner(ERF, "argument"), commutes=True)
_GELU = either(
    *(
        op(MUL, inner(MUL, *pair, commutes=True), third, commutes=True)
        for *pair, third in (("x", "half", _GATE), ("x", _GATE, "half"), ("half", _GATE, "x"))
    )
)
_SILU = op(MUL, "x", inner(SIGMOID, "x"), commutes=True)
_LEAKY_RELU = op(Select, inner(LT, "x", "zero"), "below", "x")
_SQUARE = either(inner(SQR, "x"), inner("square", "x"), inner(MUL, "x", "x"))


def scaled(program: Program, tensor: Tensor) -> tuple[Tensor, Scaling | None]:
    """The tensor as another of its shape, times or divided by a number if a step says so."""
    for found in matches(program, _SCALED, tensor):
        number = program.scalar(found.get("factor") or found["divisor"])
        if number and found["x"].fact == tensor.fact:
            return found["x"], (np.multiply if "factor" in found else np.divide, number)
    return tensor, None


def _factor(scaling: Scaling | None) -> float:
    return float(scaling[0](1.0, scaling[1])) if scaling else 1.0


def _is_large(node: Node) -> bool:
    return node.output.fact.dtype == FLOAT32 and may_be_large(node.output.fact.shape)


def _gelu(program: Program, node: Node) -> Node | None:
    """The product of x, 0.5 and 1 + erf(x / sqrt(2)), in any order."""
    for found in matches(program, _GELU, node.output) if _is_large(node) else ():
        x, (argument, scaling) = found["x"], scaled(program, found["argument"])
        numbers = program.scalar(found["half"]), program.scalar(found["one"])
        is_gelu = numbers == (0.5, 1) and isclose(_factor(scaling), sqrt(0.5), rel_tol=_ROUNDING)
        if is_gelu and argument is x and x.fact == node.output.fact:
            return program.replacing(node, activations.gelu(_factor(scaling)), x)
    return None


def _silu(program: Program, node: Node) -> Node | None:
    found = match(program, _SILU, node.output) if _is_large(node) else None
    return program.replacing(node, activations.SILU, found["x"]) if found else None


def _leaky_relu(program: Program, node: Node) -> Node | None:
    found = match(program, _LEAKY_RELU, node.output) if _is_large(node) else None
    if not found or program.scalar(found["zero"]) != 0:
        return None
    x, scaling = scaled(program, found["below"])
    if x is not found["x"] or x.fact != node.output.fact or not scaling:
        return None
    fits = 0 < _factor(scaling) <= 1
    return program.replacing(node, activations.leaky_relu(scaling), x) if fits else None


def _sum_of_squares(program: Program, node: Node) -> Node | None:
    if type(node.op) is not SumReduce or not sums_fast(node.inputs[0], node.op.axes):
        return None
    found = match(program, _SQUARE, node.inputs[0])
    return program.replacing(node, SumOfSquares(node.op), found["x"]) if found else None


RULES: Rules = {
    MUL.name: [_gelu, _silu],
    Select.name: [_leaky_relu],
    SumReduce.name: [_sum_of_squares],
}
