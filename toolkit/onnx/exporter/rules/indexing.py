"""Operations that make indices, or read and write at them."""

from typing import Any

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.facts import BOOL, FLOAT32, INT32, INT64, Fact
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, AND, DIV, EQ, GE, LT, MAX, MUL, SUB, Select
from nnefkit.registry.standard.reductions import ArgmaxReduce
from nnefkit.registry.standard.slicing import Gather
from nnefkit.registry.standard.unary import CEIL
from nnefkit.registry.tract_core.arrays import Range, Trilu
from nnefkit.registry.tract_core.indexing import (
    GatherElements,
    GatherNd,
    OneHot,
    ScatterElements,
    ScatterNd,
    TractGather,
)
from nnefkit.registry.tract_onnx.classical import DirectLookup, ReverseLookup
from nnefkit.registry.tract_onnx.selection import NonMaxSuppression, NonZero


def _indices(g: ToOnnx, tensor: Tensor) -> Tensor:
    return emit.cast(g, tensor, INT64)


@lowering(Gather, TractGather)
def gather(g: ToOnnx, op: Gather | TractGather, input: Tensor, indices: Tensor) -> Tensor:
    fact = g.node.output.fact
    like = input.fact.with_shape(fact.shape)
    taken = g.onnx("Gather", input, _indices(g, indices), like=like, axis=op.axis)
    return emit.cast(g, taken, fact.dtype)


@lowering(GatherElements)
def gather_elements(g: ToOnnx, op: GatherElements, input: Tensor, indices: Tensor) -> Tensor:
    return g.onnx("GatherElements", input, _indices(g, indices), axis=op.axis)


@lowering(GatherNd)
def gather_nd(g: ToOnnx, op: GatherNd, input: Tensor, indices: Tensor) -> Tensor:
    return g.onnx("GatherND", input, _indices(g, indices), batch_dims=op.batch_dims)


@lowering(ScatterElements, ScatterNd)
def scatter(
    g: ToOnnx, op: ScatterElements | ScatterNd, input: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    axis = op.axis if isinstance(op, ScatterElements) else None
    # Runtimes do not reduce float16.
    data, items = (emit.cast_wide(g, t) if op.reduction != "none" else t for t in (input, updates))
    op_type, operands = (
        "ScatterND" if axis is None else "ScatterElements",
        (data, _indices(g, indices), items),
    )
    result = g.onnx(op_type, *operands, like=data.fact, axis=axis, reduction=op.reduction)
    return emit.cast(g, result, input.fact.dtype)


@lowering(OneHot)
def one_hot(g: ToOnnx, op: OneHot, input: Tensor) -> Tensor:
    values = g.constant([op.value_off, op.value_on], FLOAT32)
    indices = emit.unsqueeze(g, _indices(g, input), 0)  # ONNX takes no single index
    like = g.node.output.fact.with_shape((1, *g.node.output.fact.shape))
    result = g.onnx("OneHot", indices, g.integers(op.dim), values, like=like, axis=op.axis + 1)
    return emit.squeeze(g, result, 0)


@lowering(Trilu)
def trilu(g: ToOnnx, op: Trilu, input: Tensor, k: Tensor) -> Tensor:
    return g.onnx("Trilu", input, g.reshape(_indices(g, k), ()), upper=op.upper)


@lowering(Range)
def range_(g: ToOnnx, op: Range, *operands: Tensor) -> Tensor:
    fact = g.node.output.fact
    wide = np.dtype(np.float64) if fact.dtype.kind == "f" else INT64
    start, end, step = (g.reshape(emit.cast(g, tensor, wide), ()) for tensor in operands)
    like = Fact(INT64, (dims.UNKNOWN,) if g.depends_on_data(*fact.shape) else fact.shape)
    if wide == INT64:
        return emit.cast(g, g.onnx("Range", start, end, step, like=like), fact.dtype)
    # A runtime would add the step again and again, and gather rounding errors.
    count = _indices(g, g.apply(CEIL, g.apply(DIV, g.apply(SUB, end, start), step)))
    steps = emit.cast(g, g.onnx("Range", g.integers(0), count, g.integers(1), like=like), wide)
    return emit.cast(g, g.apply(ADD, g.apply(MUL, steps, step), start), fact.dtype)


@lowering(NonZero)
def non_zero(g: ToOnnx, op: NonZero, input: Tensor) -> Tensor:
    if not input.fact.rank:
        raise g.refusal("runtimes disagree on NonZero of a single item")
    return g.onnx("NonZero", emit.cast(g, input, BOOL))


@lowering(NonMaxSuppression)
def non_max_suppression(
    g: ToOnnx, op: NonMaxSuppression, boxes: Tensor, scores: Tensor, limit: Tensor, *others: Any
) -> Tensor:
    limit = _indices(g, limit)
    is_open = g.apply(EQ, limit, g.integers(0))
    limit = g.apply(Select(), is_open, g.integers(scores.fact.shape[2]), limit)
    limit = g.reshape(g.apply(MAX, limit, g.integers(0)), (1,))
    boxes, scores = (emit.cast(g, tensor, FLOAT32) for tensor in (boxes, scores))
    bounds = (t and g.reshape(emit.cast(g, t, FLOAT32), (1,)) for t in others)
    centred = op.center_point_box
    return g.onnx("NonMaxSuppression", boxes, scores, limit, *bounds, center_point_box=centred)


@lowering(DirectLookup)
def direct_lookup(
    g: ToOnnx, op: DirectLookup, input: Tensor, values: Tensor, fallback: Tensor
) -> Tensor:
    count, indices = dims.volume(values.fact.shape), _indices(g, input)
    table = emit.concat(g, [g.reshape(values, (count,)), g.reshape(fallback, (1,))], 0)
    last = g.integers(count)
    is_known = g.apply(AND, g.apply(GE, indices, g.integers(0)), g.apply(LT, indices, last))
    return g.apply(Gather(), table, g.apply(Select(), is_known, indices, last))


@lowering(ReverseLookup)
def reverse_lookup(g: ToOnnx, op: ReverseLookup, input: Tensor, keys: Tensor) -> Tensor:
    last = input.fact.rank
    row = g.reshape(keys, (*[1] * last, dims.volume(keys.fact.shape)))
    # One more hit, after the keys, stands for the fallback.
    hits = emit.cast(g, g.apply(EQ, input, row), INT32)
    hits = emit.pad_axis(g, hits, last, (0, 1), "constant", 1.0)
    first = emit.squeeze(g, g.apply(ArgmaxReduce(axes=(last,), dialect=g.dialect), hits), last)
    return g.apply(Select(), g.apply(LT, first, g.integers(row.fact.shape[-1])), first, op.fallback)


RULES = [
    *(gather, gather_elements, gather_nd, scatter, one_hot, trilu, range_, non_zero),
    *(non_max_suppression, direct_lookup, reverse_lookup),
]
