"""Sampling, upsampling and regions of interest, none of which tract has."""

from math import inf, prod
from typing import Any

import numpy as np

from nnefkit.conversion.common import amounts_of
from nnefkit.conversion.converter import Converter, rule
from nnefkit.conversion.tract.operations import LACKS
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Clamp
from nnefkit.registry.standard.binary import ADD, AND, DIV, EQ, GE, LT, MAX, MUL, SUB, Select
from nnefkit.registry.standard.convolution import Deconv
from nnefkit.registry.standard.pooling import Pool
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import ArgmaxReduce, MaxReduce, SumReduce
from nnefkit.registry.standard.regions import AvgRoiPool, MaxRoiPool, RegionOperation, RoiResample
from nnefkit.registry.standard.resizing import MultilinearUpsample, source_points
from nnefkit.registry.standard.sampling import ArgmaxPool, Desample, Sample
from nnefkit.registry.standard.slicing import Gather
from nnefkit.registry.standard.unary import ABS, CEIL, FLOOR, ROUND
from nnefkit.registry.standard.window_kernels import acting


def _cells(g: Converter, op: Pool, input: Tensor) -> Tensor:
    """Each window's cells in row-major order, on a new last axis."""
    windows, shape = op.windows(input.fact), input.fact.shape
    filling = ("constant", -inf) if op.border == "ignore" else (op.border,)
    cells = emit.unsqueeze(g, emit.pad(g, input, amounts_of(windows), *filling), len(shape))
    for axis, window in acting(windows):
        (count,) = g.fixed([window.count(shape[axis])])
        g.require_table(count, window.size)
        starts, offsets = np.arange(count) * window.stride, np.arange(window.size) * window.dilation
        cells = emit.move_axis(g, g.take(cells, axis, starts[:, None] + offsets), axis + 1, -1)
        cells = emit.merge_axes(g, cells, len(shape), 2)
    return cells


def _is_chosen(g: Converter, index: Tensor, count: int) -> Tensor:
    """On a new last axis, whether each of `count` cells is the one that the index names."""
    return g.apply(EQ, emit.cast(g, index, FLOAT32), g.along(range(count), index.fact.rank))


@rule("argmax-pool", ArgmaxPool, purpose=LACKS)
def argmax_pool(g: Converter, op: ArgmaxPool, input: Tensor) -> Tensor:
    last = input.fact.rank
    return emit.squeeze(
        g, g.apply(ArgmaxReduce(axes=(last,), dialect=TRACT), _cells(g, op, input)), last
    )


@rule("sample", Sample, purpose=LACKS)
def sample(g: Converter, op: Sample, input: Tensor, index: Tensor) -> Tensor:
    last, is_chosen = input.fact.rank, _is_chosen(g, index, prod(op.size))
    chosen = g.apply(Select(), is_chosen, _cells(g, op, input), g.number(0, input))
    return emit.squeeze(g, g.apply(SumReduce(axes=(last,)), chosen), last)


@rule("desample", Desample, purpose=LACKS)
def desample(g: Converter, op: Desample, input: Tensor, index: Tensor) -> Tensor:
    """Each cell of the window gets a channel, which a deconv by the identity puts in its place."""
    count = prod(op.size)
    g.require_table(count, count)
    cells = g.apply(Select(), _is_chosen(g, index, count), input, g.number(0, input))
    identity = g.constant(np.eye(count).reshape(1, count, *op.size), input.fact.dtype)
    padding: Any = tuple(g.fixed(pair) for pair in amounts_of(op.windows(input.fact)))
    spread = Deconv(dialect=TRACT, padding=padding, stride=op.stride, dilation=op.dilation)
    return emit.squeeze(
        g,
        g.apply(spread, emit.unsqueeze(g, emit.move_axis(g, cells, -1, 0), 0), identity, 0.0),
        0,
        1,
    )


@rule("multilinear-upsample", MultilinearUpsample, purpose="tract has no {op} in this form")
def multilinear_upsample(g: Converter, op: MultilinearUpsample, input: Tensor) -> Tensor | None:
    if op.border == "replicate" and input.fact.dtype == FLOAT32:
        return None
    for axis, factor in enumerate(op.steps):
        if factor > 1:
            extent, count = g.fixed([input.fact.shape[axis], input.fact.shape[axis] * factor])
            points = source_points(op.method, extent, count) + 1
            whole = emit.pad_axis(g, input, axis, (1, 1), op.border)
            below, above = (
                g.apply(MUL, g.take(whole, axis, side), g.along(weight, axis, input.fact.dtype))
                for side, weight in (
                    (np.floor(points), 1 - points % 1),
                    (np.ceil(points), points % 1),
                )
            )
            input = g.apply(ADD, below, above)
    return input


