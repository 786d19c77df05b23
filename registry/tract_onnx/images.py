"""ONNX's operations on images, where they go beyond `tract_core`."""

from typing import Any, Literal

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import FLOAT32, Array, Fact, require_float
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import ADD, DIV, MUL, POW
from nnefkit.registry.standard.joining import AddN
from nnefkit.registry.standard.slicing import Pad, Slice
from nnefkit.registry.standard.unary import SQR
from nnefkit.registry.tract_core import resize
from nnefkit.registry.tract_core.grid_sample import GridSample
from nnefkit.registry.tract_core.interpolation import CUBIC_COEFFICIENT, Taps
from nnefkit.registry.tract_core.operands import require_numbers, require_volume

CROP = "tf_crop_and_resize"
WIDEST_LRN = 4096


@primitive("tract_onnx_grid_sample")
class OlderGridSample(GridSample):
    """An older name of `tract_core_grid_sample`."""


@primitive("tract_onnx_resize")
class OnnxResize(resize.Resizing):
    """ONNX's Resize with all its options. `roi` holds each axis's start, then each one's end."""

    coord_transformer: Literal[resize.Transform, "tf_crop_and_resize"] = "half_pixel"
    interpolator: resize.Interpolator = "nearest"
    nearest_mode: Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] = "floor"
    cubic_coeff_a: float = CUBIC_COEFFICIENT
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation_value: float = 0.0

    def infer(self, input: Fact, scales: Fact, roi: Fact | None) -> Fact:
        require_numbers(input, "input")
        if self.coord_transformer == CROP:
            require_volume(roi, 2 * input.rank, "roi")
        return input.with_shape(resize.scaled_shape(input.shape, scales))

    def outside_value(self) -> float:
        return self.extrapolation_value

    def axis_taps(self, axis: int, old: int, new: int, *parameters: Any) -> resize.AxisTaps | None:
        (scales, roi), inside = parameters, None
        scale = np.float32(scales.flat[axis])
        if self.coord_transformer == CROP:
            places = _cropped_places(roi.reshape(2, -1)[:, axis].astype(FLOAT32), scale, old, new)
            inside = (places >= 0) & (places <= old - 1)
        elif scale == 1 and new == old:
            return None
        else:
            places = resize.source_places(self.coord_transformer, scale, old, new)
        if self.interpolator == "nearest":
            taps = resize.nearest(places, self.nearest_mode)
        else:
            cubic = self.cubic_coeff_a if self.interpolator == "cubic" else None
            taps = Taps.around(places, cubic, min(float(scale), 1.0) if self.antialias else 1.0)
        return taps.within(old).normalized() if self.exclude_outside else taps, inside


def _cropped_places(region: Array, scale: np.float32, old: int, new: int) -> Array:
    start, end = region
    span, width = (old - 1) * (end - start), scale * old
    index = np.arange(new, dtype=FLOAT32)
    offsets = index * span / (width - 1) if width != 1 else index * 0 + span / 2
    places: Array = offsets + start * (old - 1)
    return places


@primitive("tract_onnx_lrn")
class Lrn(Primitive):
    """The input over (bias + alpha * m) ^ beta; m is the mean square of `size` nearby channels."""

    alpha: float = 0.0001
    beta: float = 0.75
    bias: float = 1.0
    size: int

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        require_float(input.fact, "input")
        require(input.fact.rank >= 2, f"the input needs an axis of channels, but is {input.fact}")
        require(0 < self.size <= WIDEST_LRN, f"'size' must be from 1 to {WIDEST_LRN}", "argument")
        x, (_, channels, *rest) = emit.cast_wide(g, input), input.fact.shape
        padding = ((0, 0), ((self.size - 1) // 2, self.size // 2), *[(0, 0)] * len(rest))
        squares = g.apply(Pad(padding=padding), g.apply(SQR, x))
        shifts = (
            Slice(axes=(1,), begin=(start,), end=(start + channels,), dialect=g.dialect)
            for start in range(self.size)
        )
        total = g.apply(AddN(), [g.apply(shift, squares) for shift in shifts])
        base = g.apply(ADD, g.apply(MUL, total, self.alpha / self.size), self.bias)
        return emit.cast(g, g.apply(DIV, x, g.apply(POW, base, self.beta)), input.fact.dtype)


OPERATIONS: list[Entry] = [OlderGridSample, OnnxResize, Lrn]
