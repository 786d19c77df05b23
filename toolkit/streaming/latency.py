"""What one pulse computes, how late each output comes, and how far back it looks."""

from attrs import frozen

from nnefkit.interpreter.streaming.reach import receptive_field
from nnefkit.interpreter.streaming.rules.delay import NEVER
from nnefkit.interpreter.streaming.translate import fixed_pulse
from nnefkit.nnef.graph import Graph
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.tract_pulse.padding import PulsePad
from nnefkit.streaming.preparation import checked_pulse, with_scans


@frozen
class Latency:
    """`graph` runs one pulse. `delay` counts an output's frames; `receptive_field`, an input's.

    The latter is None where it has no bound.
    """

    graph: Graph
    delay: dict[str, int]
    receptive_field: dict[str, int | None]


def latency(graph: Graph, symbol: str, pulse: int) -> Latency:
    pulsed = fixed_pulse(with_scans(graph), symbol, checked_pulse(symbol, pulse))
    fields = {name: receptive_field(f.reach, f.frames) for name, f in pulsed.outputs.items()}
    return Latency(pulsed.graph, pulsed.delays, fields | dict.fromkeys(pulsed.finals))


def waits_for_length(graph: Graph, symbol: str) -> bool:
    """Whether a pulsed graph pads the end of its stream, which needs a value for `symbol`."""
    ops = (unwrapped(node.op) for node in graph.all_nodes())
    pads = (op for op in ops if isinstance(op, PulsePad) and symbol in op.symbols())
    # A border without an end only keeps frames that no output needs from raising an error.
    return any(op.after not in (0, NEVER) for op in pads)
