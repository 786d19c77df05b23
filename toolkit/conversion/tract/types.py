"""Types of items that tract mixes, computes on or hands out differently."""

from typing import Any

from nnefkit.conversion.common import with_explicit_casts
from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef.facts import BOOL, FLOAT32, INT64
from nnefkit.nnef.graph import map_operands
from nnefkit.nnef.operation import Literal, Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, EQ, MUL, NE, SUB, Binary, Comparison, Select
from nnefkit.registry.standard.convolution import Filtering
from nnefkit.registry.standard.joining import Stack
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import MaxReduce, MinReduce
from nnefkit.registry.standard.unary import SQR
from nnefkit.registry.tract_core.types import TypedCast


@rule("literal", Literal)
def literal(g: Converter, op: Literal) -> Tensor | None:
    """A lone integer, which tract reads as a dimension."""
    value = op.fact.value
    if value is None or value.ndim or op.fact.tdim or op.fact.dtype.kind != "i":
        return None
    return g.tensor(int(value))


@rule("dimension-output", Operation, purpose="tract cannot hand out a tensor of dimensions")
def dimension_output(g: Converter, op: Operation, *operands: Any) -> Any:
    is_whole = any(tensor.fact.dtype.kind == "i" for tensor in g.node.outputs)
    if op is not g.visited.op or op.is_input or not is_whole or g.is_in_body:
        return None
    is_output = [tensor in g.source.outputs for tensor in g.visited.outputs]
    if not any(is_output):
        return None
    results = g.add(op.changed(), operands).outputs  # a copy, which this rule lets pass
    if not any(t.fact.tdim and wanted for t, wanted in zip(results, is_output, strict=True)):
        return None
    return [_typed(g, t) if wanted else t for t, wanted in zip(results, is_output, strict=True)]


@rule("dimension-operand", Select, Stack, purpose="tract reads a lone integer as a dimension")
def dimension_operand(g: Converter, op: Operation, *operands: Any) -> Any:
    facts = [tensor.fact for tensor in g.node.inputs[isinstance(op, Select) :]]
    if {fact.tdim for fact in facts if fact.dtype == INT64} != {True, False}:
        return None
    return g.add(op, map_operands(lambda tensor: _typed(g, tensor), operands)).outputs


@rule("dimension-equality", EQ.name, NE.name, purpose="tract takes a symbol to equal no number")
def dimension_equality(g: Converter, op: Operation, *operands: Tensor) -> Tensor | None:
    """As integers they are compared in each run, so the result can then serve in no shape."""
    value = g.node.output.fact.value
    if value is None or value.dtype != object or not all(t.fact.tdim for t in operands):
        return None
    readers = g.source.consumers[g.visited.output] if op is g.visited.op else []
    if any(tensor.fact.constant for reader in readers for tensor in reader.outputs):
        return None
    return g.apply(op, *(_typed(g, tensor) for tensor in operands))


def _typed(g: Converter, tensor: Tensor) -> Tensor:
    return g.apply(TypedCast(to="i64"), tensor) if tensor.fact.tdim else tensor


@rule("integer-square", SQR.name, "square", MUL.name, purpose="tract squares floats only")
def integer_square(g: Converter, op: Operation, x: Tensor, *other: Tensor) -> Tensor | None:
    """tract takes x * x for a square too, so this is x * (x + 1) - x."""
    if x.fact.dtype.kind == "f" or x.fact.tdim or other and other[0] is not x:
        return None
    return g.apply(SUB, g.apply(MUL, x, g.apply(ADD, x, g.number(1, x))), x)


@rule("integer-product", MatMul)
def integer_product(g: Converter, op: MatMul, a: Tensor, b: Tensor) -> None:
    if g.node.output.fact.dtype == INT64:
        raise g.refusal("tract has no matrix product of 64-bit integers")


@rule(
    "ordered-logicals", Comparison, MaxReduce, MinReduce, purpose="tract's {op} takes no logicals"
)
def ordered_logicals(g: Converter, op: Operation, *operands: Tensor) -> Tensor | None:
    if any(tensor.fact.dtype != BOOL for tensor in operands):
        return None
    return emit.cast(g, g.apply(op, *(emit.cast(g, tensor, FLOAT32) for tensor in operands)), BOOL)


@rule("mixed-types", Select, Stack, MatMul, Filtering, Binary, purpose="tract needs one type here")
def mixed_types(g: Converter, op: Operation, *operands: Any) -> Any:
    inputs, wanted = g.node.inputs, g.node.conversions
    if not wanted or any(_is_in_blocks(g, tensor) for tensor in inputs):
        return None
    if isinstance(op, Binary):
        is_done = wanted[0].dtype == INT64 or not any(tensor.fact.tdim for tensor in inputs)
    elif isinstance(op, MatMul):
        is_done = wanted[0].dtype == inputs[0].fact.dtype
    else:
        is_done = isinstance(op, Filtering) and inputs[0].fact.dtype == inputs[1].fact.dtype
    return None if is_done else with_explicit_casts(g, op, *operands)


def _is_in_blocks(g: Converter, tensor: Tensor) -> bool:
    """tract multiplies such weights in the other operand's type, and aborts on a cast of them."""
    while (node := g.producers.get(tensor)) and node.op.moves_data:
        tensor = node.inputs[0]
    stored = g.library.stored(node.op).values() if node else ()
    return any(weight.block_format for weight in stored)


RULES = [
    *(
        literal,
        dimension_operand,
        dimension_equality,
        integer_square,
        integer_product,
        ordered_logicals,
    ),
    mixed_types,
]
