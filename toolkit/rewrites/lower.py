"""The rewrite "lower": every compound operation written as the primitives it is made of."""

from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.conversion.common import with_empty_windows
from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.rewriting import Rewriter, Rewritten, Rule
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sampling import MaxPool

NAME = "lower"
_PURPOSE = "{op} is a compound"


def _expand(g: Rewriter, node: Node) -> Any:
    # Expanding would put roundings between the steps, or leave the last one out.
    is_quantized = any(tensor.fact.quantization for tensor in (*node.inputs, *node.outputs))
    if is_quantized or not node.op.implements("expand"):
        return None
    return node.op.expand(g, *node.operands)


@rule(NAME, MaxPool, purpose=_PURPOSE)
def _max_pool(g: Converter, op: MaxPool, input: Tensor) -> Tensor | None:
    """tract's gives the lowest finite number for a window of padding alone; `sample` gives -inf."""
    fact = input.fact
    if not op.clamps_empty_windows(fact.dtype):
        return None
    lowest = float(np.finfo(fact.dtype).min)
    return with_empty_windows(g, op.expand(g, input), op.windows(fact), fact.shape, lowest)


class _Lowering(Converter):
    target = TRACT  # constants are built in that dialect alone


RULES = [_max_pool, Rule(NAME, (Operation,), _expand, _PURPOSE)]


def lower(graph: Graph) -> Rewritten:
    """The graph without compounds, in its own dialect. Scan bodies are lowered too."""
    rewriter = _Lowering(graph, RULES)
    lowered = rewriter.run()
    once_each = {change.name: evolve(change, verb="lowered") for change in rewriter.changes}
    return Rewritten(lowered, list(once_each.values()))
