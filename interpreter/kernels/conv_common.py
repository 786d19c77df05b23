"""What the kernels of a convolution share. They keep channels last in memory."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from attrs import frozen

from nnefkit.interpreter.kernels.elementwise import apply_bound
from nnefkit.interpreter.kernels.memory import contiguous, empty, packed, spans
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.operation import Operation
from nnefkit.registry.standard.windows import Window, padded

Block = tuple[slice, slice]
_LONG_ROW = 1024


@frozen(eq=False)
class Convolution(Operation):
    """A float32 `conv` with a constant filter, and what was fused after it.

    In order: times `gain` and plus `bias`, which have a value for each channel; plus the second
    operand, if there is one; then each of `bounds`, which are `fmin` or `fmax` with a number.
    """

    name = "conv"
    windows: Sequence[Window]
    border: str
    groups: int
    filter: Array
    gain: Array
    bias: Array
    bounds: tuple[tuple[np.ufunc, float], ...] = ()

    @property
    def padding(self) -> list[tuple[int, ...]]:
        return [dims.known((window.before, window.after)) for window in self.windows]

    def weights(self) -> Array:
        """The filter with the gain folded in."""
        gain = self.gain.astype(FLOAT32).reshape(-1, *[1] * (self.filter.ndim - 1))
        return self.filter if (gain == 1).all() else self.filter * gain

    def finish(self, block: Array, addend: Array | None) -> None:
        """Apply what follows the bias."""
        if addend is not None:
            block += addend
        for ufunc, bound in self.bounds:
            apply_bound(ufunc, block, bound, block)


class Bias:
    """A value to add to each channel. numpy is slow on short rows, so it takes several as one."""

    def __init__(self, values: Array) -> None:
        self._values = values.astype(FLOAT32) if values.any() else None
        self._row = packed(np.tile(values.astype(FLOAT32), -(-_LONG_ROW // len(values))))

    def add_to(self, block: Array) -> None:
        if self._values is None:
            return
        items, length = block.reshape(-1), len(self._row)
        rest = len(items) % length
        rows = items[rest:].reshape(-1, length)
        rows += self._row
        if rest:
            items[:rest] += self._row[:rest]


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


def blocks_of(shape: Sequence[int], positions: int) -> Iterator[Block]:
    """Cut the first two axes of [batch, *positions] into contiguous blocks of about that size."""
    if (image := prod(shape[1:])) <= positions:
        return ((images, slice(None)) for images in spans(shape[0], positions // image))
    rows = list(spans(shape[1], positions // prod(shape[2:])))
    return ((slice(image, image + 1), span) for image in range(shape[0]) for span in rows)
