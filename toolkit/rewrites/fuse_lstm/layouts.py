"""Where a tensor keeps its rows: the steps and batch items, which an LSTM treats all alike."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.rewriting import Declined
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.shapes import Transpose

TIME = -1
Rows = Mapping[int, Dim]
"""The extent of each row axis: `TIME`, then the batch's axes from 0. None of them is 1."""
Layout = tuple[tuple[int, ...], ...]
"""For each axis of a tensor, the row axes merged in it. An axis with none holds features."""


class MixedRows(Declined):
    """The reason given where a body mixes the items of a batch.

    Rows are not treated alike and apart, unless they were looked for on the wrong axes.
    """

    def __init__(self, reason: str = "its body mixes or reorders the items of the batch") -> None:
        super().__init__(reason)


def layouts_of(shape: Shape, rows: Rows) -> Iterator[Layout]:
    """Every way to find the row axes in a shape, each on an axis of its own."""
    choices = [[a for a, extent in enumerate(shape) if extent == rows[row]] for row in rows]
    for axes in product(*choices):
        row_at = dict(zip(axes, rows, strict=True))
        if len(row_at) == len(rows):
            yield tuple((row_at[a],) if a in row_at else () for a in range(len(shape)))


def features_of(shape: Shape, layout: Layout) -> tuple[int, ...] | None:
    """The shape of one row, at the same rank. None where it depends on a symbol."""
    return dims.concrete(1 if held else extent for extent, held in zip(shape, layout, strict=True))


def without_ones(shape: Shape, layout: Layout) -> Layout:
    return tuple(held for extent, held in zip(shape, layout, strict=True) if extent != 1)


def after_reshape(old: Shape, layout: Layout, new: Shape, rows: Rows) -> Layout | None:
    """None where an axis of the new shape would mix rows with features."""
    pending: list[tuple[int, Dim]] = []
    features: Dim = 1
    for extent, held in zip(old, layout, strict=True):
        pending += [(row, features) for row in held]
        features *= 1 if held else extent
    result, features = [], 1
    for extent in new:
        merged: list[int] = []
        while pending and pending[0][1] == features and _volume(merged, rows) != extent:
            merged.append(pending.pop(0)[0])
        if merged and _volume(merged, rows) != extent:
            return None
        features *= 1 if merged else extent
        result.append(tuple(merged))
    return None if pending else tuple(result)


def _volume(held: Sequence[int], rows: Rows) -> Dim:
    return dims.volume(rows[row] for row in held)


def to_rows(g: Builder, tensor: Tensor, layout: Layout, leading: Shape) -> Tensor:
    """The tensor with its rows first, in the shape `leading`, and its features on one axis."""
    shape = tensor.fact.shape
    order = sorted(range(len(shape)), key=lambda axis: (not layout[axis], layout[axis]))
    width = dims.volume(extent for extent, held in zip(shape, layout, strict=True) if not held)
    return emit.reshape_fewest_axes(g, transposed(g, tensor, order), (*leading, width))


def from_rows(g: Builder, tensor: Tensor, rows: Rows, shape: Shape, layout: Layout) -> Tensor:
    """What `to_rows` gives, with its items in the order of a layout. The shape is left open."""
    extents, order = list(rows.values()), []
    for extent, held in zip(shape, layout, strict=True):
        order += [list(rows).index(row) for row in held]
        if not held and extent != 1:
            order.append(len(extents))
            extents.append(extent)
    if order == sorted(order):
        return tensor
    return transposed(g, emit.reshape_fewest_axes(g, tensor, tuple(extents)), order)


def transposed(g: Builder, tensor: Tensor, order: Sequence[int]) -> Tensor:
    """The items in the order of a transposition. Axes of extent 1 may stay where they are."""
    moved = [axis for axis in order if tensor.fact.shape[axis] != 1]
    return tensor if moved == sorted(moved) else g.apply(Transpose(axes=tuple(order)), tensor)
