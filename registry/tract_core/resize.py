"""`tract_core_resize`, and what `tract_onnx_resize` shares with it.

Coordinates are float32 as in tract, since their last bit decides which item is the nearest.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import FLOAT32, Array, Fact, convert, require_room
from nnefkit.nnef.graph import Operand
from nnefkit.nnef.library import Call
from nnefkit.registry.annotations import IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.tract_core.interpolation import CUBIC_COEFFICIENT, Taps, in_floats, weighted
from nnefkit.registry.tract_core.operands import require_numbers, unless_false

Transform = Literal[
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
]
Interpolator = Literal["nearest", "linear", "cubic"]
AxisTaps = tuple[Taps, Array | None]
"""Taps, which read the edge where they lie off the axis, and which places count, if not all."""
# Antialiasing has more taps the more it shrinks. Together they read an axis about four times.
_MOST_TAPS_IN_TURN = 16


def _per_axis(fact: Fact, rank: int, name: str) -> Sequence[Any]:
    """An operand's items, one for each axis; `UNKNOWN` where only a run tells them."""
    require_numbers(fact, name)
    if dims.differ(dims.volume(fact.shape), rank):
        raise Error(f"'{name}' needs an item for each of {rank} axes, but is {fact}", "shape")
    return [dims.UNKNOWN] * rank if fact.value is None else fact.value.ravel().tolist()


def _extent(size: Any) -> Dim:
    if isinstance(size, dims.Symbolic):
        return size
    require(0 <= size <= dims.LARGEST_INTEGER, f"a size cannot be {size}", "value")
    return int(size)


def _scaled(extent: Dim, scale: Any) -> Dim:
    if isinstance(scale, dims.Symbolic):
        return extent * scale
    require(0 < scale < 2**31, f"a scale cannot be {scale}", "value")
    if scale == int(scale):
        return extent * int(scale)
    return int(np.float32(extent) * np.float32(scale)) if isinstance(extent, int) else dims.UNKNOWN


def scaled_shape(shape: Shape, scales: Fact) -> Shape:
    return tuple(map(_scaled, shape, _per_axis(scales, len(shape), "scales")))


def source_places(transform: str, scale: np.float32, old: int, new: int) -> Any:
    """Where each item of a resized axis lies on the old one."""
    index = np.arange(new, dtype=FLOAT32)
    centres, width = (index + 0.5) / scale, scale * old
    if transform == "asymmetric":
        places = index / scale
    elif transform == "align_corners":
        places = index * (old - 1) / (width - 1) if width != 1 else index * 0
    elif transform == "tf_half_pixel_for_nn":
        places = centres
    elif transform == "half_pixel_symmetric":
        places = old / 2 * (1 - new / width) + centres - 0.5
    elif transform == "pytorch_half_pixel" and new == 1:
        places = index - 0.5
    else:
        places = centres - 0.5
    return places


def nearest(places: Array, mode: str) -> Taps:
    floor = np.floor(places)
    past = places - floor
    upward = {"ceil": past > 0, "round_prefer_floor": past > 0.5, "round_prefer_ceil": past >= 0.5}
    return Taps.of_items(floor + upward.get(mode, False))


@primitive()
class Resizing(Primitive):
    """An operation that resizes.

    It resamples one axis at a time. `parameters` are the operands after the input.
    """

    @classmethod
    def operands_from(cls, call: Call) -> list[Operand]:
        return list(map(unless_false, super().operands_from(call)))

    def axis_taps(self, axis: int, old: int, new: int, *parameters: Any) -> AxisTaps | None:
        """How an axis goes from one extent to another; None where it stays as it is."""
        raise NotImplementedError

    def outside_value(self) -> float:
        return 0.0

    def run(self, input: Array, *parameters: Array | None) -> Array:
        facts = (a if a is None else Fact(a.dtype, a.shape, value=a) for a in (input, *parameters))
        shape = dims.known(self.infer(*facts).shape)
        require_room(shape, input.dtype)
        if not prod(shape):
            return np.zeros(shape, input.dtype)
        require(input.size, "an empty tensor cannot be enlarged", "value")
        items = in_floats(input)
        # Shrinking first keeps every step within the size of the input or of the result.
        for axis in sorted(range(input.ndim), key=lambda axis: shape[axis] > input.shape[axis]):
            if found := self.axis_taps(axis, input.shape[axis], shape[axis], *parameters):
                items = self._resampled(items, axis, *found)
        return convert(items, input.dtype)

    def _resampled(self, items: Array, axis: int, taps: Taps, inside: Array | None) -> Any:
        columns = (-1, *[1] * (items.ndim - axis - 1))
        if len(taps.indices) > _MOST_TAPS_IN_TURN:
            every = items.take(taps.indices, axis, mode="clip")
            total = weighted(every, taps.weights.reshape(len(taps.weights), *columns)).sum(axis)
        else:
            terms = (
                weighted(items.take(indices, axis, mode="clip"), weights.reshape(columns))
                for indices, weights in zip(taps.indices, taps.weights, strict=True)
            )
            total = sum(terms, next(terms))
        if inside is None:
            return total
        return np.where(inside.reshape(columns), total, self.outside_value())


@primitive("tract_core_resize")
class Resize(Resizing):
    """ONNX's Resize, by `scales` or to `sizes`: either has an item for each axis."""

    coord_transformer: Transform = "half_pixel"
    interpolator: Interpolator = "nearest"
    nearest_mode: Literal["floor", "round_prefer_ceil"] = "floor"

    def infer(self, input: Fact, scales: Fact | None, sizes: IntegerFact | None) -> Fact:
        require_numbers(input, "input")
        if scales and not sizes:
            return input.with_shape(scaled_shape(input.shape, scales))
        if scales or not sizes:
            raise Error("it takes either 'scales' or 'sizes'", "argument")
        extents = list(map(_extent, _per_axis(sizes, input.rank, "sizes")))
        return input.with_shape(extents)

    def axis_taps(self, axis: int, old: int, new: int, *parameters: Any) -> AxisTaps | None:
        scales, _ = parameters
        scale = np.float32(new) / old if scales is None else np.float32(scales.flat[axis])
        if scale == 1 and new == old:
            return None
        places = source_places(self.coord_transformer, scale, old, new)
        if self.interpolator == "nearest":
            return nearest(places, self.nearest_mode), None
        cubic = CUBIC_COEFFICIENT if self.interpolator == "cubic" else None
        return Taps.around(places, cubic), None


OPERATIONS: list[Entry] = [Resize]
