"""Standard operations in the types and forms that Khronos's tools accept and compute alike."""

from typing import Any

import numpy as np

from nnefkit.conversion import storage
from nnefkit.conversion.common import (
    amounts_of,
    debox_normalize,
    expanded,
    has_empty_windows,
    padded_by_index,
    plain_slice,
    reads_alike,
    reflects_too_far,
    retag,
    stable_softplus,
    swapped_channels,
    with_empty_windows,
    without_spatial_axes,
)
from nnefkit.conversion.converter import rule
from nnefkit.conversion.khronos.general import LACKS, ToKhronos, fixed_shapes
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import KHRONOS, TRACT
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Literal, Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Prelu
from nnefkit.registry.standard.binary import DIV, Select
from nnefkit.registry.standard.convolution import (
    Deconv,
    FilterAttributes,
    SeparableConv,
    SeparableDeconv,
)
from nnefkit.registry.standard.joining import AddN, Concat
from nnefkit.registry.standard.normalizations import BatchNormalization
from nnefkit.registry.standard.products import Linear, MatMul
from nnefkit.registry.standard.quantization import ZeroPointLinearQuantize
from nnefkit.registry.standard.resizing import MultilinearUpsample
from nnefkit.registry.standard.sampling import MaxPool
from nnefkit.registry.standard.shapes import Unsqueeze
from nnefkit.registry.standard.slicing import Pad, Slice
from nnefkit.registry.standard.sources import Cast, Constant, Copy, External
from nnefkit.registry.standard.unary import RCP, SQR
from nnefkit.registry.tract_core.types import TypedCast, TypedExternal

_REFUSED = "Khronos's shape inference refuses these operands of {op}"


@rule("external", TypedExternal, purpose=LACKS)
def external(g: ToKhronos, op: TypedExternal) -> Tensor:
    return g.apply(External(dialect=KHRONOS, generic=g.node.output.fact.type_name, shape=op.shape))


@rule("cast", TypedCast, purpose=LACKS)
def cast(g: ToKhronos, op: TypedCast, input: Tensor) -> Tensor:
    kind = g.node.output.fact.type_name
    if kind == input.fact.type_name:
        return input
    return g.apply(Cast(dialect=KHRONOS, generic=kind), input)


@rule("literal", Literal, purpose="in Khronos's NNEF only a single value serves as a tensor")
def literal(g: ToKhronos, op: Literal) -> Tensor | None:
    items = op.fact.value
    assert items is not None
    if not items.size:
        return None  # an empty part of a join, which is dropped there
    items = items.astype(storage.khronos_type(g, items))
    if (items != items).any():
        return g.variable(items) if items.ndim else g.apply(DIV, 0.0, 0.0)
    if items.ndim or op is g.visited.op and g.visited.output.given:
        values = tuple(
            float(str(item)) if items.dtype == FLOAT32 else item.item() for item in items.flat
        )
        return g.apply(
            Constant(dialect=KHRONOS, generic=op.fact.type_name, shape=items.shape, value=values)
        )
    return None


@rule("integer-literal", Literal)
def integer_literal(g: ToKhronos, op: Literal) -> Tensor | None:
    value = op.fact.value
    return (
        g.tensor(int(value))
        if value is not None and value.size and value.dtype.kind in "iu"
        else None
    )


@rule("fill", Constant, purpose="Khronos's interpreter fills a constant with scalars only")
def fill(g: ToKhronos, op: Constant) -> Tensor | None:
    if op.generic == "scalar":
        return None
    storage.khronos_type(g, np.array(op.value))
    if len(op.value) == dims.volume(op.shape):
        return None
    return emit.broadcast_to(g, g.apply(op.changed(shape=(1,) * len(op.shape))), op.shape)


@rule("logical-copy", Copy, purpose="Khronos's interpreter corrupts a copy of logicals")
def logical_copy(g: ToKhronos, op: Copy, x: Tensor) -> Tensor | None:
    is_logical = x.fact.type_name == "logical"
    return g.apply(Cast(dialect=KHRONOS, generic="logical"), x) if is_logical else None


@rule("standard-name", "recip", "square", purpose=LACKS)
def standard_name(g: ToKhronos, op: Operation, x: Tensor) -> Tensor:
    return g.apply(RCP if op.name == "recip" else SQR, x)


