"""Brings a graph down to operations that have kernels."""

from nnefkit.nnef.graph import Graph, Node, map_operands
from nnefkit.nnef.operation import Convert, Measure, Stateful
from nnefkit.nnef.rewriting import Copier
from nnefkit.nnef.values import Tensor


def lower(graph: Graph) -> Graph:
    """Expand the compounds that have no kernel, and make every change of type a node."""
    copier = Copier(graph)
    for node in graph.nodes:
        copier.visit(node, lambda node=node: _lowered(copier, node, copier.operands(node)))  # type: ignore[misc]
    return copier.result()


def _lowered(g: Copier, node: Node, operands: tuple[object, ...]) -> list[Tensor]:
    op = node.op
    if node.conversions:
        types = iter(node.conversions)

        def converted(tensor: Tensor) -> Tensor:
            dtype = next(types).dtype
            return tensor if dtype == tensor.fact.dtype else g.apply(Convert(dtype), tensor)

        operands = map_operands(converted, operands)
    if op.implements("run") or op.is_input or isinstance(op, Stateful | Measure):
        return list(g.add(op, operands).outputs)
    first = len(g.nodes)
    results = op.expand(g, *operands)
    expansion = g.nodes[first:]
    del g.nodes[first:]
    copies: dict[Tensor, Tensor] = {}
    for inner in expansion:
        lowered = _lowered(g, inner, map_operands(lambda t: copies.get(t, t), inner.operands))
        copies.update(zip(inner.outputs, lowered, strict=True))
    return [copies.get(t, t) for t in ([results] if isinstance(results, Tensor) else results)]
