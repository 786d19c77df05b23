"""Sums and softmax. BLAS sums a short axis several times faster than numpy's reductions do."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.interpreter.kernels.elementwise import FEWEST_ITEMS
from nnefkit.interpreter.kernels.memory import (
    CACHED_ITEMS,
    Layout,
    contiguous,
    empty,
    layout_of,
    spans,
)
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import shape_of
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.reductions import SumReduce

Ints = tuple[int, ...]
# A longer sum in float32 would lose digits, so it is made of partial sums.
_MOST_SUMMANDS = 1024
_ONES = np.ones(_MOST_SUMMANDS, FLOAT32)
_LEAST_TOTAL, _GREATEST_TOTAL = 2.0**-10, 2.0**100


@frozen
class SumOfSquares(Operation):
    name = "sum_of_squares"
    sum: SumReduce


def sums_fast(tensor: Tensor, axes: Sequence[int]) -> bool:
    shape = shape_of(tensor)
    summands = prod(shape[axis] for axis in axes)
    is_large = prod(shape) >= FEWEST_ITEMS
    return tensor.fact.dtype == FLOAT32 and is_large and summands > 1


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
        items, out, shifting = x.reshape(grouped), empty(grouped), False
        for span in spans(len(items), 2 * CACHED_ITEMS // items[0].size):
            block, powers = items[span], out[span]
            # Subtracting the largest item only keeps the powers in range, as they mostly are.
            if not shifting:
                totals = _totals(np.exp(block, powers))
                shifting = not _LEAST_TOTAL <= totals.min() <= totals.max() <= _GREATEST_TOTAL
            if shifting:
                np.subtract(block, block.max(1, keepdims=True), powers)
                totals = _totals(np.exp(powers, powers))
            powers /= totals[:, None]
        return out.reshape(x.shape).transpose(layout.back)

    return Kernel(run, [input])


def _summing(site: Site, op: SumReduce, squares: bool) -> Kernel:
    def run(x: Array) -> Array:
        layout, grouped, reduced = _around(x.shape, x.strides, op.axes)
        totals = _totals(contiguous(x.transpose(layout.order)).reshape(grouped), squares)
        if op.normalize:
            totals /= grouped[1]
        return totals.reshape(reduced).transpose(layout.back)

    return Kernel(run, site.node.inputs)


def _totals(items: Array, squares: bool = False) -> Array:
    """The sums over the second of two or three axes."""
    is_last, length = items.ndim == 2, items.shape[1]

    def summed(part: Array) -> Any:
        if squares:
            return np.vecdot(part, part) if is_last else np.einsum("...ra,...ra->...a", part, part)
        return part @ _ONES[: part.shape[-1]] if is_last else _ONES[: part.shape[-2]] @ part

    rest = (length - 1) % _MOST_SUMMANDS + 1
    totals: Array = summed(items[:, :rest])
    if rest < length:
        parts = items[:, rest:].reshape(len(items), -1, _MOST_SUMMANDS, *items.shape[2:])
        totals += summed(parts).sum(1, np.float64)
    return totals


@lru_cache(1024)
def _around(shape: Ints, strides: Ints, axes: Ints) -> tuple[Layout, Ints, Ints]:
    """The order nearest to memory's in which the reduced axes are adjacent, and two shapes in it.

    They are [before, reduced, after], without the last if it is 1, and the shape of the sums.
    """
    order = layout_of(strides).order
    last = max(place for place, axis in enumerate(order) if axis in axes and shape[axis] > 1)
    before, after = ([a for a in part if a not in axes] for part in (order[:last], order[last:]))
    groups = before, [axis for axis in order if axis in axes], after
    grouped = tuple(prod(shape[axis] for axis in group) for group in groups)
    layout = Layout([axis for group in groups for axis in group])
    sums = tuple(1 if axis in axes else shape[axis] for axis in layout.order)
    return layout, grouped if grouped[2] > 1 else grouped[:2], sums
