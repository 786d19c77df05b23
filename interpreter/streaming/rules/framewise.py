"""Operations that treat each frame by itself, and compounds."""

from typing import Any

from attrs import evolve

from nnefkit.interpreter.streaming.pulser import Pulser, Result
from nnefkit.interpreter.streaming.rules.borders import edge_minus_itself
from nnefkit.interpreter.streaming.rules.delay import aligned, surrounded
from nnefkit.interpreter.streaming.rules.finals import last_frame
from nnefkit.interpreter.streaming.timeline import Final, Flow, Refusal
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Operation, Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import DIV, SUB
from nnefkit.registry.tract_core.einsum import parse_subscripts

ACROSS_TIME = "it works across the time axis, so it needs the whole sequence"


def framewise(
    g: Pulser, node: Node, op: Operation | None = None, flows: dict[Tensor, Flow] | None = None
) -> list[Flow]:
    """Apply the operation to the pulses of its operands, once they are in step."""
    flows = {t: g.flows[t] for t in node.inputs if t in g.flows} | (flows or {})
    if not flows:
        for tensor in node.inputs:
            g.static(tensor)
        raise Refusal("it makes a sequence that follows from no input")
    axes = [g.time.axis_of(tensor.fact) for tensor in node.outputs]
    in_step = aligned(g, list(flows.values()))
    given = {old: flow.tensor for old, flow in zip(flows, in_step, strict=True)}
    results = g.applied(node, op or node.op, given)
    like = in_step[0].reading_all(in_step)
    return [evolve(like, tensor=t, axis=axis) for t, axis in zip(results, axes, strict=True)]


def off_axis(g: Pulser, node: Node, flows: dict[Tensor, Flow] | None = None) -> list[Flow]:
    """An operation that says across which axes it works, or else works along its `axis`."""
    op: Any = node.op
    flow, axes = g.flows.get(node.inputs[0]), op.mixed_axes()
    if flow and flow.axis in ([op.axis] if axes is None else axes):
        raise Refusal(ACROSS_TIME)
    return framewise(g, node, flows=flows)


def binary(g: Pulser, node: Node) -> Tensor | list[Flow]:
    if node.op == SUB and (zeros := edge_minus_itself(g, node)):
        return zeros
    divides_integers = node.op == DIV and node.output.fact.dtype.kind != "f"
    return framewise(g, node, flows=_harmless(g, node.inputs[1], 1.0) if divides_integers else {})


def gather(g: Pulser, node: Node) -> list[Flow] | Final:
    op: Any = node.op
    flow, index = g.flows.get(node.inputs[0]), node.inputs[1].fact.value
    if flow and flow.axis == op.axis and index is not None and index.size == 1:
        is_last = op.moves_data and index.item() in (-1, flow.length - 1)
        if is_last and len(node.inputs) == 2:
            last = last_frame(g, flow)
            frame = emit.reshape(g, last.tensor, node.output.fact.shape)
            return Final(node.output.name, frame, last.sequences)
    return off_axis(g, node, _harmless(g, node.inputs[1], 0.0))


def by_elements(g: Pulser, node: Node) -> list[Flow]:
    """A gather or a scatter with an index for each item."""
    if any(tensor not in g.flows for tensor in node.inputs):
        raise Refusal("all of its operands need a time axis")
    return off_axis(g, node, _harmless(g, node.inputs[1], 0.0))


def gather_nd(g: Pulser, node: Node) -> list[Flow]:
    op: Any = node.op
    input, indices = (g.flows.get(tensor) for tensor in node.inputs)
    addressed = range(op.batch_dims, op.batch_dims + dims.known(node.inputs[1].fact.shape[-1:])[0])
    if input and input.axis in addressed:
        raise Refusal(ACROSS_TIME)
    return framewise(g, node, flows=_harmless(g, node.inputs[1], 0.0) if indices else {})


def scatter_nd(g: Pulser, node: Node) -> list[Flow]:
    input, indices, _ = node.inputs
    (depth,) = dims.known(indices.fact.shape[-1:])
    if indices in g.flows or g.flow(input).axis < depth:
        raise Refusal(ACROSS_TIME)
    return framewise(g, node)


def grid_sample(g: Pulser, node: Node) -> list[Flow]:
    input, grid = node.inputs
    if input in g.flows and g.flows[input].axis > 1:
        raise Refusal(ACROSS_TIME)
    return framewise(g, node, flows=_harmless(g, grid, 0.0))


def regions(g: Pulser, node: Node) -> list[Flow]:
    input, rois, batch_index = node.inputs
    if input in g.flows and g.flows[input].axis != 1:
        raise Refusal(ACROSS_TIME)
    return framewise(g, node, flows=_harmless(g, rois, 0.0) | _harmless(g, batch_index, 0.0))


def by_rows(g: Pulser, node: Node) -> list[Flow]:
    """Each row of the first operand is treated by itself, with the others as tables."""
    if g.flow(node.inputs[0]).axis == node.inputs[0].fact.rank - 1:
        raise Refusal(ACROSS_TIME)
    return lookup(g, node)


def lookup(g: Pulser, node: Node) -> list[Flow]:
    for table in node.inputs[1:]:
        g.static(table)
    return framewise(g, node)


def one_hot(g: Pulser, node: Node) -> list[Flow]:
    return framewise(g, node, flows=_harmless(g, node.inputs[0], 0.0))


def einsum(g: Pulser, node: Node) -> list[Flow]:
    op: Any = node.op
    subscripts = parse_subscripts(op.expr)
    for tensor, letters in zip(node.inputs, subscripts.inputs, strict=False):
        if tensor in g.flows and letters[g.flows[tensor].axis] not in subscripts.output:
            raise Refusal(ACROSS_TIME)
    return framewise(g, node)


def compound(g: Pulser, node: Node) -> list[Result]:
    """Stream the expansion. Where that only goes frame by frame, the compound itself stays."""
    first = len(g.nodes)
    results = g.expanded(lambda: node.op.expand(g, *g.converted(node)))
    flows = [g.flows[tensor] for tensor in node.inputs if tensor in g.flows]
    timings = {
        (f.frames, f.delay, f.length) if isinstance(f, Flow) else None for f in (*flows, *results)
    }
    if (
        not flows
        or len(timings) > 1
        or g.time.symbol in node.op.symbols()
        or any(tensor in g.withheld for tensor in node.inputs)
        or any(isinstance(new.op, Stateful) for new in g.nodes[first:])
    ):
        return results
    del g.nodes[first:]
    return [*framewise(g, node)]


def _harmless(g: Pulser, tensor: Tensor, value: float) -> dict[Tensor, Flow]:
    """Frames outside the sequence hold anything, which must not pass for a bad index or divisor."""
    return {tensor: surrounded(g, g.flows[tensor], value)} if tensor in g.flows else {}
