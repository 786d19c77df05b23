"""Winograd's 3x3 convolution: 36 products for a tile of 4x4 results, or 16 for one of 2x2.

A tile's transform mixes all of its items, so an infinity, or an item that dwarfs its neighbours,
would spoil results whose window does not hold it. Such an input takes the plain method.
"""

from collections.abc import Callable
from functools import cache
from math import prod

import numpy as np

from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.conv_common import (
    Convolution,
    blocks_of,
    bordered,
    channels_last,
    channels_second,
    patches_in,
)
from nnefkit.interpreter.kernels.memory import CACHED_ITEMS, contiguous, copied, empty
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.registry.standard.windows import Window

# With infinity, the points of interpolation. 0.5 loses fewer digits than the usual 2.
_POINTS = (1.0, 0.0, -1.0, 0.5, -2.0)
_FEWEST_CHANNELS, _MOST_PAIRS_OF_CHANNELS, _FEWEST_TILES = 32, 1 << 16, 32
_MOST_CONTRAST = 1e3  # between the energies of two positions
_GREATEST_ENERGY, _GREATEST_WEIGHT = 1e30, 1e15


def pays(op: Convolution, shape: tuple[int, ...]) -> bool:
    outputs, inputs = op.filter.shape[:2]
    return (
        [(w.size, w.stride, w.dilation) for w in op.windows] == [(3, 1, 1)] * 2
        and op.groups == 1
        and op.border == "constant"
        and min(inputs, outputs) >= _FEWEST_CHANNELS
        and inputs * outputs <= _MOST_PAIRS_OF_CHANNELS
        and _side_for(shape) is not None
        and float(np.abs(op.filter).max()) * float(np.abs(op.gain).max()) <= _GREATEST_WEIGHT
    )


def _side_for(shape: tuple[int, ...]) -> int | None:
    """Larger tiles make the filter larger, which pays only if it serves enough of them."""
    batch, _, height, width = shape
    for side in (4, 2):
        if min(height, width) > side and batch * height * width >= _FEWEST_TILES * side**2:
            return side
    return None


def convolution(
    op: Convolution, shape: tuple[int, ...], plain: Callable[[], Callable[..., Array]]
) -> Callable[..., Array]:
    (batch, outputs, height, width), inputs = shape, op.filter.shape[1]
    side = _side_for(shape) or 2
    span, (into, of_filter, back) = side + 2, _transforms(side)
    filters = of_filter @ op.weights().transpose(2, 3, 1, 0).reshape(9, -1)
    panels = blas.Panels(filters.reshape(-1, inputs, outputs))
    bias = op.bias.astype(FLOAT32)
    rows, columns = (-(-extent // side) for extent in (height, width))
    (top, bottom), (left, right) = op.padding
    padding = [(top, bottom + -height % side), (left, right + -width % side)]
    tiles = max(6 * CACHED_ITEMS // (span**2 * (inputs + outputs)), 2 * _FEWEST_TILES)
    blocks, windows = list(blocks_of((batch, rows, columns), tiles)), [Window(span, side)] * 2

    def run(x: Array, addend: Array | None = None) -> Array:
        items = contiguous(channels_last(x))
        energies = np.vecdot(items, items)
        if not energies.max() <= min(_MOST_CONTRAST * energies.min(), _GREATEST_ENERGY):
            return plain()(x, addend)
        view = patches_in(bordered(items, padding, op.border), windows, (rows, columns))
        out = empty((batch, rows, side, columns, side, outputs))
        for block in blocks:
            tiles = copied(view[block].transpose(3, 4, 0, 1, 2, 5))
            spectra = _transformed(into, tiles).reshape(span**2, -1, inputs)
            panels.multiply(spectra, products := empty((*spectra.shape[:2], outputs)))
            products[0] += bias  # the point 1 reaches every result with the factor 1
            results = _transformed(back, products).reshape(side, side, *tiles.shape[2:5], -1)
            if addend is None:
                op.finish(results, None)
            out[block] = results.transpose(2, 3, 0, 4, 1, 5)
        out = out.reshape(batch, rows * side, -1, outputs)[:, :height, :width]
        if addend is not None:
            op.finish(out := contiguous(out), channels_last(addend))
        return channels_second(out)

    return run


def _transformed(matrix: Array, tiles: Array) -> Array:
    """The matrix times the tiles, whose leading axes are its columns."""
    items = tiles.reshape(matrix.shape[1], -1)
    out = empty((len(matrix), items.shape[1]))
    step = blas.MOST_PRODUCTS // matrix.size // blas.PANEL_WIDTH * blas.PANEL_WIDTH
    whole = items.shape[1] // step * step if blas.tiles_pay() else 0
    if whole:
        parts, results = (a[:, :whole].reshape(len(a), -1, step) for a in (items, out))
        np.matmul(matrix, parts.swapaxes(0, 1), out=results.swapaxes(0, 1))
    np.matmul(matrix, items[:, whole:], out=out[:, whole:])
    return out


@cache
def _transforms(side: int) -> tuple[Array, Array, Array]:
    """The matrices for a flattened tile, filter and product, from Toom-Cook interpolation."""

    points, span = _POINTS[: side + 1], side + 2

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    into, back = np.linalg.inv(powers(span)).T, powers(side).T
    # Scaled so that the tile's matrix is exact in float32; the filter's makes up for it.
    scales = np.array([*(prod(p - q for q in points if q != p) for p in points), 1])[:, None]
    into, of_filter = np.round(into * scales, 9), powers(3) / scales
    return (
        np.kron(into, into).astype(FLOAT32),
        np.kron(of_filter, of_filter).astype(FLOAT32),
        np.kron(back, back).astype(FLOAT32),
    )