@rule("empty-part", Concat, purpose="Khronos's NNEF has no empty tensors")
def empty_part(g: ToKhronos, op: Concat, values: list[Tensor]) -> Tensor | None:
    filled = [value for value in values if 0 not in value.fact.shape]
    return g.apply(op, filled) if 0 < len(filled) < len(values) else None


@rule("empty-operand", Operation)
def empty_operand(g: ToKhronos, op: Operation, *operands: Any) -> None:
    is_empty_source = not g.node.inputs and not isinstance(op, Literal)
    for tensor in g.node.outputs if is_empty_source else g.node.inputs:
        if 0 in tensor.fact.shape:
            raise g.refusal(f"{tensor.fact} is empty, and the specification's extents are positive")


@rule("slice-meaning", Slice, purpose="Khronos's NNEF reads these bounds of slice differently")
def slice_meaning(g: ToKhronos, op: Slice, input: Tensor) -> Tensor | None:
    shape = dims.known(input.fact.shape)
    rows = zip(op.axes, op.begin, op.end, op.stride or (1,) * len(op.axes), strict=True)
    if reads_alike(op, shape, KHRONOS) and all(
        -shape[axis] <= begin < shape[axis] + (step > 0) and abs(end) < 2**31  # type: ignore[operator,arg-type]
        for axis, begin, end, step in rows
    ):
        return None
    return g.keep(plain_slice(op, shape, KHRONOS), [input]).output


@rule("pad-replicate", Pad, purpose="Khronos's NNEF spells the border 'replicated' as 'replicate'")
def pad_replicate(g: ToKhronos, op: Pad, input: Tensor) -> Tensor | None:
    return g.apply(op.changed(border="replicate"), input) if op.border == "replicated" else None


@rule("pad-mirror", Pad, purpose="Khronos's interpreter reflects only once")
def pad_mirror(g: ToKhronos, op: Pad, input: Tensor) -> Tensor | None:
    return padded_by_index(g, op, input) if reflects_too_far(op, input.fact.shape) else None


@rule("ascending-axes", Unsqueeze, purpose="Khronos's tools take these axes in ascending order")
def ascending_axes(g: ToKhronos, op: Unsqueeze, input: Tensor) -> Tensor | None:
    axes = tuple(sorted(op.axes))
    return None if axes == op.axes else emit.unsqueeze(g, input, *axes)


@rule("no-factors", MultilinearUpsample, purpose="Khronos's interpreter gives zeros for this")
def no_factors(g: ToKhronos, op: MultilinearUpsample, input: Tensor) -> Tensor | None:
    return None if op.factor else input


@rule("bias", FilterAttributes, purpose="Khronos's NNEF takes the bias as [1, channels]")
def bias(g: ToKhronos, op: Operation, *operands: Tensor) -> Tensor | None:
    *others, given = operands
    channels = g.node.output.fact.shape[1]
    if given.fact.shape in ((), (channels,), (1, channels)):
        return None
    is_single = dims.volume(given.fact.shape) != channels
    return g.apply(op, *others, g.reshape(given, () if is_single else (1, channels)))


@rule(
    "deconv-filter", Deconv, purpose="Khronos's NNEF reads this deconv's filter as [in, out, ...]"
)
def deconv_filter(g: ToKhronos, op: Deconv, input: Tensor, filter: Tensor, bias: Tensor) -> Any:
    if op.dialect is KHRONOS:
        return None
    (groups,) = g.fixed([op.group_count(input.fact, filter.fact)])
    swapped = swapped_channels(g, filter, groups)
    if swapped is filter and not op.output_shape:
        return None
    standard = op.changed(dialect=KHRONOS, groups=groups, output_shape=())
    if op.output_shape:  # tract may ask for a shape that the specification's rule refuses
        padding = amounts_of(op.windows(input.fact, filter.fact)[2:])
        standard = standard.changed(padding=padding)
    return g.apply(standard, input, swapped, bias)


@rule("deconv-groups", Deconv, purpose="Khronos's interpreter miscounts these groups of deconv")
def deconv_groups(g: ToKhronos, op: Deconv, input: Tensor, filter: Tensor, bias: Tensor) -> Any:
    if op.groups or op.dialect is TRACT or filter.fact.shape[1] == 1:
        return None
    (groups,) = g.fixed([op.group_count(input.fact, filter.fact)])
    return g.apply(op.changed(groups=groups), input, filter, bias)


