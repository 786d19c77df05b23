"""How many parameters and bytes a graph stores, and how many multiply-adds one run takes."""

from collections.abc import Hashable, Sequence
from math import prod

from attrs import frozen

from nnefkit.nnef.builder import expansion_of
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.files import label_path
from nnefkit.nnef.files.tensor_file import HEADER_SIZE
from nnefkit.nnef.graph import Graph, Node, flat, map_operands
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Nested, Operation
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.sources import Variable


@frozen
class Costs:
    """The size of a graph. `multiply_adds` counts products, not element-wise work."""

    parameters: int
    multiply_adds: Dim


def costs(graph: Graph) -> Costs:
    return Costs(parameters(graph), MultiplyAdds(graph.library).total(graph.nodes))


def parameters(graph: Graph) -> int:
    """The items of all variables. Those that share a label count once."""
    return sum(items for items, _ in tensor_files_of(graph.nodes).values())


def weight_bytes(graph: Graph) -> int:
    """The bytes of all variables, as their files hold them, or else as they are declared."""
    return sum(size for _, size in tensor_files_of(graph.nodes).values())


def tensor_files_of(nodes: Sequence[Node], folder: str = "") -> dict[str, tuple[int, int]]:
    """The items and the bytes of each tensor file that some nodes and their bodies read."""
    found = {}
    for node in nodes:
        op = unwrapped(node.op)
        if isinstance(op, Variable):
            items = prod(op.shape)
            declared = items * node.output.fact.dtype.itemsize
            size = op.weight.blob.size - HEADER_SIZE if op.weight else declared
            found[folder + label_path(op.label)] = items, size
        elif isinstance(op, Nested):
            inner = folder if op.folder is None else f"{folder}{op.folder}/"
            found |= tensor_files_of(op.body.nodes, inner)
    return found


def spell_count(count: Dim) -> str:
    return f"{count:,}" if isinstance(count, int) else str(count)


class MultiplyAdds:
    """A counter that expands each kind of compound only once."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._expansions: dict[Hashable, Dim] = {}

    def total(self, nodes: Sequence[Node]) -> Dim:
        return sum(map(self.of_node, nodes))

    def of_node(self, node: Node) -> Dim:
        op = unwrapped(node.op)
        operands, results = ([t.fact for t in tensors] for tensors in (node.inputs, node.outputs))
        if (count := op.multiply_adds(operands, results)) is not None:
            return count
        if isinstance(op, Nested):
            return op.step_count(operands) * self.total(op.body.nodes)
        return self._of_expansion(op, node) if op.implements("expand") else 0

    def _of_expansion(self, op: Operation, node: Node) -> Dim:
        facts = map_operands(lambda tensor: tensor.fact, node.operands)
        key = repr(op), *((fact.dtype, fact.shape) for fact in flat(facts)), *map(bool, facts)
        if key not in self._expansions:
            self._expansions[key] = self.total(expansion_of(op, node.operands, self.library)[0])
        return self._expansions[key]
