"""Computes the tensors of a growing graph that are the same in every run."""

from nnefkit.interpreter.runner import Runner
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sources import Variable


class Constants:
    """One serves a whole pass, so that each node is indexed once."""

    def __init__(self) -> None:
        self._places: dict[Tensor, int] = {}

    def content(self, g: Builder, tensor: Tensor) -> Array | None:
        """None for a tensor that waits for a run, or that is a variable already."""
        self._index(g.nodes)
        needed, pending = set[int](), [tensor]
        while pending:
            place = self._places.get(pending.pop())
            if place is None or not _is_settled(g.nodes[place]):
                return None
            if place not in needed:
                needed.add(place)
                pending += g.nodes[place].inputs
        nodes = [g.nodes[place] for place in sorted(needed)]
        if isinstance(nodes[-1].op, Variable):
            return None
        graph = Graph(tensor.name, (), (tensor,), nodes, g.library)
        return Runner(graph, reference=True).run({})[tensor.name]

    def _index(self, nodes: list[Node]) -> None:
        for place in reversed(range(len(nodes))):
            outputs = nodes[place].outputs
            if outputs and outputs[0] in self._places:
                break
            self._places.update(dict.fromkeys(outputs, place))


def _is_settled(node: Node) -> bool:
    op = node.op
    if isinstance(op, Variable):
        return op.weight is not None and not op.may_change
    return op.is_pure and not (op.is_input or op.assigns or op.symbols())
