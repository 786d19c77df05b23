"""Keeps the types in which operations compute, once binding has made constants of some operands."""

from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.rewriting import Declined, Rule, rewrite
from nnefkit.nnef.rewriting.copier import Copier
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.tract_core.operands import unless_unchanged


def with_types_kept(graph: Graph) -> Graph:
    """Casts are spelt out wherever the graph's text would be read with other types."""
    if not any(map(_reads_differently, graph.all_nodes())):
        return graph
    return rewrite(graph, [Rule("keep-types", (Operation,), _with_casts)]).graph


def _reads_differently(node: Node) -> bool:
    if not node.conversions:
        return False
    facts = [tensor.fact for tensor in node.inputs]
    has_array_of_dims = any(fact.tdim and fact.rank for fact in facts)
    if has_array_of_dims and node.conversions[-1].dtype.kind == "f":
        return True  # once it holds no symbol, such a literal is read as plain integers
    return unless_unchanged(node.op.conversions(facts) or facts, node.conversions) is not None


def _with_casts(g: Copier, node: Node) -> tuple[Tensor, ...]:
    if not _reads_differently(node):
        raise Declined("its types are read back as they are")
    operands = emit.cast_operands(g, g.operands(node), node.conversions or ())
    return g.add(node.op, operands).outputs
