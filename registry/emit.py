"""Emits the small steps that expansions and rules are made of. Idle steps add no node."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import FLOAT32, DType, Fact
from nnefkit.nnef.graph import map_operands
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from nnefkit.registry.standard.slicing import Pad, Slice
from nnefkit.registry.standard.sources import Constant
from nnefkit.registry.tract_core.types import TypedCast, datum_type_name


def reshape(g: Builder, tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
    """As in NNEF, an extent of 0 keeps the operand's."""
    is_idle = tuple(shape) == tensor.fact.shape
    return tensor if is_idle else g.apply(Reshape(shape=tuple(shape)), tensor)


def reshape_fewest_axes(g: Builder, tensor: Tensor, shape: Shape) -> Tensor:
    """Touches as few axes as it can, so that a time axis stays one that can be streamed."""
    old = tensor.fact.shape
    if [extent for extent in old if extent != 1] == [extent for extent in shape if extent != 1]:
        lost, gained = _spare_ones(old, shape), _spare_ones(shape, old)
        tensor = g.apply(Squeeze(axes=lost), tensor) if lost else tensor
        return g.apply(Unsqueeze(axes=gained), tensor) if gained else tensor
    start, shorter = 0, min(len(old), len(shape))
    while start < shorter - 1 and old[start] == shape[start]:
        start += 1
    return g.apply(Reshape(shape=shape[start:], axis_start=start), tensor)


def _spare_ones(shape: Shape, other: Shape) -> tuple[int, ...]:
    """The axes of extent 1 that `other`, which differs only in those, has no match for."""
    spare, rest = [], list(other)
    for axis, extent in enumerate(shape):
        if extent != 1:
            del rest[: rest.index(extent) + 1]
        elif rest[:1] == [1]:
            del rest[0]
        else:
            spare.append(axis)
    return tuple(spare)


def merge_axes(g: Builder, tensor: Tensor, start: int, count: int, *extents: Dim) -> Tensor:
    """With `count` axes from `start` reshaped to the extents, or else to a single axis."""
    shape = extents or (dims.volume(tensor.fact.shape[start : start + count]),)
    return g.apply(Reshape(shape=shape, axis_start=start, axis_count=count), tensor)


def transpose(g: Builder, tensor: Tensor, axes: Sequence[int]) -> Tensor:
    if list(axes) == list(range(len(axes))):
        return tensor
    whole = (*axes, *range(len(axes), tensor.fact.rank))
    return g.apply(Transpose(axes=whole), tensor)


def move_axis(g: Builder, tensor: Tensor, source: int, target: int) -> Tensor:
    order = list(range(tensor.fact.rank))
    order.insert(target % len(order), order.pop(source))
    return transpose(g, tensor, order)


def swap_channels(g: Builder, filter: Tensor, groups: int) -> Tensor:
    """A filter [a, b / groups, ...] as [b, a / groups, ...]."""
    if groups == 1:
        return transpose(g, filter, (1, 0))
    grouped = merge_axes(g, filter, 0, 1, groups, filter.fact.shape[0] // groups)
    return merge_axes(g, transpose(g, grouped, (0, 2, 1)), 0, 2)


def unsqueeze(g: Builder, tensor: Tensor, *axes: int) -> Tensor:
    return g.apply(Unsqueeze(axes=axes), tensor) if axes else tensor


def squeeze(g: Builder, tensor: Tensor, *axes: int) -> Tensor:
    return g.apply(Squeeze(axes=axes), tensor) if axes else tensor


def broadcast_to(g: Builder, tensor: Tensor, shape: Shape) -> Tensor:
    """A tensor broadcast to a shape, its axes aligned from the left."""
    tensor = unsqueeze(g, tensor, *range(tensor.fact.rank, len(shape)))
    pairs = zip(tensor.fact.shape, shape, strict=True)
    repeats = tuple(new if old == 1 else 1 for old, new in pairs)
    return tensor if set(repeats) <= {1} else g.apply(Tile(repeats=repeats), tensor)


def strided_slice(
    g: Builder, tensor: Tensor, axis: int, begin: Dim, end: Dim, step: int = 1
) -> Tensor:
    """The items from `begin` up to `end`; with a negative step, from the last of them down.

    It is a slice in tract's dialect, which a conversion then fits to its target.
    """
    if (begin, end, step) == (0, tensor.fact.shape[axis], 1):
        return tensor
    stride = () if step == 1 else (step,)
    op = Slice(dialect=TRACT, axes=(axis,), begin=(begin,), end=(end,), stride=stride)
    return g.apply(op, tensor)


def pad(
    g: Builder,
    tensor: Tensor,
    padding: Sequence[tuple[Dim, Dim]],
    border: Any = "constant",
    value: float = 0.0,
) -> Tensor:
    if all(pair == (0, 0) for pair in padding):
        return tensor
    return g.apply(Pad(padding=tuple(padding), border=border, value=value), tensor)


def pad_axis(
    g: Builder, tensor: Tensor, axis: int, amounts: tuple[int, int], *filling: Any
) -> Tensor:
    padding = [amounts if other == axis else (0, 0) for other in range(tensor.fact.rank)]
    return pad(g, tensor, padding, *filling)


def slice_axis(g: Builder, tensor: Tensor, axis: int, begin: Dim, end: Dim) -> Tensor:
    """The items from `begin` up to `end`, in a form that the builder's own dialect reads."""
    if (begin, end) == (0, tensor.fact.shape[axis]):
        return tensor
    if end == 0:  # which `slice` would read as "to the end"
        begin = end = tensor.fact.shape[axis]
    # tract aborts on a slice whose stride is written as empty.
    op = Slice(axes=(axis,), begin=(begin,), end=(end,), stride=(1,), dialect=g.dialect)
    return g.apply(op, tensor)


def concat(g: Builder, parts: list[Tensor], axis: int) -> Tensor:
    return g.apply(Concat(axis=axis), parts) if len(parts) > 1 else parts[0]


def to_rank(g: Builder, tensor: Tensor, rank: int) -> Tensor:
    """With leading axes added, so that NNEF broadcasts it as numpy would."""
    return unsqueeze(g, tensor, *range(rank - tensor.fact.rank))


def cast(g: Builder, tensor: Tensor, dtype: DType) -> Tensor:
    if tensor.fact.dtype == dtype:
        return tensor
    return g.apply(TypedCast(to=datum_type_name(Fact(dtype, ()))), tensor)


def cast_operands(g: Builder, operands: Sequence[Any], wanted: Iterable[Fact]) -> tuple[Any, ...]:
    """A node's operands in the types of `wanted`, which has a fact for each of their tensors."""
    types = iter(wanted)
    return map_operands(lambda tensor: cast(g, tensor, next(types).dtype), operands)


def cast_wide(g: Builder, tensor: Tensor) -> Tensor:
    """`facts.widened`, for an expansion."""
    return cast(g, tensor, FLOAT32) if tensor.fact.dtype == np.float16 else tensor


def zeros(g: Builder, fact: Fact) -> Tensor:
    if not g.dialect.has_tract_extensions:
        return g.apply(Constant(shape=fact.shape, value=(0.0,), dialect=g.dialect))
    # tract lacks `constant`.
    zero = cast(g, g.tensor(np.zeros((1,) * fact.rank).tolist()), fact.dtype)
    return g.apply(Tile(repeats=fact.shape), zero)
