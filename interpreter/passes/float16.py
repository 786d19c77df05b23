"""Computes a float16 network in float32, since numpy has neither BLAS nor vector loops for float16.

Results are rounded to float16 where the model casts to it, and wherever they leave plain
arithmetic: at outputs, comparisons, roundings, state, and operations that this pass does not know.
"""

from typing import Any

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.kernels.activations import ROUND_TO_FLOAT16
from nnefkit.interpreter.program import ANY, Program, may_be_large
from nnefkit.nnef.facts import FLOAT16, FLOAT32, Fact
from nnefkit.nnef.graph import Node, map_operands
from nnefkit.nnef.operation import Convert, Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Relu, Softmax, Softplus
from nnefkit.registry.standard.binary import Binary, Select
from nnefkit.registry.standard.convolution import Filtering
from nnefkit.registry.standard.joining import Join
from nnefkit.registry.standard.pooling import Pool
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import Reduction
from nnefkit.registry.standard.slicing import Pad
from nnefkit.registry.standard.unary import CEIL, FLOOR, ROUND, SIGN, Unary
from nnefkit.registry.tract_core.types import TypedCast
from nnefkit.registry.tract_transformers.attention import Sdpa

_ARITHMETIC = Unary, Binary, Relu, Softmax, Softplus, MatMul, Filtering, Pool, Reduction, Sdpa
_STEPS = FLOOR, CEIL, ROUND, SIGN


def widen(program: Program) -> None:
    """A program whose float16 tensors are all small would gain little, so it rounds each result."""
    tensors = (tensor for node in program.nodes for tensor in node.inputs)
    if not any(t.fact.dtype == FLOAT16 and may_be_large(t.fact.shape) for t in tensors):
        return
    wide: dict[Tensor, Tensor] = {}

    def widened(tensor: Tensor) -> Tensor:
        if tensor.fact.dtype == FLOAT16 and tensor not in wide:
            wide[tensor] = program.apply(Convert(FLOAT32), tensor.fact.shape, tensor, dtype=FLOAT32)
        return wide.get(tensor, tensor)

    def narrowed(node: Node, op: Operation, *operands: Any) -> Node:
        """It is dropped if every reader takes the wide result."""
        wide[node.output] = program.apply(op, node.output.fact.shape, *operands, dtype=FLOAT32)
        return program.replacing(node, Convert(FLOAT16), wide[node.output])

    def rule(_: Program, node: Node) -> Node | Tensor | None:
        op = node.op
        if len(node.outputs) != 1 or node.output in wide:
            return None
        result, is_wide = node.output.fact, any(t in wide for t in node.inputs)
        if isinstance(op, Convert | TypedCast):
            (x,) = node.inputs
            if x.fact.dtype == FLOAT32 and result.dtype == FLOAT16 and may_be_large(result.shape):
                return narrowed(node, ROUND_TO_FLOAT16, x)
            return wide[x] if is_wide and result == Fact(FLOAT32, result.shape) else None
        # A table that is only looked up, or a cache that only grows, is best left as it is.
        follows = is_wide and (op.moves_data or isinstance(op, Join | Pad | Select))
        computes = isinstance(op, _ARITHMETIC) and op not in _STEPS
        if result.dtype != FLOAT16 or not (follows or computes) or not _takes_float32(node):
            return None
        return narrowed(node, op, *map_operands(widened, node.operands))

    program.rewrite({ANY: [rule]})


def _takes_float32(node: Node) -> bool:
    """An attribute may fix the type of the result."""

    def fact_of(tensor: Tensor) -> Fact:
        return Fact(FLOAT32, tensor.fact.shape) if tensor.fact.dtype == FLOAT16 else tensor.fact

    try:
        return bool(node.op.infer(*map_operands(fact_of, node.operands)) == fact_of(node.output))
    except Error:
        return False
