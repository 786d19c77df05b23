"""Kernels that slide or spread windows one axis at a time, so that no loop runs over pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, require_room
from nnefkit.registry.standard.windows import Window, padded, patches

# Up to so many passes over a tensor, taking a window's cells one by one is the fastest way.
_MOST_PASSES = 32


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis."""
    return vector.reshape(len(vector), *[1] * (rank - axis - 1))


def acting(windows: Sequence[Window]) -> list[tuple[int, Window]]:
    """The windows that change anything, each with its axis."""
    return [
        (axis, window)
        for axis, window in enumerate(windows)
        if (window.size, window.stride, window.before, window.after) != (1, 1, 0, 0)
    ]


def cells(input: Array, axis: int, window: Window, border: str, value: Any = 0) -> Array:
    """A view with the window's positions on `axis`, and its cells on a new last axis."""
    windows = [window if other == axis else Window() for other in range(input.ndim)]
    view = patches(input, windows, border, value)
    return view.squeeze(tuple(input.ndim + other for other in range(input.ndim) if other != axis))


def pooled(
    input: Array, windows: Sequence[Window], combine: np.ufunc, border: str, value: Any = 0
) -> Array:
    """Each window's cells combined. The border's `value` must be unchanged by combining."""
    for axis, window in acting(windows):
        extent = input.shape[axis]
        (count,) = dims.known([window.count(extent)])
        if count and border in ("constant", "ignore"):
            window = _trimmed(window, extent, count)
        if count * window.size > _MOST_PASSES * (count * window.stride + window.span):
            input = _pooled_by_doubling(input, axis, window, combine, border, value)
        else:
            input = _combined(cells(input, axis, window, border, value), axis, combine)
    return input


def _trimmed(window: Window, extent: int, count: int) -> Window:
    """Of the cells that lie on the border at every position, one at each end does for all."""
    before, after = dims.known((window.before, window.after))
    leading = -(((count - 1) * window.stride - before) // window.dilation)
    reaching = -(-(extent + before) // window.dilation)
    first = min(max(leading - 1, 0), window.size - 1)
    end = max(min(reaching + 1, window.size), first + 1)
    before, after = before - first * window.dilation, after - (window.size - end) * window.dilation
    return Window(end - first, window.stride, window.dilation, before, after)


def _combined(view: Array, axis: int, combine: np.ufunc) -> Any:
    size = view.shape[-1]
    if size > view.shape[axis]:
        return combine.reduce(view, -1, view.dtype)
    if size == 1:
        return view[..., 0]
    # numpy reduces a short, strided axis far more slowly than this.
    total = combine(view[..., 0], view[..., 1])
    for cell in range(2, size):
        combine(total, view[..., cell], out=total)
    return total


def _pooled_by_doubling(
    input: Array, axis: int, window: Window, combine: np.ufunc, border: str, value: Any
) -> Array:
    """Combines runs of 1, 2, 4... cells, and takes one run for each bit of the window's size."""
    count, *sides = dims.known((window.count(input.shape[axis]), window.before, window.after))
    padding = [sides if other == axis else [0, 0] for other in range(input.ndim)]
    runs = np.moveaxis(padded(input, padding, border, value), axis, 0)
    total, start = None, 0
    for bit in range(window.size.bit_length()):
        length = window.dilation << bit
        if window.size >> bit & 1:
            run = runs[start :: window.stride][:count]
            total, start = run if total is None else combine(total, run), start + length
        runs = combine(runs[:-length], runs[length:])
    return np.moveaxis(np.asarray(total), 0, axis)


def inside_range(window: Window, extent: int) -> tuple[Array, Array]:
    """For each position, the first cell that lies on the axis, and the one after the last."""
    count, before = dims.known((window.count(extent), window.before))
    starts = np.arange(count) * window.stride - before
    first, end = (-((starts - edge) // window.dilation) for edge in (0, extent))
    return np.clip(first, 0, window.size), np.clip(end, 0, window.size)


def inside_counts(windows: Sequence[Window], shape: Sequence[int]) -> Array:
    """How many cells of each window lie inside the input, shaped to broadcast."""
    counts = np.ones((), np.int64)
    for axis, window in acting(windows):
        first, end = inside_range(window, shape[axis])
        counts = counts * along(end - first, axis, len(shape))
    return counts


def margins(windows: Sequence[Window]) -> tuple[list[tuple[int, int]], list[Window]]:
    """How much of a border reaches a reverse operation's result, and the windows once it is on."""
    amounts, wider = [], []
    for window in windows:
        sides = dims.known((window.before, window.after))
        before, after = (max((window.span - 1 - side) // window.stride, 0) for side in sides)
        amounts.append((before, after))
        step = window.stride
        wider.append(evolve(window, before=sides[0] + before * step, after=sides[1] + after * step))
    return amounts, wider


def extended(input: Array, windows: Sequence[Window], border: str) -> tuple[Array, list[Window]]:
    """A reverse operation's input with its border, and the windows that go with that."""
    if border in ("constant", "ignore"):
        return input, list(windows)
    amounts, wider = margins(windows)
    return padded(input, amounts, border), wider


def overlap_add(parts: Array, axis: int, window: Window) -> Array:
    """The reverse of `cells`: the sum of every cell, each put where its window covers it."""
    count, stride, dilation = parts.shape[axis], window.stride, window.dilation
    extent = (count - 1) * stride + window.span
    shape = (*parts.shape[:axis], max(extent, 0), *parts.shape[axis + 1 : -1])
    require_room(shape, parts.dtype)
    whole = np.zeros(shape, parts.dtype)
    target, source = np.moveaxis(whole, axis, 0), np.moveaxis(parts, (-1, axis), (0, 1))
    if count < window.size:  # cells and positions play the same part, so loop over the fewer
        source, stride, dilation = source.swapaxes(0, 1), dilation, stride
    for index, part in enumerate(source):
        target[index * dilation :: stride][: len(part)] += part
    before, after = dims.known((window.before, window.after))
    crop = [(0, 0)] * whole.ndim
    crop[axis] = (-before, min(extent, 0) - after)
    return padded(whole, crop, "constant")


def spread(input: Array, windows: Sequence[Window], border: str) -> Array:
    """The reverse of a sum over windows."""
    input, windows = extended(input, windows, border)
    for axis, window in acting(windows):
        count = input.shape[axis]
        if window.span > _MOST_PASSES * window.stride and count and window.reverse_count(count):
            input = _spread_by_pooling(input, axis, window)
        else:
            copies = np.broadcast_to(input[..., None], (*input.shape, window.size))
            input = overlap_add(copies, axis, window)
    return input


def _spread_by_pooling(input: Array, axis: int, window: Window) -> Array:
    """With zeros between the items, each result is a sum over the same window, mirrored."""
    shape = list(input.shape)
    shape[axis] = (shape[axis] - 1) * window.stride + 1
    require_room(shape, input.dtype)
    spaced = np.zeros(shape, input.dtype)
    spaced.swapaxes(0, axis)[:: window.stride] = input.swapaxes(0, axis)
    before, after = (window.span - 1 - side for side in (window.before, window.after))
    mirrored = Window(window.size, 1, window.dilation, before, after)
    return pooled(spaced, [*[Window()] * axis, mirrored], np.add, "constant")
