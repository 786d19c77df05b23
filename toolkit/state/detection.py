"""Tells whether a run depends on the runs before it."""

from nnefkit.nnef.graph import Graph, needed_nodes
from nnefkit.nnef.operation import Nested, Operation, Stateful
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.tract_core.cells import GruSeq
from nnefkit.registry.tract_core.scan import Scan, State
from nnefkit.registry.tract_extra.exp_norms import ExpNorm
from nnefkit.registry.tract_onnx.randomness import Random
from nnefkit.registry.tract_pulse.delay import Delay


def has_state(graph: Graph) -> bool:
    return any(carries_state(node.op) for node in needed_nodes(graph.nodes, graph.outputs))


def carries_state(op: Operation) -> bool:
    """Any stateful operation does, unless its attributes say otherwise.

    A generator of random numbers does not count: no runtime shares it with another.
    """
    match op := unwrapped(op):
        case Scan():
            keeps = not op.reset_every_turn and any(isinstance(port, State) for port in op.ports)
            return keeps or op.skip > 0 or has_state(op.body)
        case Nested() if not op.body_is_fragment:
            return has_state(op.body)
        case GruSeq():
            return not op.reset_every_turn
        case ExpNorm():
            return not op.stateless or op.skip > 0
        case Delay():
            return op.delay + op.overlap > 0
        case Random():
            return False
    return op.assigns or isinstance(op, Stateful)
