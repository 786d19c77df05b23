"""Borders that are no single value: reflections, repeated edges and constant frames.

Each frame is gathered from a window of recent ones, at an index that follows from its distance to
the sequence. So the graph's size does not depend on the border's width, and tract can run it.
"""

from attrs import evolve

from nnefkit.interpreter.streaming.pulser import Pulser
from nnefkit.interpreter.streaming.rules.delay import (
    NEVER,
    SIGNAL_AXIS,
    delayed,
    remembered,
    settled,
    signal,
)
from nnefkit.interpreter.streaming.timeline import Flow, Refusal
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32, INT64, Fact
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, GT, MAX, MUL, SUB, Select
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.pooling import Box
from nnefkit.registry.standard.shapes import Reshape, Tile
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.tract_core.arrays import Range
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_pulse.padding import PulsePad


class Edge(Refusal):
    """A placeholder for a first or last frame.

    It stands for one end's frame, perhaps repeated. Any rule that does not know it refuses it.
    """

    def __init__(self, sequence: Tensor, is_last: bool) -> None:
        end = "last" if is_last else "first"
        super().__init__(f"it needs the {end} frame of '{sequence.name}' apart from the others")
        self.sequence, self.is_last = sequence, is_last


def edge_taken(g: Pulser, op: Slice, input: Tensor, result: Fact) -> Edge | None:
    flow = g.flows.get(input)
    if flow is None or result != input.fact.with_extent(flow.axis, 1):
        return None
    ranges = op.ranges(input.fact.shape)
    first = ranges[flow.axis][0]
    is_edge = first in (0, flow.length - 1) and all(step > 0 for _, _, step in ranges.values())
    return Edge(input, first != 0) if is_edge else None


def edge_repeated(g: Pulser, node: Node) -> Edge | None:
    """For a `tile` or a broadcast that only repeats an edge a fixed number of times."""
    edge = g.withheld.get(node.inputs[0]) if node.inputs else None
    if not isinstance(edge, Edge) or g.time.axes_of(node.output.fact):
        return None
    axis, old, new = g.flows[edge.sequence].axis, node.inputs[0].fact, node.output.fact
    return edge if new.rank == old.rank and new == old.with_extent(axis, new.shape[axis]) else None


def edges_joined(g: Pulser, parts: list[Tensor], place: int) -> Flow | None:
    """A sequence between repeats of its own edges has a replicated border."""
    sequence = parts[place]
    for index, part in enumerate(parts):
        edge = g.withheld.get(part)
        own = isinstance(edge, Edge) and (edge.sequence, edge.is_last) == (sequence, index > place)
        if index != place and not own:
            return None
    flow = g.flows[sequence]
    extents = [part.fact.shape[flow.axis] for part in parts]
    return bordered(g, flow, "replicate", sum(extents[:place]), sum(extents[place + 1 :]))


def edge_minus_itself(g: Pulser, node: Node) -> Tensor | None:
    """torch-to-nnef spells the zeros from which a running sum starts so."""
    x, y = node.inputs
    if x is not y or not isinstance(g.withheld.get(x), Edge):
        return None
    fact = node.output.fact
    zero = g.apply(Reshape(shape=(1,) * fact.rank), emit.cast(g, g.tensor(0.0), fact.dtype))
    return g.apply(Tile(repeats=fact.shape), zero)


# A frame at distance d from the sequence copies the one `scale * d - offset` frames towards it.
_REACH = {"replicate": (1, 0), "replicated": (1, 0), "reflect": (2, 0), "reflect-even": (2, 1)}


