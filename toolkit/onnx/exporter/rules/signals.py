"""Fourier transforms."""

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.onnx.exporter.rules.windows import cells_along
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import MUL
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.fourier import Fft, Stft


@lowering(Fft)
def fft(g: ToOnnx, op: Fft, input: Tensor) -> Tensor:
    """In float64: on lengths that are no power of two, a runtime's float32 loses four digits."""
    wide = emit.cast(g, input, np.dtype(np.float64))
    batch = emit.unsqueeze(g, wide, 0)  # which ONNX expects before the axis
    axis = g.integers(op.axis + 1)
    result = g.onnx("DFT", batch, None, axis, like=batch.fact, inverse=op.inverse)
    if op.inverse:  # ONNX divides by the length
        length = emit.cast(g, g.integers(input.fact.shape[op.axis]), wide.fact.dtype)
        result = g.apply(MUL, result, length)
    return emit.cast(g, emit.squeeze(g, result, 0), input.fact.dtype)


@lowering(Stft)
def stft(g: ToOnnx, op: Stft, input: Tensor, window: Tensor | None) -> Tensor:
    frames = cells_along(g, input, op.axis, Window(op.frame, op.stride))
    if window:
        length = dims.volume(window.fact.shape)
        spare = op.frame - length
        whole = emit.pad(g, g.reshape(window, (length,)), [(spare // 2, spare - spare // 2)])
        frames = g.apply(MUL, frames, emit.to_rank(g, whole, op.axis + 2))
    return g.apply(Fft(axis=op.axis + 1, inverse=False), frames)


RULES = [fft, stft]
