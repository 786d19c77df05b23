"""Operations that bring regions of interest to a fixed size.

A region is its first corner, then its last: (y0, x0, y1, x1) on two axes, ends excluded.
"""

from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Array, Fact, require_float, require_room, shapes_differ, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import IntegerFact, IntegerTensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.pooling import AvgPool
from nnefkit.registry.standard.resizing import Method, interpolated, require_spatial, source_points
from nnefkit.registry.standard.sampling import MaxPool
from nnefkit.registry.standard.slicing import require_indices
from nnefkit.registry.standard.unary import ROUND
from nnefkit.registry.standard.window_kernels import along

_FARTHEST = 2**40


@primitive()
class RegionOperation(Primitive):
    """An operation on regions of interest.

    `batch_index` is [N, 1] in the specification and [N] for Khronos's tools; both are taken.
    """

    is_cheap = False
    output_size: tuple[int, ...]

    def infer(self, input: Fact, rois: Fact, batch_index: IntegerFact) -> Fact:
        require_float(input, "input")
        require_float(rois, "rois")
        require_spatial(input, self.output_size, "output_size")
        require(0 not in input.shape[2:], f"{input} has no items to take regions from", "shape")
        corners = 2 * len(self.output_size)
        if rois.rank != 2 or dims.differ(rois.shape[1], corners):
            raise Error(f"'rois' must be [N, {corners}], but is {rois}", "shape")
        count = rois.shape[0]
        fits = not all(shapes_differ(batch_index.shape, shape) for shape in [(count,), (count, 1)])
        if batch_index.dtype.kind not in "iu" or not fits:
            message = f"'batch_index' must be [{count}, 1] integers, but is {batch_index}"
            raise Error(message, "shape")
        return input.with_shape((count, input.shape[1], *self.output_size))

    def run(self, input: Array, rois: Array, batch_index: Array) -> Array:
        require_indices(batch_index, 0, len(input))
        corners = rois.astype(np.float64).reshape(len(rois), 2, len(self.output_size))
        require((np.abs(corners) < _FARTHEST).all(), "a region's corner is NaN or too far", "value")
        require((corners[:, 0] <= corners[:, 1]).all(), "a region ends before it starts", "value")
        images = widened(input)
        result = np.empty((len(rois), input.shape[1], *self.output_size), input.dtype)
        for row, (item, (first, last)) in enumerate(zip(batch_index.flat, corners, strict=True)):
            region = images[item]
            for axis, bounds in enumerate(zip(first, last, self.output_size, strict=True), 1):
                region = self.resized(region, axis, *bounds)
            result[row] = region
        return result

    def resized(self, image: Array, axis: int, start: float, end: float, count: int) -> Array:
        """The image with the stretch from `start` to `end` of one axis brought to `count` items."""
        raise NotImplementedError


def _pool_cells(
    image: Array, axis: int, start: float, end: float, count: int
) -> tuple[Array, Array, int]:
    """Cells on `axis` with their items on a new last one, which of those count, and the size."""
    first, last = (int(bound) for bound in ROUND.run(np.array([start, end])))
    size, stride, extent = -((first - last) // count), (last - first) // count, image.shape[axis]
    require_room((image.size // extent, count, min(size, extent)), image.dtype)
    starts = first + np.arange(count) * stride
    places = np.clip(starts, 0, extent)[:, None] + np.arange(min(size, extent))
    inside = places < np.clip(starts + size, 0, extent)[:, None]
    items = np.moveaxis(image.take(places, axis, mode="clip"), axis + 1, -1)
    return items, np.expand_dims(inside, tuple(range(1, image.ndim - axis))), size


@primitive("avg_roi_pool")
class AvgRoiPool(RegionOperation):
    """The means over a grid of cells in each region, whose corners are rounded first.

    Of n cells on r items, each has ceil(r / n) and starts floor(r / n) after the one before.
    Items outside the input, and empty cells, are 0.
    """

    def resized(self, image: Array, axis: int, start: float, end: float, count: int) -> Any:
        items, inside, size = _pool_cells(image, axis, start, end, count)
        return items.sum(-1, where=inside) / max(size, 1)


@primitive("max_roi_pool")
class MaxRoiPool(RegionOperation):
    """The maxima over the cells that `avg_roi_pool` uses."""

    def resized(self, image: Array, axis: int, start: float, end: float, count: int) -> Any:
        items, inside, size = _pool_cells(image, axis, start, end, count)
        maxima = items.max(-1, where=inside, initial=-np.inf)
        whole = inside.sum(-1).reshape(count) == max(size, 1)
        return np.where(along(whole, axis, image.ndim), maxima, np.maximum(maxima, 0))


@primitive("roi_resample")
class RoiResample(RegionOperation):
    """Each region, interpolated as by `multilinear_upsample`. The input's edges are repeated."""

    method: Method = "symmetric"

    def resized(self, image: Array, axis: int, start: float, end: float, count: int) -> Array:
        return interpolated(image, axis, start + source_points(self.method, end - start, count))


@primitive()
class RoiAlign(Primitive):
    output_size: tuple[int, ...]
    sampling_rate: tuple[int, ...]
    resize_method: Method = "symmetric"

    def expand(self, g: Builder, input: Tensor, rois: Tensor, batch_index: IntegerTensor) -> Tensor:
        require_spatial(input.fact, self.output_size, "output_size")
        require_spatial(input.fact, self.sampling_rate, "sampling_rate")
        size = tuple(n * rate for n, rate in zip(self.output_size, self.sampling_rate, strict=True))
        resample = RoiResample(output_size=size, method=self.resize_method)
        samples = g.apply(resample, input, rois, batch_index)
        return g.apply(self.pool(g, (1, 1, *self.sampling_rate)), samples)

    def pool(self, g: Builder, block: tuple[int, ...]) -> Primitive:
        raise NotImplementedError


@primitive("avg_roi_align")
class AvgRoiAlign(RoiAlign):
    """For each cell of a region, the mean of `sampling_rate` interpolated points."""

    def pool(self, g: Builder, block: tuple[int, ...]) -> Primitive:
        return AvgPool(size=block, stride=block)


@primitive("max_roi_align")
class MaxRoiAlign(RoiAlign):
    """For each cell of a region, the largest of `sampling_rate` interpolated points."""

    def pool(self, g: Builder, block: tuple[int, ...]) -> Primitive:
        return MaxPool(size=block, stride=block, dialect=g.dialect)


OPERATIONS: list[Entry] = [AvgRoiPool, MaxRoiPool, RoiResample, AvgRoiAlign, MaxRoiAlign]
