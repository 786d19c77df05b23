"""Standard operations that tract lacks, refuses in some forms, or computes differently."""

from itertools import accumulate
from typing import Any

import numpy as np

from nnefkit.conversion.common import (
    expanded,
    padded_by_index,
    plain_slice,
    reads_alike,
    reflects_too_far,
    stable_softplus,
)
from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import BOOL, FLOAT32, convert
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard import REGISTRY as STANDARD
from nnefkit.registry.standard.activations import Elu
from nnefkit.registry.standard.joining import Split
from nnefkit.registry.standard.reductions import Reduction
from nnefkit.registry.standard.shapes import Reshape
from nnefkit.registry.standard.slicing import Gather, Pad, Slice
from nnefkit.registry.standard.sources import Cast, Constant, Update
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.types import TypedCast

LACKS = "tract has no {op}"
ABSENT_COMPOUNDS = (
    *("selu", "gelu", "silu", "copy_n", "add_n", "nearest_downsample", "area_downsample"),
    *("linear_quantize", "min_max_linear_quantize", "zero_point_linear_quantize"),
    *("logarithmic_quantize", "avg_roi_align", "max_roi_align"),
)
# tract builds these from others, so they go wrong wherever one of their parts does.
BUILT_FROM_PARTS = (
    *("avg_pool", "rms_pool", "separable_conv", "separable_deconv", "linear", "prelu", "clamp"),
    *("local_response_normalization", "local_mean_normalization", "mean_reduce", "moments"),
    *("local_variance_normalization", "local_contrast_normalization"),
    *("l1_normalization", "l2_normalization", "batch_normalization"),
)
_ENDLESS = 2**31 - 1

absent_compound = rule("expand-absent", *ABSENT_COMPOUNDS, purpose=LACKS)(expanded)


@rule("expand-foreign", Operation, purpose=LACKS)
def foreign(g: Converter, op: Operation, *operands: Any) -> Any:
    registry = g.library.registry_of(op.name)
    if registry is None or registry.startswith("tract_"):
        return None
    if not op.implements("expand"):
        raise g.refusal(f"it is a primitive of the registry {registry}, which tract does not have")
    return op.expand(g, *operands)


@rule("expand-troubled", *BUILT_FROM_PARTS)
def troubled_compound(g: Converter, op: Operation, *operands: Any) -> Any:
    before = len(g.outcomes)
    results = expanded(g, op, *operands)
    return results if any(outcome.purpose for outcome in g.outcomes[before:]) else None


@rule("elu-alpha", Elu, purpose="tract ignores the alpha of elu")
def elu(g: Converter, op: Elu, x: Tensor) -> Any:
    return None if op.alpha == 1 else op.expand(g, x)


@rule("rcp", "rcp", purpose="tract calls rcp 'recip'")
def reciprocal(g: Converter, op: Operation, x: Tensor) -> Tensor:
    return g.apply(STANDARD.operations["recip"], x)  # type: ignore[arg-type]


@rule("constant", Constant, purpose=LACKS)
def constant(g: Converter, op: Constant) -> Tensor:
    shape = g.node.output.fact.shape
    if len(op.value) == 1 and dims.volume(shape) != 1:
        return emit.broadcast_to(g, g.constant(op.changed(shape=(1,) * len(shape)).run()), shape)
    g.fixed(shape)
    return g.constant(op.run())


@rule("update", Update)
def update(g: Converter, *_: Any) -> None:
    raise g.refusal(
        "tract's variables cannot change; pass the state as an input and an output, "
        "as --expose-state and with_state_exposed() do"
    )


@rule("cast", Cast, purpose="tract has no cast, only tract_core_cast")
def cast(g: Converter, op: Cast, input: Tensor) -> Tensor:
    if op.generic == "integer":
        return g.apply(TypedCast(to="i64"), input)
    return emit.cast(g, input, TRACT.dtype(str(op.generic)))


@rule("gather", Gather, purpose="tract has no gather, only tract_core_gather")
def gather(g: Converter, op: Gather, input: Tensor, indices: Tensor) -> Tensor:
    return g.apply(TractGather(axis=op.axis), input, indices)


@rule("split", Split, purpose=LACKS)
def split(g: Converter, op: Split, value: Tensor) -> list[Tensor]:
    unit = value.fact.shape[op.axis] // sum(op.ratios)
    edges = [unit * edge for edge in accumulate(op.ratios, initial=0)]
    return [
        emit.strided_slice(g, value, op.axis, *pair) for pair in zip(edges, edges[1:], strict=False)
    ]


