"""Resizing and sampling of images."""

from typing import Any

import numpy as np

from nnefkit.conversion.tract import sampling
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, INT64, Array
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import MUL, Select
from nnefkit.registry.standard.joining import AddN
from nnefkit.registry.standard.resizing import MultilinearUpsample, NearestUpsample
from nnefkit.registry.tract_core.grid_sample import GridSample
from nnefkit.registry.tract_core.resize import Resize
from nnefkit.registry.tract_onnx.images import CROP, OnnxResize

_TRANSFORMS = {"symmetric": "half_pixel", "asymmetric": "asymmetric", "aligned": "align_corners"}
_SAMPLING_MODES = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}


def _in_floats(g: ToOnnx, tensor: Tensor) -> Tensor:
    return emit.cast(g, tensor, np.promote_types(tensor.fact.dtype, FLOAT32))


@lowering(NearestUpsample)
def nearest_upsample(g: ToOnnx, op: NearestUpsample, input: Tensor) -> Tensor:
    """The middle of an item is never near a boundary, whatever a runtime rounds."""
    if input.fact.dtype in (FLOAT32, np.float16):
        return g.onnx("Resize", input, None, g.constant(op.steps, FLOAT32), mode="nearest")
    copies = emit.unsqueeze(g, input, *range(1, 2 * input.fact.rank, 2))
    shape = [n for pair in zip(input.fact.shape, op.steps, strict=True) for n in pair]
    return g.reshape(g.filled(shape, copies), g.node.output.fact.shape)


@lowering(MultilinearUpsample)
def multilinear_upsample(g: ToOnnx, op: MultilinearUpsample, input: Tensor) -> Tensor | None:
    repeats_edge = op.border in ("replicate", "reflect-even") or op.method == "aligned"
    if not repeats_edge or input.fact.dtype != FLOAT32 or not 3 <= input.fact.rank <= 5:
        return None
    scales, transform = g.constant(op.steps, FLOAT32), _TRANSFORMS[op.method]
    return g.onnx(
        "Resize", input, None, scales, mode="linear", coordinate_transformation_mode=transform
    )


@lowering(Resize, OnnxResize)
def resize(g: ToOnnx, op: Resize | OnnxResize, input: Tensor, *others: Tensor | None) -> Tensor:
    fact, parameters = g.node.output.fact, [g.content(t) if t else None for t in others]
    is_known = all(a is None or b is not None for a, b in zip(others, parameters, strict=True))
    extents = dims.concrete((*input.fact.shape, *fact.shape))
    if is_known and extents is not None and not _is_common(op, input, extents, parameters):
        return emit.cast(g, _by_taps(g, op, _in_floats(g, input), parameters), fact.dtype)
    if op.coord_transformer == "tf_half_pixel_for_nn":
        raise g.refusal("ONNX has withdrawn 'tf_half_pixel_for_nn', so the shapes must be fixed")
    scales, sizes, roi, fields = *others, None, dict[str, Any]()
    if isinstance(op, OnnxResize):
        sizes, roi = None, sizes if op.coord_transformer == CROP else None
        names = ("cubic_coeff_a", "exclude_outside", "antialias", "extrapolation_value")
        fields = {name: getattr(op, name) for name in names}
    roi, scales, sizes = (
        t and g.reshape(emit.cast(g, t, dtype), (dims.volume(t.fact.shape),))
        for t, dtype in ((roi, FLOAT32), (scales, FLOAT32), (sizes, INT64))
    )
    items = emit.cast(g, input, FLOAT32)
    result = g.onnx(
        "Resize",
        *(items, roi, scales, sizes),
        like=items.fact.with_shape(fact.shape),
        mode=op.interpolator,
        nearest_mode=op.nearest_mode,
        coordinate_transformation_mode=op.coord_transformer,
        **fields,
    )
    return emit.cast(g, result, fact.dtype)


def _is_common(
    op: Resize | OnnxResize, input: Tensor, extents: tuple[int, ...], parameters: list[Any]
) -> bool:
    """Whether runtimes agree on this resize. They part on ties, on cubics and on odd scales."""
    rank, scales = input.fact.rank, parameters[0]
    old, new = np.array(extents[:rank]), np.array(extents[rank:])
    is_image = input.fact.dtype == FLOAT32 and rank in (4, 5) and (old == new)[:2].all()
    is_exact = scales is None or (old * scales.ravel() == new).all()
    has_options = isinstance(op, OnnxResize) and (op.antialias or op.exclude_outside)
    if not is_image or not is_exact or has_options or not (old.all() and new.all()):
        return False
    if op.interpolator == "nearest":
        factors = new // old
        is_doubling = (factors * old == new).all() and not (factors & (factors - 1)).any()
        return is_doubling and op.coord_transformer in ("asymmetric", "half_pixel")
    usual = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
    return op.interpolator == "linear" and op.coord_transformer in usual


def _by_taps(
    g: ToOnnx, op: Resize | OnnxResize, items: Tensor, parameters: list[Array | None]
) -> Tensor:
    old, new = g.fixed(items.fact.shape), g.fixed(g.node.output.fact.shape)
    if 0 in new:
        return g.filled(new, g.number(0, items))
    for axis in sorted(range(len(old)), key=lambda axis: new[axis] > old[axis]):
        if not (found := op.axis_taps(axis, old[axis], new[axis], *parameters)):
            continue
        (taps, is_inside), terms = found, []
        for indices, weights in zip(taps.indices.clip(0, old[axis] - 1), taps.weights, strict=True):
            term, factor = g.take(items, axis, indices), g.along(weights, axis, items.fact.dtype)
            terms.append(term if (weights == 1).all() else g.apply(MUL, term, factor))
        items = g.apply(AddN(), terms)
        if is_inside is not None:
            outside = g.number(op.outside_value(), items)
            items = g.apply(Select(), g.along(is_inside, axis, is_inside.dtype), items, outside)
    return items


@lowering(GridSample)
def grid_sample(g: ToOnnx, op: GridSample, input: Tensor, grid: Tensor) -> Tensor:
    fact = g.node.output.fact
    if fact.rank not in (4, 5) or fact.rank == 5 and op.mode == "bicubic":
        raise g.refusal(f"runtimes have no {op.mode} GridSample on {fact.rank - 2} axes")
    items = _in_floats(g, input)
    result = g.onnx(
        "GridSample",
        *(items, emit.cast(g, grid, items.fact.dtype)),
        like=items.fact.with_shape(fact.shape),
        mode=_SAMPLING_MODES[op.mode],
        padding_mode=op.padding_mode,
        align_corners=op.align_corners,
    )
    return emit.cast(g, result, fact.dtype)


RULES = [
    *(nearest_upsample, multilinear_upsample, sampling.multilinear_upsample, resize, grid_sample),
    sampling.regions,
]
