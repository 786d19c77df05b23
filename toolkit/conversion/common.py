"""Rules, and parts of rules, that serve both directions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef import dims, patterns
from nnefkit.nnef.dialect import TRACT, Dialect
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import BOOL, Array, Fact
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.graph_quant import unwrapped, without_entries
from nnefkit.registry.standard.activations import Softplus
from nnefkit.registry.standard.binary import DIV, Select
from nnefkit.registry.standard.convolution import Deconv, Filtering
from nnefkit.registry.standard.pooling import Debox
from nnefkit.registry.standard.shapes import Transpose
from nnefkit.registry.standard.slicing import Pad, Slice
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.standard.window_kernels import acting, inside_counts
from nnefkit.registry.standard.windows import Window, padded
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.registry.tract_core.types import QuantizedCast, TypedCast, full_type_name

_SWAPPED = patterns.op(
    Transpose.name,
    "filter",
    where=lambda node: node.op == Transpose(axes=(1, 0, *range(2, node.output.fact.rank))),
)


@rule("dialect", Operation)
def retag(g: Converter, op: Any, *operands: Any) -> Any:
    """An operation that no earlier rule replaced means the same in the target's dialect."""
    if getattr(op, "dialect", g.dialect) == g.dialect:
        return None
    return g.add(op.changed(dialect=g.dialect), operands).outputs


@rule("conv-rank-2", Filtering, purpose="the target fails on {op} without a spatial axis")
def without_spatial_axes(g: Converter, op: Any, input: Tensor, filter: Tensor, bias: Tensor) -> Any:
    if input.fact.rank > 2:
        return None
    wider = op.changed(padding=((0, 0),))
    if isinstance(op, Deconv):
        wider = wider.changed(output_shape=(), groups=op.group_count(input.fact, filter.fact))
    return emit.squeeze(
        g, g.apply(wider, emit.unsqueeze(g, input, 2), emit.unsqueeze(g, filter, 2), bias), 2
    )


def expanded(g: Converter, op: Operation, *operands: Any) -> Any:
    return op.expand(g, *operands) if op.implements("expand") else None


stable_softplus = rule(
    "stable-softplus", Softplus, purpose="the target's softplus overflows to inf from 89 upward"
)(expanded)


def with_explicit_casts(g: Converter, op: Operation, *operands: Any) -> Any:
    """The node with a cast for each operand that it would convert by itself."""
    wanted = g.node.conversions
    if not wanted or all(
        t.fact.dtype == f.dtype for t, f in zip(g.node.inputs, wanted, strict=True)
    ):
        return None
    return g.add(op, emit.cast_operands(g, operands, wanted)).outputs


def inlined(g: Converter, body: Graph, inputs: Sequence[Tensor], folder: str = "") -> list[Tensor]:
    """A body's results, built in place. A submodel's weights move out of its `folder`."""
    if folder and getattr(g, "target", None) is not TRACT:
        body = without_entries(body)
    copies = {
        parameter: _as_declared(g, tensor, parameter.fact) if folder else tensor
        for parameter, tensor in zip(body.inputs, inputs, strict=True)
    }

    def moved_out(node: Node) -> Sequence[Tensor] | None:
        op = unwrapped(node.op)
        if folder and isinstance(op, Variable):
            if op.weight is None:
                raise g.refusal(f"the tensor file for '{op.label}' in '{folder}' is missing")
            if op is node.op:
                return [g.variable(op.run(), f"{folder}_{op.label}")]
            label = g.fresh_label(f"{folder}_{op.label}")
            return [g.apply(node.op.changed(op=op.changed(label=label)))]
        if folder and isinstance(op, Submodel):
            return inlined(g, op.body, [copies[t] for t in node.inputs], f"{folder}/{op.label}")
        return None

    g.inline(body.nodes, copies, moved_out)
    return [copies[tensor] for tensor in body.outputs]


def _as_declared(g: Converter, tensor: Tensor, declared: Fact) -> Tensor:
    """A submodel reads the codes that it gets by its own entry, or as plain integers."""
    if tensor.fact.quantization == declared.quantization or g.dialect is not TRACT:
        return tensor
    for like in (Fact(declared.dtype, ()), declared):
        if tensor.fact.quantization != like.quantization:
            family = QuantizedCast if like.quantization else TypedCast
            tensor = g.apply(family(to=full_type_name(like)), tensor)
    return tensor


