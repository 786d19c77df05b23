"""Operations that carry a state along an axis. Along time it passes from pulse to pulse."""

from typing import Any

from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.streaming.pulser import Pulser, Result
from nnefkit.interpreter.streaming.rules.delay import aligned, delayed, signal, surrounded
from nnefkit.interpreter.streaming.rules.framewise import framewise
from nnefkit.interpreter.streaming.timeline import Flow, Refusal, steps_in
from nnefkit.nnef.facts import INT64
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, MUL
from nnefkit.registry.standard.shapes import Reshape
from nnefkit.registry.tract_core.reductions import Cumsum
from nnefkit.registry.tract_core.scan import Output, Scan, Scanned, State, body_fact
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.registry.tract_core.types import TypedCast
from nnefkit.registry.tract_extra.exp_norms import ExpNorm
from nnefkit.registry.tract_pulse.sums import PulsedCumsum

_SKIPS_ONCE = "its 'skip' counts along another axis than time, and only in the first run"


def exp_norm(g: Pulser, node: Node) -> Any:
    op, flow = node.op, g.flows.get(node.inputs[0])
    assert isinstance(op, ExpNorm)
    if flow and flow.axis == op.axis:
        (result,) = framewise(g, node, op.changed(skip=op.skip + flow.delay, stateless=False))
        return result.reading_all([result], has_memory=True)
    if op.skip:
        raise Refusal(_SKIPS_ONCE)
    afresh = op.changed(stateless=True)
    return framewise(g, node, afresh) if flow else g.applied(node, afresh)


