"""`tract_core_grid_sample`: reading an image at given coordinates."""

from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, Fact, convert, require_float
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.tract_core.interpolation import CUBIC_COEFFICIENT, Taps, in_floats, weighted
from nnefkit.registry.tract_core.operands import require_numbers

# Each axis doubles the items that a place mixes, whatever its extent.
MOST_SPATIAL_AXES = 6


@primitive("tract_core_grid_sample")
class GridSample(Primitive):
    """ONNX's GridSample: the input, [N, C, ...], at the coordinates in the grid, [N, ..., k].

    Coordinates run from -1 to 1, and the first is that of the input's last axis.
    """

    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    def infer(self, input: Fact, grid: Fact) -> Fact:
        require_numbers(input, "input")
        require_float(grid, "grid")
        count = input.rank - 2
        require(0 < count <= MOST_SPATIAL_AXES, f"it takes 1 to {MOST_SPATIAL_AXES} spatial axes")
        batch = input.shape[0]
        ends = zip((*grid.shape[:1], *grid.shape[-1:]), (batch, count), strict=False)
        if grid.rank != input.rank or any(dims.differ(*pair) for pair in ends):
            message = f"the grid of {input} is [{batch}, ..., {count}] of that rank, not {grid}"
            raise Error(message, "shape")
        require(0 not in input.shape[2:], f"the input {input} has no item to read")
        return input.with_shape((*input.shape[:2], *grid.shape[1:-1]))

    def run(self, input: Array, grid: Array) -> Array:
        (batch, channels, *extents), count = input.shape, prod(grid.shape[1:-1])
        coordinates = in_floats(grid).reshape(batch, count, len(extents)).T[::-1].mT
        places = list(map(self._places, coordinates, extents))
        if self.mode == "nearest":
            places = list(map(np.rint, places))
        strays = np.logical_or.reduce(list(map(self._is_outside, places, extents)))
        axes = [self._taps(*pair, strays) for pair in zip(places, extents, strict=True)]
        items, samples = np.moveaxis(in_floats(input), 1, -1), np.arange(batch)[:, None]
        total = np.zeros((batch, count, channels), items.dtype)
        for corner in product(*[zip(taps.indices, taps.weights, strict=True) for taps in axes]):
            indices, weights = zip(*corner, strict=True)
            total += weighted(items[(samples, *indices)], np.prod(weights, 0)[..., None])
        return convert(total.mT.reshape(batch, channels, *grid.shape[1:-1]), input.dtype)

    def _places(self, coordinates: Array, extent: int) -> Any:
        if self.align_corners:
            return (coordinates + 1) / 2 * (extent - 1)
        return ((coordinates + 1) * extent - 1) / 2

    def _edges(self, extent: int) -> tuple[float, float]:
        return (0.0, extent - 1.0) if self.align_corners else (-0.5, extent - 0.5)

    def _is_outside(self, places: Array, extent: int) -> Array:
        low, high = self._edges(extent)
        return (places < low) | (places > high)

    def _taps(self, places: Array, extent: int, strays: Array) -> Taps:
        """As in ONNX, a place that strays on any axis is brought back before its taps are."""
        places = np.where(strays, self._brought_back(places, extent), places)
        if self.mode == "nearest":
            taps = Taps.of_items(np.rint(places))
        else:
            taps = Taps.around(places, CUBIC_COEFFICIENT if self.mode == "bicubic" else None)
        if self.padding_mode == "zeros":
            taps = taps.within(extent)
        indices = self._brought_back(taps.indices.astype(np.float64), extent)
        return Taps(indices.clip(0, extent - 1).astype(np.intp), taps.weights)

    def _brought_back(self, places: Array, extent: int) -> Array:
        low, high = self._edges(extent)
        if self.padding_mode == "zeros":
            return places
        if self.padding_mode == "border" or low == high:
            return places.clip(0, extent - 1)
        return high - np.abs((places - low) % (2 * (high - low)) - (high - low))


OPERATIONS: list[Entry] = [GridSample]
