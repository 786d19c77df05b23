"""Values that only the end of a stream tells: a last frame or state, and what follows from those.

Each run gives the value as of the latest frame, so the run that passes the end gives the right one.
"""

from attrs import evolve

from nnefkit.interpreter.streaming.pulser import Pulser, Rule
from nnefkit.interpreter.streaming.rules.borders import Edge
from nnefkit.interpreter.streaming.rules.delay import (
    NEVER,
    SIGNAL_AXIS,
    along,
    settled,
    signal,
    windows_over,
)
from nnefkit.interpreter.streaming.timeline import Final, Flow, Refusal
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import GT, Select
from nnefkit.registry.standard.shapes import Tile
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.arrays import Broadcast
from nnefkit.registry.tract_core.scan import Output, Port, Scan, Scanned, State, body_fact

_BORDER = NEVER // 2
"""A border without an end which, unlike `NEVER`, an output depends on."""


def last_frame(g: Pulser, flow: Flow, initial: Tensor | None = None) -> Final:
    """The sequence's latest frame so far. Before the first, it is `initial`, or zeros."""
    flow = settled(g, flow)
    ones = evolve(flow, tensor=signal(g, g.extent(flow.frames), 1.0), axis=SIGNAL_AXIS)
    marks = windows_over(g, ones, Window(before=flow.delay, after=_BORDER))[0]
    fact = flow.tensor.fact
    operands = [
        flow.tensor,
        along(g, marks, flow.axis, fact.rank),
        initial or emit.zeros(g, fact.with_extent(flow.axis, 1)),
    ]
    ports: tuple[Port, ...] = Scanned(flow.axis, 1), Scanned(flow.axis, 1), State(0)
    body = Builder(g.library)
    body.origin = g.origin
    facts = map(body_fact, (tensor.fact for tensor in operands), ports)
    frame, mark, held = parameters = list(map(body.parameter, ("frame", "mark", "held"), facts))
    latest = body.apply(Select(), body.apply(GT, mark, 0.5), frame, held)
    latest.name, latest.given = "latest", True
    holding = Scan(
        body=body.finish("hold", parameters, [latest]), ports=ports, outputs=(Output(0, last=True),)
    )
    return Final(flow.tensor.name, g.apply(holding, operands), [flow])


def as_final(g: Pulser, tensor: Tensor) -> Final | None:
    """What stands for a tensor that only the end tells. The last frame of a sequence is one."""
    found = g.withheld.get(tensor)
    if isinstance(found, Edge) and found.is_last:
        last = last_frame(g, g.flows[found.sequence])
        frames = emit.broadcast_to(g, last.tensor, tensor.fact.shape)
        frames.name, frames.given = tensor.name, tensor.given
        return Final(tensor.name, frames, last.sequences)
    return found if isinstance(found, Final) else None


def rule_at(g: Pulser, node: Node) -> Rule | None:
    """The rule for a node that computes with such values alone."""
    found = [g.withheld.get(tensor) for tensor in node.inputs]
    # A repeated edge may yet become a border of its sequence.
    has_edge = any(isinstance(edge, Edge) and edge.is_last for edge in found)
    is_final = any(isinstance(final, Final) for final in found)
    if not (is_final or has_edge and not isinstance(node.op, Tile | Broadcast)):
        return None
    has_time = any(g.time.axes_of(tensor.fact) for tensor in (*node.inputs, *node.outputs))
    return None if has_time else _applied


def _applied(g: Pulser, node: Node) -> list[Final]:
    op = node.op.changed(reset_every_turn=True) if isinstance(node.op, Scan) else node.op
    if not (op.is_pure or isinstance(op, Scan) and not op.skip):
        raise Refusal("it follows the end of the stream, but would act at each pulse")
    finals = {tensor: final for tensor in node.inputs if (final := as_final(g, tensor))}
    results = g.applied(node, op, {tensor: final.tensor for tensor, final in finals.items()})
    sequences = list(dict.fromkeys(flow for final in finals.values() for flow in final.sequences))
    return [Final(old.name, new, sequences) for old, new in zip(node.outputs, results, strict=True)]
