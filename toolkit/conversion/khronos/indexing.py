"""tract's ways to index, select and order items, through `gather` and `select`."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from nnefkit.conversion.converter import rule
from nnefkit.conversion.khronos.general import EXACT, LACKS, ToKhronos
from nnefkit.conversion.khronos.integers import as_integers, as_scalars, bounds_of
from nnefkit.nnef.dialect import KHRONOS
from nnefkit.nnef.facts import FLOAT32, INT32, INT64
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import (
    ADD,
    AND,
    EQ,
    GE,
    LE,
    LT,
    MAX,
    MIN,
    MUL,
    NE,
    SUB,
    Select,
)
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.reductions import (
    ArgmaxReduce,
    ArgminReduce,
    MaxReduce,
    MinReduce,
    SumReduce,
)
from nnefkit.registry.standard.sampling import ArgmaxPool, IndexedMaxPool, MaxPool
from nnefkit.registry.standard.slicing import Gather
from nnefkit.registry.standard.unary import NEG
from nnefkit.registry.tract_core.arrays import Broadcast, Downsample, DynSlice, Trilu
from nnefkit.registry.tract_core.indexing import (
    GatherElements,
    GatherNd,
    OneHot,
    ScatterElements,
    Scattering,
    ScatterNd,
    TractGather,
)
from nnefkit.registry.tract_core.reductions import (
    ArgmaxReduceLast,
    ArgminReduceLast,
    ProductReduce,
    TopK,
)

_REDUCTIONS: dict[str, tuple[Any, Any, float]] = {
    "add": (ADD, SumReduce, 0.0),
    "mul": (MUL, ProductReduce, 1.0),
    "min": (MIN, MinReduce, inf),
    "max": (MAX, MaxReduce, -inf),
}


def require_addressable(g: ToKhronos, count: int) -> None:
    if count >= EXACT:
        raise g.refusal(f"its indices are computed in float32, which cannot count {count:,} items")


def _positions(g: ToKhronos, indices: Tensor, extent: int) -> Tensor:
    """Indices as scalars, with the negative ones counted from the end."""
    require_addressable(g, extent)
    real = emit.cast(g, indices, FLOAT32)
    if bounds_of(g, indices)[0] >= 0:
        return real
    return g.apply(Select(), g.apply(LT, real, 0.0), g.apply(ADD, real, float(extent)), real)


def gathered(g: ToKhronos, input: Tensor, axis: int, positions: Tensor) -> Tensor:
    """`gather` at positions that are scalars."""
    return g.apply(Gather(axis=axis), input, emit.cast(g, positions, INT32))


@rule("gather", TractGather, purpose=LACKS)
def gather(g: ToKhronos, op: TractGather, input: Tensor, indices: Tensor) -> Tensor:
    input = emit.cast(g, input, g.node.output.fact.dtype)
    if bounds_of(g, indices)[0] >= 0:
        return g.apply(Gather(axis=op.axis), input, indices)
    return gathered(g, input, op.axis, _positions(g, indices, g.fixed(input.fact.shape)[op.axis]))


def _element_positions(g: ToKhronos, input: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The row-major positions in the input that element-wise indices name."""
    shape = g.fixed(input.fact.shape)
    require_addressable(g, prod(shape))
    total = _positions(g, indices, shape[axis])
    total = g.apply(MUL, total, float(prod(shape[axis + 1 :])))
    for other, extent in enumerate(g.fixed(indices.fact.shape)):
        if other != axis and extent > 1:
            total = g.apply(
                ADD, total, g.along(np.arange(extent) * prod(shape[other + 1 :]), other)
            )
    return total


def _row_positions(g: ToKhronos, extents: Sequence[int], indices: Tensor, batch: int) -> Tensor:
    """The row-major positions, among `extents`, that the rows of the indices name."""
    require_addressable(g, prod(extents))
    last = indices.fact.rank - 1
    terms = [
        g.along(range(extent), axis)
        if axis < batch
        else _positions(
            g,
            emit.squeeze(
                g, emit.strided_slice(g, indices, last, axis - batch, axis - batch + 1), last
            ),
            extent,
        )
        for axis, extent in enumerate(extents)
    ]
    total = terms[0]
    for term, extent in zip(terms[1:], extents[1:], strict=True):
        total = g.apply(ADD, g.apply(MUL, total, float(extent)), term)
    return total


