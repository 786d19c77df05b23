"""The geometry that sliding-window operations share."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, ClassVar, Literal

import numpy as np
from attrs import evolve, frozen
from numpy.lib.stride_tricks import sliding_window_view

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import Array, Fact, require_room
from nnefkit.registry.declaration import Primitive, primitive

Border = Literal["constant", "replicate", "reflect", "reflect-even"]
PoolBorder = Literal["constant", "ignore", "replicate", "reflect", "reflect-even"]
Padding = tuple[tuple[int, int], ...]
# Kernels count places in int64, and add a few such numbers.
_FARTHEST = 2**60


@frozen
class Window:
    """A window on one axis. Automatic padding depends on the extent, so it may be symbolic."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0
    automatic: bool = False

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, extent: Dim) -> Dim:
        """How many times the window fits on an axis."""
        if self.automatic:
            return dims.ceil_divide(extent, self.stride)
        room = self.before + extent + self.after - self.span
        if dims.negative(room + (self.span == 1)):  # an empty axis may stay empty
            message = f"a window of {self.span} does not fit an extent of {room + self.span}"
            raise Error(f"{message}, padding included", "shape")
        return room // self.stride + 1

    def reverse_count(self, count: Dim) -> Dim:
        """The extent that a reverse operation makes of `count` items."""
        return (count - 1) * self.stride + self.span - self.before - self.after


@primitive()
class Windowed(Primitive):
    """An operation with `padding`, `stride` and `dilation`, which subclasses declare."""

    is_cheap = False
    is_reverse: ClassVar[bool] = False
    """It spreads each item over a window, so its windows lie on the axes of the result."""

    def windows(self, input: Fact | Array, *others: Any) -> list[Window]:
        """One window for each axis of the input, given the operands' facts or arrays."""
        raise NotImplementedError


def windows_of(
    extents: Shape,
    size: Sequence[int],
    padding: Padding,
    stride: Sequence[int],
    dilation: Sequence[int],
) -> list[Window]:
    """The windows over some extents."""
    return list(_windows_of(tuple(extents), tuple(size), padding, tuple(stride), tuple(dilation)))