@rule("regions", RegionOperation, purpose=LACKS)
def regions(
    g: Converter, op: RegionOperation, input: Tensor, rois: Tensor, batch: Tensor
) -> Tensor:
    """The regions are known only in the run, so each axis is resized through a matrix or a mask.

    Those are [region, 1, item of the input, item of the result].
    """
    count, spatial = rois.fact.shape[0], len(op.output_size)
    images = g.apply(Gather(), input, g.reshape(batch, (count,)))
    for axis, size in enumerate(op.output_size):
        start, end = (
            emit.strided_slice(g, rois, 1, column, column + 1) for column in (axis, axis + spatial)
        )
        rows = emit.move_axis(g, images, axis + 2, -1)
        *others, extent = rows.fact.shape[1:]
        rows = g.reshape(rows, (count, dims.volume(others), extent))
        rows = _RESIZERS[op.name](g, op, rows, start, end, size)
        images = emit.move_axis(g, g.reshape(rows, (count, *others, size)), -1, axis + 2)
    return images


def _places(g: Converter, rows: Tensor) -> Tensor:
    return g.along(range(*g.fixed([rows.fact.shape[2]])), 2)


def _pool_cells(g: Converter, rows: Tensor, start: Tensor, end: Tensor, size: int) -> Any:
    """Whether each item lies in each cell, and how many items a cell has."""
    first = g.apply(ROUND, start)
    length = g.apply(SUB, g.apply(ROUND, end), first)
    # The halves keep a quotient that is whole on the right side of its rounding error.
    stride = g.apply(FLOOR, g.apply(DIV, g.apply(ADD, length, 0.5), float(size)))
    width = g.apply(CEIL, g.apply(DIV, g.apply(SUB, length, 0.5), float(size)))
    starts = g.apply(ADD, first, g.apply(MUL, stride, g.along(range(size), 3)))
    offsets = g.apply(SUB, _places(g, rows), starts)
    is_inside = g.apply(AND, g.apply(GE, offsets, 0.0), g.apply(LT, offsets, width))
    return is_inside, g.apply(MAX, width, 1.0)


def _means(g: Converter, op: Any, rows: Tensor, start: Tensor, end: Tensor, size: int) -> Tensor:
    is_inside, width = _pool_cells(g, rows, start, end, size)
    sums = g.apply(MatMul(), rows, emit.squeeze(g, emit.cast(g, is_inside, rows.fact.dtype), 1))
    return g.apply(DIV, sums, width)


def _maxima(g: Converter, op: Any, rows: Tensor, start: Tensor, end: Tensor, size: int) -> Tensor:
    is_inside, width = _pool_cells(g, rows, start, end, size)
    cells = g.apply(Select(), is_inside, rows, g.number(-inf, rows))
    maxima = g.apply(MaxReduce(axes=(2,)), cells)
    is_cut = g.apply(LT, g.apply(SumReduce(axes=(2,)), emit.cast(g, is_inside, FLOAT32)), width)
    return emit.squeeze(g, g.apply(Select(), is_cut, g.apply(MAX, maxima, 0.0), maxima), 2)


def _resampled(g: Converter, op: Any, rows: Tensor, start: Tensor, end: Tensor, size: int) -> Any:
    at_zero, at_one = (source_points(op.method, length, size) for length in (0, 1))
    stretched = g.apply(MUL, g.apply(SUB, end, start), g.along(at_one - at_zero, 3))
    points = g.apply(ADD, g.apply(ADD, stretched, g.along(at_zero, 3)), start)
    points = g.apply(Clamp(), points, 0.0, float(*g.fixed([rows.fact.shape[2] - 1])))
    distances = g.apply(ABS, g.apply(SUB, _places(g, rows), points))
    weights = g.apply(MAX, g.apply(SUB, 1.0, distances), 0.0)
    return g.apply(MatMul(), rows, emit.squeeze(g, weights, 1))


_RESIZERS = {AvgRoiPool.name: _means, MaxRoiPool.name: _maxima, RoiResample.name: _resampled}
RULES = [argmax_pool, sample, desample, multilinear_upsample, regions]
