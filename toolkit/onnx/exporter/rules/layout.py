"""Operations that move items without computing: shapes, joins, slices and borders."""

from collections.abc import Sequence

from nnefkit.conversion.common import reflects_too_far
from nnefkit.nnef import dims
from nnefkit.nnef.dims import LARGEST_INTEGER, Dim
from nnefkit.nnef.facts import INT64, Fact
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import MIN, SUB
from nnefkit.registry.standard.joining import Concat, Split, Stack, Unstack
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from nnefkit.registry.standard.slicing import Gather, Pad, Slice
from nnefkit.registry.tract_core.arrays import Broadcast, Downsample, DynSlice, Range

_PAD_MODES = {"replicate": "edge", "replicated": "edge", "reflect": "reflect"}


@lowering(Reshape)
def reshape(g: ToOnnx, op: Reshape, input: Tensor) -> Tensor:
    return g.reshape(input, g.node.output.fact.shape)


@lowering(Squeeze, Unsqueeze)
def single_axes(g: ToOnnx, op: Squeeze | Unsqueeze, input: Tensor) -> Tensor:
    return g.onnx(op.name.title(), input, g.integers(sorted(op.axes))) if op.axes else input


@lowering(Transpose)
def transpose(g: ToOnnx, op: Transpose, input: Tensor) -> Tensor:
    order = list(op.order(input.fact.rank))
    return input if order == sorted(order) else g.onnx("Transpose", input, perm=order)


@lowering(Tile)
def tile(g: ToOnnx, op: Tile, input: Tensor) -> Tensor:
    if set(op.repeats) <= {1}:
        return input
    stretches = all(1 in pair for pair in zip(input.fact.shape, op.repeats, strict=True))
    return g.onnx("Expand" if stretches else "Tile", input, g.integers(op.repeats))


@lowering(Broadcast)
def broadcast(g: ToOnnx, op: Broadcast, input: Tensor) -> Tensor:
    return input if input.fact.shape == op.shape else g.filled(op.shape, input)


@lowering(Concat)
def concat(g: ToOnnx, op: Concat, values: list[Tensor]) -> Tensor:
    parts = [part for part in values if part.fact.shape[op.axis] != 0] or values[:1]
    return g.onnx("Concat", *parts, axis=op.axis) if parts[1:] else parts[0]


@lowering(Stack)
def stack(g: ToOnnx, op: Stack, values: list[Tensor]) -> Tensor:
    return emit.concat(g, [emit.unsqueeze(g, value, op.axis) for value in values], op.axis)


@lowering(Split)
def split(g: ToOnnx, op: Split, value: Tensor) -> list[Tensor]:
    facts = [tensor.fact for tensor in g.node.outputs]
    extents = g.integers([fact.shape[op.axis] for fact in facts])
    return g.onnx_all("Split", [value, extents], facts, axis=op.axis)


@lowering(Unstack)
def unstack(g: ToOnnx, op: Unstack, value: Tensor) -> list[Tensor]:
    parts = g.apply_all(Split(axis=op.axis, ratios=(1,) * len(g.node.outputs)), value)
    return [emit.squeeze(g, part, op.axis) for part in parts]


def _sliced(g: ToOnnx, input: Tensor, rows: Sequence[Sequence[Dim]], like: Fact) -> Tensor:
    """Each row has a start, an end, an axis and a step."""
    columns = [g.integers(column) for column in zip(*rows, strict=True)]
    return g.onnx("Slice", input, *columns, like=like) if rows else input