@rule("slice-meaning", Slice, purpose="tract reads an end of 0 and a negative stride differently")
def slice_meaning(g: Converter, op: Slice, input: Tensor) -> Tensor | None:
    shape = input.fact.shape
    return None if reads_alike(op, shape, TRACT) else g.apply(plain_slice(op, shape, TRACT), input)


@rule("slice-bounds", Slice, purpose="tract fails on a negative begin and on bounds off the axis")
def slice_bounds(g: Converter, op: Slice, input: Tensor) -> Tensor | None:
    shape = input.fact.shape
    if all(map(_takes_bounds, op.begin, op.end, (shape[axis] for axis in op.axes))):
        return None
    plain = plain_slice(op, shape, TRACT)
    return g.apply(plain, input) if plain != op else None


def _takes_bounds(begin: Dim, end: Dim, extent: Dim) -> bool:
    if dims.negative(begin) or dims.negative(extent - end) or dims.at_least(end, _ENDLESS):
        return False
    counts_from_end = dims.negative(end) or end == 0 and begin != 0
    return not dims.negative((extent + end if counts_from_end else end) - begin)


@rule("pad-crop", Pad, purpose="tract aborts on negative padding")
def pad_crop(g: Converter, op: Pad, input: Tensor) -> Tensor | None:
    padding = [g.fixed(pair) for pair in op.padding]
    if all(amount >= 0 for pair in padding for amount in pair):
        return None
    result = emit.pad(g, input, [(max(a, 0), max(b, 0)) for a, b in padding], op.border, op.value)
    for axis, (before, after) in enumerate(padding):
        result = emit.strided_slice(
            g, result, axis, max(-before, 0), result.fact.shape[axis] + min(after, 0)
        )
    return result


@rule("pad-mirror", Pad, purpose="tract has no 'reflect-even', and reflects only once")
def pad_mirror(g: Converter, op: Pad, input: Tensor) -> Tensor | None:
    is_lacking = op.border == "reflect-even" or reflects_too_far(op, input.fact.shape)
    return padded_by_index(g, op, input) if is_lacking else None


@rule("pad-replicate", Pad, purpose="tract spells the border 'replicate' as 'replicated'")
def pad_replicate(g: Converter, op: Pad, input: Tensor) -> Tensor | None:
    return g.apply(op.changed(border="replicated"), input) if op.border == "replicate" else None


@rule("pad-value", Pad, purpose="tract takes the value of pad as a float32, and pads no logicals")
def pad_value(g: Converter, op: Pad, input: Tensor) -> Tensor | None:
    dtype = input.fact.dtype
    if dtype == BOOL:
        return emit.cast(g, g.apply(op, emit.cast(g, input, FLOAT32)), BOOL)
    if op.border != "constant" or dtype.kind not in "iu":
        return None
    value = convert(np.array(op.value), dtype)
    if value == convert(np.array(op.value, FLOAT32), dtype):
        return None
    item = g.constant(value.reshape((1,) * input.fact.rank))
    for axis, amounts in enumerate(op.padding):
        fact = input.fact
        before, after = (
            [emit.broadcast_to(g, item, fact.with_extent(axis, amount).shape)] if amount else []
            for amount in amounts
        )
        input = emit.concat(g, [*before, input, *after], axis)
    return input


@rule("reshape-to-rank-0", Reshape, purpose="tract refuses an empty 'shape'")
def empty_shape(g: Converter, op: Reshape, input: Tensor) -> Tensor | None:
    if op.shape:
        return None
    removed = input.fact.rank - g.node.output.fact.rank
    return emit.squeeze(g, input, *range(op.axis_start, op.axis_start + removed))


@rule("ascending-axes", Reduction, purpose="tract takes the axes of {op} in ascending order only")
def ascending_axes(g: Converter, op: Reduction, input: Tensor) -> Tensor | None:
    axes = tuple(sorted(op.axes))
    return None if axes == op.axes else g.apply(op.changed(axes=axes), input)


RULES = [
    *(foreign, absent_compound, troubled_compound, stable_softplus, elu, reciprocal),
    *(constant, update, cast, gather, split, slice_meaning, slice_bounds),
    *(pad_crop, pad_mirror, pad_replicate, pad_value, empty_shape, ascending_axes),
]
