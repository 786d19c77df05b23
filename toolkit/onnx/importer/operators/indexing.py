"""Operators that read or write a tensor at indices, or that find indices."""

from collections.abc import Sequence

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef import dims
from nnefkit.nnef.facts import INT64
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.rule import OnnxNode, Rules
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, DIV, EQ, GT, LT, MUL, SUB, Select
from nnefkit.registry.tract_core.indexing import (
    GatherElements,
    GatherNd,
    ScatterElements,
    ScatterNd,
    TractGather,
)
from nnefkit.registry.tract_core.reductions import TopK
from nnefkit.registry.tract_onnx.selection import NonMaxSuppression, NonZero

RULES = Rules()
_REDUCTIONS = {name: name for name in ("none", "add", "mul", "min", "max")}


@RULES.add("Gather", "`tract_core_gather`; for one known index, `slice`")
def gather(g: FromOnnx, node: OnnxNode, x: Tensor, indices: Tensor) -> Tensor:
    axis, value = node.axis(x.fact.rank), indices.fact.value
    if value is None or value.ndim or value.dtype == object or x.fact.value is not None:
        return g.apply(TractGather(axis=axis), x, g.as_index(indices))
    extent = g.shape(x)[axis]
    index = int(value) + (extent if value < 0 else 0)
    is_outside = dims.negative(index) or dims.at_least(index, extent)
    require(not is_outside, f"index {value} is outside axis {axis} of {x.fact}", "value")
    return emit.squeeze(g, emit.strided_slice(g, x, axis, index, index + 1), axis)


@RULES.add("ArrayFeatureExtractor", "`tract_core_gather`", "ai.onnx.ml")
def array_feature_extractor(g: FromOnnx, node: OnnxNode, x: Tensor, indices: Tensor) -> Tensor:
    rows = emit.to_rank(g, x, 2)
    return g.apply(TractGather(axis=rows.fact.rank - 1), rows, _flat(g, indices))


@RULES.add("GatherElements", "`tract_core_gather_elements`")
def gather_elements(g: FromOnnx, node: OnnxNode, x: Tensor, indices: Tensor) -> Tensor:
    return g.apply(GatherElements(axis=node.axis(x.fact.rank)), x, indices)


@RULES.add("GatherND", "`tract_core_gather_nd`")
def gather_nd(g: FromOnnx, node: OnnxNode, x: Tensor, indices: Tensor) -> Tensor:
    return g.apply(GatherNd(batch_dims=node.get("batch_dims", 0)), x, indices)


