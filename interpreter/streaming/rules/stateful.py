"""Operations that carry a state along an axis. Along time it passes from pulse to pulse."""

from typing import Any

from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.streaming.pulser import Pulser, Result
from nnefkit.interpreter.streaming.rules.delay import aligned, delayed, signal, surrounded
from nnefkit.interpreter.streaming.rules.finals import last_frame
from nnefkit.interpreter.streaming.rules.framewise import framewise
from nnefkit.interpreter.streaming.timeline import Final, Flow, Refusal, steps_in
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import INT64, Fact
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, MUL
from nnefkit.registry.standard.shapes import Reshape
from nnefkit.registry.tract_core.reductions import Cumsum
from nnefkit.registry.tract_core.scan import Full, Output, Port, Scan, Scanned, State, body_fact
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
    # A run may go past the end of the sequence, so a last value is picked from all of them.
    every = [_at_each_step(op, output) for output in op.outputs]
    distinct = tuple(dict.fromkeys(every))
    results = dict(
        zip(distinct, g.apply_all(carrying.changed(outputs=distinct), operands), strict=True)
    )

    def outcome(output: Output, computed: Output, old: Tensor) -> Result:
        new, axis = results[computed], computed.axis
        if output.last and not computed.last:
            count = op.step_count([tensor.fact for tensor in node.inputs])
            each = emit.merge_axes(g, new, axis, 1, g.extent(steps), old.fact.shape[axis])
            frame = each.fact.with_extent(axis, 1)
            last = last_frame(
                g, Flow(each, axis, steps, wait, count), _initial(g, op, output, operands, frame)
            )
            return Final(old.name, emit.squeeze(g, last.tensor, axis), last.sequences)
        if output.last or output.step < 0:
            return Refusal(f"it needs '{old.name}', which a scan has only after its last step")
        size = g.time.fixed(op.body.outputs[output.result].fact.shape[output.axis], "a step")
        flow = Flow(new, output.axis, steps * size, wait * size, old.fact.shape[output.axis])
        by_step = (f.reading(0, n - 1, n) for f, n in zip(flows, sizes, strict=True))
        has_state = any(isinstance(port, State) for port in op.ports)
        return flow.reading_all(by_step, has_state).reading(0, 0, repeats=size)

    return list(map(outcome, op.outputs, every, node.outputs))


def _at_each_step(op: Scan, output: Output) -> Output:
    """The output that joins the values of which this is the last. tract allows one for a result."""
    if not output.last or not op.body.outputs[output.result].fact.rank:
        return output
    joined = (o for o in op.outputs if o.result == output.result and not o.last and o.step > 0)
    return next(joined, Output(output.result))


def _initial(
    g: Pulser, op: Scan, output: Output, operands: list[Tensor], frame: Fact
) -> Tensor | None:
    """The frame that a state is before any step."""
    states = (t for t, port in zip(operands, op.ports, strict=True) if port == State(output.result))
    state = next(states, None)
    return state and emit.reshape(g, state, frame.shape)


def own_state(g: Pulser, node: Node) -> Any:
    """An operation whose last operand is a state, and whose last result is the next one.

    It is a scan over itself, a frame at a time.
    """
    op: Any = node.op
    if g.flow(node.inputs[0]).axis != op.time_axis:
        return framewise(g, node)

    def looped() -> tuple[Tensor, ...]:
        ports: list[Port] = [
            Scanned(g.flows[t].axis, 1) if t in g.flows else Full() for t in node.inputs[:-1]
        ]
        ports.append(State(1))
        body, names = Builder(g.library), [p.name for p in op.signature.operands]
        body.origin = g.origin
        facts = map(body_fact, (tensor.fact for tensor in node.inputs), ports)
        parameters = list(map(body.parameter, names, facts))
        results = body.apply_all(op, *parameters)
        for result, name in zip(results, op.result_names, strict=True):
            result.name, result.given = name, True
        outputs = Output(0, axis=op.time_axis), Output(1, last=True)
        loop = Scan(
            body=body.finish("step", parameters, results), ports=tuple(ports), outputs=outputs
        )
        return g.apply_all(loop, node.inputs)

    return g.expanded(looped)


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
