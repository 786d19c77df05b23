"""Operators that take part of a tensor, or add a border to it."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32, INT64
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.rule import OnnxNode, Rules, positive_axes, shortest
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, GT, LT, MAX, MIN, Select
from nnefkit.registry.tract_core.arrays import DynSlice, Trilu
from nnefkit.registry.tract_core.indexing import TractGather

RULES = Rules()
_ENDLESS = 10**9
"""Exporters write a huge bound for "to the end". This is the least, which tf2onnx uses."""
_SHORTEST_AXIS = 16
"""A symbolic axis is taken to reach a bound up to this, as in `x[:, :1]`. A run checks that."""
_BORDERS = {"constant": "constant", "reflect": "reflect", "edge": "replicated", "wrap": "wrap"}


@RULES.add("Slice", "`slice`; with bounds that depend on data, `tract_core_dyn_slice`")
def slice_(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    starts, ends = (
        starts or g.constant(node["starts"], INT64),
        ends or g.constant(node["ends"], INT64),
    )
    (count,) = g.fixed(starts.fact.shape, "the number of sliced axes")
    sliced = positive_axes(node.integers(g, "axes", axes) or range(count), x.fact.rank)
    strides = node.integers(g, "steps", steps) or [1] * count
    require(0 not in strides, "a step cannot be 0", "value")
    for axis, begin, end, step in zip(sliced, g.items(starts), g.items(ends), strides, strict=True):
        if isinstance(begin, Tensor) or isinstance(end, Tensor):
            x = _run_time_slice(g, x, axis, begin, end, step)
        else:
            x = _slice(g, x, axis, begin, end, step)
    return x


def _slice(g: FromOnnx, x: Tensor, axis: int, begin: Dim, end: Dim, step: int) -> Tensor:
    extent = g.shape(x)[axis]
    if step > 0:
        low, high = _position(begin, extent, 0), _position(end, extent, 0)
    else:  # tract takes the range upward, then walks it from its end.
        low, high = _position(end, extent, 1), _position(begin, extent, 1)
        high = dims.minimum(extent, 1) if high == 0 else high
    if isinstance(extent, int) and not _is_input_length(g, high):
        high = dims.minimum(high, extent)
    if dims.at_least(low, high):
        low = high = 0
    return part(g, x, axis, low, high, step)


def _is_input_length(g: FromOnnx, bound: Dim) -> bool:
    """A table that is cut to such a length, as in `positions[:S]`, is taken to be long enough."""
    lengths = {dim for tensor in g.shared.inputs for dim in tensor.fact.shape}
    symbols = list(map(dims.symbol, dims.symbols_in([bound])))
    return lengths.issuperset(symbols) and isinstance(bound - sum(symbols), int)


def _position(bound: Dim, extent: Dim, offset: int) -> Dim:
    """A bound counted from the start, plus an offset, within the axis."""
    if isinstance(bound, int) and abs(bound) >= _ENDLESS:
        return extent if bound > 0 else 0
    position = bound + offset + (extent if dims.negative(bound) else 0)
    if isinstance(bound, int) and abs(bound) > _SHORTEST_AXIS:
        return dims.minimum(position, extent) if bound > 0 else dims.maximum(position, 0)
    return (
        extent if dims.at_least(position, extent) else 0 if dims.at_least(0, position) else position
    )


def part(g: FromOnnx, x: Tensor, axis: int, begin: Dim, end: Dim, step: int = 1) -> Tensor:
    """The items from `begin` up to `end`; with a negative step, from the last of them down."""
    if begin == end == 0:  # written so, tract would take it for the whole axis
        return g.broadcast_to(
            g.constant(0, x.fact.dtype), (*g.shape(x)[:axis], 0, *g.shape(x)[axis + 1 :])
        )
    if (begin, end, step) == (0, g.shape(x)[axis], 1):
        return x
    return emit.strided_slice(g, x, axis, begin, end, step)


def _run_time_slice(
    g: FromOnnx, x: Tensor, axis: int, begin: Tensor | Dim, end: Tensor | Dim, step: int
) -> Tensor:
    extent = g.shape(x)[axis]

    def position(bound: Tensor | Dim) -> Tensor:
        if not isinstance(bound, Tensor):
            return g.constant(_position(bound, extent, int(step < 0)), INT64)
        bound = g.elementwise(MIN, emit.cast(g, bound, INT64), extent)
        counted = g.elementwise(
            Select(), g.elementwise(LT, bound, 0), g.elementwise(ADD, bound, extent), bound
        )
        counted = (
            g.elementwise(MIN, g.elementwise(ADD, counted, 1), extent) if step < 0 else counted
        )
        return g.elementwise(MAX, counted, 0)

    low, high = (position(begin), position(end))[:: 1 if step > 0 else -1]
    length = dims.symbol(g.shared.symbols.fresh("length"))
    whole = g.apply(DynSlice(len=length, axis=axis), x, low, g.elementwise(MAX, low, high))
    return part(g, whole, axis, 0, length, step)


@RULES.add("Split", "`slice`")
def split(g: FromOnnx, node: OnnxNode, x: Tensor, sizes: Tensor | None = None) -> list[Tensor]:
    axis, count = node.axis(x.fact.rank), len(node.proto.output)
    extent, lengths = g.shape(x)[axis], g.extents(sizes) if sizes else node.get("split")
    if not lengths:
        length = dims.ceil_divide(extent, count)
        lengths = [*[length] * (count - 1), extent - length * (count - 1)]
    return parts(g, x, axis, lengths)


def parts(g: FromOnnx, x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
    bounds = list(accumulate([0, *lengths]))
    fits = not dims.differ(bounds[-1], x.fact.shape[axis]) and not any(map(dims.negative, lengths))
    require(fits, f"parts of {dims.show(lengths)} items do not make up axis {axis} of {x.fact}")
    return [part(g, x, axis, begin, end) for begin, end in pairwise(bounds)]


@RULES.add("Pad", "`pad`; for `wrap`, `tract_core_gather`")
def pad(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    pads: Tensor | None = None,
    value: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    rank, border = x.fact.rank, node.choice("mode", _BORDERS)
    amounts = g.extents(pads) if pads else node["pads"]
    padded = positive_axes(node.integers(g, "axes", axes) or range(rank), rank)
    require(len(amounts) == 2 * len(padded), f"'pads' needs {2 * len(padded)} items")
    padding: list[tuple[Dim, Dim]] = [(0, 0)] * rank
    for axis, before, after in zip(padded, amounts, amounts[len(padded) :], strict=False):
        # A negative amount crops first, so that the border repeats only what is left.
        first, last = (
            -n if dims.negative(n) and border != "constant" else 0 for n in (before, after)
        )
        x = part(g, x, axis, first, g.shape(x)[axis] - last)
        padding[axis] = before + first, after + last
    if border == "wrap":
        return reduce(lambda x, axis: _wrapped(g, x, axis, *padding[axis]), padded, x)
    if border != "constant":
        return emit.pad(g, x, padding, border)
    if value is None or value.fact.shape == (0,):
        return emit.pad(g, x, padding, value=node.get("value", 0.0))
    number = value.fact.value
    if (
        number is not None
        and number.dtype != object
        and number.astype(FLOAT32).item() == number.item()
    ):
        return emit.pad(
            g,
            x,
            padding,
            value=shortest(number.item()) if number.dtype == FLOAT32 else float(number.item()),
        )
    inside = emit.pad(g, g.broadcast_to(g.constant(1, FLOAT32), g.shape(x)), padding)
    return g.elementwise(
        Select(), g.elementwise(GT, inside, 0), emit.pad(g, x, padding), g.scalar(value)
    )


def _wrapped(g: FromOnnx, x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
    extent = g.shape(x)[axis]
    if (
        isinstance(extent, int)
        and isinstance(before, int)
        and isinstance(after, int)
        and max(before, after) > extent
    ):
        indices = np.arange(-before, extent + after) % extent
        return g.apply(TractGather(axis=axis), x, g.constant(indices))
    head = [part(g, x, axis, extent - before, extent)] if before != 0 else []
    tail = [part(g, x, axis, 0, after)] if after != 0 else []
    return emit.concat(g, [*head, x, *tail], axis)


@RULES.add("Trilu", "`tract_core_trilu`")
def trilu(g: FromOnnx, node: OnnxNode, x: Tensor, k: Tensor | None = None) -> Tensor:
    return g.apply(Trilu(upper=bool(node["upper"])), x, g.as_index(g.scalar(k)) if k else 0)
