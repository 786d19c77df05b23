"""Reductions that the specification lacks, running sums, and the largest items of an axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.facts import INT64, Array, Fact, require_axes, widened
from nnefkit.registry.annotations import IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.reductions import IndexReduction, Reduction
from nnefkit.registry.tract_core.operands import require_numbers, single_dim, whole_number


@primitive("tract_core_argmax_reduce_last")
class ArgmaxReduceLast(IndexReduction):
    """The position of the last largest item, counted in row-major order over the axes."""

    find = np.argmax
    last_of_equals = True


@primitive("tract_core_argmin_reduce_last")
class ArgminReduceLast(IndexReduction):
    """The position of the last smallest item, counted in row-major order over the axes."""

    find = np.argmin
    last_of_equals = True


@primitive("tract_core_product_reduce")
class ProductReduce(Reduction):
    """The product over the axes."""

    def run(self, input: Array) -> Any:
        wide = widened(input)
        return wide.prod(self.axes, wide.dtype, keepdims=True).astype(input.dtype, copy=False)

    def run_on_dims(self, input: Array) -> Any:
        return input.prod(self.axes, keepdims=True)


@primitive("tract_core_cumsum")
class Cumsum(Primitive):
    """Running sums along an axis: from its end if `reverse`, without the item if `exclusive`."""

    axis: int
    exclusive: bool
    reverse: bool

    def infer(self, input: Fact) -> Fact:
        require_axes([self.axis], input.rank, "axis")
        require_numbers(input, "input")
        return input

    def run(self, input: Array) -> Array:
        direction, skipped = -1 if self.reverse else 1, int(self.exclusive)
        items = widened(input).swapaxes(0, self.axis)[::direction]
        sums = np.zeros_like(items)
        np.cumsum(items[: len(items) - skipped], 0, items.dtype, sums[skipped:])
        return sums[::direction].swapaxes(0, self.axis).astype(input.dtype, copy=False)


@primitive("tract_core_topk", "values", "indices")
class TopK(Primitive):
    """The `k` largest or smallest items of an axis, in order. Of equal ones, the first leads."""

    axis: int
    largest: bool

    def infer(self, input: Fact, k: IntegerFact) -> tuple[Fact, IntegerFact]:
        require_axes([self.axis], input.rank, "axis")
        require_numbers(input, "input")
        values = input.with_extent(self.axis, self._fitting(single_dim(k, "k"), input.shape))
        return values, Fact(INT64, values.shape)

    def run(self, input: Array, k: Array) -> tuple[Array, Array]:
        count = self._fitting(whole_number(k, "k"), input.shape)
        items = input.swapaxes(-1, self.axis)
        if self.largest:  # negating would overflow integers, so sort the mirrored axis instead
            order = items.shape[-1] - 1 - items[..., ::-1].argsort(stable=True)[..., ::-1]
        else:
            order = items.argsort(stable=True)
        indices = order[..., :count].swapaxes(-1, self.axis).astype(INT64)
        return np.take_along_axis(input, indices, self.axis), indices

    def _fitting(self, count: Any, shape: dims.Shape) -> Any:
        if dims.negative(count) or dims.negative(shape[self.axis] - count):
            raise Error(f"'k' is {count}, but the axis has {shape[self.axis]} items", "value")
        return count

    def mixed_axes(self) -> Sequence[int]:
        return [self.axis]


OPERATIONS: list[Entry] = [ArgmaxReduceLast, ArgminReduceLast, ProductReduce, Cumsum, TopK]
