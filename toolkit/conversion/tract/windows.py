"""Convolutions and pools in the forms that tract computes as the specification does."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from nnefkit.conversion.common import (
    amounts_of,
    cells_inside,
    debox_normalize,
    has_empty_windows,
    swapped_channels,
    with_empty_windows,
    without_spatial_axes,
)
from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import KHRONOS, TRACT
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, DIV
from nnefkit.registry.standard.convolution import Conv, Deconv
from nnefkit.registry.standard.pooling import Box, Debox, Pool
from nnefkit.registry.standard.sampling import IndexedMaxPool, MaxPool
from nnefkit.registry.standard.window_kernels import acting, margins
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.quantized import QuantizedConv

_PLAIN_BORDERS = ("constant", "ignore")
_BORDER = "tract aborts on {op} with negative padding or with a border that repeats items"
_REVERSE = "tract refuses or ignores this border, padding or output_shape of {op}"


def _crops(windows: Sequence[Window]) -> bool:
    return any(dims.negative(amount) for pair in amounts_of(windows) for amount in pair)


def _pads(windows: Sequence[Window]) -> bool:
    return any(pair != (0, 0) for pair in amounts_of(windows))


def _unpadded(windows: Sequence[Window]) -> dict[str, Any]:
    return {"border": "constant", "padding": ((0, 0),) * len(windows)}


@rule("conv-border", Conv, purpose=_BORDER)
def conv_border(g: Converter, op: Conv, input: Tensor, filter: Tensor, bias: Tensor) -> Any:
    windows = op.windows(input.fact, filter.fact)
    if op.border == "constant" and not _crops(windows):
        return None
    input = emit.pad(g, input, amounts_of(windows), op.border)
    return g.apply(op.changed(**_unpadded(windows[2:])), input, filter, bias)


@rule("qconv-border", QuantizedConv, purpose=_BORDER)
def qconv_border(g: Converter, op: QuantizedConv, input: Tensor, *others: Tensor) -> Any:
    """A constant border stays with the convolution, which alone knows the code for 0."""
    windows = op.windows(input.fact, others[0].fact)
    if op.border != "constant":
        input = emit.pad(g, input, amounts_of(windows), op.border)
        return g.apply(op.changed(**_unpadded(windows[2:])), input, *others)
    if not _crops(windows):
        return None
    amounts = [g.fixed(pair) for pair in amounts_of(windows)]
    input = emit.pad(g, input, [(min(before, 0), min(after, 0)) for before, after in amounts])
    padding = tuple((max(before, 0), max(after, 0)) for before, after in amounts[2:])
    return g.apply(op.changed(padding=padding), input, *others)


@rule(
    "conv-groups", Conv, QuantizedConv, purpose="tract refuses groups = 0 with a channel multiplier"
)
def conv_groups(g: Converter, op: Conv, input: Tensor, filter: Tensor, *others: Tensor) -> Any:
    if op.groups or filter.fact.shape[0] == input.fact.shape[1]:
        return None
    (groups,) = g.fixed([input.fact.shape[1]])
    return g.apply(op.changed(groups=groups), input, filter, *others)


@rule("qconv-geometry", QuantizedConv, purpose="tract has no default stride or dilation for {op}")
def qconv_geometry(g: Converter, op: QuantizedConv, input: Tensor, *others: Tensor) -> Any:
    if op.stride and op.dilation and op.padding or input.fact.rank < 3:
        return None
    windows = op.windows(input.fact, others[0].fact)[2:]
    steps = {name: tuple(getattr(w, name) for w in windows) for name in ("stride", "dilation")}
    padding = tuple(map(g.fixed, amounts_of(windows)))
    return g.apply(op.changed(**steps, padding=padding), input, *others)


@rule("deconv-filter", Deconv, purpose="tract reads the filter of deconv as [out, in, ...]")
def deconv_filter(g: Converter, op: Deconv, input: Tensor, filter: Tensor, bias: Tensor) -> Any:
    if op.dialect is TRACT:
        return None
    (groups,) = g.fixed([op.group_count(input.fact, filter.fact)])
    swapped = swapped_channels(g, filter, groups)
    if swapped is filter:
        return None
    return g.apply(op.changed(dialect=TRACT, groups=groups), input, swapped, bias)


def _reverses_alike(op: Deconv | Debox, windows: Sequence[Window], input: Tensor) -> bool:
    """Whether tract places these windows of a reverse operation as the specification does."""
    if op.border != "constant" or any(min(pair) < 0 for pair in op.padding):
        return False
    if not op.padding:
        return not op.output_shape and all(window.span > window.stride for window in windows)
    if not op.output_shape or len(op.output_shape) == len(windows):
        return not op.output_shape or dims.concrete(input.fact.shape) is not None
    return amounts_of(windows) == op.padding


def _with_margins(
    g: Converter, input: Tensor, windows: list[Window], border: str
) -> tuple[Tensor, list[Window]]:
    if border in _PLAIN_BORDERS:
        return input, windows
    amounts, wider = margins(windows)
    return emit.pad(g, input, amounts, border), wider


@rule("deconv-geometry", Deconv, purpose=_REVERSE)
def deconv_geometry(g: Converter, op: Deconv, input: Tensor, filter: Tensor, bias: Tensor) -> Any:
    windows = op.windows(input.fact, filter.fact)
    if _reverses_alike(op, windows[2:], input):
        return None
    (groups,) = g.fixed([op.group_count(input.fact, filter.fact)])
    input, windows = _with_margins(g, input, windows, op.border)
    padding = tuple(map(g.fixed, amounts_of(windows)))
    plain = op.changed(border="constant", padding=padding[2:], output_shape=(), groups=groups)
    if not _crops(windows):
        return g.apply(plain, input, filter, bias)
    # Negative padding asks for items that no window reaches, which hold the bias alone.
    whole = g.apply(plain.changed(**_unpadded(windows[2:])), input, filter, 0.0)
    result = emit.pad(g, whole, [(-before, -after) for before, after in padding])
    return g.apply(ADD, result, g.reshape(bias, (1, dims.volume(bias.fact.shape))))


def debox_as_box(g: Converter, op: Debox, input: Tensor) -> Tensor:
    """Spreading items over windows is summing windows over the items with zeros between them."""
    input, windows = _with_margins(g, input, op.windows(input.fact), op.border)
    for axis, window in enumerate(windows):
        if window.stride > 1:
            spaced = emit.pad_axis(
                g, emit.unsqueeze(g, input, axis + 1), axis + 1, (0, window.stride - 1)
            )
            input = emit.merge_axes(g, spaced, axis, 2)
    padding: Any = tuple(
        g.fixed((w.span - 1 - w.before, w.span - w.stride - w.after)) for w in windows
    )
    return g.apply(Box(size=op.size, padding=padding, dilation=op.dilation), input)


@rule("debox-geometry", Debox, purpose=_REVERSE)
def debox_geometry(g: Converter, op: Debox, input: Tensor) -> Tensor | None:
    return (
        None if _reverses_alike(op, op.windows(input.fact), input) else debox_as_box(g, op, input)
    )


@rule("max-pool-index", IndexedMaxPool, purpose="tract counts the index over the whole plane")
def max_pool_index(g: Converter, op: IndexedMaxPool, input: Tensor) -> Any:
    if op.dialect is TRACT:
        windows = op.windows(input.fact)
        is_plain = op.border in _PLAIN_BORDERS and not _crops(windows)
        if is_plain and not _reaches_channels(windows):
            return None
        raise g.refusal("tract has no such border or window, and its index no other expression")
    index = op.sampled(g, input)[1]
    return g.apply(MaxPool(**op.geometry(), dialect=op.dialect), input), index


@rule("pool-border", Box, MaxPool, purpose=_BORDER)
def pool_border(g: Converter, op: Box | MaxPool, input: Tensor) -> Tensor | None:
    windows = op.windows(input.fact)
    if op.border in _PLAIN_BORDERS and not _crops(windows):
        return None
    return _padded_first(g, op, input)


@rule("max-pool-zeros", MaxPool, purpose="tract's max_pool ignores a 'constant' border")
def max_pool_zeros(g: Converter, op: MaxPool, input: Tensor) -> Tensor | None:
    counts = op.effective_border == "constant" and _pads(op.windows(input.fact))
    return _padded_first(g, op, input) if counts else None


@rule("max-pool-empty", MaxPool, purpose="tract gives no -inf for a window of padding alone")
def max_pool_empty(g: Converter, op: MaxPool, input: Tensor) -> Tensor | None:
    windows, shape = op.windows(input.fact), input.fact.shape
    if op.dialect is TRACT or not has_empty_windows(g, windows, shape):
        return None
    return with_empty_windows(g, g.apply(op.changed(dialect=TRACT), input), windows, shape, -inf)


def _padded_first(g: Converter, op: Box | MaxPool, input: Tensor) -> Tensor:
    windows, shape = op.windows(input.fact), input.fact.shape
    is_max = isinstance(op, MaxPool)
    border = op.effective_border if isinstance(op, MaxPool) else op.border
    if border != "ignore":
        return g.apply(
            op.changed(**_unpadded(windows)), emit.pad(g, input, amounts_of(windows), border)
        )
    whole = emit.pad(g, input, amounts_of(windows), "constant", -inf if is_max else 0.0)
    if isinstance(op, MaxPool):
        maxima = g.apply(op.changed(**_unpadded(windows)), whole)
        lowest = -inf if op.dialect is KHRONOS else float(np.finfo(input.fact.dtype).min)
        return with_empty_windows(g, maxima, windows, shape, lowest)
    total = g.apply(op.changed(**_unpadded(windows), normalize=False), whole)
    if not op.normalize:
        return total
    counts = cells_inside(g, windows, shape)
    return g.apply(DIV, total, g.beside(counts, total))


@rule("pool-empty-mean", Box, purpose="tract has no mean for a window of padding alone")
def empty_mean(g: Converter, op: Box, input: Tensor) -> Tensor | None:
    is_mean = op.normalize and op.border == "ignore"
    if is_mean and has_empty_windows(g, op.windows(input.fact), input.fact.shape):
        return _padded_first(g, op, input)
    return None


def _reaches_channels(windows: Sequence[Window]) -> bool:
    first_two = windows[:2]
    return len(windows) < 3 or bool(acting(first_two)) or prod(w.dilation for w in first_two) > 1


@rule("pool-leading-axes", Box, MaxPool, purpose="tract drops a window on the first two axes")
def leading_axes(g: Converter, op: Pool, input: Tensor) -> Tensor | None:
    windows, shape = op.windows(input.fact), input.fact.shape
    if not _reaches_channels(windows) and isinstance(shape[1], int):
        return None
    # A window on axis 1 needs one more axis before it, and one on axis 0 needs two.
    added = 2 if len(shape) < 2 or acting(windows[:1]) or windows[0].dilation > 1 else 1
    added, ones = (3, (1,) * 3) if not shape else (added, (1,) * added)
    wider = op.changed(
        size=ones + op.size,
        stride=op.stride and ones + op.stride,
        dilation=op.dilation and ones + op.dilation,
        padding=op.padding and ((0, 0),) * added + op.padding,
    )
    axes = range(added) if added > 1 else [1]
    return emit.squeeze(g, g.apply(wider, emit.unsqueeze(g, input, *axes)), *axes)


RULES = [
    *(
        without_spatial_axes,
        conv_border,
        qconv_border,
        conv_groups,
        qconv_geometry,
        deconv_filter,
        deconv_geometry,
    ),
    *(debox_normalize, debox_geometry, max_pool_index, pool_border, max_pool_zeros),
    *(max_pool_empty, empty_mean, leading_axes),
]
