"""Convolution, by methods that sum the very products that the reference kernel sums.

Winograd's transform is not among them: it mixes neighbouring items, so it rounds sums of integers
and lets a large item spoil its neighbours' results.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from math import prod

import numpy as np

from nnefkit.interpreter import threads
from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.conv_common import (
    Block,
    Convolution,
    Epilogue,
    blocks_of,
    bordered,
    channels_last,
    channels_second,
    patches_in,
)
from nnefkit.interpreter.kernels.memory import CACHED_ITEMS, contiguous, empty, packed
from nnefkit.interpreter.plan import Function, Kernel, PerShape, Site
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.registry.standard.windows import Window, patches

Ints = tuple[int, ...]
_MOST_GATHERED = 1 << 13
_LARGE_FILTER = 1 << 17
_BLOCK_ITEMS = 1 << 19  # of patches and results: smaller blocks spend more on calls than they save
_ZERO = np.zeros(1, FLOAT32)
_FEWEST_POSITIONS, _FEWEST_POSITIONS_UNTILED = 200, 1024


def convolution(site: Site, op: Convolution) -> Kernel:
    """The kernel takes the input, and the residual if there is one."""
    node, layouts = site.node, _Layouts(op)

    def for_shapes(binding: Binding) -> Function:
        source, shape = binding.shape(node.inputs[0]), binding.shape(node.output)
        bound, positions = binding.op(op), shape[0] * prod(shape[2:])
        gathered = positions * source[1] * prod(op.filter.shape[2:])
        is_large = op.filter.size >= _LARGE_FILTER
        if max(gathered, prod(source)) <= _MOST_GATHERED and not is_large:
            return _by_index(bound, layouts.rows, source, shape)
        if op.groups == source[1] == shape[1]:
            return _depthwise(bound, layouts.epilogue, shape)
        is_one_panel = positions == blas.fastest_width(positions) <= blas.PANEL_WIDTH
        if op.groups == 1 and is_one_panel and is_large:
            return _by_columns(bound, source, shape)
        return _by_patches(bound, layouts.panels, layouts.epilogue, shape)

    return Kernel(PerShape(for_shapes), node.inputs)


class _Layouts:
    """A convolution's constants, laid out once for each method that some shape needs."""

    def __init__(self, op: Convolution) -> None:
        self._op = op

    @cached_property
    def rows(self) -> Array:
        filter, groups = self._op.filter, self._op.groups
        return packed(filter.reshape(groups, len(filter) // groups, -1))

    @cached_property
    def panels(self) -> blas.Panels:
        filter, groups = self._op.filter, self._op.groups
        weights = channels_last(filter).reshape(groups, len(filter) // groups, -1).mT
        return blas.Panels(weights if groups > 1 else weights[0])

    @cached_property
    def epilogue(self) -> Epilogue:
        return Epilogue(self._op)


def _numbered_patches(op: Convolution, source: Ints) -> Array:
    """[batch, channels, *cells, *positions]: each item's place in the input, or past its end."""
    rank, numbers = len(source), np.arange(prod(source)).reshape(source)
    view = patches(numbers, [Window(), Window(), *op.windows], op.border, numbers.size)
    return view.transpose(0, 1, *range(rank, 2 * rank), *range(2, rank))


def _by_index(op: Convolution, rows: Array, source: Ints, shape: Ints) -> Function:
    """For few items: one `take` makes the patches, border and all."""
    groups = op.groups
    index = _numbered_patches(op, source).reshape(shape[0], groups, -1, prod(shape[2:])).copy()
    multiply: Callable[[Array], Array] = rows.__matmul__
    if groups == shape[0] == 1:
        multiply, index = rows[0].dot, index[0, 0]
    along_channels = (-1, *[1] * len(op.windows))
    stages = [
        (ufunc, v if v is None else np.broadcast_to(v.reshape(along_channels), shape).copy())
        for ufunc, v in op.epilogue
    ]

    def run(x: Array, residual: Array | None = None) -> Array:
        out = multiply(np.concatenate((x.ravel(), _ZERO))[index]).reshape(shape)
        for ufunc, values in stages:
            out = ufunc(out, residual if values is None else values)
        return out

    return run


def _by_columns(op: Convolution, source: Ints, shape: Ints) -> Function:
    """For few positions and many weights: those stream past the patches, which are columns."""
    (batch, outputs, *counts), channels = shape, source[1]
    positions, count = batch * prod(counts), prod(source) // channels
    weights = op.filter.reshape(outputs, -1)
    index: Array = _numbered_patches(op, (batch, 1, *source[2:])).reshape(batch, -1, prod(counts))
    index = index.swapaxes(0, 1).reshape(-1, positions)
    is_pointwise = np.array_equal(index, [np.arange(count)])

    def run(x: Array, residual: Array | None = None) -> Array:
        planes = empty((channels, count if is_pointwise else count + 1))
        planes[:, count:] = 0
        planes[:, :count].reshape(channels, batch, *source[2:])[...] = x.swapaxes(0, 1)
        if not is_pointwise:
            planes = planes.take(index, 1, empty((channels, *index.shape)), "wrap")
        out = empty((outputs, positions))
        blas.multiply_weights(weights, planes.reshape(-1, positions), out)
        result = out.reshape(outputs, batch, *counts).swapaxes(0, 1)
        for ufunc, values in op.epilogue:
            if values is None:
                ufunc(result, residual, out=result)
            else:
                ufunc(out, values[:, None], out=out)
        return result

    return run


def _by_patches(op: Convolution, panels: blas.Panels, epilogue: Epilogue, shape: Ints) -> Function:
    """Each position's patch is a row of a product, gathered for a block of positions at a time."""
    (batch, outputs, *counts), groups, spatial = shape, op.groups, len(op.windows)
    depth = op.filter[0].size
    fewest = _FEWEST_POSITIONS if blas.tiles_pay() else _FEWEST_POSITIONS_UNTILED
    positions = max(_BLOCK_ITEMS // (groups * depth + outputs), fewest)
    total, padding = batch * prod(counts), op.padding
    most_shares = max(total * op.filter.size // blas.FEWEST_PRODUCTS_SHARED, 1)

    blocks_for = cache(partial(blocks_of, (batch, *counts), positions))

    def run(x: Array, residual: Array | None = None) -> Array:
        view = patches_in(bordered(channels_last(x), padding, op.border), op.windows, counts)
        out = empty((batch, *counts, outputs))
        if groups > 1:
            view = np.moveaxis(view.reshape(*view.shape[:-1], groups, -1), -2, 1 + spatial)
        is_cold = view.flags.c_contiguous and view.size > 8 * CACHED_ITEMS  # read in place
        residual = None if residual is None else channels_last(residual)

        def convolve(block: Block) -> None:
            rows, results = contiguous(view[block]), out[block]
            if groups > 1:
                grouped = results.reshape(-1, groups, outputs // groups).swapaxes(0, 1)
                panels.multiply(rows.reshape(-1, groups, depth).swapaxes(0, 1), grouped)
            else:
                panels.multiply(rows.reshape(-1, depth), results.reshape(-1, outputs), is_cold)
            epilogue.apply(results, None if residual is None else residual[block])

        shares = min(threads.count(), most_shares)
        if total <= _FEWEST_POSITIONS and len(panels.strips) >= shares:
            shares = 1  # the product is shared instead, so each thread reads a part of the filter
        threads.for_each(convolve, blocks_for(shares), shares)
        return channels_second(out)

    return run


def _depthwise(op: Convolution, epilogue: Epilogue, shape: Ints) -> Function:
    """A weighted sum of shifted copies. Without a stride, whole rows of the input are shifted."""
    (batch, channels, *counts), spatial = shape, len(op.windows)
    weights = channels_last(op.filter[:, 0][None])[0].reshape(-1, channels)
    cells = list(np.ndindex(*op.filter.shape[2:]))
    taps = packed(np.repeat(weights[:, None], counts[-1] if spatial > 1 else 1, 1))
    padding = op.padding
    blocks = blocks_of((batch, *counts), CACHED_ITEMS // channels)

    def run(x: Array, residual: Array | None = None) -> Array:
        view = patches_in(bordered(channels_last(x), padding, op.border), op.windows, counts)
        view = np.moveaxis(view, range(1 + spatial, 1 + 2 * spatial), range(spatial))
        shifted, out = [view[cell] for cell in cells], empty((batch, *counts, channels))
        residual = None if residual is None else channels_last(residual)
        for block in blocks:
            results = np.multiply(shifted[0][block], taps[0], out[block])
            term = empty(results.shape)
            for copy, tap in zip(shifted[1:], taps[1:], strict=True):
                results += np.multiply(copy[block], tap, term)
            epilogue.apply(results, None if residual is None else residual[block])
        return channels_second(out)

    return run
