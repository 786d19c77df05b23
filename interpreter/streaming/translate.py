"""The pulsed form of a whole graph."""

from collections.abc import Iterable, Sequence

from attrs import frozen

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import building_trees
from nnefkit.grammar.suggestions import misspelt
from nnefkit.interpreter.streaming.pulser import Pulser
from nnefkit.interpreter.streaming.rules import rule_for
from nnefkit.interpreter.streaming.rules.delay import settled
from nnefkit.interpreter.streaming.rules.finals import as_final
from nnefkit.interpreter.streaming.timeline import Flow, Indivisible, Timeline
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.values import Tensor

LONGEST_PULSE = 2**24


@frozen
class Pulsed:
    """A graph for `time.pulses` pulses, and where its inputs and outputs lie in the stream.

    Inputs without a time axis have no flow. Neither have the outputs in `finals`, each of which is
    right once some sequences have passed. In a stream shorter than `shortest`, the borders at the
    two ends get in each other's way, and the graph is wrong.
    """

    graph: Graph
    time: Timeline
    inputs: dict[str, Flow]
    outputs: dict[str, Flow]
    shortest: int
    finals: dict[str, Sequence[Flow]]

    @property
    def delays(self) -> dict[str, int]:
        """For each output, in its own frames; in pulses for one without a time axis."""
        pulses = LONGEST_PULSE // self.time.pulse + 1
        late = {
            n: self.runs_for(flows, pulses * self.time.pulse) - pulses
            for n, flows in self.finals.items()
        }
        # The inputs may end anywhere within a pulse, so a delay of any frames may cost a whole one.
        late = {n: max(late[n], *(-(-f.delay // f.frames) for f in self.finals[n])) for n in late}
        return {name: flow.delay for name, flow in self.outputs.items()} | late

    def runs_for(self, flows: Iterable[Flow], length: int) -> int:
        """The pulses until some sequences have passed, given the symbol's value."""
        ends = ((flow, self.time.at(flow.length, length)) for flow in flows)
        return max((-(-(f.delay + end) // f.frames) for f, end in ends if end), default=0)


def fixed_pulse(graph: Graph, symbol: str, pulse: int) -> Pulsed:
    """A graph that takes `pulse` frames at each run. Its outputs may run past the sequence."""
    try:
        return _pulsed(graph, Timeline(symbol, pulse, 1, _lead(graph, symbol)), settle=False)
    except Indivisible as misfit:
        assert misfit.node is not None
        least = any_pulses(graph, symbol).time.pulse
        message = (
            f"a pulse of {pulse} does not fill the strides of {misfit.node.op.name}; "
            f"the model needs a multiple of {least}"
        )
        raise misfit.node.origin.locate(Error(message, "streaming")) from None


def any_pulses(graph: Graph, symbol: str) -> Pulsed:
    """A graph that takes any number of the shortest pulse, and gives no frame until it is sure."""
    pulse, pulses, lead = 1, dims.symbol(f"pulses of {symbol}"), _lead(graph, symbol)
    while True:
        try:
            return _pulsed(graph, Timeline(symbol, pulse, pulses, lead), settle=True)
        except Indivisible as misfit:
            assert misfit.node is not None
            pulse *= misfit.factor
            if pulse > LONGEST_PULSE:
                message = f"the strides need a pulse of over {LONGEST_PULSE:,} frames"
                raise misfit.node.origin.locate(Error(message, "streaming")) from None


def _pulsed(graph: Graph, time: Timeline, settle: bool) -> Pulsed:
    g = Pulser(graph, time, rule_for)
    with building_trees():
        g.translate()
        finals = {t: final for t in graph.outputs if (final := as_final(g, t))}
        g.copies |= {tensor: final.tensor for tensor, final in finals.items()}
        timed = [tensor for tensor in dict.fromkeys(graph.outputs) if tensor not in finals]
        outputs = {tensor.name: _output(g, tensor, settle) for tensor in timed}
        awaited = {tensor.name: final.sequences for tensor, final in finals.items()}
        inputs = {t.name: g.flows[t] for t in graph.inputs if t in g.flows}
        claims = [claim for claim in graph.assertions if time.symbol not in claim.symbols]
        return Pulsed(g.result(claims), time, inputs, outputs, g.shortest, awaited)


def _output(g: Pulser, tensor: Tensor, settle: bool) -> Flow:
    reason = _reason_against(g, tensor)
    if reason:
        error = Error(f"the output '{tensor.name}' cannot stream: {reason}", "streaming")
        raise g.source.producers[tensor].origin.locate(error)
    flow = settled(g, g.flows[tensor]) if settle else g.flows[tensor]
    g.copies[tensor] = flow.tensor
    return flow


def _reason_against(g: Pulser, output: Tensor) -> str | None:
    if output not in g.flows:
        return str(g.withheld.get(output, "it has no time axis"))
    told = g.source.input_symbols()
    if dims.UNKNOWN in output.fact.shape or dims.symbols_in(output.fact.shape) - told:
        return f"the inputs' shapes do not tell the shape of its frames, {output.fact}"
    return None


def _lead(graph: Graph, symbol: str) -> int:
    """See `Timeline`. Raises unless the inputs' lengths tell the symbol's value."""
    extents: list[tuple[Tensor, Dim]] = [(t, dim) for t in graph.inputs for dim in t.fact.shape]
    known = dims.symbols_in(dim for _, dim in extents)
    if symbol not in known:
        message = f"no input has an axis of the symbol '{symbol}'; " + (
            f"their symbols are {', '.join(sorted(known))}" if known else "their shapes are fixed"
        )
        raise misspelt(message, "symbol", symbol, known)
    leads = []
    for tensor, dim in extents:
        if symbol in dims.symbols_in([dim]):
            offset, at_one = (dims.substitute(dim, {symbol: value}) for value in (0, 1))
            rate = at_one - offset
            is_linear = dim == dims.symbol(symbol) * rate + offset
            if not (is_linear and isinstance(rate, int) and isinstance(offset, int) and rate > 0):
                message = f"the input '{tensor.name}' cannot stream: its length is {dim}"
                error = Error(f"{message}, not a * {symbol} + b", "streaming")
                raise graph.producers[tensor].origin.locate(error)
            leads.append(offset // rate)
    return min(leads)
