"""Convolutions in a workspace, where a border of zeros is written only once."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.conv_common import Convolution
from nnefkit.interpreter.kernels.memory import packed
from nnefkit.interpreter.kernels.products import CACHED_WEIGHTS
from nnefkit.interpreter.static.workspace import Workspace, spread, zeros
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.registry.standard.convolution import Deconv
from nnefkit.registry.standard.windows import Window

_MOST_GATHERED = 1 << 16


def convolution(space: Workspace, node: Node, op: Convolution) -> bool:
    return _convolve(space, node, op, [1] * len(op.windows))


def deconvolution(space: Workspace, node: Node, op: Deconv) -> bool:
    """As a convolution with the mirrored filter, over the items with zeros between them."""
    x, filter, bias = map(space.array, node.inputs)
    if x.dtype != FLOAT32 or x.ndim < 3 or any(t not in space.constants for t in node.inputs[1:]):
        return False
    if op.border != "constant" or not np.isfinite(filter).all():
        return False
    (groups,), windows = dims.known([op.group_count(x, filter)]), op.windows(x, filter)[2:]
    filter = np.flip(filter, tuple(range(2, x.ndim)))
    if not op.dialect.deconv_outputs_first:
        grouped = filter.reshape(groups, -1, *filter.shape[1:]).swapaxes(1, 2)
        filter = grouped.reshape(-1, *grouped.shape[2:])
    mirrored = [
        Window(w.size, 1, w.dilation, w.span - 1 - w.before, w.span - 1 - w.after) for w in windows
    ]
    epilogue = ((np.add, bias.ravel()),) if bias.any() else ()
    fused = Convolution(mirrored, "constant", groups, filter, epilogue)
    return _convolve(space, node, fused, [window.stride for window in windows])


def _convolve(space: Workspace, node: Node, op: Convolution, spacing: Sequence[int]) -> bool:
    x, shape, padding = space.array(node.inputs[0]), space.binding.shape(node.output), op.padding
    (batch, outputs, *counts), size, groups = shape, op.filter.shape[2:], op.groups
    amounts, positions = [amount for pair in padding for amount in pair], prod(counts)
    if min(amounts) < 0 or op.border != "constant" and any(amounts):
        return False
    if batch * x.shape[1] * prod(size) * positions > _MOST_GATHERED:
        return False
    if op.filter.size > CACHED_WEIGHTS or op.filter.size * positions > blas.MOST_PRODUCTS:
        return False
    whole, out = _bordered(space, x, padding, spacing), space.allocate(node.output)
    pairs = list(zip(op.windows, whole.strides[2:], strict=True))
    strides = [w.dilation * step for w, step in pairs] + [w.stride * step for w, step in pairs]
    patches = as_strided(whole, (*x.shape[:2], *size, *counts), (*whole.strides[:2], *strides))
    along_channels = (1, -1, *[1] * len(size))
    if groups == x.shape[1] == outputs:
        _depthwise(space, patches, op.filter, out)
    else:
        columns = space.contiguous(patches).reshape(batch, groups, -1, positions)
        rows = packed(op.filter.reshape(1, groups, outputs // groups, -1))
        space.multiply(rows, columns, out.reshape(batch, groups, -1, positions))
    for ufunc, values in op.epilogue:
        if values is None:
            space.map(ufunc, out, space.array(node.inputs[1]), out)
        else:
            space.map(ufunc, out, spread(ufunc, values.reshape(along_channels), shape), out)
    return True


def _bordered(
    space: Workspace, x: Array, padding: Sequence[Sequence[int]], spacing: Sequence[int]
) -> Array:
    if not any(map(any, padding)) and set(spacing) == {1}:
        return x
    inside = [
        slice(before, before + (extent - 1) * step + 1, step)
        for extent, (before, _), step in zip(x.shape[2:], padding, spacing, strict=True)
    ]
    extents = [span.stop + after for span, (_, after) in zip(inside, padding, strict=True)]
    whole = zeros((*x.shape[:2], *extents), FLOAT32)
    space.copy(x, whole[(slice(None), slice(None), *inside)])
    return whole


def _depthwise(space: Workspace, patches: Array, filter: Array, out: Array) -> None:
    """`patches` is [batch, channels, *cells, *positions]."""
    spatial, cells = out.ndim - 2, filter[0].size
    by_cell = np.moveaxis(patches, (0, 1), (spatial, spatial + 1))
    taps = np.moveaxis(filter[:, 0], 0, -1).reshape(*filter.shape[2:], 1, -1, *[1] * spatial)
    terms = zeros(by_cell.shape, FLOAT32) if cells > 1 else out.reshape(by_cell.shape)
    if not by_cell.flags.c_contiguous:
        space.copy(by_cell, by_cell := terms)
    space.map(np.multiply, by_cell, spread(np.multiply, taps, terms.shape), terms)
    if cells > 1:
        space.multiply(np.ones((1, cells), FLOAT32), terms.reshape(cells, -1), out.reshape(1, -1))