@rule("gather-elements", GatherElements, purpose=LACKS)
def gather_elements(g: ToKhronos, op: GatherElements, input: Tensor, indices: Tensor) -> Tensor:
    positions = _element_positions(g, input, indices, op.axis)
    return gathered(g, emit.merge_axes(g, input, 0, input.fact.rank), 0, positions)


@rule("gather-nd", GatherNd, purpose=LACKS)
def gather_nd(g: ToKhronos, op: GatherNd, input: Tensor, indices: Tensor) -> Tensor:
    depth = op.batch_dims + g.fixed(indices.fact.shape)[-1]
    positions = _row_positions(g, g.fixed(input.fact.shape[:depth]), indices, op.batch_dims)
    return gathered(g, emit.merge_axes(g, input, 0, depth), 0, positions)


@rule("scatter", ScatterElements, ScatterNd, purpose=LACKS)
def scatter(g: ToKhronos, op: Scattering, input: Tensor, indices: Tensor, updates: Tensor) -> Any:
    """Each row of the input looks among the updates for those that are meant for it."""
    shape = g.fixed(input.fact.shape)
    if isinstance(op, ScatterElements):
        depth, positions = len(shape), _element_positions(g, input, indices, op.axis)
    else:
        depth = g.fixed(indices.fact.shape)[-1]
        positions = _row_positions(g, shape[:depth], indices, 0)
    count, width, given = (
        prod(shape[:depth]),
        prod(shape[depth:]),
        prod(g.fixed(positions.fact.shape)),
    )
    rows, updates = g.reshape(input, (count, width)), g.reshape(updates, (given, width))
    positions = g.reshape(positions, (1, given))
    if op.reduction == "none":
        both = g.apply(Concat(axis=0), [rows, updates])
        return g.reshape(gathered(g, both, 0, _last_writers(g, positions, count)), shape)
    g.require_table(count, given, width)
    combine, reduce, neutral = _REDUCTIONS[op.reduction]
    if input.fact.dtype.kind != "f" and abs(neutral) == inf:
        neutral = bounds_of(g, input)[neutral > 0]
    is_hit = g.apply(EQ, g.along(range(count), 0), positions)
    terms = g.apply(Select(), is_hit, emit.unsqueeze(g, updates, 0), g.number(neutral, updates))
    return g.reshape(
        g.apply(combine, rows, emit.squeeze(g, g.apply(reduce(axes=(1,)), terms), 1)), shape
    )


def _last_writers(g: ToKhronos, positions: Tensor, count: int) -> Tensor:
    """For each of `count` rows, `count` plus the last update that names it, or else itself."""
    _, given = g.fixed(positions.fact.shape)
    require_addressable(g, count + given)
    own = np.arange(count)
    if (known := g.content(positions)) is not None:
        own[known[0].astype(np.intp)] = count + np.arange(given)
        return g.along(own, 0)
    g.require_table(count, given)
    rows = g.along(own, 0)
    writers = g.apply(
        Select(), g.apply(EQ, rows, positions), g.along(count + np.arange(given), 1), rows
    )
    return emit.squeeze(g, g.apply(MaxReduce(axes=(1,)), writers), 1)


@rule("one-hot", OneHot, purpose=LACKS)
def one_hot(g: ToKhronos, op: OneHot, input: Tensor) -> Tensor:
    positions = emit.unsqueeze(g, _positions(g, input, op.dim), op.axis)
    is_hot = g.apply(EQ, positions, g.along(range(op.dim), op.axis))
    return g.apply(Select(), is_hot, op.value_on, op.value_off)


@rule("broadcast", Broadcast, purpose=LACKS)
def broadcast(g: ToKhronos, op: Broadcast, input: Tensor) -> Tensor:
    return emit.broadcast_to(g, emit.to_rank(g, input, len(op.shape)), op.shape)


@rule("trilu", Trilu, purpose=LACKS)
def trilu(g: ToKhronos, op: Trilu, input: Tensor, k: Tensor) -> Tensor:
    *batch, rows, columns = g.fixed(input.fact.shape)
    diagonals = g.apply(
        SUB, g.along(range(columns), len(batch) + 1), g.along(range(rows), len(batch))
    )
    is_kept = g.apply(GE if op.upper else LE, diagonals, g.reshape(emit.cast(g, k, FLOAT32), ()))
    return g.apply(Select(), is_kept, input, g.number(0, input))