@lru_cache(1024)  # a network repeats a few geometries many times
def _windows_of(
    extents: Shape,
    size: Sequence[int],
    padding: Padding,
    stride: Sequence[int],
    dilation: Sequence[int],
) -> list[Window]:
    given: dict[str, Sequence[Any]] = {"size": size, "stride": stride, "dilation": dilation}
    for name, items in (given | {"padding": padding}).items():
        if len(items) != len(extents) and (items or name == "size"):
            raise Error(f"'{name}' needs {len(extents)} items, but has {len(items)}", "shape")
    for name, steps in given.items():
        require(min(steps, default=1) > 0, f"'{name}' must be positive, not {dims.show(steps)}")
    windows = []
    for axis, extent in enumerate(extents):
        shape = size[axis], stride[axis] if stride else 1, dilation[axis] if dilation else 1
        if padding:
            windows.append(Window(*shape, *padding[axis]))
        else:
            bare = Window(*shape, automatic=True)
            total = dims.maximum((bare.count(extent) - 1) * bare.stride + bare.span - extent, 0)
            windows.append(Window(*shape, total // 2, total - total // 2, automatic=True))
    amounts = [abs(amount) for pair in padding for amount in pair]
    reach = max(prod(size), *amounts, *(window.span for window in windows), 0)
    require(reach <= _FARTHEST, f"a window or a padding of {reach:,} items is too large")
    return windows


def reverse_windows_of(
    counts: Shape,
    size: Sequence[int],
    padding: Padding,
    stride: Sequence[int],
    dilation: Sequence[int],
    extents: Shape = (),
) -> list[Window]:
    """The windows over a reverse operation's result, whose `reverse_count`s are its extents."""
    windows = windows_of(counts, size, padding, stride, dilation)
    extents = extents or tuple(
        count * window.stride if window.automatic else window.reverse_count(count)
        for window, count in zip(windows, counts, strict=True)
    )
    if any(map(dims.negative, extents)):
        raise Error(f"the result would have the extents {dims.show(extents)}", "shape")
    windows = windows_of(extents, size, padding, stride, dilation)
    return [
        evolve(window, after=window.after + window.reverse_count(count) - extent)
        for window, count, extent in zip(windows, counts, extents, strict=True)
    ]


def require_output_shape(windows: Sequence[Window], extents: Shape, counts: Shape) -> None:
    """The forward operation must take a reverse one's `output_shape` back to its input's."""
    back = tuple(map(Window.count, windows, extents))
    if any(map(dims.differ, back, counts)):
        message = (
            f"'output_shape' does not fit: these windows take {dims.show(extents)} to "
            f"{dims.show(back)}, but the input has {dims.show(counts)}"
        )
        raise Error(message, "shape")


def padded(input: Array, padding: Sequence[Sequence[int]], border: str, value: Any = 0) -> Array:
    """The input with its border. 'constant' and 'ignore' fill in `value`; negative amounts crop."""
    if not any(amount for pair in padding for amount in pair):
        return input
    shape = [max(n + sum(pair), 0) for n, pair in zip(input.shape, padding, strict=True)]
    require_room(shape, input.dtype)
    if border not in ("constant", "ignore") and 0 not in shape:
        require(input.size, "an empty axis has no edge to extend", "shape")
        for axis, (before, after) in sorted(enumerate(padding), key=lambda item: sum(item[1])):
            if before or after:
                places = np.arange(shape[axis]) - before
                input = input.take(_sources(places, input.shape[axis], border), axis)
        return input
    kept = input[tuple(map(_overlap, [-before for before, _ in padding], shape))]
    if list(kept.shape) == shape:
        return kept
    result = np.full(shape, value, input.dtype)
    result[tuple(map(_overlap, [before for before, _ in padding], input.shape))] = kept
    return result


def _overlap(start: int, length: int) -> slice:
    return slice(max(start, 0), max(start + length, 0))


def _sources(places: Array, extent: int, border: str) -> Any:
    """The item that a border repeats at each place, on an axis or beyond it."""
    if not border.startswith("reflect") or extent == 1:
        return places.clip(0, extent - 1)
    repeats_edge = border == "reflect-even"
    period = 2 * (extent - 1 + repeats_edge)
    return np.minimum(places % period, period - repeats_edge - places % period)


def _read_cells(input: Array, axis: int, window: Window, border: str, value: Any) -> Any:
    """Each window's cells in turn: less than the border, where they skip most of it."""
    extent = input.shape[axis]
    count, before = dims.known((window.count(extent), window.before))
    others = (*input.shape[:axis], *input.shape[axis + 1 :])
    require_room((*others, count, window.size), input.dtype)
    starts = np.arange(count) * window.stride - before
    places = np.add.outer(starts, np.arange(window.size) * window.dilation).ravel()
    if border not in ("constant", "ignore"):
        require(extent, "an empty axis has no edge to extend", "shape")
        return input.take(_sources(places, extent, border), axis)
    margin = [(int(other == axis),) * 2 for other in range(input.ndim)]
    return padded(input, margin, border, value).take(places + 1, axis, mode="clip")


def patches(input: Array, windows: Sequence[Window], border: str, value: Any = 0) -> Array:
    """A view with the windows' positions on its first axes and their cells on as many more."""
    if 0 in (counts := dims.known(w.count(n) for w, n in zip(windows, input.shape, strict=True))):
        return np.empty((*counts, *(window.size for window in windows)), input.dtype)
    windows = list(windows)
    for axis, (window, count) in enumerate(zip(windows, counts, strict=True)):
        if sum(dims.known((window.before, window.after))) > count * window.size + input.shape[axis]:
            input = _read_cells(input, axis, window, border, value)
            windows[axis] = Window(window.size, stride=window.size)
    whole = padded(input, [dims.known((w.before, w.after)) for w in windows], border, value)
    view = sliding_window_view(whole, [window.span for window in windows])
    steps = [window.stride for window in windows] + [window.dilation for window in windows]
    return view[tuple(slice(None, None, step) for step in steps)]