@rule("max-pool-border", MaxPool, purpose="in Khronos's NNEF a 'constant' border counts as 0")
def max_pool_border(g: ToKhronos, op: MaxPool, input: Tensor) -> Tensor | None:
    windows, shape = op.windows(input.fact), input.fact.shape
    if op.dialect is KHRONOS or op.effective_border != "ignore":
        return None
    is_padded = any(dims.at_least(amount, 1) for pair in amounts_of(windows) for amount in pair)
    if not (is_padded and op.border == "constant" or has_empty_windows(g, windows, shape)):
        return None
    maxima = g.apply(op.changed(dialect=KHRONOS, border="ignore"), input)
    return with_empty_windows(g, maxima, windows, shape, float(np.finfo(FLOAT32).min))


@rule("matmul-batch", MatMul, purpose="Khronos's interpreter cannot broadcast a batch axis")
def matmul_batch(g: ToKhronos, op: MatMul, a: Tensor, b: Tensor) -> Tensor | None:
    result = g.node.output.fact.shape
    if a.fact.shape[:-2] == b.fact.shape[:-2]:
        return None
    if dims.volume(b.fact.shape[:-2]) == 1 and not op.transposeA:  # further rows, so no copies
        rows = g.reshape(a, (dims.volume(a.fact.shape[:-1]), a.fact.shape[-1]))
        return g.reshape(g.apply(op, rows, g.reshape(b, b.fact.shape[-2:])), result)
    return g.apply(op, *(emit.broadcast_to(g, t, result[:-2] + t.fact.shape[-2:]) for t in (a, b)))


@rule("select-ranks", Select, purpose="Khronos's interpreter aborts on select with these ranks")
def select_ranks(g: ToKhronos, op: Select, *operands: Tensor) -> Tensor | None:
    shape = g.node.output.fact.shape
    stretches = any(dims.volume(t.fact.shape) not in (1, dims.volume(shape)) for t in operands)
    if not stretches or all(tensor.fact.rank == len(shape) for tensor in operands):
        return None
    return g.apply(op, *(emit.unsqueeze(g, t, *range(t.fact.rank, len(shape))) for t in operands))


@rule("signed-codes", ZeroPointLinearQuantize, purpose="Khronos's tools clamp these codes wrongly")
def signed_codes(g: ToKhronos, op: ZeroPointLinearQuantize, *operands: Tensor) -> Any:
    return op.expand(g, *operands) if op.signed and not op.symmetric else None


def _is_misjudged(node: Node) -> bool:
    shapes, result = [tensor.fact.shape for tensor in node.inputs], node.output.fact.shape
    if isinstance(node.op, Linear):
        return len(shapes[0]) != 2 or shapes[2] not in ((), (1, result[1])) or len(result) != 2
    if isinstance(node.op, AddN):
        return set(shapes) != {result}
    if isinstance(node.op, SeparableConv | SeparableDeconv):
        is_tracts = getattr(node.op, "dialect", KHRONOS) is TRACT
        is_plain = node.op.groups == 1 and shapes[1][:2] == (shapes[2][1], 1) and len(result) > 2
        return is_tracts or not is_plain
    return shapes[0] != result


@rule(
    "expand-misjudged",
    *(Linear, AddN, SeparableConv, SeparableDeconv, Prelu, BatchNormalization),
    purpose=_REFUSED,
)
def misjudged(g: ToKhronos, op: Operation, *operands: Any) -> Any:
    return expanded(g, op, *operands) if _is_misjudged(g.node) else None


@rule(
    "batch-index",
    *("avg_roi_pool", "max_roi_pool", "roi_resample", "avg_roi_align", "max_roi_align"),
    purpose=_REFUSED,
)
def batch_index(g: ToKhronos, op: Operation, input: Tensor, rois: Tensor, batch: Tensor) -> Any:
    return g.apply(op, input, rois, emit.squeeze(g, batch, 1)) if batch.fact.rank == 2 else None


RULES = [
    *(fixed_shapes, empty_part, empty_operand, external, cast, literal, integer_literal, fill),
    *(
        storage.label,
        storage.file_for_khronos,
        logical_copy,
        standard_name,
        stable_softplus,
        slice_meaning,
    ),
    *(
        pad_replicate,
        pad_mirror,
        ascending_axes,
        without_spatial_axes,
        no_factors,
        bias,
        deconv_filter,
        deconv_groups,
        max_pool_border,
    ),
    *(debox_normalize, matmul_batch, select_ranks, signed_codes, misjudged, batch_index, retag),
]
