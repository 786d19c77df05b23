"""Fourier transforms. A last axis holds real items, or real and imaginary parts."""

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import INT64, require_room
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.operators.slicing import part
from nnefkit.onnx.importer.reading import dtype_of
from nnefkit.onnx.importer.rule import OnnxNode, Rules, positive_axes
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import DIV, MUL
from nnefkit.registry.tract_core.fourier import Fft, Stft

RULES = Rules()


def _with_extent(g: FromOnnx, x: Tensor, axis: int, extent: Dim) -> Tensor:
    """Cut short, or filled with zeros."""
    missing = extent - g.shape(x)[axis]
    if dims.negative(missing):
        return part(g, x, axis, 0, extent)
    return emit.pad(g, x, [(0, missing if other == axis else 0) for other in range(x.fact.rank)])


@RULES.add("DFT", "`tract_core_fft`")
def dft(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
) -> Tensor:
    last, is_inverse = x.fact.rank - 1, bool(node["inverse"])
    (along,) = positive_axes(node.integers(g, "axis", axis) or [-2], x.fact.rank)
    is_real_result, extent = is_inverse and node["onesided"], g.shape(x)[along]
    (count,) = g.extents(length) if length else [2 * extent - 2 if is_real_result else extent]
    x = _with_extent(g, x, last, 2)
    if is_real_result:  # The other half of the spectrum mirrors this one, conjugated.
        half = _with_extent(g, x, along, count // 2 + 1)
        mirrored = part(g, half, along, 1, count - count // 2, -1)
        x = emit.concat(
            g, [half, g.elementwise(MUL, mirrored, g.constant([1, -1], x.fact.dtype))], along
        )
    y = g.apply(Fft(axis=along, inverse=is_inverse), _with_extent(g, x, along, count))
    if is_inverse:
        y = g.apply(DIV, y, emit.cast(g, g.constant(count, INT64), y.fact.dtype))
        return part(g, y, last, 0, 1) if is_real_result else y
    return part(g, y, along, 0, count // 2 + 1) if node["onesided"] else y


@RULES.add("STFT", "`tract_core_stft`")
def stft(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
) -> Tensor:
    x = emit.unsqueeze(g, x, 2) if x.fact.rank == 2 else x  # as PyTorch has exported it
    if length:
        frame = int(g.value(length, "'frame_length'").item())
    else:
        (frame,) = g.fixed(g.shape(window) if window else g.shape(x)[1:2], "the frame's length")
    op = Stft(axis=1, frame=frame, stride=int(g.value(step, "'frame_step'").item()))
    y = g.apply(op, _with_extent(g, x, 2, 2), window)
    return part(g, y, 2, 0, frame // 2 + 1) if node["onesided"] else y


@RULES.add("MelWeightMatrix", "`variable`")
def mel_weight_matrix(g: FromOnnx, node: OnnxNode, *inputs: Tensor) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    bands, length, rate, *edges = (g.value(x, "each input").item() for x in inputs)
    require_room((length, bands), INT64)
    low, high = 2595 * np.log10(1 + np.array(edges) / 700)
    hertz = 700 * (10 ** (np.linspace(low, high, bands + 2, endpoint=False) / 2595) - 1)
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = np.where(bins == peak, 1, np.maximum(slopes, 0))
    return g.constant(weights, dtype_of(node["output_datatype"]))
