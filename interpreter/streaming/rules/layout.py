"""Operations that move frames: they regroup, crop, extend or repeat a sequence."""

from collections.abc import Sequence
from math import gcd
from typing import Any

from attrs import evolve

from nnefkit.interpreter.streaming.pulser import Pulser, Result
from nnefkit.interpreter.streaming.rules.borders import (
    bordered,
    edge_repeated,
    edge_taken,
    edges_joined,
    enclosed,
)
from nnefkit.interpreter.streaming.rules.delay import delayed, through_windows, windows_over
from nnefkit.interpreter.streaming.rules.framewise import framewise
from nnefkit.interpreter.streaming.timeline import Deferred, Flow, Refusal, steps_in
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import INT64
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import GE, LE, SUB, Select
from nnefkit.registry.standard.joining import Concat, Split
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Tile
from nnefkit.registry.standard.slicing import Pad, Slice
from nnefkit.registry.standard.sources import Copy
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.arrays import Downsample, DynSlice, Range, Trilu
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.operands import single_dim


def reshape(g: Pulser, node: Node) -> Flow:
    """Frames may be split or merged with the axes after them, but not with those before."""
    flow, old, new = g.flow(node.inputs[0]), node.inputs[0].fact, node.output.fact
    axis = g.time.axis_of(new)
    if dims.volume(old.shape[: flow.axis]) != dims.volume(new.shape[:axis]):
        reason = f"from {old} to {new}, it mixes the time axis with an axis before it"
        raise Refusal(f"{reason}, which works only if that has an extent of 1")
    sizes = dims.volume(old.shape[flow.axis + 1 :]), dims.volume(new.shape[axis + 1 :])
    parts, group = _ratio(*sizes)
    frames = steps_in(flow.frames, group) * parts
    flow = delayed(g, flow, -flow.delay % group)
    shape = new.with_extent(axis, g.extent(frames)).shape
    result = g.apply(Reshape(shape=shape), flow.tensor)
    flow = flow.reading(0, group - 1, group, parts)
    return evolve(flow, tensor=result, frames=frames, delay=flow.delay // group * parts)


def _ratio(a: Dim, b: Dim) -> tuple[int, int]:
    if isinstance(a, int) and isinstance(b, int) and a and b:
        return a // gcd(a, b), b // gcd(a, b)
    up, down = dims.exact_quotient(a, b), dims.exact_quotient(b, a)
    if isinstance(up, int) and up:
        return up, 1
    if isinstance(down, int) and down:
        return 1, down
    raise Refusal(f"it turns frames of {a} items into frames of {b}")


def slice_(g: Pulser, node: Node) -> Result | Sequence[Result]:
    op, (input,) = node.op, node.inputs
    assert isinstance(op, Slice)
    if edge := edge_taken(g, op, input, node.output.fact):
        return edge
    axis, ranges = g.time.axis_of(node.output.fact), op.ranges(input.fact.shape)
    if axis not in ranges:
        return framewise(g, node)
    first, count, step = ranges[axis]
    if step < 0:
        raise Refusal("it reverses time")
    others = except_along(op, [axis])
    if input not in g.flows:  # a table with a row for each frame, or for each distance
        if g.time.is_in([first]):
            return Deferred("its first row depends on the length of the stream", node)
        return g.expanded(lambda: _rows(g, g.apply(others, input), axis, first, count, step))
    flow = framewise(g, _alone(node, input), others)[0] if len(op.axes) > 1 else g.flows[input]
    return _every(g, flow.cropped(_frames_dropped(g, first, flow)), step)


def except_along(op: Slice, axes: Sequence[int | None]) -> Slice | Copy:
    """A slice that leaves some axes whole."""
    rest = [i for i, axis in enumerate(op.axes) if axis not in axes]
    bounds = {name: getattr(op, name) for name in ("axes", "begin", "end", "stride")}
    kept = {name: tuple(items[i] for i in rest) for name, items in bounds.items() if items}
    return op.changed(**kept) if rest else Copy()


def _frames_dropped(g: Pulser, first: Dim, flow: Flow) -> int:
    """torch-to-nnef limits a slice's start to the length. Where that acts, nothing is left."""
    most = max(g.time.values(first))
    is_limited = first == dims.minimum(most, flow.length)
    return most if is_limited else g.time.fixed(first, "its first frame")


def _rows(g: Pulser, table: Tensor, axis: int, first: Dim, count: Dim, step: int) -> Tensor:
    numbers = g.apply(Range(), first, first + count * step, step)
    return g.apply(TractGather(axis=axis), table, numbers)


def _alone(node: Node, input: Tensor) -> Node:
    """The node as if it left the time axis as long as it was."""
    return evolve(node, outputs=(input,))


def dyn_slice(g: Pulser, node: Node) -> list[Result] | list[Flow]:
    op, (input, start, end) = node.op, node.inputs
    assert isinstance(op, DynSlice)
    if start.fact.value is None or end.fact.value is None:
        if input in g.flows and g.flows[input].axis == op.axis:
            raise Refusal("its bounds along time are known only at run time")
        return framewise(g, node)
    first, last = single_dim(start.fact, "start"), single_dim(end.fact, "end")
    fixed = Slice(dialect=TRACT, axes=(op.axis,), begin=(first,), end=(last,))
    return g.expanded(lambda: g.apply(fixed, input))


def downsample(g: Pulser, node: Node) -> Flow | list[Flow]:
    op, flow = node.op, g.flow(node.inputs[0])
    assert isinstance(op, Downsample)
    if flow.axis != op.axis:
        return framewise(g, node)
    if op.stride < 0:
        raise Refusal("it reverses time")
    return _every(g, flow.cropped(op.modulo), op.stride)


def _every(g: Pulser, flow: Flow, step: int) -> Flow:
    if step == 1:
        return flow
    frames = steps_in(flow.frames, step)
    # Not a strided slice: tract would move that above a scan, and so change what the scan sees.
    axis, extent, phase = flow.axis, g.extent(frames), flow.delay % step
    groups = g.apply(Reshape(shape=(extent, step), axis_start=axis, axis_count=1), flow.tensor)
    chosen = Slice(dialect=g.dialect, axes=(axis + 1,), begin=(phase,), end=(phase + 1,))
    result = g.apply(Squeeze(axes=(axis + 1,)), g.apply(chosen, groups))
    return evolve(flow.reading(0, 0, step), tensor=result, frames=frames, delay=flow.delay // step)


def trilu(g: Pulser, node: Node) -> list[Result] | list[Flow]:
    """Along time, a comparison of the rows' positions with the columns'."""
    op, (input, k), fact = node.op, node.inputs, node.output.fact
    assert isinstance(op, Trilu)
    if not g.time.is_in(fact.shape[-2:]):
        return framewise(g, node)

    def selected() -> Tensor:
        rows, columns = (g.apply(Range(), 0, extent, 1) for extent in fact.shape[-2:])
        offsets = g.apply(SUB, emit.unsqueeze(g, columns, 0), emit.unsqueeze(g, rows, 1))
        diagonal = emit.cast(g, emit.squeeze(g, k, *range(k.fact.rank)), INT64)
        is_kept = emit.to_rank(g, g.apply(GE if op.upper else LE, offsets, diagonal), fact.rank)
        return g.apply(Select(), is_kept, input, emit.cast(g, g.tensor(0.0), fact.dtype))

    return g.expanded(selected)


def split(g: Pulser, node: Node) -> list[Flow]:
    assert isinstance(node.op, Split)
    if g.flow(node.inputs[0]).axis == node.op.axis and len(node.outputs) > 1:
        raise Refusal("where it cuts depends on the length of the stream")
    return framewise(g, node)


def pad(g: Pulser, node: Node) -> Flow:
    op, (input,) = node.op, node.inputs
    assert isinstance(op, Pad)
    flow = g.flow(input)
    before, after = op.padding[flow.axis]
    others = tuple((0, 0) if i == flow.axis else pair for i, pair in enumerate(op.padding))
    if any(pair != (0, 0) for pair in others):
        (flow,) = framewise(g, _alone(node, input), op.changed(padding=others))
    if op.border != "constant":
        return bordered(g, flow, op.border, before, after)
    window = Window(before=before, after=after)
    result, delay = windows_over(g, flow, window, op.value)
    return evolve(through_windows(g, flow, window), tensor=result, delay=delay)


def concat(g: Pulser, node: Node) -> Flow | list[Flow]:
    op, parts = node.op, node.inputs
    assert isinstance(op, Concat)
    places = [i for i, part in enumerate(parts) if part in g.flows]
    if not places or g.flows[parts[places[0]]].axis != op.axis:
        return framewise(g, node)
    if len(places) > 1:
        raise Refusal("it puts one stream after the end of another")
    place = places[0]
    if replicated := edges_joined(g, parts, place):
        return replicated
    typed = g.converted(node, g.counterpart)[0]
    flow = g.flows[parts[place]].holding(typed[place])
    return enclosed(g, flow, typed[:place], typed[place + 1 :])


def stretch(g: Pulser, node: Node) -> Result | list[Flow]:
    """`tile`, a broadcast or a constant, which may also make a sequence of one repeated frame."""
    if edge := edge_repeated(g, node):
        return edge
    op: Any = node.op
    whole = node.output.fact
    axis = g.time.axis_of(whole)
    frames = g.time.frames_in(whole.shape[axis])
    shape = whole.with_extent(axis, g.extent(frames)).shape
    is_flow = any(tensor in g.flows for tensor in node.inputs)
    if not isinstance(op, Tile):
        op = op.changed(shape=shape)
    elif op.repeats[axis] != 1:
        if node.inputs[0].fact.shape[axis] != 1:
            raise Refusal("it repeats a whole sequence")
        op = Tile(repeats=(*op.repeats[:axis], shape[axis], *op.repeats[axis + 1 :]))
    if is_flow:
        return framewise(g, node, op)
    return Flow(g.applied(node, op)[0], axis, frames, 0, whole.shape[axis])
