"""What both kinds of streaming do first."""

from numbers import Integral

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.streaming.translate import LONGEST_PULSE
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.rewriting import rewrite
from nnefkit.registry.nnefkit_rnn.sequences import BlockLstm
from nnefkit.rewrites import expand_rnn


def checked_pulse(symbol: str, pulse: int) -> int:
    if not isinstance(symbol, str):
        raise Error(f"the symbol is a name such as 'S', not {symbol!r}", "usage")
    if isinstance(pulse, bool) or not isinstance(pulse, Integral) or not 0 < pulse <= LONGEST_PULSE:
        message = f"the pulse must be a whole number from 1 to {LONGEST_PULSE:,}, not {pulse!r}"
        raise Error(message, "usage")
    return int(pulse)


def with_scans(graph: Graph) -> Graph:
    """`block_lstm` keeps no state between runs, but the scan that it expands to can."""
    if not any(isinstance(node.op, BlockLstm) for node in graph.all_nodes()):
        return graph
    return rewrite(graph, expand_rnn.RULES).graph
