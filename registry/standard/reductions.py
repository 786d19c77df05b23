"""Operations that reduce some axes to an extent of 1."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.facts import BOOL, Array, Fact, require_axes, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import Implied, IntegerFact, LogicalFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import DIV, SUB
from nnefkit.registry.standard.unary import SQR


@primitive()
class Reduction(Primitive):
    axes: tuple[int, ...]

    def infer(self, input: Fact) -> Fact:
        require_axes(self.axes, input.rank)
        require(input.type_name != "string", "it cannot be applied to strings", "type")
        return input.with_shape(1 if i in self.axes else dim for i, dim in enumerate(input.shape))

    def mixed_axes(self) -> Sequence[int]:
        return self.axes


def mean_of(total: Array, count: Array | int) -> Array:
    """A mean of integers is cut toward zero, and is 0 where there are none."""
    divisor = count if total.dtype.kind == "f" else np.maximum(count, 1)
    return np.asarray(DIV.kernel(total, np.asarray(divisor, total.dtype)))


@primitive("sum_reduce")
class SumReduce(Reduction):
    """The sum over the axes; with `normalize`, the mean."""

    normalize: bool = False

    def infer(self, input: Fact) -> Fact:
        require(input.dtype.kind in "fiu", f"it takes numbers, but gets {input}", "type")
        return super().infer(input)

    def run(self, input: Array) -> Array:
        total = np.asarray(widened(input).sum(self.axes, keepdims=True))
        if self.normalize:
            total = mean_of(total, prod(input.shape[axis] for axis in self.axes))
        return total.astype(input.dtype, copy=False)

    def run_on_dims(self, input: Array) -> Any:
        return None if self.normalize else input.sum(self.axes, keepdims=True)


@primitive("mean_reduce")
class MeanReduce(Reduction):
    """The mean over the axes."""

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        return g.apply(SumReduce(axes=self.axes, normalize=True), input)


def extreme(dtype: np.dtype[Any], lowest: bool) -> Any:
    """The lowest or highest value of a type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max
    return not lowest if dtype == BOOL else -np.inf if lowest else np.inf


@primitive("max_reduce")
class MaxReduce(Reduction):
    """The largest item over the axes."""

    def run(self, input: Array) -> Any:
        return input.max(self.axes, keepdims=True, initial=extreme(input.dtype, lowest=True))

    def run_on_dims(self, input: Array) -> Any:
        return _reduce_dims(dims.maximum, input, self.axes)


@primitive("min_reduce")
class MinReduce(Reduction):
    """The smallest item over the axes."""

    def run(self, input: Array) -> Any:
        return input.min(self.axes, keepdims=True, initial=extreme(input.dtype, lowest=False))

    def run_on_dims(self, input: Array) -> Any:
        return _reduce_dims(dims.minimum, input, self.axes)


def _reduce_dims(function: Any, input: Array, axes: tuple[int, ...]) -> Array:
    for axis in axes:
        input = np.frompyfunc(function, 2, 1).reduce(input, axis, keepdims=True)
    return input


@primitive()
class IndexReduction(Reduction):
    find: ClassVar[Any]
    last_of_equals: ClassVar[bool] = False
    dialect: Implied[Dialect]

    def infer(self, input: Fact) -> IntegerFact:
        shape = super().infer(input).shape
        require(all(input.shape[axis] != 0 for axis in self.axes), "a reduced axis is empty")
        return Fact(self.dialect.dtype("integer"), shape)

    def run(self, input: Array) -> Array:
        axes = sorted(self.axes)
        shape = [1 if axis in axes else extent for axis, extent in enumerate(input.shape)]
        count = prod(input.shape[axis] for axis in axes)
        rows = np.moveaxis(input, axes, range(-len(axes), 0)).reshape(prod(shape), count)
        find = type(self).find
        index: Array = count - 1 - find(rows[:, ::-1], 1) if self.last_of_equals else find(rows, 1)
        return index.reshape(shape).astype(self.dialect.dtype("integer"))


@primitive("argmax_reduce")
class ArgmaxReduce(IndexReduction):
    """The position of the first largest item, counted in row-major order over the axes."""

    find = np.argmax


@primitive("argmin_reduce")
class ArgminReduce(IndexReduction):
    """The position of the first smallest item, counted in row-major order over the axes."""

    find = np.argmin


@primitive()
class LogicalReduction(Reduction):
    def infer(self, input: LogicalFact) -> LogicalFact:
        return Fact(BOOL, super().infer(input).shape)


@primitive("all_reduce")
class AllReduce(LogicalReduction):
    """Whether every item over the axes is true."""

    def run(self, input: Array) -> Any:
        return input.all(self.axes, keepdims=True)


@primitive("any_reduce")
class AnyReduce(LogicalReduction):
    """Whether some item over the axes is true."""

    def run(self, input: Array) -> Any:
        return input.any(self.axes, keepdims=True)


@primitive("moments", "mean", "variance")
class Moments(Primitive):
    """The mean and the population variance over the axes."""

    axes: tuple[int, ...]

    def expand(self, g: Builder, input: Tensor) -> tuple[Tensor, Tensor]:
        average = MeanReduce(axes=self.axes)
        mean = g.apply(average, input)
        return mean, g.apply(average, g.apply(SQR, g.apply(SUB, input, mean)))


OPERATIONS: list[Entry] = [
    *(SumReduce, MeanReduce, MaxReduce, MinReduce, ArgmaxReduce, ArgminReduce),
    *(AllReduce, AnyReduce, Moments),
]