def plain_slice(op: Slice, shape: dims.Shape, dialect: Dialect) -> Slice:
    """The same slice with bounds that lie on the axes, in a dialect's terms."""
    begins, ends = [], []
    begin: Dim
    end: Dim
    for axis, (first, count, step) in op.ranges(shape).items():
        last = first + (count - 1) * step
        if count == 0:
            begin, end = (0, 0) if dialect.slices_upward else (1, 1) if step > 0 else (0, 0)
        elif step > 0:
            begin, end = first, last + 1
        elif dialect.slices_upward:
            begin, end = last, first + 1
        else:  # -1 would name the last item, so the place before the first is counted from the end
            begin, end = first, last - 1 if last != 0 else -shape[axis] - 1
        begins.append(begin)
        ends.append(end)
    return op.changed(dialect=dialect, begin=tuple(begins), end=tuple(ends))


def reads_alike(op: Slice, shape: dims.Shape, dialect: Dialect) -> bool:
    """Whether the same arguments take the same items in another dialect."""
    if op.dialect == dialect:
        return True
    forward = all(step > 0 for step in op.stride)
    has_open_end = 0 in op.end
    if not forward or has_open_end and (0 in op.begin or not set(op.stride) <= {1}):
        return False
    return all(count != 0 for _, count, _ in op.ranges(shape).values())


def padded_by_index(g: Converter, op: Pad, input: Tensor) -> Tensor:
    """A border that repeats items, as a list of the items to take on each axis."""
    for axis, amounts in enumerate(op.padding):
        if amounts != (0, 0):
            (extent,) = g.fixed([input.fact.shape[axis]])
            input = g.take(input, axis, padded(np.arange(extent), [g.fixed(amounts)], op.border))
    return input


def reflects_too_far(op: Pad, shape: dims.Shape) -> bool:
    spare = {"reflect": 1, "reflect-even": 0}.get(op.border)
    return spare is not None and any(
        amount != 0 and dims.negative(extent - spare - amount)
        for extent, amounts in zip(shape, op.padding, strict=True)
        for amount in amounts
    )


def swapped_channels(g: Converter, filter: Tensor, groups: int) -> Tensor:
    """[a, b / groups, ...] as [b, a / groups, ...], which the other dialect's deconv takes."""
    rows, columns = g.fixed(filter.fact.shape[:2])
    if rows == groups and columns == 1:
        return filter
    if groups == 1 and (earlier := patterns.match(g, _SWAPPED, filter)):
        swapped: Tensor = earlier["filter"]
        return swapped
    return emit.swap_channels(g, filter, groups)


@rule("debox-normalize", Debox, purpose="the target ignores 'normalize' of debox")
def debox_normalize(g: Converter, op: Debox, input: Tensor) -> Tensor | None:
    if not op.normalize:
        return None
    if op.border == "ignore":
        result = g.node.output.fact.shape
        g.require_table(*g.fixed([result[axis] for axis, _ in acting(op.windows(input.fact))]))
    volumes = g.beside(op.volumes(input.fact.shape), input)
    return g.apply(DIV, g.apply(op.changed(normalize=False), input), volumes)


def amounts_of(windows: Sequence[Window]) -> tuple[tuple[Dim, Dim], ...]:
    return tuple((window.before, window.after) for window in windows)


def cells_inside(g: Converter, windows: Sequence[Window], shape: dims.Shape) -> Array:
    """How many cells of each window are no padding, to broadcast as in numpy."""
    moving = acting(windows)
    g.require_table(*(window.count(shape[axis]) for axis, window in moving))
    extents = dict(zip(dict(moving), g.fixed([shape[axis] for axis, _ in moving]), strict=True))
    return inside_counts(windows, [extents.get(axis, 1) for axis in range(len(shape))])


def has_empty_windows(g: Converter, windows: Sequence[Window], shape: dims.Shape) -> bool:
    """Whether some window lies wholly in the padding. With symbols, none is taken to."""

    def is_possible(window: Window, extent: Dim) -> bool:
        widest = dims.maximum(window.before, window.after)
        return bool(dims.at_least(widest, window.span)) or dims.negative(extent - window.dilation)

    return any(
        isinstance(extent, int)
        and is_possible(window, extent)
        and not cells_inside(g, [window], (extent,)).all()
        for window, extent in zip(windows, shape, strict=True)
    )


def with_empty_windows(
    g: Converter, maxima: Tensor, windows: Sequence[Window], shape: dims.Shape, value: float
) -> Tensor:
    """The maxima with a value for each window that lies wholly in the padding."""
    if not has_empty_windows(g, windows, shape):
        return maxima
    is_filled = g.beside(cells_inside(g, windows, shape) > 0, maxima, BOOL)
    return g.apply(Select(), is_filled, maxima, g.number(value, maxima))