@RULES.add("Scatter ScatterElements", "`tract_core_scatter_elements`")
@RULES.add("ScatterND", "`tract_core_scatter_nd`")
def scatter(g: FromOnnx, node: OnnxNode, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    op = (
        ScatterNd() if node.op_type == "ScatterND" else ScatterElements(axis=node.axis(x.fact.rank))
    )
    op = op.changed(reduction=node.choice("reduction", _REDUCTIONS, "none"))
    return g.apply(op, x, indices, updates)


@RULES.add("TensorScatter", "`tract_core_scatter_elements`")
def tensor_scatter(
    g: FromOnnx, node: OnnxNode, cache: Tensor, update: Tensor, starts: Tensor | None = None
) -> Tensor:
    axis = node.axis(cache.fact.rank)
    places = g.positions(update, axis)
    if starts:
        places = g.apply(ADD, places, emit.unsqueeze(g, starts, *range(1, cache.fact.rank)))
    if node.choice("mode", {"linear": False, "circular": True}):
        extent = g.shape(cache)[axis]
        places = g.apply(
            SUB, places, g.elementwise(MUL, g.elementwise(DIV, places, extent), extent)
        )
    return g.apply(
        ScatterElements(axis=axis), cache, g.broadcast_to(places, g.shape(update)), update
    )


@RULES.add("ReverseSequence", "`tract_core_gather_elements`")
def reverse_sequence(g: FromOnnx, node: OnnxNode, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = node.axis(2, "time_axis"), node.axis(2, "batch_axis")
    ends = emit.unsqueeze(g, lengths, *(axis for axis in range(x.fact.rank) if axis != batch))
    steps = g.positions(x, time)
    mirrored = g.apply(SUB, g.elementwise(SUB, ends, 1), steps)
    sources = g.apply(Select(), g.apply(LT, steps, ends), mirrored, steps)
    return g.apply(GatherElements(axis=time), x, g.broadcast_to(sources, g.shape(x)))


@RULES.add("OneHot", "`eq`, `select`")
def one_hot(g: FromOnnx, node: OnnxNode, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    (count,), axis = g.extents(emit.cast(g, depth, INT64)), node.axis(indices.fact.rank + 1)
    indices = emit.unsqueeze(g, emit.cast(g, indices, INT64), axis)
    if node.opset >= 11:
        is_negative = g.elementwise(LT, indices, 0)
        indices = g.apply(Select(), is_negative, g.elementwise(ADD, indices, count), indices)
    classes = emit.unsqueeze(g, g.arange(count), *range(axis))
    classes = emit.unsqueeze(g, classes, *range(axis + 1, indices.fact.rank))
    off, on = (g.apply(TractGather(axis=0), values, index) for index in (0, 1))
    return g.apply(Select(), g.apply(EQ, indices, classes), on, off)


@RULES.add("TopK", "`tract_core_topk`")
def top_k(g: FromOnnx, node: OnnxNode, x: Tensor, k: Tensor | None = None) -> Sequence[Tensor]:
    op = TopK(axis=node.axis(x.fact.rank), largest=bool(node.get("largest", 1)))
    return g.apply_all(op, x, g.as_index(g.scalar(k)) if k else node["k"])


@RULES.add("NonZero", "`tract_onnx_non_zero`")
def non_zero(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return _non_zero(g, x if x.fact.rank else emit.unsqueeze(g, x, 0))


def _non_zero(g: FromOnnx, x: Tensor) -> Tensor:
    """Its count has a symbol, the same one for each use of a mask."""
    if x.fact.value is not None and x.fact.value.dtype != object:
        return g.constant(np.argwhere(x.fact.value).T, INT64)
    if x not in g.shared.counts:
        g.shared.counts[x] = g.shared.symbols.fresh("count")
    return g.apply(NonZero(count_symbol=g.shared.counts[x]), x)


@RULES.add("Compress", "`tract_onnx_non_zero`, `tract_core_gather`")
def compress(g: FromOnnx, node: OnnxNode, x: Tensor, condition: Tensor) -> Tensor:
    x, axis = (_flat(g, x), 0) if node.get("axis") is None else (x, node.axis(x.fact.rank))
    return g.apply(TractGather(axis=axis), x, emit.squeeze(g, _non_zero(g, condition), 0))


def _flat(g: FromOnnx, x: Tensor) -> Tensor:
    return x if x.fact.rank == 1 else emit.reshape(g, x, [-1])


@RULES.add("NonMaxSuppression", "`tract_onnx_non_max_suppression`")
def non_max_suppression(
    g: FromOnnx,
    node: OnnxNode,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
) -> Tensor:
    # ONNX selects no box at a limit of 0, where tract has no limit.
    if limit is None or limit.fact.value is not None and limit.fact.value.item() == 0:
        return g.constant(np.zeros((0, 3), INT64))
    limit = g.scalar(limit)
    threshold = g.scalar(least) if least else None
    if limit.fact.value is None:
        is_open = g.elementwise(GT, limit, 0)
        threshold = g.apply(Select(), is_open, threshold or -np.inf, np.inf)
    op = NonMaxSuppression(center_point_box=node["center_point_box"])
    return g.apply(op, boxes, scores, limit, g.scalar(overlap) if overlap else 0.0, threshold)