def scan(g: Pulser, node: Node) -> list[Result]:
    op = node.op
    assert isinstance(op, Scan)
    timed = [(t, port) for t, port in zip(node.inputs, op.ports, strict=True) if t in g.flows]
    on_time = [isinstance(port, Scanned) and port.axis == g.flows[t].axis for t, port in timed]
    if not any(on_time):
        return _scan_within_frames(g, node, op)
    if not all(on_time) or g.time.symbol in op.body.symbols():
        raise Refusal("each of its steps needs the whole sequence")
    scanned = [(t, p) for t, p in zip(node.inputs, op.ports, strict=True) if isinstance(p, Scanned)]
    if len(scanned) > len(timed):
        raise Refusal("it also scans a tensor of a fixed length")
    if any(port.step < 0 for _, port in scanned):
        raise Refusal("it runs backwards, from the end of the sequence")
    flows = [_in_whole_steps(g, g.flows[tensor], port.step) for tensor, port in scanned]
    sizes = [port.step for _, port in scanned]
    steps, *others = {steps_in(f.frames, size) for f, size in zip(flows, sizes, strict=True)}
    if others:
        raise Refusal("its inputs take different numbers of steps")
    wait = max(flow.delay // size for flow, size in zip(flows, sizes, strict=True))
    pulses = (delayed(g, f, wait * n - f.delay).tensor for f, n in zip(flows, sizes, strict=True))
    operands = [next(pulses) if t in g.flows else g.static(t) for t in node.inputs]
    carrying = op.changed(skip=op.skip + wait, reset_every_turn=False)
    results = g.apply_all(carrying, operands)

    def outcome(output: Output, old: Tensor, new: Tensor) -> Result:
        if output.last or output.step < 0:
            return Refusal(f"it needs '{old.name}', which a scan has only after its last step")
        size = g.time.fixed(op.body.outputs[output.result].fact.shape[output.axis], "a step")
        flow = Flow(new, output.axis, steps * size, wait * size, old.fact.shape[output.axis])
        by_step = (f.reading(0, n - 1, n) for f, n in zip(flows, sizes, strict=True))
        has_state = any(isinstance(port, State) for port in op.ports)
        return flow.reading_all(by_step, has_state).reading(0, 0, repeats=size)

    return list(map(outcome, op.outputs, node.outputs, results))


def _in_whole_steps(g: Pulser, flow: Flow, size: int) -> Flow:
    """Zeros fill the last step, as in a whole run."""
    flow = surrounded(g, flow, 0.0, size - 1) if size > 1 else flow
    return delayed(g, flow, -flow.delay % size)


def _scan_within_frames(g: Pulser, node: Node, op: Scan) -> list[Result]:
    """A loop over another axis starts afresh at each pulse. Its body must keep frames apart."""
    if op.skip:
        raise Refusal(_SKIPS_ONCE)
    timed = list(dict.fromkeys(tensor for tensor in node.inputs if tensor in g.flows))
    flows = dict(zip(timed, aligned(g, [g.flows[t] for t in timed]) if timed else [], strict=True))
    operands = [flows[t].tensor if t in flows else g.static(t) for t in node.inputs]
    facts = list(map(body_fact, (tensor.fact for tensor in operands), op.ports))
    inner = Pulser(op.body, g.time, g.rule_for, facts)
    for outer, parameter in zip(node.inputs, op.body.inputs, strict=True):
        if outer in flows:
            inner.flows[parameter] = evolve(flows[outer], tensor=inner.copies[parameter], delay=0)
    inner.translate()
    results = [inner.flows.get(tensor) for tensor in op.body.outputs]
    timings = {(f.frames, f.delay, f.length) for f in (*inner.flows.values(), *results) if f}
    remembers = any(isinstance(new.op, Stateful) for new in inner.nodes)
    if remembers or len(timings) > 1 or any(t in inner.withheld for t in op.body.outputs):
        raise Refusal("it loops over another axis than time, and its body looks across frames")
    for output in op.outputs:
        if (flow := results[output.result]) and not output.last and flow.axis == output.axis:
            raise Refusal("it puts one stream after the end of another")
    news = g.apply_all(op.changed(body=inner.result(), reset_every_turn=True), operands)
    return [
        flows[timed[0]].holding(new).reading_all(flows.values()) if results[output.result] else new
        for output, new in zip(op.outputs, news, strict=True)
    ]


def submodel(g: Pulser, node: Node) -> list[Result]:
    op = node.op
    assert isinstance(op, Submodel)

    def moved_out(inner: Node) -> list[Tensor] | None:
        """A variable's label names a file of the submodel's."""
        for label, weight in op.body.library.stored(inner.op).items():
            if (variable := g.variable(weight, label)).fact != inner.output.fact:
                raise Error(f"the weights '{label}' of a submodel cannot be moved", "streaming")
            return [variable]
        return None

    def inlined() -> list[Tensor]:
        copies = dict(zip(op.body.inputs, g.converted(node)[0], strict=True))
        g.inline(op.body.nodes, copies, moved_out)
        return [copies[tensor] for tensor in op.body.outputs]

    return g.expanded(inlined)


def cumsum(g: Pulser, node: Node) -> Flow | list[Flow]:
    op, flow = node.op, g.flow(node.inputs[0])
    assert isinstance(op, Cumsum)
    if flow.axis != op.axis:
        return framewise(g, node)
    if op.reverse:
        raise Refusal("it runs backwards, from the end of the sequence")
    sums = PulsedCumsum(axis=op.axis, exclusive=op.exclusive, skip=flow.delay)
    return flow.holding(g.apply(sums, flow.tensor)).reading_all([flow], has_memory=True)


def range_(g: Pulser, node: Node) -> Flow:
    whole, (start, _, step) = node.output.fact, node.inputs
    length = whole.shape[g.time.axis_of(whole)]
    frames = g.time.frames_in(length)
    ones = g.apply(Reshape(shape=(g.extent(frames),)), signal(g, g.extent(frames), 1.0))
    counts = g.apply(PulsedCumsum(axis=0, exclusive=True, skip=0), emit.cast(g, ones, INT64))
    first, stride = (g.apply(TypedCast(to="i64"), g.static(tensor)) for tensor in (start, step))
    numbers = g.apply(ADD, g.apply(MUL, counts, stride), first)
    return Flow(emit.cast(g, numbers, whole.dtype), 0, frames, 0, length)
