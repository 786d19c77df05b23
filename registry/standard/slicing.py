"""Operations that take part of a tensor, or add a border to it."""

from typing import Any, Literal, Self

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Dim, Shape, Symbols
from nnefkit.nnef.facts import Array, Fact, convert, require_axes
from nnefkit.registry.annotations import AnyFact, Implied, IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.windows import padded

# Exporters write a huge end for "to the end".
_ENDLESS = 2**31 - 1


@primitive("slice")
class Slice(Primitive):
    """The items from `begin` up to `end` on some axes. Negative bounds count from the end."""

    moves_data = True
    dialect: Implied[Dialect]
    axes: tuple[int, ...]
    begin: Shape
    end: Shape
    stride: tuple[int, ...] = ()

    def infer(self, input: AnyFact) -> AnyFact:
        require_axes(self.axes, input.rank)
        lengths = {len(self.axes), len(self.begin), len(self.end), len(self.stride or self.axes)}
        require(len(lengths) == 1, "'axes', 'begin', 'end' and 'stride' differ in length")
        require(0 not in self.stride, "a stride cannot be 0")
        shape = list(input.shape)
        for axis, (_, count, _) in self.ranges(input.shape).items():
            shape[axis] = count
        return input.with_shape(shape)

    def run(self, input: Array) -> Array:
        index: list[Any] = [slice(None)] * input.ndim
        for axis, (first, count, step) in self.ranges(input.shape).items():
            first, last = dims.known((first, first + count * step))
            index[axis] = slice(first, last if last >= 0 else None, step) if count else slice(0)
        return input[(*index, ...)]

    def bound(self, symbols: Symbols) -> Self:
        # A bound that turns out to be 0 must not take on the meanings of a written 0.
        new = super().bound(symbols)
        begins, ends = list(new.begin), list(new.end)
        for i, (begin, end) in enumerate(zip(self.begin, self.end, strict=True)):
            if self.dialect.slices_upward and end == 0 and begin != 0 and begins[i] == 0:
                ends[i] = _ENDLESS
            elif end != 0 and ends[i] == 0 and min(self.stride, default=1) > 0:
                begins[i] = ends[i] = 1  # an empty range
        return new.changed(begin=tuple(begins), end=tuple(ends))

    def ranges(self, shape: Shape) -> dict[int, tuple[Dim, Dim, int]]:
        """For each sliced axis: the first index taken, how many are, and the step between them."""
        strides = self.stride or (1,) * len(self.axes)
        rows = zip(self.axes, self.begin, self.end, strides, strict=True)
        return {axis: self._range(shape[axis], begin, end, step) for axis, begin, end, step in rows}

    def _range(self, extent: Dim, begin: Dim, end: Dim, step: int) -> tuple[Dim, Dim, int]:
        upward = self.dialect.slices_upward
        to_the_end = end == 0 and (begin != 0 if upward else set(self.stride) <= {1})
        downward = step < 0 and not upward
        least, most = (-1, extent - 1) if downward else (0, extent)
        first = _position(begin, extent, least, most)
        last = extent if to_the_end else _position(end, extent, least, most)
        length = first - last if downward else last - first
        if dims.negative(length):
            if not upward:
                raise Error(f"the range from {begin} to {end} runs against its stride", "shape")
            length = 0
        # tract takes the range upward, then walks it from its end.
        return last - 1 if step < 0 and upward else first, dims.ceil_divide(length, abs(step)), step


def _position(bound: Dim, extent: Dim, least: int, most: Dim) -> Dim:
    """A bound of which it cannot be told whether it lies on the axis is taken to lie on it."""
    position = bound + extent if dims.negative(bound) else bound
    if dims.at_least(position, most) or dims.at_least(bound, _ENDLESS):
        return most
    return least if dims.at_least(least, position) or dims.at_least(-_ENDLESS, bound) else position


@primitive("pad")
class Pad(Primitive):
    """Add items before and after each axis; a negative amount crops. tract says 'replicated'."""

    padding: tuple[tuple[Dim, Dim], ...]
    border: Literal["constant", "replicate", "replicated", "reflect", "reflect-even"] = "constant"
    value: float = 0.0

    def infer(self, input: Fact) -> Fact:
        count = len(self.padding)
        require(count == input.rank, f"'padding' has {count} items, but the input is {input}")
        pairs = list(zip(input.shape, self.padding, strict=True))
        empty = any(extent == 0 and pair != (0, 0) for extent, pair in pairs)
        require(self.border == "constant" or not empty, "an empty axis has no edge to extend")
        return input.with_shape(before + extent + after for extent, (before, after) in pairs)

    def run(self, input: Array) -> Array:
        value = convert(np.array(self.value), input.dtype)
        return padded(input, [dims.known(pair) for pair in self.padding], self.border, value)


@primitive("gather")
class Gather(Primitive):
    """The slices along an axis at the given indices, whose shape takes that axis's place."""

    moves_data = True
    axis: int = 0

    def infer(self, input: AnyFact, indices: IntegerFact) -> AnyFact:
        require_axes([self.axis], input.rank, "axis")
        require(indices.dtype.kind in "iu", f"indices must be integers, not {indices}", "type")
        shape = input.shape
        return input.with_shape((*shape[: self.axis], *indices.shape, *shape[self.axis + 1 :]))

    def run(self, input: Array, indices: Array) -> Array:
        extent = input.shape[self.axis]
        require_indices(indices, self.lowest_index(extent), extent)
        return np.asarray(input.take(indices.astype(np.intp, copy=False), self.axis), input.dtype)

    def run_on_dims(self, input: Array, indices: Array) -> Array | None:
        return None if indices.dtype == object else self.run(input, indices)

    def indexed_axis(self) -> int:
        return self.axis

    def lowest_index(self, extent: int) -> int:
        return 0


def positions_in(shape: tuple[int, ...]) -> tuple[Array, ...]:
    """Each item's coordinates, shaped to broadcast. Without items, a long axis takes no memory."""
    if 0 in shape:
        return (np.empty(shape, np.intp),) * len(shape)
    return np.indices(shape, sparse=True)


def require_indices(indices: Array, lowest: int, extent: int) -> None:
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not lowest <= index < extent:
            raise Error(f"index {index} is outside an axis of extent {extent}", "value")


OPERATIONS: list[Entry] = [Slice, Pad, Gather]
