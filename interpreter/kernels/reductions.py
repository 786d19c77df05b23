"""Sums and softmax. BLAS sums a short axis several times faster than numpy's reductions do."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.interpreter.kernels.memory import (
    CACHED_ITEMS,
    Layout,
    contiguous,
    empty,
    layout_of,
    spans,
)
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import may_be_large
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.reductions import SumReduce

Ints = tuple[int, ...]
# A longer sum in float32 would lose digits, so it is made of partial sums. BLAS adds rows one by
# one, but spreads the items of a row over the lanes of a vector.
_MOST_ROWS_SUMMED, MOST_ITEMS_SUMMED = 32, 512
_ONES = np.ones(MOST_ITEMS_SUMMED, FLOAT32)
_LONG_ROW = 1024


@frozen
class SumOfSquares(Operation):
    name = "sum_of_squares"
    sum: SumReduce


def sums_fast(tensor: Tensor, axes: Sequence[int]) -> bool:
    shape = tensor.fact.shape
    has_sums = any(shape[axis] != 1 for axis in axes)
    return tensor.fact.dtype == FLOAT32 and may_be_large(shape) and has_sums


def sum_reduce(site: Site, op: SumReduce) -> Kernel | None:
    (input,) = site.node.inputs
    if not sums_fast(input, op.axes):
        return None
    return _summing(site, op, squares=False)


def sum_of_squares(site: Site, op: SumOfSquares) -> Kernel:
    return _summing(site, op.sum, squares=True)


def softmax(site: Site, op: Softmax) -> Kernel | None:
    (input,) = site.node.inputs
    if not sums_fast(input, op.axes):
        return None

    def run(x: Array) -> Array:
        layout, grouped, _ = _around(x.shape, x.strides, op.axes)
        x = contiguous(x.transpose(layout.order))
        items, out = x.reshape(grouped), empty(grouped)
        for span in spans(len(items), 2 * CACHED_ITEMS // items[0].size):
            powers = out[span]
            subtract_largest(items[span], powers)
            powers /= totals_of(np.exp(powers, powers))[:, None]
        return out.reshape(x.shape).transpose(layout.back)

    return Kernel(run, [input])


def _summing(site: Site, op: SumReduce, squares: bool) -> Kernel:
    def run(x: Array) -> Array:
        layout, grouped, reduced = _around(x.shape, x.strides, op.axes)
        totals = totals_of(contiguous(x.transpose(layout.order)).reshape(grouped), squares)
        if op.normalize:
            totals /= grouped[1]
        return totals.reshape(reduced).transpose(layout.back)

    return Kernel(run, site.node.inputs)


def subtract_largest(items: Array, out: Array, least: float = -np.inf) -> None:
    """Along the second of two or three axes, of contiguous arrays.

    Without it, equal items would not get exactly equal shares of 1 from a softmax.
    """
    count = max(_LONG_ROW // items.shape[2], 1) if items.ndim == 3 else 1
    if count == 1 or items.shape[1] < 2 * count:
        np.subtract(items, items.max(1, keepdims=True, initial=least), out)
        return
    # numpy is slow on short rows, so it takes several as one.
    stack, length, width = items.shape
    rest = length % count
    rows, results = (a[:, rest:].reshape(stack, -1, count * width) for a in (items, out))
    candidates = np.concatenate([rows.max(1).reshape(stack, count, width), items[:, :rest]], 1)
    largest = candidates.max(1, keepdims=True, initial=least)
    np.subtract(rows, largest.repeat(count, 1).reshape(stack, 1, -1), results)
    np.subtract(items[:, :rest], largest, out[:, :rest])


def totals_of(items: Array, squares: bool = False) -> Array:
    """The sums over the second of two or three axes, of a contiguous array."""
    stack, length, *after = items.shape
    most = _MOST_ROWS_SUMMED if after else MOST_ITEMS_SUMMED
    if length <= most:
        return np.asarray(_summed(items, squares))
    rest = length % most
    if after:
        parts = _summed(items[:, rest:].reshape(stack, most, -1), squares)
    else:
        parts = _summed(items[:, rest:].reshape(stack, -1, most), squares, axis=2)
    totals = totals_of(parts.reshape(stack, -1, *after))
    if rest:
        totals += _summed(items[:, :rest], squares)
    return totals


def _summed(items: Array, squares: bool, axis: int = 1) -> Any:
    ones = _ONES[: items.shape[axis]]
    if axis == items.ndim - 1:
        return np.vecdot(items, items) if squares else items @ ones
    return np.einsum("sra,sra->sa", items, items) if squares else ones @ items


@lru_cache(1024)
def _around(shape: Ints, strides: Ints, axes: Ints) -> tuple[Layout, Ints, Ints]:
    """The order nearest to memory's in which the reduced axes are adjacent, and two shapes in it.

    They are [before, reduced, after], without the last if it is 1, and the shape of the sums.
    """
    order = layout_of(strides).order
    last = max((i for i, axis in enumerate(order) if axis in axes and shape[axis] > 1), default=0)
    before, after = ([a for a in part if a not in axes] for part in (order[:last], order[last:]))
    groups = before, [axis for axis in order if axis in axes], after
    grouped = tuple(prod(shape[axis] for axis in group) for group in groups)
    layout = Layout([axis for group in groups for axis in group])
    sums = tuple(1 if axis in axes else shape[axis] for axis in layout.order)
    return layout, grouped if grouped[2] > 1 else grouped[:2], sums