@rule("dyn-slice", DynSlice, purpose=LACKS)
def dyn_slice(g: ToKhronos, op: DynSlice, input: Tensor, start: Tensor, end: Tensor) -> Tensor:
    (count,) = g.fixed([op.len])
    if (first := g.content(start)) is not None:
        return emit.strided_slice(g, input, op.axis, int(first.item()), int(first.item()) + count)
    require_addressable(g, g.fixed(input.fact.shape)[op.axis])
    offset = g.reshape(emit.cast(g, start, FLOAT32), ())
    return gathered(g, input, op.axis, g.apply(ADD, g.along(range(count), 0), offset))


@rule("downsample", Downsample, purpose=LACKS)
def downsample(g: ToKhronos, op: Downsample, input: Tensor) -> Tensor:
    return emit.strided_slice(g, input, op.axis, op.modulo, input.fact.shape[op.axis], op.stride)


@rule("last-extreme", ArgmaxReduceLast, ArgminReduceLast, purpose=LACKS)
def last_extreme(g: ToKhronos, op: ArgmaxReduceLast | ArgminReduceLast, input: Tensor) -> Tensor:
    shape = g.fixed(input.fact.shape)
    for axis in op.axes:
        input = emit.strided_slice(g, input, axis, 0, shape[axis], -1)
    first = ArgmaxReduce if isinstance(op, ArgmaxReduceLast) else ArgminReduce
    index = g.apply(first(axes=op.axes, dialect=op.dialect), input)
    return g.apply(SUB, g.number(prod(shape[axis] for axis in op.axes) - 1, index), index)


@rule("topk", TopK, purpose=LACKS)
def topk(g: ToKhronos, op: TopK, input: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """One round for each of the k items, which takes the best of those that are left."""
    count, extent = g.fixed([g.node.output.fact.shape[op.axis], input.fact.shape[op.axis]])
    g.require_rounds(count)
    scores = as_scalars(g, input) if op.largest else g.apply(NEG, as_scalars(g, input))
    places, is_left = g.along(range(extent), op.axis), g.constant(True)
    found = []
    for _ in range(count):
        best = g.apply(MaxReduce(axes=(op.axis,)), g.apply(Select(), is_left, scores, -inf))
        is_best = g.apply(AND, g.apply(EQ, scores, best), is_left)
        candidates = g.apply(Select(), is_best, places, float(extent - 1))
        found.append(g.apply(MinReduce(axes=(op.axis,)), candidates))
        is_left = g.apply(AND, is_left, g.apply(NE, places, found[-1]))
    indices = as_integers(g, g.apply(Concat(axis=op.axis), found), INT64, (0, extent - 1))
    return g.apply(GatherElements(axis=op.axis), input, indices), indices


@rule("max-pool-index", IndexedMaxPool, purpose="Khronos's NNEF counts the index in the window")
def max_pool_index(g: ToKhronos, op: IndexedMaxPool, input: Tensor) -> Any:
    if op.dialect is KHRONOS:
        return None
    maxima = g.apply(MaxPool(**op.geometry(), dialect=op.dialect), input)
    shape, windows = g.fixed(input.fact.shape), op.windows(input.fact)
    require_addressable(g, prod(shape[2:]))
    g.require_table(*op.size)
    g.require_table(*maxima.fact.shape[2:])
    geometry: dict[str, Any] = op.geometry() | {"border": op.effective_border}
    cell = g.apply(ArgmaxPool(**geometry, dialect=op.dialect), as_scalars(g, input))
    offsets, starts = np.zeros(op.size), np.zeros((1, 1, *g.fixed(maxima.fact.shape[2:])))
    for axis, window in list(enumerate(windows))[2:]:
        step, (before,) = prod(shape[axis + 1 :]), g.fixed([window.before])
        offsets += np.indices(offsets.shape, sparse=True)[axis] * window.dilation * step
        starts += (np.indices(starts.shape, sparse=True)[axis] * window.stride - before) * step
    places = g.apply(ADD, g.apply(Gather(), g.along(offsets.ravel(), 0), cell), g.along(starts, 0))
    return maxima, as_integers(g, places, INT64, (0, prod(shape[2:]) - 1))


RULES = [
    *(gather, gather_elements, gather_nd, scatter, one_hot, broadcast, trilu, dyn_slice),
    *(downsample, last_extreme, topk, max_pool_index),
]