def bordered(g: Pulser, flow: Flow, border: str, before: Dim, after: Dim) -> Flow:
    """The sequence extended by its own frames. A negative amount crops it."""
    start = g.time.fixed(before, "its padding at the start")
    head, tail = max(start, 0), max(*g.time.values(after), 0)
    if head or tail:
        scale, offset = _REACH[border]
        g.need_length(flow, (scale - 1) * max(head, tail) - offset + 1)
        flow = settled(g, flow)
        ahead, behind = (max(scale * width - offset, 0) for width in (head, tail))

        def reach(distance: Tensor) -> Tensor:
            moved = g.apply(MUL, distance, float(scale))
            return g.apply(MAX, g.apply(SUB, moved, float(offset)), 0.0) if offset else moved

        begin, index = flow.delay + ahead, g.apply(ADD, _offsets(g, flow), float(behind))
        if head:
            index = g.apply(ADD, index, reach(_distance_to(g, flow, begin, head)))
        if tail:
            index = g.apply(SUB, index, reach(_distance_from(g, flow, begin + flow.length, tail)))
        frames = _gathered(g, remembered(g, flow, ahead + behind), flow.axis, index)
        flow = evolve(flow, tensor=frames, delay=begin)
    return evolve(flow.cropped(-start), length=start + flow.length + after)


def enclosed(g: Pulser, flow: Flow, prefix: list[Tensor], suffix: list[Tensor]) -> Flow:
    """The sequence between frames that are the same at every run."""
    head, tail = (
        g.time.fixed(sum(part.fact.shape[flow.axis] for part in parts), "a part's length")
        for parts in (prefix, suffix)
    )
    flow = delayed(g, flow, max(head - flow.delay, g.time.overshoot(flow) if tail else 0))
    index = g.apply(ADD, _offsets(g, flow), float(head + tail))

    def unless_zero(distance: Tensor, place: Tensor) -> Tensor:
        return g.apply(Select(), g.apply(GT, distance, 0.0), place, index)

    if head:
        distance = _distance_to(g, flow, flow.delay, head)
        index = unless_zero(distance, g.apply(SUB, float(head), distance))
    if tail:
        distance = _distance_from(g, flow, flow.delay + flow.length, tail)
        index = unless_zero(distance, g.apply(ADD, distance, float(head - 1)))
    choices = g.apply(Concat(axis=flow.axis), [*prefix, *suffix, flow.tensor])
    frames = _gathered(g, choices, flow.axis, index)
    return evolve(flow.cropped(-head), tensor=frames, length=head + flow.length + tail)


def _offsets(g: Pulser, flow: Flow) -> Tensor:
    """A signal that numbers the frames of a run."""
    extent = g.extent(flow.frames)
    numbers = emit.cast(g, g.apply(Range(), 0, extent, 1), FLOAT32)
    return g.apply(Reshape(shape=(1, 1, extent)), numbers)


def _distance_to(g: Pulser, flow: Flow, begin: int, most: int) -> Tensor:
    """A signal that counts down from `most` to 1 just before `begin`, and is 0 from there on."""
    return _marks_in_window(g, flow, begin, NEVER, most)


def _distance_from(g: Pulser, flow: Flow, end: Dim, most: int) -> Tensor:
    """A signal that is 0 before `end`, then counts from 1 to `most`."""
    return _marks_in_window(g, flow, 0, end + most - 1, most)


def _marks_in_window(g: Pulser, flow: Flow, begin: int, end: Dim, size: int) -> Tensor:
    zeros = signal(g, g.extent(flow.frames) + size - 1, 0.0)
    marking = PulsePad(
        axis=SIGNAL_AXIS,
        before=begin,
        after=size,
        begin_input=begin,
        end_input=end,
        border="constant",
        value=1.0,
        overlap=size - 1,
    )
    marks = g.apply(marking, zeros)
    return g.apply(Box(size=(1, 1, size), padding=((0, 0),) * 3), marks) if size > 1 else marks


def _gathered(g: Pulser, frames: Tensor, axis: int, index: Tensor) -> Tensor:
    row = g.apply(Reshape(shape=(index.fact.shape[SIGNAL_AXIS],)), index)
    return g.apply(TractGather(axis=axis), frames, emit.cast(g, row, INT64))
