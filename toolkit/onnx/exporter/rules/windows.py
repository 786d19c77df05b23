"""Convolutions and pools. What ONNX's operators do not cover is gathered cell by cell."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nnefkit.conversion.common import (
    amounts_of,
    debox_normalize,
    swapped_channels,
    with_empty_windows,
    without_spatial_axes,
)
from nnefkit.conversion.tract import sampling
from nnefkit.conversion.tract.windows import debox_as_box
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, INT64, Fact
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, DIV, MAX, MUL
from nnefkit.registry.standard.convolution import Conv, Deconv
from nnefkit.registry.standard.pooling import Box, Debox
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import MaxReduce, SumReduce, extreme
from nnefkit.registry.standard.sampling import IndexedMaxPool, MaxPool, Sample
from nnefkit.registry.standard.slicing import Gather
from nnefkit.registry.standard.window_kernels import acting, margins
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.arrays import Range

MOST_SPATIAL_AXES = 3
_FILLED_BORDERS = ("constant", "ignore")


def _has_kernel(input: Tensor) -> bool:
    """Whether runtimes slide windows over such a tensor."""
    fact = input.fact
    return fact.dtype in (FLOAT32, np.float16) and 2 < fact.rank <= 2 + MOST_SPATIAL_AXES


def pads_plainly(windows: Sequence[Window]) -> bool:
    """Whether the padding can be an attribute."""
    return all(isinstance(n, int) and n >= 0 for pair in amounts_of(windows) for n in pair)


def geometry(windows: Sequence[Window]) -> dict[str, Any]:
    """ONNX's attributes, for the windows on the spatial axes."""
    return {
        "kernel_shape": [window.size for window in windows],
        "strides": [window.stride for window in windows],
        "dilations": [window.dilation for window in windows],
        "pads": [*(window.before for window in windows), *(window.after for window in windows)],
    }


def _unpadded(op: Any, count: int) -> Any:
    return op.changed(border="constant", padding=((0, 0),) * count)


def _require_fixed_padding(g: ToOnnx, windows: Sequence[Window]) -> None:
    g.fixed([amount for pair in amounts_of(windows) for amount in pair])


def cells_along(g: ToOnnx, padded: Tensor, axis: int, window: Window) -> Tensor:
    """The window's positions on `axis`, and its cells on a new axis after that."""
    count = Window(window.size, window.stride, window.dilation).count(padded.fact.shape[axis])
    starts = g.apply(Range(), *map(g.integers, (0, count * window.stride, window.stride)))
    offsets = g.constant(np.arange(window.size)[None] * window.dilation, INT64)
    return g.apply(Gather(axis=axis), padded, g.apply(ADD, starts, offsets))


def _bias_vector(g: ToOnnx, bias: Tensor, channels: dims.Dim) -> Tensor | None:
    if g.scalar(bias) == 0:
        return None
    vector = g.reshape(bias, (dims.volume(bias.fact.shape),))
    return emit.broadcast_to(g, vector, (channels,))


def _with_bias(g: ToOnnx, result: Tensor, bias: Tensor) -> Tensor:
    return g.apply(ADD, result, g.reshape(bias, (1, dims.volume(bias.fact.shape))))


@lowering(Conv)
def conv(g: ToOnnx, op: Conv, input: Tensor, filter: Tensor, bias: Tensor) -> Tensor:
    windows = op.windows(input.fact, filter.fact)
    (groups,) = g.fixed([op.groups or input.fact.shape[1]])
    if op.border != "constant" or not pads_plainly(windows):
        padded = emit.pad(g, input, amounts_of(windows), op.border)
        return g.apply(_unpadded(op, len(windows) - 2), padded, filter, bias)
    if not _has_kernel(input):
        return _with_bias(g, _conv_as_product(g, input, filter, windows, groups), bias)
    vector = _bias_vector(g, bias, filter.fact.shape[0])
    return g.onnx("Conv", input, filter, vector, group=groups, **geometry(windows[2:]))


