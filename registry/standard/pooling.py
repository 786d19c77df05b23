"""Sums and means over windows, which may lie on any axes."""

from math import prod
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.facts import FLOAT32, Array, Fact, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.reductions import mean_of
from nnefkit.registry.standard.unary import SQR, SQRT
from nnefkit.registry.standard.window_kernels import acting, along, inside_counts, pooled, spread
from nnefkit.registry.standard.windows import (
    Padding,
    PoolBorder,
    Window,
    Windowed,
    require_output_shape,
    reverse_windows_of,
    windows_of,
)


@primitive()
class Pool(Windowed):
    """An operation with a window of a given size on every axis."""

    size: tuple[int, ...]
    border: PoolBorder = "constant"
    padding: Padding = ()
    stride: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()

    def geometry(self) -> dict[str, Any]:
        """The attributes that all pools share."""
        names = ("size", "border", "padding", "stride", "dilation")
        return {name: getattr(self, name) for name in names}

    def windows(self, input: Fact | Array, *others: Any) -> list[Window]:
        return windows_of(input.shape, self.size, self.padding, self.stride, self.dilation)

    def result(self, input: Fact) -> Fact:
        require(input.dtype.kind in "fiu", f"it takes numbers, but gets {input}", "type")
        extent_of = Window.reverse_count if self.is_reverse else Window.count
        return input.with_shape(map(extent_of, self.windows(input), input.shape))


@primitive()
class ReversePool(Pool):
    is_reverse = True
    output_shape: Shape = ()

    def windows(self, input: Fact | Array, *others: Any) -> list[Window]:
        geometry = self.size, self.padding, self.stride, self.dilation
        if extents := self.output_shape:
            if len(extents) != len(input.shape):
                message = f"'output_shape' needs {len(input.shape)} items, but has {len(extents)}"
                raise Error(message, "shape")
            require_output_shape(windows_of(extents, *geometry), extents, input.shape)
        return reverse_windows_of(input.shape, *geometry, extents)


def _summands(input: Array) -> Array:
    is_narrow = input.dtype.kind in "iu" and input.itemsize < 8
    return input.astype(np.int64) if is_narrow else widened(input)


@primitive("box")
class Box(Pool):
    """The sum over each window; with `normalize`, the mean of the cells that are not ignored."""

    normalize: bool = False

    def infer(self, input: Fact) -> Fact:
        return self.result(input)

    def run(self, input: Array) -> Array:
        windows = self.windows(input)
        total = pooled(_summands(input), windows, np.add, self.border)
        if self.normalize:
            ignoring = self.border == "ignore"
            count = inside_counts(windows, input.shape) if ignoring else prod(self.size)
            total = mean_of(total, count)
        return total.astype(input.dtype, copy=False)


@primitive("debox")
class Debox(ReversePool):
    """The reverse of `box`: each item is added to every cell of its window.

    `normalize` divides by the window's volume, less the cells that an ignored border would fill.
    """

    normalize: bool = False

    def infer(self, input: Fact) -> Fact:
        return self.result(input)

    def run(self, input: Array) -> Array:
        total = spread(_summands(input), self.windows(input), self.border)
        if self.normalize:
            total = mean_of(total, self.volumes(input.shape))
        return total.astype(input.dtype, copy=False)

    def volumes(self, shape: Shape) -> Array:
        """What `normalize` divides by, for an input of this shape, shaped to broadcast."""
        if self.border != "ignore":
            return np.array(prod(self.size))
        volumes = np.ones((), np.int64)
        for axis, window in acting(self.windows(Fact(FLOAT32, shape))):
            ones = np.ones(dims.known([shape[axis]]), np.int64)
            ignored = spread(ones, [window], "replicate") - spread(ones, [window], "constant")
            volumes = volumes * along(window.size - ignored, axis, len(shape))
        return volumes


@primitive("avg_pool")
class AvgPool(Pool):
    """The mean over each window. A 'constant' border counts as zeros; 'ignore' does not count."""

    def infer(self, input: Fact) -> Fact:
        return self.result(input)

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        return g.apply(Box(**self.geometry(), normalize=True), input)


@primitive("rms_pool")
class RmsPool(Pool):
    """The root of the mean square over each window."""

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        return g.apply(SQRT, g.apply(AvgPool(**self.geometry()), g.apply(SQR, input)))


OPERATIONS: list[Entry] = [Box, Debox, AvgPool, RmsPool]
