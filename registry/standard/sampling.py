"""Maxima over windows, their positions, and sampling by those positions."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.facts import Array, DType, Fact, require_room, shapes_differ
from nnefkit.nnef.graph import Operand
from nnefkit.nnef.library import Call
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import Implied, IntegerFact
from nnefkit.registry.declaration import primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.pooling import Pool, ReversePool
from nnefkit.registry.standard.reductions import extreme
from nnefkit.registry.standard.slicing import positions_in
from nnefkit.registry.standard.window_kernels import (
    acting,
    along,
    cells,
    inside_counts,
    inside_range,
    pooled,
)
from nnefkit.registry.standard.windows import Window, patches


def _border_value(input: Array, border: str) -> Any:
    return extreme(input.dtype, lowest=True) if border == "ignore" else 0


def _maxima(
    input: Array, windows: Sequence[Window], border: str, in_plane: bool
) -> tuple[Array, Array]:
    """Each window's first maximum and its position, in the window or in the channel's plane."""
    values, index = input, np.zeros(input.shape, np.int64)
    if in_plane:
        index += np.arange(prod(input.shape[2:])).reshape(input.shape[2:])
    # Taking the last axis first finds the first maximum in row-major order.
    for axis, window in reversed(acting(windows)):
        view = cells(values, axis, window, border, _border_value(input, border))
        require_room(view.shape, view.dtype)
        chosen = view.argmax(-1)
        if border == "ignore":  # the border wins only a tie at the lowest value
            first, end = inside_range(window, input.shape[axis])
            chosen = np.maximum(chosen, along(np.where(first < end, first, 0), axis, input.ndim))
        values, index = (
            np.take_along_axis(candidates, chosen[..., None], -1)[..., 0]
            for candidates in (view, cells(index, axis, window, border))
        )
        if not in_plane:
            index = index + chosen * prod(later.size for later in windows[axis + 1 :])
    return values, index


def _cell_indices(index: Array, size: Sequence[int]) -> tuple[Array, ...]:
    for item in (int(index.min()), int(index.max())) if index.size else ():
        require(0 <= item < prod(size), f"index {item} is outside a window of {prod(size)} cells")
    return np.unravel_index(index.astype(np.intp), size) if size else ()


def _require_index(index: Fact, like: Fact, whose: str) -> None:
    require(index.dtype.kind in "iu", f"'index' must hold integers, but is {index}", "type")
    if shapes_differ(index.shape, like.shape):
        message = f"'index' must have the {whose}'s shape {dims.show(like.shape)}, but is {index}"
        raise Error(message, "shape")


@primitive("argmax_pool", "index")
class ArgmaxPool(Pool):
    """The row-major position, inside each window, of its first largest cell."""

    dialect: Implied[Dialect]

    def infer(self, input: Fact) -> IntegerFact:
        return Fact(self.dialect.dtype("integer"), self.result(input).shape)

    def run(self, input: Array) -> Array:
        _, index = _maxima(input, self.windows(input), self.border, in_plane=False)
        return index.astype(self.dialect.dtype("integer"), copy=False)


@primitive("sample")
class Sample(Pool):
    """From each window, the cell at a row-major index. An ignored cell has the lowest value."""

    def infer(self, input: Fact, index: IntegerFact) -> Fact:
        result = self.result(input)
        _require_index(index, result, "result")
        return result

    def run(self, input: Array, index: Array) -> Array:
        view = patches(input, self.windows(input), self.border, _border_value(input, self.border))
        return np.asarray(view[(*positions_in(index.shape), *_cell_indices(index, self.size))])


@primitive("desample")
class Desample(ReversePool):
    """The reverse of `sample`: each item is added to the cell of its window that `index` names."""

    def infer(self, input: Fact, index: IntegerFact) -> Fact:
        require(self.border == "constant", f"the border must be 'constant', not '{self.border}'")
        _require_index(index, input, "input")
        return self.result(input)

    def run(self, input: Array, index: Array) -> Array:
        windows = self.windows(input)
        shape = dims.known(map(Window.reverse_count, windows, input.shape))
        target, inside = np.zeros(input.shape, np.intp), np.ones(input.shape, np.bool_)
        for window, extent, position, cell in zip(
            windows, shape, positions_in(input.shape), _cell_indices(index, self.size), strict=True
        ):
            place = position * window.stride + cell * window.dilation - window.before
            target, inside = target * extent + place, inside & (place >= 0) & (place < extent)
        result = np.zeros(prod(shape), input.dtype)
        np.add.at(result, target[inside], input[inside])
        return result.reshape(shape)


@primitive()
class MaximumPool(Pool):
    dialect: Implied[Dialect]

    @property
    def effective_border(self) -> str:
        """In tract's dialect a constant border never wins."""
        is_ignored = self.border == "constant" and self.dialect.max_pool_ignores_padding
        return "ignore" if is_ignored else self.border

    def clamps_empty_windows(self, dtype: DType) -> bool:
        """Whether a window wholly in the padding gives the lowest finite value, not -inf."""
        is_ignored = self.effective_border == "ignore"
        return self.dialect.max_pool_ignores_padding and is_ignored and dtype.kind == "f"

    def sampled(self, g: Builder, input: Tensor) -> tuple[Tensor, Tensor]:
        geometry = self.changed(border=self.effective_border).geometry()
        index = g.apply(ArgmaxPool(**geometry, dialect=self.dialect), input)
        return g.apply(Sample(**geometry), input, index), index

    def with_empty_windows(self, maxima: Array, input: Array) -> Array:
        if not self.clamps_empty_windows(input.dtype):
            return maxima
        counts = inside_counts(self.windows(input), input.shape)
        return maxima if counts.all() else np.where(counts, maxima, np.finfo(input.dtype).min)


@primitive("max_pool")
class MaxPool(MaximumPool):
    """The largest cell of each window. A 'constant' border is 0, but tract's dialect ignores it."""

    def infer(self, input: Fact) -> Fact:
        return self.result(input)

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        return self.sampled(g, input)[0]

    def run(self, input: Array) -> Array:
        border = self.effective_border
        value = _border_value(input, border)
        maxima = pooled(input, self.windows(input), np.maximum, border, value)
        return self.with_empty_windows(maxima, input)


@primitive("max_pool_with_index", "output", "index")
class IndexedMaxPool(MaximumPool):
    """`max_pool`, and the row-major position of each maximum.

    That counts inside the window, or in tract's dialect inside the channel's whole plane.
    """

    def infer(self, input: Fact) -> tuple[Fact, IntegerFact]:
        result = self.result(input)
        return result, Fact(self.dialect.dtype("integer"), result.shape)

    def run(self, input: Array) -> tuple[Array, Array]:
        in_plane = self.dialect.pool_index_in_plane
        maxima, index = _maxima(input, self.windows(input), self.effective_border, in_plane)
        integer = self.dialect.dtype("integer")
        return self.with_empty_windows(maxima, input), index.astype(integer, copy=False)


@primitive()
class MaxPoolWithIndex(IndexedMaxPool):
    # The specification's form is a compound, but tract's index has no expansion.
    __doc__ = IndexedMaxPool.__doc__

    @classmethod
    def deserialize(cls, call: Call) -> tuple[Operation, Sequence[Operand]]:
        form = IndexedMaxPool if call.dialect.pool_index_in_plane else cls
        return form(**cls.fields_from(call)), cls.operands_from(call)

    def expand(self, g: Builder, input: Tensor) -> tuple[Tensor, Tensor]:
        return self.sampled(g, input)


OPERATIONS: list[Entry] = [ArgmaxPool, Sample, Desample, MaxPool, MaxPoolWithIndex]