def _conv_as_product(
    g: ToOnnx, input: Tensor, filter: Tensor, windows: Sequence[Window], groups: int
) -> Tensor:
    rank, shape = input.fact.rank, g.node.output.fact.shape
    cells = emit.pad(g, input, amounts_of(windows))
    for axis in reversed(range(2, rank)):
        cells = cells_along(g, cells, axis, windows[axis])
    cells = emit.transpose(g, cells, (0, 1, *range(3, 2 * rank - 2, 2), *range(2, 2 * rank - 2, 2)))
    depth = dims.volume(filter.fact.shape[1:])
    columns = g.reshape(cells, (shape[0], groups, depth, dims.volume(shape[2:])))
    rows = g.reshape(filter, (1, groups, shape[1] // groups, depth))
    return g.reshape(g.apply(MatMul(), rows, columns), shape)


@lowering(Deconv)
def deconv(g: ToOnnx, op: Deconv, input: Tensor, filter: Tensor, bias: Tensor) -> Tensor:
    fact, windows = g.node.output.fact, op.windows(input.fact, filter.fact)
    (groups,) = g.fixed([op.group_count(input.fact, filter.fact)])
    if op.border not in _FILLED_BORDERS:
        _require_fixed_padding(g, windows)
        amounts, windows = margins(windows)
        input = emit.pad(g, input, amounts, op.border)
    if not _has_kernel(input):
        filter = filter if op.dialect.deconv_outputs_first else swapped_channels(g, filter, groups)
        return _deconv_as_conv(g, input, filter, bias, windows, groups)
    filter = swapped_channels(g, filter, groups) if op.dialect.deconv_outputs_first else filter
    if pads_plainly(windows):
        vector = _bias_vector(g, bias, fact.shape[1])
        return g.onnx("ConvTranspose", input, filter, vector, group=groups, **geometry(windows[2:]))
    # Negative padding asks for items that no window reaches, which hold the bias alone.
    bare = [Window(window.size, window.stride, window.dilation) for window in windows[2:]]
    extents = map(Window.reverse_count, bare, input.fact.shape[2:])
    like = fact.with_shape((*fact.shape[:2], *extents))
    whole = g.onnx("ConvTranspose", input, filter, like=like, group=groups, **geometry(bare))
    return _with_bias(g, emit.pad(g, whole, [(-a, -b) for a, b in amounts_of(windows)]), bias)


def _deconv_as_conv(
    g: ToOnnx, input: Tensor, filter: Tensor, bias: Tensor, windows: Sequence[Window], groups: int
) -> Tensor:
    """A convolution by the mirrored filter, over the items with zeros between them."""
    for axis, window in list(enumerate(windows))[2:]:
        filter = emit.strided_slice(g, filter, axis, 0, window.size, -1)
        spaced = emit.unsqueeze(g, input, axis + 1)
        spaced = emit.pad_axis(g, spaced, axis + 1, (0, window.stride - 1))
        input = emit.merge_axes(g, spaced, axis, 2)
    amounts = [(w.span - 1 - w.before, w.span - w.stride - w.after) for w in windows]
    dilation = tuple(window.dilation for window in windows[2:])
    plain = _unpadded(Conv(dilation=dilation, groups=groups), len(dilation))
    return g.apply(plain, emit.pad(g, input, amounts), filter, bias)


def _is_onnx_pool(input: Tensor, windows: Sequence[Window], border: str) -> bool:
    """Runtimes want each window to reach the input."""
    if not _has_kernel(input) or acting(windows[:2]) or not pads_plainly(windows):
        return False
    padded = [window for window in windows if (window.before, window.after) != (0, 0)]
    reaches = all(
        window.dilation == 1 and dims.at_least(window.size - 1, amount)
        for window in padded
        for amount in (window.before, window.after)
    )
    return reaches and (border in _FILLED_BORDERS or not padded)


def _pooled(g: ToOnnx, padded: Tensor, windows: Sequence[Window], reduction: Any) -> Tensor:
    for axis, window in enumerate(windows):
        if (window.size, window.stride) != (1, 1):
            total = g.apply(reduction(axes=(axis + 1,)), cells_along(g, padded, axis, window))
            padded = emit.squeeze(g, total, axis + 1)
    return padded


@lowering(Box)
def box(g: ToOnnx, op: Box, input: Tensor) -> Tensor:
    windows, dtype = op.windows(input.fact), input.fact.dtype
    ignores = op.normalize and op.border == "ignore"
    if _is_onnx_pool(input, windows, op.border) and (op.normalize or dtype == FLOAT32):
        mean = g.onnx("AveragePool", input, count_include_pad=not ignores, **geometry(windows[2:]))
        return mean if op.normalize else g.apply(MUL, mean, g.number(prod(op.size), mean))

    def sums(items: Tensor) -> Tensor:
        border = "constant" if op.border == "ignore" else op.border
        return _pooled(g, emit.pad(g, items, amounts_of(windows), border), windows, SumReduce)

    total = sums(emit.cast_wide(g, input) if dtype.kind == "f" else emit.cast(g, input, INT64))
    if ignores:
        moving = dict(acting(windows))
        shape = [extent if axis in moving else 1 for axis, extent in enumerate(input.fact.shape)]
        counts = sums(g.filled(shape, g.number(1, total)))
        counts = counts if dtype.kind == "f" else g.apply(MAX, counts, g.integers(1))
        total = g.apply(DIV, total, counts)
    elif op.normalize:
        total = g.apply(DIV, total, g.number(prod(op.size), total))
    return emit.cast(g, total, dtype)


@lowering(Debox)
def debox(g: ToOnnx, op: Debox, input: Tensor) -> Tensor:
    _require_fixed_padding(g, op.windows(input.fact))
    return debox_as_box(g, op, input)


@lowering(MaxPool)
def max_pool(g: ToOnnx, op: MaxPool, input: Tensor) -> Tensor:
    windows, border, dtype = op.windows(input.fact), op.effective_border, input.fact.dtype
    is_padded = any(pair != (0, 0) for pair in amounts_of(windows))
    if _is_onnx_pool(input, windows, border) and (border == "ignore" or not is_padded):
        return g.onnx("MaxPool", input, **geometry(windows[2:]))
    if not is_padded:
        return _pooled(g, input, windows, MaxReduce)
    is_clamped = op.clamps_empty_windows(dtype)
    lowest = float(np.finfo(dtype).min if is_clamped else extreme(dtype, lowest=True))
    filling = ("constant", lowest) if border == "ignore" else (border,)
    maxima = g.apply(_unpadded(op, len(windows)), emit.pad(g, input, amounts_of(windows), *filling))
    if border != "ignore" or lowest != -np.inf:
        return maxima
    # A runtime's maximum starts from the lowest finite number.
    return with_empty_windows(g, maxima, windows, input.fact.shape, lowest)


@lowering(IndexedMaxPool)
def indexed_max_pool(g: ToOnnx, op: IndexedMaxPool, input: Tensor) -> Any:
    if not op.dialect.pool_index_in_plane:
        return op.sampled(g, input)
    windows, (maxima, index) = op.windows(input.fact), (t.fact for t in g.node.outputs)
    if not _is_onnx_pool(input, windows, op.effective_border):
        # The index is the cell that holds the maximum, in a tensor of each item's position.
        shape, window = input.fact.shape, op.changed(border=op.effective_border).geometry()
        count = dims.volume(shape[2:])
        places = g.reshape(g.apply(Range(), *map(g.integers, (0, count, 1))), shape[2:])
        cell = op.sampled(g, input)[1]
        pool = MaxPool(**op.geometry(), dialect=op.dialect)
        return g.apply(pool, input), g.apply(Sample(**window), g.filled(shape, places), cell)
    facts = [maxima, Fact(INT64, index.shape)]
    values, places = g.onnx_all("MaxPool", [input], facts, **geometry(windows[2:]))
    # ONNX counts over the whole tensor.
    plane = g.integers(dims.volume(input.fact.shape[2:]))
    return values, g.onnx("Mod", places, plane, like=index)


RULES = [
    *(without_spatial_axes, conv, deconv, box, debox_normalize, debox, max_pool, indexed_max_pool),
    *(sampling.argmax_pool, sampling.sample, sampling.desample),
]
