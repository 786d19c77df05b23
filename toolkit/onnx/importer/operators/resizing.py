"""Operators that resample an image."""

from collections.abc import Sequence
from math import floor
from typing import Any, get_args

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32, INT64
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.rule import OnnxNode, Rules, positive_axes, unsupported
from nnefkit.registry import emit
from nnefkit.registry.tract_core import resize
from nnefkit.registry.tract_core.grid_sample import GridSample
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_onnx.images import CROP, OnnxResize

RULES = Rules()
_INTERPOLATORS = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic"}
_TRANSFORMS = {name: name for name in (*get_args(resize.Transform), CROP)}
_ROUNDINGS = {name: name for name in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")}


@RULES.add("Resize Upsample", "`tract_core_resize`, `tract_onnx_resize`")
def resize_(g: FromOnnx, node: OnnxNode, x: Tensor, *inputs: Tensor | None) -> Tensor:
    if node.opset < 11 or node.op_type == "Upsample":
        return _older_resize(
            g, node, x, inputs[0] if inputs else g.constant(node["scales"], FLOAT32)
        )
    given = [None if each is None or each.fact.shape == (0,) else each for each in inputs]
    roi, scales, sizes = (*given, None, None)[:3]
    rank, op = x.fact.rank, _operation(node)
    axes = positive_axes(node.get("axes") or range(rank), rank)
    if op.coord_transformer == CROP:
        roi = roi or g.constant([0] * len(axes) + [1] * len(axes), FLOAT32)
        places = [*axes, *(axis + rank for axis in axes)]
        roi = _spread(g, emit.cast(g, roi, FLOAT32), places, [0] * rank + [1] * rank)
    else:
        roi = None
    if sizes:
        return _to_sizes(g, node, op, x, dict(zip(axes, g.extents(sizes), strict=True)), roi)
    require(scales, "it needs 'scales' or 'sizes'", "missing-argument")
    assert scales is not None
    scales = _spread(g, scales, axes, [1] * rank)
    if op.coord_transformer in ("align_corners", CROP) and (g.value(scales, "'scales'") % 1).any():
        # These transforms read the rounded extent, where tract's read the scale.
        if op.antialias:
            raise unsupported(f"antialiasing with {op.coord_transformer} needs 'sizes'")
        extents = map(_scaled, g.shape(x), g.value(scales, "'scales'").tolist())
        return _to_sizes(g, node, op, x, dict(enumerate(extents)), roi)
    return _by_scales(g, op, x, scales, roi)


def _scaled(extent: Dim, scale: float) -> Dim:
    if isinstance(extent, int):
        return int(np.float32(extent) * np.float32(scale))
    numerator, denominator = scale.as_integer_ratio()
    return extent * numerator // denominator


def _older_resize(g: FromOnnx, node: OnnxNode, x: Tensor, scales: Any) -> Tensor:
    """As onnxruntime reads it, the nearest item lies below when enlarging and above otherwise."""
    op = OnnxResize(
        coord_transformer="asymmetric", interpolator=node.choice("mode", _INTERPOLATORS)
    )
    if op.interpolator == "nearest" and node.op_type == "Resize":
        factors = g.value(scales, "'scales'")
        if (factors < 1).any():
            x = _by_scales(
                g, op.changed(nearest_mode="ceil"), x, g.constant(np.minimum(factors, 1)), None
            )
            scales = g.constant(np.maximum(factors, 1))
    return _by_scales(g, op, x, scales, None)


def _operation(node: OnnxNode) -> OnnxResize:
    """Options that the mode does not read stay at their defaults."""
    mode, transform = (
        node.choice("mode", _INTERPOLATORS),
        node.choice("coordinate_transformation_mode", _TRANSFORMS),
    )
    op = OnnxResize(coord_transformer=transform, interpolator=mode)
    if transform == CROP:
        op = op.changed(extrapolation_value=node["extrapolation_value"])
    if mode == "nearest":
        return op.changed(nearest_mode=node.choice("nearest_mode", _ROUNDINGS))
    op = op.changed(
        antialias=bool(node.get("antialias")), exclude_outside=bool(node["exclude_outside"])
    )
    return op.changed(cubic_coeff_a=node["cubic_coeff_a"]) if mode == "cubic" else op


def _in_core(op: OnnxResize) -> resize.Resize | None:
    """The same in `tract_core`, which has fewer options but also takes sizes."""
    shared: dict[str, Any] = {
        name: getattr(op, name) for name in ("coord_transformer", "interpolator", "nearest_mode")
    }
    fits = op.coord_transformer != CROP and op.nearest_mode in ("floor", "round_prefer_ceil")
    return resize.Resize(**shared) if fits and op == OnnxResize(**shared) else None


def _spread(g: FromOnnx, values: Tensor, places: Sequence[int], others: list[int]) -> Tensor:
    """`others`, with the values put at some places."""
    if list(places) == list(range(len(others))):
        return values if values.fact.value is None else g.constant(values.fact.value)
    joined = emit.concat(g, [values, g.constant(others, values.fact.dtype)], 0)
    sources = [places.index(i) if i in places else len(places) + i for i in range(len(others))]
    return g.apply(TractGather(axis=0), joined, g.tensor(sources))


def _by_scales(
    g: FromOnnx, op: OnnxResize, x: Tensor, scales: Tensor, roi: Tensor | None
) -> Tensor:
    scales = scales if scales.fact.value is None else g.constant(scales.fact.value)
    return g.apply(core, x, scales, None) if (core := _in_core(op)) else g.apply(op, x, scales, roi)


def _to_sizes(
    g: FromOnnx,
    node: OnnxNode,
    op: OnnxResize,
    x: Tensor,
    sizes: dict[int, Dim],
    roi: Tensor | None,
) -> Tensor:
    old = g.shape(x)
    new = [sizes.get(axis, extent) for axis, extent in enumerate(old)]
    choose = node.choice(
        "keep_aspect_ratio_policy",
        {"stretch": None, "not_larger": min, "not_smaller": max},
        "stretch",
    )
    if not choose and (core := _in_core(op)):
        return g.apply(core, x, None, g.tensor(new))
    factors = [dims.exact_quotient(b, a) for a, b in zip(old, new, strict=True)]
    if not choose and all(isinstance(factor, int) for factor in factors):
        return _by_scales(g, op, x, g.constant(factors, FLOAT32), roi)
    changing = [axis for axis in sizes if choose or old[axis] != new[axis]]
    pairs = {
        axis: g.fixed((old[axis], new[axis]), "for these options, the shape") for axis in changing
    }
    scales = {axis: np.float32(b) / a for axis, (a, b) in pairs.items()}
    if choose:
        scales = dict.fromkeys(scales, choose(scales.values()))
        pairs = {axis: (a, floor(scales[axis] * a + 0.5)) for axis, (a, _) in pairs.items()}
    if op.interpolator == "nearest" and not roi:
        for axis, (a, b) in pairs.items():
            places = resize.source_places(op.coord_transformer, scales[axis], a, b)
            indices = resize.nearest(places, op.nearest_mode).indices.ravel().clip(0, a - 1)
            x = g.apply(TractGather(axis=axis), x, g.constant(indices, INT64))
        return x
    for axis, (a, b) in pairs.items():
        # tract rounds the scaled extent down, so the scale must not fall short by its last bit.
        if int(scales[axis] * a) < b:
            scales[axis] = np.nextafter(scales[axis], np.float32(np.inf))
        if int(scales[axis] * a) != b:
            raise unsupported("keeping the aspect ratio rounds an extent up, which NNEF cannot")
    return _by_scales(
        g, op, x, g.constant([scales.get(i, 1) for i in range(len(old))], FLOAT32), roi
    )


@RULES.add("GridSample", "`tract_core_grid_sample`")
def grid_sample(g: FromOnnx, node: OnnxNode, x: Tensor, grid: Tensor) -> Tensor:
    modes = {name: name for name in ("bilinear", "nearest", "bicubic")}
    op = GridSample(
        mode=node.choice("mode", modes | {"linear": "bilinear", "cubic": "bicubic"}),
        padding_mode=node.choice(
            "padding_mode", {name: name for name in ("zeros", "border", "reflection")}
        ),
        align_corners=bool(node["align_corners"]),
    )
    return g.apply(op, x, grid)
