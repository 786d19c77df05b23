"""The rewrite "lower": every compound operation written as the primitives it is made of."""

from typing import Any

from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.legalizing import Legalizer
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.rewriting import Copier, Outcome, Rewritten, Rule

NAME = "lower"


def _expand(g: Copier, node: Node) -> Any:
    # Expanding would put roundings to the grid between the steps, or leave the last one out.
    is_quantized = any(tensor.fact.grid for tensor in (*node.inputs, *node.outputs))
    if is_quantized or not node.op.implements("expand"):
        return None
    return node.op.expand(g, *node.operands)


RULES = [Rule(NAME, (Operation,), _expand, "{op} is a compound")]


def lower(graph: Graph) -> Rewritten:
    """The graph without compounds, in its own dialect. Scan bodies are lowered too."""
    legalizer = Legalizer(graph, RULES, graph.library)
    lowered = legalizer.run()
    nodes = dict.fromkeys(change.node for change in legalizer.changes)
    outcomes = [Outcome(NAME, node.output.name, node.origin, verb="lowered") for node in nodes]
    return Rewritten(lowered, outcomes)
