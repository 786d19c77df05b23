"""The rewrite "lower": every compound operation written as the primitives it is made of."""

from typing import Any

import numpy as np

from nnefkit.conversion.common import with_empty_windows
from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.rewriting import Copier, Outcome, Rewritten, Rule
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sampling import MaxPool

NAME = "lower"
_PURPOSE = "{op} is a compound"


def _expand(g: Copier, node: Node) -> Any:
    # Expanding would put roundings to the grid between the steps, or leave the last one out.
    is_quantized = any(tensor.fact.grid for tensor in (*node.inputs, *node.outputs))
    if is_quantized or not node.op.implements("expand"):
        return None
    return node.op.expand(g, *node.operands)


@rule(NAME, MaxPool, purpose=_PURPOSE)
def _max_pool(g: Converter, op: MaxPool, input: Tensor) -> Tensor | None:
    """tract's gives the lowest finite number for a window of padding alone; `sample` gives -inf."""
    fact = input.fact
    if (op.dialect, op.effective_border, fact.dtype.kind) != ("tract", "ignore", "f"):
        return None
    lowest = float(np.finfo(fact.dtype).min)
    return with_empty_windows(g, op.expand(g, input), op.windows(fact), fact.shape, lowest)


class _Lowering(Converter):
    target = "tract"  # constants are built in that dialect alone


RULES = [_max_pool, Rule(NAME, (Operation,), _expand, _PURPOSE)]


def lower(graph: Graph) -> Rewritten:
    """The graph without compounds, in its own dialect. Scan bodies are lowered too."""
    legalizer = _Lowering(graph, RULES, graph.library)
    lowered = legalizer.run()
    nodes = dict.fromkeys(change.node for change in legalizer.changes)
    outcomes = [Outcome(NAME, node.output.name, node.origin, verb="lowered") for node in nodes]
    return Rewritten(lowered, outcomes)
