"""Operations that read or write a tensor at given indices. A negative one counts from the end."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array, Fact, convert, require_axes, shapes_differ
from nnefkit.registry.annotations import AnyFact, IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import common_type
from nnefkit.registry.standard.slicing import positions_in, require_indices
from nnefkit.registry.tract_core import types
from nnefkit.registry.tract_core.operands import require_numbers, with_indices

Index = tuple[Array, ...]
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def _checked(indices: Array, extent: int) -> Array:
    require_indices(indices, -extent, extent)
    return indices.astype(np.intp, copy=False)


def _check_elements(input: Fact, indices: Fact, axis: int) -> None:
    require_axes([axis], input.rank, "axis")
    require_numbers(indices, "indices")
    pairs = enumerate(zip(input.shape, indices.shape, strict=False))
    if indices.rank != input.rank or any(i != axis and dims.negative(a - b) for i, (a, b) in pairs):
        message = f"off axis {axis}, the indices {indices} must fit within the input {input}"
        raise Error(message, "shape")


def _element_index(input: Array, indices: Array, axis: int) -> Index:
    """Each position of `indices`, with the coordinate on one axis replaced by the item there."""
    own = positions_in(indices.shape)
    return (*own[:axis], _checked(indices, input.shape[axis]), *own[axis + 1 :])


def _sliced_shape(input: Fact, indices: Fact, batch: int) -> dims.Shape:
    """The shape of the slices that the rows of `indices` address."""
    require_numbers(indices, "indices")
    require(0 <= batch < indices.rank, f"the indices {indices} need a rank above {batch}")
    depth = indices.shape[-1]
    if not isinstance(depth, int) or not 0 < depth <= input.rank - batch:
        raise Error(f"rows of {depth} indices cannot address the input {input}", "shape")
    if shapes_differ(input.shape[:batch], indices.shape[:batch]):
        raise Error(f"the first {batch} axes of {input} and {indices} must agree", "shape")
    return (*indices.shape[:-1], *input.shape[batch + depth :])


def _slice_index(input: Array, indices: Array, batch: int) -> Index:
    rows = range(indices.shape[-1])
    own = positions_in(indices.shape[:-1])[:batch]
    return (*own, *(_checked(indices[..., i], input.shape[batch + i]) for i in rows))


@primitive()
class Gathering(Primitive):
    moves_data = True

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        return with_indices(facts, 1)

    def run_on_dims(self, input: Array, indices: Array) -> Any:
        return None if indices.dtype == object else self.run(input, indices)


@primitive("tract_core_gather")
class TractGather(Gathering):
    """The slices along an axis at the indices, whose shape takes that axis's place.

    `datum_type` is the type of the result, which tract asks for when the input is in blocks.
    """

    axis: int
    datum_type: str | None = None

    def infer(self, input: AnyFact, indices: IntegerFact) -> AnyFact:
        require_axes([self.axis], input.rank, "axis")
        require_numbers(indices, "indices")
        shape = (*input.shape[: self.axis], *indices.shape, *input.shape[self.axis + 1 :])
        wanted = types.datum_type(self.datum_type) if self.datum_type else input
        if wanted.dtype == input.dtype:
            return input.with_shape(shape)
        converts = wanted.dtype.kind == input.dtype.kind == "f"
        require(converts, f"it cannot make {self.datum_type} items of {input}", "type")
        return wanted.with_shape(shape)

    def indexed_axis(self) -> int:
        return self.axis

    def run(self, input: Array, indices: Array) -> Array:
        taken = input.take(_checked(indices, input.shape[self.axis]), self.axis)
        if self.datum_type and input.dtype.kind == "f":
            return np.asarray(taken, types.datum_type(self.datum_type).dtype)
        return np.asarray(taken, input.dtype)


@primitive("tract_core_gather_elements")
class GatherElements(Gathering):
    """For each index, the input's item at the same position, but at that index along `axis`."""

    axis: int

    def infer(self, input: AnyFact, indices: IntegerFact) -> AnyFact:
        _check_elements(input, indices, self.axis)
        return input.with_shape(indices.shape)

    def indexed_axis(self) -> int:
        return self.axis

    def run(self, input: Array, indices: Array) -> Array:
        return input[_element_index(input, indices, self.axis)]


