"""Fourier transforms. A last axis of extent 2 holds the real and imaginary parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, DType, Fact, require_axes, require_float, widened
from nnefkit.nnef.graph import Operand
from nnefkit.nnef.library import Call
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.tract_core.operands import in_first_type, unless_false


def _check_signal(input: Fact, axis: int) -> None:
    require_float(input, "input")
    if input.rank < 2 or dims.differ(input.shape[-1], 2):
        message = f"the last axis must hold a real and an imaginary part, but the input is {input}"
        raise Error(message, "shape")
    require_axes([axis], input.rank - 1, "axis")


def _as_complex(pairs: Array) -> Array:
    wide = np.ascontiguousarray(widened(pairs))
    return wide.view(np.promote_types(wide.dtype, np.complex64))[..., 0]


def _as_pairs(numbers: Array, dtype: DType) -> Array:
    return np.stack([numbers.real, numbers.imag], -1).astype(dtype, copy=False)


@primitive("tract_core_fft")
class Fft(Primitive):
    """The discrete Fourier transform along an axis. The inverse is not divided by the length."""

    axis: int
    inverse: bool

    def infer(self, input: Fact) -> Fact:
        _check_signal(input, self.axis)
        return input

    def run(self, input: Array) -> Array:
        if not input.size:
            return input
        transform: Any = np.fft.ifft if self.inverse else np.fft.fft
        norm = "forward" if self.inverse else "backward"
        return _as_pairs(transform(_as_complex(input), axis=self.axis, norm=norm), input.dtype)

    def mixed_axes(self) -> Sequence[int]:
        return [self.axis]


@primitive("tract_core_stft")
class Stft(Primitive):
    """The transforms of windows of `frame` items, `stride` apart. Frequencies follow `axis`.

    A `window` shorter than the frame stands in its middle, between zeros.
    """

    parameter_order = ("input", "axis", "frame", "stride", "window")
    axis: int
    frame: int
    stride: int

    @classmethod
    def operands_from(cls, call: Call) -> list[Operand]:
        return list(map(unless_false, super().operands_from(call)))

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        return in_first_type(facts)

    def infer(self, input: Fact, window: Fact | None) -> Fact:
        _check_signal(input, self.axis)
        require(self.frame > 0 and self.stride > 0, "'frame' and 'stride' must be positive")
        if window:
            require_float(window, "window")
            fits = not dims.negative(self.frame - dims.volume(window.shape))
            require(fits, f"the window {window} is longer than the frame of {self.frame}")
        before, (extent, *after) = input.shape[: self.axis], input.shape[self.axis :]
        if dims.negative(extent - self.frame):
            raise Error(f"an axis of {extent} items holds no frame of {self.frame}", "shape")
        count = (extent - self.frame) // self.stride + 1
        return input.with_shape((*before, count, self.frame, *after))

    def run(self, input: Array, window: Array | None) -> Array:
        frames = sliding_window_view(_as_complex(input), self.frame, self.axis)
        frames = frames[(*[slice(None)] * self.axis, slice(None, None, self.stride))]
        if window is not None:
            spare = self.frame - window.size
            frames = frames * np.pad(window.ravel(), (spare // 2, spare - spare // 2))
        return _as_pairs(np.moveaxis(np.fft.fft(frames), -1, self.axis + 1), input.dtype)


OPERATIONS: list[Entry] = [Fft, Stft]
