"""The insides of calls: the operations that a fragment, a scan or a submodel comes to."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from nnefkit.draw.tree import MOST_CHILDREN, Edge, Item, in_parts, nest
from nnefkit.layers import layers_of_graph
from nnefkit.nnef.dims import show
from nnefkit.nnef.facts import FLOAT32, Fact
from nnefkit.nnef.graph import Graph, Node, Origin
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.values import Tensor
from nnefkit.registry.graph_quant import unwrapped

# A fragment that calls itself nests as deep as its array is long.
DEEPEST_CALL = 8


def edge_label(fact: Fact) -> str:
    return show(fact.shape) if fact.dtype == FLOAT32 else str(fact)


class Insides:
    """The items within one statement's call. Constants are left out, as they are in the graph.

    `producers` and `readers` tell where the edges from outside attach.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.producers: dict[Tensor, Item] = {}
        self.readers: dict[Tensor, list[Item]] = {}
        computed = [node for node in nodes if _is_computed(node)]
        called = [node for node in computed if node.origin.caller]
        if called:
            self.items = self._items(called, 1)
        else:
            bodies = [op.body for node in computed if isinstance(op := unwrapped(node.op), Nested)]
            self.items = [item for body in bodies for item in self._body(body)]

    def _items(self, nodes: Sequence[Node], depth: int) -> list[Item]:
        """`depth` counts the calls that all these nodes lie in."""
        return in_parts([item for item, _ in self._grouped(nodes, depth)], MOST_CHILDREN)

    def _grouped(self, nodes: Sequence[Node], depth: int) -> Iterator[tuple[Item, Node]]:
        for _, run in groupby(nodes, lambda node: id(_entered(node, depth)[0] or node)):
            inside = list(run)
            call, fragment = _entered(inside[0], depth)
            if call is None:
                yield self._operation(inside[0]), inside[0]
                continue
            name = inside[-1].outputs[0].name if inside[-1].outputs else ""
            children = self._items(inside, depth + 1)
            item = Item("operation", fragment, name, span=call.span, children=children)
            item.operations = 1
            yield item, inside[0]

    def _operation(self, node: Node) -> Item:
        op = unwrapped(node.op)
        name = ", ".join(tensor.name for tensor in node.outputs)
        item = Item("operation", op.name, name, span=node.origin.span, operations=1)
        item.results = [(tensor.name, str(tensor.fact)) for tensor in node.outputs]
        for tensor in dict.fromkeys(node.inputs):
            if source := self.producers.get(tensor):
                item.reads.append(Edge(source, tensor.name, edge_label(tensor.fact)))
            else:
                self.readers.setdefault(tensor, []).append(item)
        self.producers |= dict.fromkeys(node.outputs, item)
        if isinstance(op, Nested):
            item.children = self._body(op.body)
        return item

    def _body(self, body: Graph) -> list[Item]:
        items = []
        for tensor in body.inputs:
            items.append(Item("input", tensor.name, tensor.name))
            items[-1].results, self.producers[tensor] = [(tensor.name, str(tensor.fact))], items[-1]
        nodes = [node for node in body.nodes if _is_computed(node) and not node.op.is_input]
        depth = min((len(node.origin.chain()) for node in nodes), default=1) - 1
        layers = layers_of_graph(body) if not depth else {}
        for item, node in self._grouped(nodes, depth):
            item.layer = layers.get(node, ())
            items.append(item)
        for tensor in body.outputs:
            items.append(Item("output", tensor.name, tensor.name))
            if source := self.producers.get(tensor):
                items[-1].reads.append(Edge(source, tensor.name, edge_label(tensor.fact)))
        return nest(items).children


def _is_computed(node: Node) -> bool:
    is_known = node.outputs and all(t.fact.constant for t in node.outputs)
    return bool(node.inputs) and not is_known


def _entered(node: Node, depth: int) -> tuple[Origin | None, str]:
    """The call that a node lies in beyond the first `depth`, and its fragment's name."""
    chain = node.origin.chain()[::-1]
    if depth + 1 >= len(chain) or depth >= DEEPEST_CALL:
        return None, ""
    return chain[depth], chain[depth + 1].within