@lowering(Slice)
def slice_(g: ToOnnx, op: Slice, input: Tensor) -> Tensor:
    fact, rows, reversals = g.node.output.fact, list[Sequence[Dim]](), list[Sequence[Dim]]()
    ranges, unwalked = op.ranges(input.fact.shape), fact
    for axis, begin, end in zip(op.axes, op.begin, op.end, strict=True):
        (first, count, step), extent = ranges[axis], input.fact.shape[axis]
        if dims.concrete((begin, end, extent)) is not None:
            past = first + count * step
            if (count, step) != (extent, 1):
                bounds = (
                    (0, 0)
                    if not count
                    else (first, -LARGEST_INTEGER if dims.negative(past) else past)
                )
                rows.append((*bounds, axis, step))
            continue
        # ONNX counts negative bounds from the end and clamps them, as a run does here.
        if g.depends_on_data(begin, end, extent):
            fact, unwalked = (f.with_extent(axis, dims.UNKNOWN) for f in (fact, unwalked))
        upward = op.dialect.slices_upward
        if end == 0 and (begin != 0 if upward else set(op.stride) <= {1}):
            end = LARGEST_INTEGER
        if step < 0 and upward:  # tract takes the range, then walks it from its end
            unwalked = unwalked.with_extent(axis, dims.UNKNOWN)
            reversals.append((-1, -LARGEST_INTEGER, axis, step))
        rows.append((begin, end, axis, max(step, 1) if upward else step))
    return _sliced(g, _sliced(g, input, rows, unwalked), reversals, fact)


@lowering(Downsample)
def downsample(g: ToOnnx, op: Downsample, input: Tensor) -> Tensor:
    bounds = (op.modulo, LARGEST_INTEGER) if op.stride > 0 else (-1, -LARGEST_INTEGER)
    return _sliced(g, input, [(*bounds, op.axis, op.stride)], g.node.output.fact)


@lowering(DynSlice)
def dyn_slice(g: ToOnnx, op: DynSlice, input: Tensor, *bounds: Tensor) -> Tensor:
    start, end = (g.reshape(emit.cast(g, bound, INT64), (1,)) for bound in bounds)
    return g.onnx("Slice", input, start, end, g.integers([op.axis]))


@lowering(Pad)
def pad(g: ToOnnx, op: Pad, input: Tensor) -> Tensor:
    amounts = [amount for side in zip(*op.padding, strict=True) for amount in side]
    if set(amounts) <= {0}:
        return input
    if any(map(dims.negative, amounts)):
        return _padded_then_cropped(g, op, input)
    if op.border == "constant":
        value = g.number(op.value, input) if op.value else None
        return g.onnx("Pad", input, g.integers(amounts), value)
    if op.border in _PAD_MODES and not reflects_too_far(op, input.fact.shape):
        return g.onnx("Pad", input, g.integers(amounts), mode=_PAD_MODES[op.border])
    for axis, (before, after) in enumerate(op.padding):
        if (before, after) != (0, 0):
            places = _mirrored(g, input.fact.shape[axis], before, after, op.border != "reflect")
            input = g.apply(Gather(axis=axis), input, places)
    return input


def _padded_then_cropped(g: ToOnnx, op: Pad, input: Tensor) -> Tensor:
    """Runtimes crop first, which changes what a border repeats, and fails past the far edge."""
    grown = [tuple(dims.maximum(amount, 0) for amount in pair) for pair in op.padding]
    fact, rows = g.node.output.fact, []
    for axis, (before, _) in enumerate(op.padding):
        if grown[axis] != op.padding[axis]:
            start = dims.maximum(-before, 0)
            rows.append((start, start + fact.shape[axis], axis, 1))
    return _sliced(g, g.apply(op.changed(padding=tuple(grown)), input), rows, fact)


def _mirrored(g: ToOnnx, extent: Dim, before: Dim, after: Dim, repeats_edge: bool) -> Tensor:
    """The item that each place of a reflected axis shows."""
    period = dims.maximum(2 * (extent - 1 + repeats_edge), 1)
    places = g.apply(Range(), *map(g.integers, (-before, extent + after, 1)))
    places = g.onnx("Mod", places, g.integers(period), like=places.fact)
    return g.apply(MIN, places, g.apply(SUB, g.integers(period - repeats_edge), places))


RULES = [
    *(reshape, single_axes, transpose, tile, broadcast, concat, stack, split, unstack),
    *(slice_, downsample, dyn_slice, pad),
]
