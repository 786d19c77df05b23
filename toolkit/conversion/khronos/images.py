"""Resizing and sampling of images, as gathers of the items that each result mixes."""

from itertools import product
from math import prod
from typing import Any

import numpy as np

from nnefkit.conversion.converter import rule
from nnefkit.conversion.khronos.general import LACKS, ToKhronos
from nnefkit.conversion.khronos.indexing import gathered, require_addressable
from nnefkit.conversion.khronos.integers import as_scalars
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Clamp
from nnefkit.registry.standard.binary import ADD, DIV, EQ, GT, LE, LT, MIN, MUL, OR, SUB, Select
from nnefkit.registry.standard.joining import AddN
from nnefkit.registry.standard.unary import ABS, FLOOR, SQR
from nnefkit.registry.tract_core.elementwise import ROUND_EVEN
from nnefkit.registry.tract_core.grid_sample import GridSample
from nnefkit.registry.tract_core.interpolation import CUBIC_COEFFICIENT, Taps
from nnefkit.registry.tract_core.resize import Resizing

Tap = tuple[Tensor, Tensor | float]
"""For each result, the position of an item on one axis, and that item's weight."""


def _sum(g: ToKhronos, terms: list[Tensor]) -> Tensor:
    return AddN().expand(g, terms)


@rule("resize", Resizing, purpose=LACKS)
def resize(g: ToKhronos, op: Resizing, input: Tensor, *others: Tensor | None) -> Tensor:
    parameters = [other and g.content(other) for other in others]
    if any(other and items is None for other, items in zip(others, parameters, strict=True)):
        raise g.refusal("its scales or its region are known only in the run")
    old, new = g.fixed(input.fact.shape), g.fixed(g.node.output.fact.shape)
    result = as_scalars(g, input)
    for axis in sorted(range(len(old)), key=lambda axis: new[axis] > old[axis]):
        if found := op.axis_taps(axis, old[axis], new[axis], *parameters):
            taps, is_inside = found
            result = _resampled(g, result, axis, taps)
            if is_inside is not None:
                mask = g.along(is_inside, axis, is_inside.dtype)
                result = g.apply(Select(), mask, result, op.outside_value())
    return emit.cast(g, result, input.fact.dtype)


def _resampled(g: ToKhronos, input: Tensor, axis: int, taps: Taps) -> Tensor:
    terms, last = [], g.fixed(input.fact.shape)[axis] - 1
    for indices, weights in zip(taps.indices, taps.weights, strict=True):
        items = g.take(input, axis, np.clip(indices, 0, last))
        terms.append(items if (weights == 1).all() else g.apply(MUL, items, g.along(weights, axis)))
    return _sum(g, terms)


@rule("grid-sample", GridSample, purpose=LACKS)
def grid_sample(g: ToKhronos, op: GridSample, input: Tensor, grid: Tensor) -> Tensor:
    (batch, channels, *extents), last = g.fixed(input.fact.shape), grid.fact.rank - 1
    require_addressable(g, batch * prod(extents))
    rows = g.reshape(
        emit.move_axis(g, as_scalars(g, input), 1, -1), (batch * prod(extents), channels)
    )
    axes = [_Axis(g, op, extent) for extent in extents]
    places = [
        axis.places(emit.squeeze(g, emit.strided_slice(g, grid, last, column, column + 1), last))
        for column, axis in zip(reversed(range(len(axes))), axes, strict=True)
    ]
    strays = g.constant(False)
    for axis, place in zip(axes, places, strict=True):
        strays = g.apply(OR, strays, axis.is_outside(place))
    terms = []
    for corner in product(*(a.taps(p, strays) for a, p in zip(axes, places, strict=True))):
        position, weight = g.along(range(batch), 0), g.tensor(1.0)
        for (index, share), extent in zip(corner, extents, strict=True):
            position = g.apply(ADD, g.apply(MUL, position, float(extent)), index)
            weight = g.apply(MUL, weight, share)
        terms.append(g.apply(MUL, gathered(g, rows, 0, position), weight))
    return emit.cast(g, emit.move_axis(g, _sum(g, terms), -1, 1), input.fact.dtype)


class _Axis:
    """Coordinates on one axis of `tract_core_grid_sample`'s input."""

    def __init__(self, g: ToKhronos, op: GridSample, extent: int) -> None:
        self.g, self.op, self.last = g, op, extent - 1.0
        self.low, self.high = (0.0, self.last) if op.align_corners else (-0.5, self.last + 0.5)

    def places(self, coordinates: Tensor) -> Tensor:
        g = self.g
        places = g.apply(MUL, g.apply(ADD, coordinates, 1.0), (self.high - self.low) / 2)
        places = g.apply(ADD, places, self.low)
        return g.apply(ROUND_EVEN, places) if self.op.mode == "nearest" else places

    def is_outside(self, places: Tensor) -> Tensor:
        g = self.g
        return g.apply(OR, g.apply(LT, places, self.low), g.apply(GT, places, self.high))

    def taps(self, places: Tensor, strays: Tensor) -> list[Tap]:
        g, mode = self.g, self.op.mode
        if self.op.padding_mode != "zeros":
            places = g.apply(Select(), strays, self._brought_back(places), places)
        if mode == "nearest":
            return [self._tap(g.apply(ROUND_EVEN, places), 1.0)]
        floor, taps = g.apply(FLOOR, places), []
        for offset in (-1.0, 0.0, 1.0, 2.0) if mode == "bicubic" else (0.0, 1.0):
            index = g.apply(ADD, floor, offset)
            distance = g.apply(ABS, g.apply(SUB, places, index))
            weight = self._cubic(distance) if mode == "bicubic" else g.apply(SUB, 1.0, distance)
            taps.append(self._tap(index, weight))
        return taps

    def _tap(self, index: Tensor, weight: Any) -> Tap:
        g = self.g
        on_axis = g.apply(Clamp(), self._brought_back(index), 0.0, self.last)
        if self.op.padding_mode == "zeros":
            weight = g.apply(Select(), g.apply(EQ, on_axis, index), weight, 0.0)
        return on_axis, weight

    def _cubic(self, x: Tensor) -> Tensor:
        g, a = self.g, CUBIC_COEFFICIENT
        slope = g.apply(SUB, g.apply(MUL, x, a + 2), a + 3)
        near = g.apply(ADD, g.apply(MUL, g.apply(SQR, x), slope), 1.0)
        fading = g.apply(SQR, g.apply(MIN, g.apply(SUB, x, 2.0), 0.0))
        far = g.apply(MUL, g.apply(MUL, g.apply(SUB, x, 1.0), a), fading)
        return g.apply(Select(), g.apply(LE, x, 1.0), near, far)

    def _brought_back(self, places: Tensor) -> Tensor:
        g, width = self.g, self.high - self.low
        if self.op.padding_mode == "zeros":
            return places
        if self.op.padding_mode == "border" or not width:
            return g.apply(Clamp(), places, 0.0, self.last)
        offset = g.apply(SUB, places, self.low)
        turns = g.apply(FLOOR, g.apply(DIV, offset, 2 * width))
        offset = g.apply(SUB, offset, g.apply(MUL, turns, 2 * width))
        return g.apply(SUB, self.high, g.apply(ABS, g.apply(SUB, offset, width)))


RULES = [resize, grid_sample]
