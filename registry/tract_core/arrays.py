"""Operations that make a tensor, stretch one or keep part of one."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import INT64, Array, Fact, require_axes, require_room
from nnefkit.registry.annotations import AnyFact, IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import common_type
from nnefkit.registry.tract_core.operands import (
    require_broadcast,
    require_single,
    single_dim,
    whole_number,
)


@primitive("tract_core_broadcast")
class Broadcast(Primitive):
    """The input stretched to a shape. Its axes align from the right, unlike elsewhere in NNEF."""

    moves_data = True
    shape: Shape

    def infer(self, input: AnyFact) -> AnyFact:
        require_broadcast(input, self.shape, "input")
        return input.with_shape(self.shape)

    def run(self, input: Array) -> Array:
        return np.broadcast_to(input, dims.known(self.shape))


@primitive("tract_core_range")
class Range(Primitive):
    """The numbers from `start` in steps of `step`, up to but without `end`."""

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        if all(fact.dtype == facts[0].dtype for fact in facts):
            return None
        floats = [fact for fact in facts if fact.dtype.kind == "f"]
        return [reduce(common_type, floats or facts)] * 3

    def infer(self, start: AnyFact, end: AnyFact, step: AnyFact) -> AnyFact:
        for fact, name in zip((start, end, step), ("start", "end", "step"), strict=True):
            require_single(fact, name)
        values = [fact.value.item() for fact in (start, end, step) if fact.value is not None]
        return Fact(start.dtype, (_length(*values) if len(values) == 3 else dims.UNKNOWN,))

    def run(self, start: Array, end: Array, step: Array) -> Array:
        (length,) = dims.known([_length(start.item(), end.item(), step.item())])
        require_room([length], INT64)
        counts = np.arange(length, dtype=np.float64 if start.dtype.kind == "f" else INT64)
        numbers: Array = counts * step.astype(counts.dtype).item() + start.astype(counts.dtype)
        return numbers.reshape(length).astype(start.dtype, copy=False)


def _length(start: Any, end: Any, step: Any) -> Dim:
    require(step != 0, "'step' cannot be 0", "value")
    if isinstance(step, float):
        count = (end - start) / step
        require(math.isfinite(count), f"there is no range from {start} to {end}", "value")
        return max(math.ceil(count), 0)
    if not isinstance(step, int):
        return dims.UNKNOWN
    length = dims.ceil_divide(end - start if step > 0 else start - end, abs(step))
    return 0 if dims.negative(length) else length


@primitive("tract_core_trilu")
class Trilu(Primitive):
    """Zero what lies below diagonal `k` of the last two axes; without `upper`, what lies above."""

    upper: bool

    def infer(self, input: AnyFact, k: IntegerFact) -> AnyFact:
        require(input.rank >= 2, f"the input needs a rank of at least 2, but is {input}")
        require_single(k, "k")
        return input

    def run(self, input: Array, k: Array) -> Array:
        rows, columns = input.shape[-2:]
        diagonal = min(max(whole_number(k, "k"), -rows), columns)
        return (np.triu if self.upper else np.tril)(input, diagonal) if input.size else input


@primitive("tract_core_dyn_slice")
class DynSlice(Primitive):
    """The `len` items from `start` up to `end` on an axis, where those bounds are tensors."""

    runs_unbound = True  # tract makes up a symbol for `len` where only the bounds tell it
    declaring = ("len",)
    len: Dim
    axis: int

    def infer(self, input: AnyFact, start: IntegerFact, end: IntegerFact) -> AnyFact:
        require_axes([self.axis], input.rank, "axis")
        first, last = single_dim(start, "start"), single_dim(end, "end")
        if dims.differ(last - first, self.len):
            raise Error(f"the range from {first} to {last} has not {self.len} items", "shape")
        return input.with_extent(self.axis, self.len)

    def run(self, input: Array, start: Array, end: Array) -> Array:
        first, last = whole_number(start, "start"), whole_number(end, "end")
        extent = input.shape[self.axis]
        if not 0 <= first <= last <= extent:
            message = f"the range from {first} to {last} is outside an axis of extent {extent}"
            raise Error(message, "value")
        if dims.differ(last - first, self.len):
            raise Error(f"the range from {first} to {last} has not {self.len} items", "value")
        return input[(*[slice(None)] * self.axis, slice(first, last))]


@primitive("tract_core_downsample")
class Downsample(Primitive):
    """Every item `stride` apart on an axis: from index `modulo`, or if negative, from the last."""

    moves_data = True
    axis: int
    stride: int
    modulo: int = 0

    def infer(self, input: AnyFact) -> AnyFact:
        require_axes([self.axis], input.rank, "axis")
        require(self.stride != 0, "'stride' cannot be 0")
        require(self.modulo >= 0, "'modulo' cannot be negative")
        require(self.stride > 0 or not self.modulo, "'modulo' needs a positive stride")
        length = dims.ceil_divide(input.shape[self.axis] - self.modulo, abs(self.stride))
        return input.with_extent(self.axis, 0 if dims.negative(length) else length)

    def run(self, input: Array) -> Array:
        return input[(*[slice(None)] * self.axis, slice(self.modulo or None, None, self.stride))]


OPERATIONS: list[Entry] = [Broadcast, Range, Trilu, DynSlice, Downsample]
