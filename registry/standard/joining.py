"""Operations between one tensor and an array of them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Array, Fact, require_axes, shapes_differ
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import AnyFact, AnyTensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import ADD
from nnefkit.registry.standard.sources import Copy


@primitive(None, "value")
class Join(Primitive):
    axis: int

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        if all(fact.dtype == facts[0].dtype for fact in facts):
            return None
        alike = len({fact.type_name == "string" for fact in facts}) == 1
        require(alike, "strings cannot be joined with numbers", "type")
        return [facts[0]] * len(facts)

    def run_on_dims(self, values: list[Array]) -> Any:
        return self.run([value.astype(object) for value in values])

    def common(self, values: list[Fact], apart: int | None) -> Fact:
        """The first fact, once all agree with it on every axis but `apart`."""
        require(values, "the array of tensors is empty")
        first = values[0]
        if apart is not None:
            require_axes([apart], first.rank, "axis")
        for other in values[1:]:
            alike = other
            if apart is not None and other.rank == first.rank:
                alike = other.with_extent(apart, first.shape[apart])
            if shapes_differ(first.shape, alike.shape):
                where = "" if apart is None else f" on every axis but {apart}"
                raise Error(f"the shapes must agree{where}, but are {first} and {other}", "shape")
        return first


@primitive("concat")
class Concat(Join):
    """Join tensors along an axis."""

    def infer(self, values: list[AnyFact]) -> AnyFact:
        first = self.common(values, self.axis)
        return first.with_extent(self.axis, sum(value.shape[self.axis] for value in values))

    def run(self, values: list[Array]) -> Array:
        return np.concatenate(values, self.axis)


@primitive("stack")
class Stack(Join):
    """Join tensors along a new axis."""

    def infer(self, values: list[AnyFact]) -> AnyFact:
        first = self.common(values, None)
        require_axes([self.axis], first.rank + 1, "axis")
        return first.with_shape((*first.shape[: self.axis], len(values), *first.shape[self.axis :]))

    def run(self, values: list[Array]) -> Array:
        return np.stack(values, self.axis)


@primitive("split", "values")
class Split(Primitive):
    """Cut a tensor along an axis, into parts whose extents are as the ratios."""

    moves_data = True
    axis: int
    ratios: tuple[int, ...]

    def infer(self, value: AnyFact) -> list[AnyFact]:
        require_axes([self.axis], value.rank, "axis")
        require(min(self.ratios, default=0) > 0, "'ratios' must be positive")
        extent, total = value.shape[self.axis], sum(self.ratios)
        divides = not dims.differ(extent % total, 0)
        require(divides, f"the ratios add up to {total}, which does not divide the extent {extent}")
        return [value.with_extent(self.axis, extent // total * ratio) for ratio in self.ratios]

    def run(self, value: Array) -> list[Array]:
        unit = value.shape[self.axis] // sum(self.ratios)
        return np.split(value, [unit * end for end in accumulate(self.ratios[:-1])], self.axis)


def _result_count(count: dims.Dim) -> int:
    if not isinstance(count, int) or count < 1:
        raise Error(f"the number of results must be known and positive, but is {count}", "shape")
    if count > current_limits().expansion:
        raise past_limit("expansion", f"this call has {count:,} results")
    return count


@primitive("unstack", "values")
class Unstack(Primitive):
    """The slices of a tensor along an axis, each without that axis."""

    moves_data = True
    axis: int

    def infer(self, value: AnyFact) -> list[AnyFact]:
        require_axes([self.axis], value.rank, "axis")
        part = value.with_shape(value.shape[: self.axis] + value.shape[self.axis + 1 :])
        return [part] * _result_count(value.shape[self.axis])

    def run(self, value: Array) -> list[Array]:
        return [part[0, ...] for part in np.moveaxis(value, self.axis, 0)[:, None]]

    def mixed_axes(self) -> Sequence[int]:
        return [self.axis]


@primitive("copy_n", "y")
class CopyN(Primitive):
    """An array that holds the tensor `times` times."""

    times: int

    def expand(self, g: Builder, x: AnyTensor) -> list[AnyTensor]:
        return [g.apply(Copy(), x) for _ in range(_result_count(self.times))]


@primitive("add_n", "y")
class AddN(Primitive):
    """The sum of an array of tensors."""

    def expand(self, g: Builder, x: list[Tensor]) -> Tensor:
        total = x[-1] if x else g.tensor(0.0)
        for term in reversed(x[:-1]):
            total = g.apply(ADD, term, total)
        return total


OPERATIONS: list[Entry] = [Concat, Stack, Split, Unstack, CopyN, AddN]
