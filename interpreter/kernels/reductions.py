"""Sums and softmax. BLAS sums a short axis several times faster than numpy's reductions do."""

from collections.abc import Callable, Sequence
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
# numpy's pairwise sums keep more digits, which begins to tell on longer axes.
_MOST_SUMMANDS = 1 << 14
_LEAST_TOTAL, _GREATEST_TOTAL = 2.0**-10, 2.0**100


@frozen
class SumOfSquares(Operation):
    name = "sum_of_squares"
    sum: SumReduce


def sums_fast(tensor: Tensor, axes: Sequence[int]) -> bool:
    shape = shape_of(tensor)
    summands = prod(shape[axis] for axis in axes)
    is_large = prod(shape) >= FEWEST_ITEMS
    return tensor.fact.dtype == FLOAT32 and is_large and 1 < summands <= _MOST_SUMMANDS


def sum_reduce(site: Site, op: SumReduce) -> Kernel | None:
    (input,) = site.node.inputs
    if not sums_fast(input, op.axes):
        return None
    ones = np.ones(prod(shape_of(input)[axis] for axis in op.axes), FLOAT32)
    return _summing(site, op, lambda items: _totals(items, ones))


def sum_of_squares(site: Site, op: SumOfSquares) -> Kernel:
    def totals(items: Array) -> Any:
        return (
            np.vecdot(items, items) if items.ndim == 2 else np.einsum("bra,bra->ba", items, items)
        )

    return _summing(site, op.sum, totals)


def softmax(site: Site, op: Softmax) -> Kernel | None:
    (input,) = site.node.inputs
    if not sums_fast(input, op.axes):
        return None
    ones = np.ones(prod(shape_of(input)[axis] for axis in op.axes), FLOAT32)

    def run(x: Array) -> Array:
        layout, grouped, _ = _around(x.shape, x.strides, op.axes)
        x = contiguous(x.transpose(layout.order))
        items, out, shifting = x.reshape(grouped), empty(grouped), False
        for span in spans(len(items), 2 * CACHED_ITEMS // items[0].size):
            block, powers = items[span], out[span]
            # Subtracting the largest item only keeps the powers in range, as they mostly are.
            if not shifting:
                totals = _totals(np.exp(block, powers), ones)
                shifting = not _LEAST_TOTAL <= totals.min() <= totals.max() <= _GREATEST_TOTAL
            if shifting:
                np.subtract(block, block.max(1, keepdims=True), powers)
                totals = _totals(np.exp(powers, powers), ones)
            powers /= totals[:, None]
        return out.reshape(x.shape).transpose(layout.back)

    return Kernel(run, [input])


def _summing(site: Site, op: SumReduce, totals_of: Callable[[Array], Array]) -> Kernel:
    def run(x: Array) -> Array:
        layout, grouped, reduced = _around(x.shape, x.strides, op.axes)
        totals = totals_of(contiguous(x.transpose(layout.order)).reshape(grouped))
        if op.normalize:
            totals /= grouped[1]
        return totals.reshape(reduced).transpose(layout.back)

    return Kernel(run, site.node.inputs)


def _totals(items: Array, ones: Array) -> Array:
    totals: Array = items @ ones if items.ndim == 2 else ones @ items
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
