"""Reductions, running sums, and the largest items of an axis."""

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.facts import BOOL, INT64, Fact
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import DIV
from nnefkit.registry.standard.reductions import (
    AllReduce,
    AnyReduce,
    IndexReduction,
    MaxReduce,
    MinReduce,
    Reduction,
    SumReduce,
)
from nnefkit.registry.standard.unary import NOT
from nnefkit.registry.tract_core.elementwise import BITXOR
from nnefkit.registry.tract_core.reductions import Cumsum, ProductReduce, TopK

_OPERATORS = {
    SumReduce.name: "ReduceSum",
    MaxReduce.name: "ReduceMax",
    MinReduce.name: "ReduceMin",
    ProductReduce.name: "ReduceProd",
}


@lowering(SumReduce)
def mean(g: ToOnnx, op: SumReduce, input: Tensor) -> Tensor | None:
    if not op.normalize or not op.axes:
        return None
    if input.fact.dtype.kind == "f":
        return g.onnx("ReduceMean", input, g.integers(op.axes))
    count = dims.maximum(dims.volume(input.fact.shape[axis] for axis in op.axes), 1)
    total = g.apply(op.changed(normalize=False), emit.cast(g, input, INT64))
    return emit.cast(g, g.apply(DIV, total, g.integers(count)), input.fact.dtype)


@lowering(SumReduce)
def integer_sum(g: ToOnnx, op: SumReduce, input: Tensor) -> Tensor | None:
    """onnxruntime's ReduceSum adds integers as float64, and saturates. Its CumSum is exact."""
    if input.fact.dtype.kind == "f":
        return None
    if input.fact.dtype.itemsize < INT64.itemsize:
        return _sum(g, emit.cast(g, input, INT64), op.axes)
    for axis in op.axes:
        terms = emit.pad_axis(g, input, axis, (0, 1))  # the axis may be empty
        sums = g.apply(Cumsum(axis=axis, exclusive=False, reverse=True), terms)
        input = emit.slice_axis(g, sums, axis, 0, 1)
    return input


def _sum(g: ToOnnx, terms: Tensor, axes: tuple[int, ...]) -> Tensor:
    like = terms.fact.with_shape(g.node.output.fact.shape)
    return g.onnx("ReduceSum", terms, g.integers(axes), like=like) if axes else terms


@lowering(AllReduce, AnyReduce, MaxReduce, MinReduce)
def logical(g: ToOnnx, op: Reduction, input: Tensor) -> Tensor | None:
    """By counting, which gives the right answer for an empty axis too."""
    if g.node.output.fact.dtype != BOOL:
        return None
    is_all, flags = isinstance(op, AllReduce | MinReduce), emit.cast(g, input, BOOL)
    counted = emit.cast(g, g.apply(NOT, flags) if is_all else flags, INT64)
    some = emit.cast(g, _sum(g, counted, op.axes), BOOL)
    return g.apply(NOT, some) if is_all else some


@lowering(MaxReduce, MinReduce, IndexReduction, TopK)
def unsigned(g: ToOnnx, op: Operation, input: Tensor, *others: Tensor) -> list[Tensor] | None:
    """Runtimes order no uint64. With the top bit flipped, int64 has the same order."""
    if input.fact.dtype != np.uint64:
        return None
    top = g.constant(np.iinfo(INT64).min, INT64)
    first, *rest = g.apply_all(op, g.apply(BITXOR, emit.cast(g, input, INT64), top), *others)
    return [first if isinstance(op, IndexReduction) else g.apply(BITXOR, first, top), *rest]


@lowering(*_OPERATORS)
def reduction(g: ToOnnx, op: Reduction, input: Tensor) -> Tensor:
    return g.onnx(_OPERATORS[op.name], input, g.integers(op.axes)) if op.axes else input


@lowering(IndexReduction)
def position(g: ToOnnx, op: IndexReduction, input: Tensor) -> Tensor:
    fact, axes, shape = g.node.output.fact, sorted(op.axes), input.fact.shape
    if len(axes) != 1:  # ONNX takes one axis, so the others are merged into it
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        merged = [*(shape[axis] for axis in kept), dims.volume(shape[axis] for axis in axes)]
        rows = g.reshape(emit.transpose(g, input, kept + axes), merged)
        return g.reshape(g.apply(op.changed(axes=(len(kept),)), rows), fact.shape)
    op_type, like = "ArgMax" if type(op).find is np.argmax else "ArgMin", Fact(INT64, fact.shape)
    found = g.onnx(op_type, input, like=like, axis=axes[0], select_last_index=op.last_of_equals)
    return emit.cast(g, found, fact.dtype)


@lowering(Cumsum)
def cumsum(g: ToOnnx, op: Cumsum, input: Tensor) -> Tensor:
    return g.onnx("CumSum", input, g.integers(op.axis), exclusive=op.exclusive, reverse=op.reverse)


@lowering(TopK)
def top_k(g: ToOnnx, op: TopK, input: Tensor, k: Tensor) -> list[Tensor]:
    operands = [input, g.reshape(emit.cast(g, k, INT64), (1,))]
    facts = [tensor.fact for tensor in g.node.outputs]
    return g.onnx_all("TopK", operands, facts, axis=op.axis, largest=op.largest)


RULES = [mean, integer_sum, logical, unsigned, reduction, position, cumsum, top_k]
