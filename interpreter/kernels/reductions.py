"""Sums and softmax. BLAS sums a short axis several times faster than numpy's reductions do."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.interpreter.kernels.elementwise import FEWEST_ITEMS
from nnefkit.interpreter.kernels.memory import (
    CACHED_ITEMS,
    contiguous,
    empty,
    inverse,
    memory_order,
    spans,
)
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import shape_of
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.reductions import SumReduce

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
    return _summing(site, op, lambda x: _totals(x, ones))


def sum_of_squares(site: Site, op: SumOfSquares) -> Kernel:
    def totals(x: Array) -> Any:
        return (
            np.vecdot(x[..., 0], x[..., 0]) if x.shape[2] == 1 else np.einsum("onk,onk->ok", x, x)
        )

    return _summing(site, op.sum, totals)


def softmax(site: Site, op: Softmax) -> Kernel | None:
    (input,) = site.node.inputs
    if not sums_fast(input, op.axes):
        return None
    ones = np.ones(prod(shape_of(input)[axis] for axis in op.axes), FLOAT32)

    def run(x: Array) -> Array:
        order, items = _around(x, op.axes)
        out, shifting = empty(items.shape), False
        for span in spans(len(items), 2 * CACHED_ITEMS // items[0].size):
            block, powers = items[span], out[span]
            # Subtracting the largest item only keeps the powers in range, as they mostly are.
            if not shifting:
                totals = _totals(np.exp(block, powers), ones)
                shifting = not _LEAST_TOTAL <= totals.min() <= totals.max() <= _GREATEST_TOTAL
            if shifting:
                np.subtract(block, block.max(1, keepdims=True), powers)
                totals = _totals(np.exp(powers, powers), ones)
            powers /= totals.reshape(len(block), 1, -1)
        return out.reshape([x.shape[axis] for axis in order]).transpose(inverse(order))

    return Kernel(run, [input])


def _summing(site: Site, op: SumReduce, totals_of: Callable[[Array], Array]) -> Kernel:
    shape = shape_of(site.node.output)

    def run(x: Array) -> Array:
        order, items = _around(x, op.axes)
        totals = totals_of(items)
        if op.normalize:
            totals /= items.shape[1]
        return totals.reshape([shape[axis] for axis in order]).transpose(inverse(order))

    return Kernel(run, site.node.inputs)


def _totals(items: Array, ones: Array) -> Array:
    totals: Array = items[..., 0] @ ones if items.shape[2] == 1 else ones @ items
    return totals


def _around(x: Array, axes: Sequence[int]) -> tuple[list[int], Array]:
    """The items as [before, reduced, after], with the order of axes that this takes."""
    order = memory_order(x)
    last = max(place for place, axis in enumerate(order) if axis in axes and x.shape[axis] > 1)
    before = [axis for axis in order[:last] if axis not in axes]
    reduced = [axis for axis in order if axis in axes]
    order = before + reduced + [axis for axis in order[last:] if axis not in axes]
    extents = [prod(x.shape[axis] for axis in group) for group in (before, reduced)]
    return order, contiguous(x.transpose(order)).reshape(*extents, -1)
