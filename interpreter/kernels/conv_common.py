"""What the kernels of a convolution share. They keep channels last in memory."""

from collections.abc import Sequence
from math import prod
from typing import Self

import numpy as np
from attrs import evolve, frozen

from nnefkit.interpreter.kernels.memory import contiguous, empty, packed, spans
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Symbols
from nnefkit.nnef.facts import Array
from nnefkit.nnef.operation import Operation
from nnefkit.registry.standard.windows import Window, padded

Block = tuple[slice, slice]
Stage = tuple[np.ufunc, Array | None]
"""A ufunc and its second operand: a value for each channel, or None for the residual."""
_LONG_ROW = 2048


@frozen(eq=False)
class Convolution(Operation):
    """A float32 `conv` with a constant filter, and the element-wise steps fused after it.

    The steps of the `epilogue` run one by one, while a block of sums is in the cache. Folding them
    into the filter would round the weights, and so spoil sums that are exact or that cancel.
    """

    name = "conv"
    windows: Sequence[Window]
    border: str
    groups: int
    filter: Array
    epilogue: tuple[Stage, ...] = ()

    def symbols(self) -> set[str]:
        return dims.symbols_in(side for w in self.windows for side in (w.before, w.after))

    def bound(self, symbols: Symbols) -> Self:
        def bound(window: Window) -> Window:
            before, after = (dims.substitute(d, symbols) for d in (window.before, window.after))
            return evolve(window, before=before, after=after)

        return self.changed(windows=list(map(bound, self.windows)))

    @property
    def padding(self) -> list[tuple[int, ...]]:
        return [dims.known((window.before, window.after)) for window in self.windows]


class Epilogue:
    """What follows a convolution's sums, for contiguous blocks whose channels are last.

    numpy is slow on short rows, so it takes several as one.
    """

    def __init__(self, op: Convolution) -> None:
        repeats = -(-_LONG_ROW // len(op.filter))
        self._length = repeats * len(op.filter)
        self._stages = [
            (ufunc, None if values is None else packed(np.tile(values, repeats)))
            for ufunc, values in op.epilogue
        ]

    def apply(self, block: Array, residual: Array | None) -> None:
        items = block.reshape(-1)
        rest = len(items) % self._length
        first, rows = items[:rest], items[rest:].reshape(-1, self._length)
        for ufunc, row in self._stages:
            if row is None:
                ufunc(block, residual, out=block)
                continue
            ufunc(rows, row, out=rows)
            if rest:
                ufunc(first, row[:rest], out=first)


def channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_second(x: Array) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def bordered(x: Array, padding: Sequence[Sequence[int]], border: str) -> Array:
    """A contiguous array [batch, ..., channels] with padding on the axes between."""
    amounts = [amount for pair in padding for amount in pair]
    if border != "constant" or not any(amounts) or min(amounts) < 0:
        return contiguous(padded(x, [(0, 0), *padding, (0, 0)], border))
    extents = [n + before + after for n, (before, after) in zip(x.shape[1:], padding, strict=False)]
    whole = inside = empty((len(x), *extents, x.shape[-1]))
    for axis, (before, _) in enumerate(padding, 1):
        ahead, end = (slice(None),) * axis, before + x.shape[axis]
        inside[(*ahead, slice(before))] = inside[(*ahead, slice(end, None))] = 0
        inside = inside[(*ahead, slice(before, end))]
    inside[...] = x
    return whole


def patches_in(whole: Array, windows: Sequence[Window], counts: Sequence[int]) -> Array:
    """A view [batch, *positions, *cells, channels] of what `bordered` gave."""
    pairs = list(zip(windows, whole.strides[1:], strict=False))
    return np.ndarray(
        (len(whole), *counts, *(window.size for window in windows), whole.shape[-1]),
        whole.dtype,
        whole,
        0,
        (
            whole.strides[0],
            *(window.stride * step for window, step in pairs),
            *(window.dilation * step for window, step in pairs),
            whole.itemsize,
        ),
    )


def blocks_of(shape: Sequence[int], positions: int, shares: int = 1) -> list[Block]:
    """Cut the first two axes of [batch, *positions] into contiguous blocks of about that size.

    As far as it can, it makes the same number for each of `shares` threads.
    """
    image, batch = prod(shape[1:]), shape[0]
    if image <= positions and batch >= shares:
        return [(images, slice(None)) for images in spans(batch, positions // image, shares)]
    rows = list(spans(shape[1], positions // prod(shape[2:]), shares))
    return [(slice(index, index + 1), span) for index in range(batch) for span in rows]
