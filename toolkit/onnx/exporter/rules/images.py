"""Resizing and sampling of images."""

from typing import Any

import numpy as np

from nnefkit.conversion.tract import sampling
from nnefkit.nnef import dims
from nnefkit.nnef.facts import BOOL, FLOAT32, INT64, Array
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Clamp
from nnefkit.registry.standard.binary import DIV, GT, MIN, MUL, SUB, Select
from nnefkit.registry.standard.joining import AddN
from nnefkit.registry.standard.reductions import MaxReduce
from nnefkit.registry.standard.resizing import MultilinearUpsample, NearestUpsample
from nnefkit.registry.standard.unary import ABS, NEG
from nnefkit.registry.tract_core.grid_sample import GridSample
from nnefkit.registry.tract_core.interpolation import Taps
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
def uncommon_resize(
    g: ToOnnx, op: Resize | OnnxResize, input: Tensor, *others: Tensor | None
) -> Tensor | None:
    """By tables of the items that each result mixes, where runtimes would differ from nnefkit."""
    fact, parameters = g.node.output.fact, [g.content(t) if t else None for t in others]
    scales, is_cropped = parameters[0], op.coord_transformer == CROP
    if others[0] and scales is None or is_cropped and parameters[1] is None:
        return None
    extents = {
        axis: (old, new)
        for axis, (old, new) in enumerate(zip(input.fact.shape, fact.shape, strict=True))
        if old != new or is_cropped or scales is not None and scales.flat[axis] != 1
    }
    known = {axis: pair for axis in extents if (pair := dims.concrete(extents[axis]))}
    if len(known) < len(extents) or _is_common(op, input, known, scales):
        return None
    items = _in_floats(g, input)
    if 0 in fact.shape:
        return g.filled(fact.shape, g.number(0, input))
    for axis, (old, new) in sorted(known.items(), key=lambda item: item[1][1] > item[1][0]):
        g.require_table(new)
        if found := op.axis_taps(axis, old, new, *parameters):
            items = _resampled(g, items, axis, *found, op.outside_value())
    return items


@lowering(Resize, OnnxResize)
def resize(g: ToOnnx, op: Resize | OnnxResize, input: Tensor, *others: Tensor | None) -> Tensor:
    fact = g.node.output.fact
    if op.coord_transformer == "tf_half_pixel_for_nn":
        raise g.refusal("ONNX has withdrawn 'tf_half_pixel_for_nn', so the shapes must be fixed")
    if op.interpolator == "cubic" and fact.rank not in (2, 4):
        raise g.refusal("runtimes have cubics only for images, so the shapes must be fixed")
    scales, sizes, roi, fields = *others, None, dict[str, Any]()
    if isinstance(op, OnnxResize):
        sizes, roi = None, sizes if op.coord_transformer == CROP else None
        fields = _options(g, op)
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


def _options(g: ToOnnx, op: OnnxResize) -> dict[str, Any]:
    """Runtimes refuse an option that the interpolator has no use for."""
    if op.interpolator == "nearest" and op.exclude_outside:
        raise g.refusal("runtimes have no 'exclude_outside' here, so the shapes must be fixed")
    antialias = op.antialias and op.interpolator != "nearest"
    return {
        "antialias": antialias,
        "exclude_outside": op.exclude_outside and (antialias or op.interpolator == "cubic"),
        "cubic_coeff_a": float(op.cubic_coeff_a),
        "extrapolation_value": float(op.extrapolation_value),
    }


def _is_common(
    op: Resize | OnnxResize, input: Tensor, extents: dict[int, tuple[int, ...]], scales: Any
) -> bool:
    """Whether runtimes agree on this resize. They differ on ties, on cubics and on odd scales."""
    is_spatial = input.fact.rank in (4, 5) and min(extents, default=0) > 1
    has_options = isinstance(op, OnnxResize) and (op.antialias or op.exclude_outside)
    is_exact = all(
        old and new and (scales is None or old * float(scales.flat[axis]) == new)
        for axis, (old, new) in extents.items()
    )
    if not is_spatial or input.fact.dtype != FLOAT32 or has_options or not is_exact:
        return False
    if op.interpolator == "nearest":
        factors = [divmod(new, old) for old, new in extents.values()]
        doubles = all(not rest and factor.bit_count() == 1 for factor, rest in factors)
        return doubles and op.coord_transformer in ("asymmetric", "half_pixel")
    usual = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
    return op.interpolator == "linear" and op.coord_transformer in usual


def _resampled(
    g: ToOnnx, items: Tensor, axis: int, taps: Taps, is_inside: Array | None, outside: float
) -> Tensor:
    terms, (extent,) = [], g.fixed([items.fact.shape[axis]])
    for indices, weights in zip(taps.indices.clip(0, extent - 1), taps.weights, strict=True):
        term, factor = g.take(items, axis, indices), g.along(weights, axis, items.fact.dtype)
        terms.append(term if (weights == 1).all() else g.apply(MUL, term, factor))
    total = g.apply(AddN(), terms)
    if is_inside is None:
        return total
    return g.apply(Select(), g.along(is_inside, axis, BOOL), total, g.number(outside, items))


def _strays_on_the_edge(g: ToOnnx, op: GridSample, grid: Tensor, extents: dims.Shape) -> Tensor:
    """A run moves a point that lies outside onto the edge before it takes its cubic."""
    counts = g.reshape(emit.cast(g, g.integers(extents[::-1]), grid.fact.dtype), (1, 1, 1, 2))
    inner = g.apply(SUB, counts, 1.0)
    edge = g.apply(MIN, inner, 1.0) if op.align_corners else g.apply(DIV, inner, counts)
    reach = g.apply(MUL, g.apply(ABS, grid), edge if op.align_corners else 1.0)
    strays = g.apply(GT, g.apply(MaxReduce(axes=(3,)), reach), 1.0)
    return g.apply(Select(), strays, g.apply(Clamp(), grid, g.apply(NEG, edge), edge), grid)


@lowering(GridSample)
def grid_sample(g: ToOnnx, op: GridSample, input: Tensor, grid: Tensor) -> Tensor:
    fact = g.node.output.fact
    if fact.rank not in (4, 5) or fact.rank == 5 and op.mode == "bicubic":
        raise g.refusal(f"runtimes have no {op.mode} GridSample on {fact.rank - 2} axes")
    items = _in_floats(g, input)
    grid = emit.cast(g, grid, items.fact.dtype)
    if (op.mode, op.padding_mode) == ("bicubic", "border"):
        grid = _strays_on_the_edge(g, op, grid, input.fact.shape[2:])
    result = g.onnx(
        "GridSample",
        *(items, grid),
        like=items.fact.with_shape(fact.shape),
        mode=_SAMPLING_MODES[op.mode],
        padding_mode=op.padding_mode,
        align_corners=op.align_corners,
    )
    return emit.cast(g, result, fact.dtype)


RULES = [
    *(nearest_upsample, multilinear_upsample, sampling.multilinear_upsample),
    *(uncommon_resize, resize, grid_sample, sampling.regions),
]