@primitive("tract_core_gather_nd")
class GatherNd(Gathering):
    """The slices that the rows of `indices` address. Both share their first `batch_dims` axes."""

    batch_dims: int

    def infer(self, input: AnyFact, indices: IntegerFact) -> AnyFact:
        return input.with_shape(_sliced_shape(input, indices, self.batch_dims))

    def run(self, input: Array, indices: Array) -> Array:
        return np.asarray(input[_slice_index(input, indices, self.batch_dims)], input.dtype)


@primitive()
class Scattering(Primitive):
    reduction: Literal["none", "add", "mul", "min", "max"] = "none"

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        input, indices, updates = facts
        if input.dtype == updates.dtype:
            return with_indices(facts, 1)
        common = common_type(input, updates)
        return with_indices([common, indices, common], 1) or [common, indices, common]

    def check(self, input: Fact, updates: Fact, shape: dims.Shape) -> Fact:
        if self.reduction != "none":
            require_numbers(input, "input")
        if shapes_differ(updates.shape, shape):
            message = f"'updates' must have the shape {dims.show(shape)}, but is {updates}"
            raise Error(message, "shape")
        return input

    def scattered(self, input: Array, index: Index, updates: Array) -> Array:
        result = input.astype(np.promote_types(input.dtype, updates.dtype), order="C")
        if self.reduction == "none":
            result[index] = updates
        else:
            _REDUCTIONS[self.reduction].at(result, index, updates)
        return result


@primitive("tract_core_scatter_elements")
class ScatterElements(Scattering):
    """The input, with `updates` put, or reduced, where `tract_core_gather_elements` would read."""

    parameter_order = ("input", "indices", "updates", "axis", "reduction")
    axis: int

    def infer(self, input: AnyFact, indices: IntegerFact, updates: AnyFact) -> AnyFact:
        _check_elements(input, indices, self.axis)
        return self.check(input, updates, indices.shape)

    def run(self, input: Array, indices: Array, updates: Array) -> Array:
        return self.scattered(input, _element_index(input, indices, self.axis), updates)


@primitive("tract_core_scatter_nd")
class ScatterNd(Scattering):
    """The input, with `updates` put, or reduced, where `tract_core_gather_nd` would read."""

    def infer(self, input: AnyFact, indices: IntegerFact, updates: AnyFact) -> AnyFact:
        return self.check(input, updates, _sliced_shape(input, indices, 0))

    def run(self, input: Array, indices: Array, updates: Array) -> Array:
        return self.scattered(input, _slice_index(input, indices, 0), updates)


@primitive("tract_core_one_hot")
class OneHot(Primitive):
    """A new axis of extent `dim`, with `value_on` at each index and `value_off` elsewhere."""

    axis: int
    dim: int
    value_off: float = 0.0
    value_on: float = 1.0

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        return with_indices(facts, 0)

    def infer(self, input: IntegerFact) -> Fact:
        require_axes([self.axis], input.rank + 1, "axis")
        require_numbers(input, "input")
        return Fact(FLOAT32, (*input.shape[: self.axis], self.dim, *input.shape[self.axis :]))

    def run(self, input: Array) -> Array:
        shape = (*input.shape[: self.axis], self.dim, *input.shape[self.axis :])
        off, on = convert(np.array([self.value_off, self.value_on]), FLOAT32)
        result = np.full(shape, off)
        indices = np.expand_dims(_checked(input, self.dim), self.axis)
        np.put_along_axis(result, indices, on, self.axis)
        return result


OPERATIONS: list[Entry] = [
    *(TractGather, GatherElements, GatherNd, ScatterElements, ScatterNd, OneHot)
]
