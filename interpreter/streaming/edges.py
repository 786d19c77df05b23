"""A sequence's first or last frame, taken by itself. Exporters use it in two harmless ways."""

from nnefkit.interpreter.streaming.borders import bordered
from nnefkit.interpreter.streaming.pulser import Pulser
from nnefkit.interpreter.streaming.timeline import Flow, Refusal
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.shapes import Reshape, Tile
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.tract_core.operands import cast


class Edge(Refusal):
    """Stands for one end's frame, perhaps repeated. Any rule that does not know it refuses it."""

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
    zero = g.apply(Reshape(shape=(1,) * fact.rank), cast(g, g.tensor(0.0), fact.dtype))
    return g.apply(Tile(repeats=fact.shape), zero)
