"""Kernels that slide or spread windows one axis at a time, so that no loop runs over pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, require_room
from nnefkit.registry.standard.windows import Window, padded, patches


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
        view = cells(input, axis, window, border, value)
        if window.size > view.shape[axis]:
            input = combine.reduce(view, -1, input.dtype)
        elif window.size == 1:
            input = view[..., 0]
        else:  # numpy reduces a short, strided axis far more slowly than this
            input = combine(view[..., 0], view[..., 1])
            for cell in range(2, window.size):
                combine(input, view[..., cell], out=input)
    return input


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
        copies = np.broadcast_to(input[..., None], (*input.shape, window.size))
        input = overlap_add(copies, axis, window)
    return input
