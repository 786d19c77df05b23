"""Up- and down-sampling of the spatial axes by whole factors."""

from typing import Any, Literal

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.facts import Array, Fact, require_float, require_room, widened
from nnefkit.nnef.library import Call
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.pooling import Box, Debox
from nnefkit.registry.standard.window_kernels import along
from nnefkit.registry.standard.windows import Border, padded

Method = Literal["symmetric", "asymmetric", "aligned"]


def require_spatial(input: Fact, items: tuple[int, ...], name: str) -> None:
    """An attribute needs one positive item for each axis after the batch and the channels."""
    if len(items) != input.rank - 2:
        message = f"'{name}' needs an item for each axis of {input} after the first two"
        raise Error(f"{message}, but is {dims.show(items)}", "shape")
    require(min(items, default=1) > 0, f"'{name}' must be positive, not {dims.show(items)}")


def source_points(method: Method, extent: float, count: int) -> Array:
    """Where each of `count` results lies on a stretch of `extent` items that starts at 0."""
    steps = np.arange(count, dtype=np.float64)
    if method == "aligned":
        return steps * (extent - 1) / max(count - 1, 1)
    if method == "asymmetric":
        return steps * extent / count
    return (steps + 0.5) * extent / count - 0.5


def interpolated(input: Array, axis: int, points: Array) -> Array:
    """The values between the items of an axis. Points beyond its ends are moved onto them."""
    require_room((input.size // input.shape[axis], len(points)), input.dtype)
    points = np.clip(points, 0, input.shape[axis] - 1)
    below, above = (input.take(side(points).astype(np.intp), axis) for side in (np.floor, np.ceil))
    weight = along((points % 1).astype(input.dtype), axis, input.ndim)
    return np.where(weight == 0, below, below * (1 - weight) + above * weight)


@primitive()
class Resizing(Primitive):
    factor: tuple[int, ...]

    def scaled_up(self, input: Fact) -> Shape:
        require_spatial(input, self.factor, "factor")
        return tuple(n * factor for n, factor in zip(input.shape, self.steps, strict=True))

    def scaled_down(self, input: Fact) -> Shape:
        require_spatial(input, self.factor, "factor")
        pairs = list(zip(input.shape, self.steps, strict=True))
        if any(dims.differ(n % factor, 0) for n, factor in pairs):
            raise Error(f"the factors {dims.show(self.factor)} do not divide {input}", "shape")
        return tuple(n // factor for n, factor in pairs)

    @property
    def steps(self) -> tuple[int, ...]:
        return (1, 1, *self.factor)

    def tiling(self) -> dict[str, Any]:
        """The attributes of windows that cover each item once."""
        return {"size": self.steps, "stride": self.steps, "padding": ((0, 0),) * len(self.steps)}


@primitive("nearest_downsample")
class NearestDownsample(Resizing):
    """The first item of every block of `factor` items."""

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        self.scaled_down(input.fact)
        return g.apply(Box(**self.tiling()).changed(size=(1,) * len(self.steps)), input)


@primitive("area_downsample")
class AreaDownsample(Resizing):
    """The mean of every block of `factor` items."""

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        self.scaled_down(input.fact)
        return g.apply(Box(**self.tiling(), normalize=True), input)


@primitive("nearest_upsample")
class NearestUpsample(Resizing):
    """Each item repeated `factor` times."""

    @classmethod
    def fields_from(cls, call: Call) -> dict[str, Any]:
        factor, rank = call.arguments["factor"], call.arguments["input"].fact.rank
        # tract aligns the factors with the last axes, however many there are.
        whole = (*[1] * (rank - len(factor)), *factor)
        is_spatial = whole[:2] == (1, 1) and not call.dialect.checks_types
        return {"factor": whole[2:] if is_spatial else factor}

    def infer(self, input: Fact) -> Fact:
        return input.with_shape(self.scaled_up(input))

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        return g.apply(Debox(**self.tiling()), input)

    def run(self, input: Array) -> Array:
        for axis in reversed(range(2, input.ndim)):
            input = input.repeat(self.steps[axis], axis)
        return input


@primitive("multilinear_upsample")
class MultilinearUpsample(Resizing):
    """Linear interpolation on each spatial axis.

    'symmetric' keeps the items' centres in place, 'asymmetric' the first item, and 'aligned' both
    the first and the last.
    """

    method: Method = "symmetric"
    border: Border = "replicate"

    def infer(self, input: Fact) -> Fact:
        require_float(input, "input")
        return input.with_shape(self.scaled_up(input))

    def run(self, input: Array) -> Array:
        if not input.size:
            return NearestUpsample(factor=self.factor).run(input)
        result = widened(input)
        for axis, (extent, factor) in enumerate(zip(input.shape, self.steps, strict=True)):
            if factor > 1:
                margin = [(int(other == axis),) * 2 for other in range(input.ndim)]
                points = source_points(self.method, extent, extent * factor) + 1
                result = interpolated(padded(result, margin, self.border), axis, points)
        return result.astype(input.dtype, copy=False)


OPERATIONS: list[Entry] = [NearestDownsample, AreaDownsample, NearestUpsample, MultilinearUpsample]
