"""How many parameters a graph stores, and how many multiply-adds one run takes."""

from collections.abc import Hashable, Sequence
from typing import Any

from attrs import frozen

from nnefkit.nnef.builder import expansion_of
from nnefkit.nnef.dims import Dim, volume
from nnefkit.nnef.files import label_path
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
    return Costs(parameters(graph), _Counter(graph.library).total(graph.nodes))


def parameters(graph: Graph) -> int:
    """The items of all variables. Those that share a label count once."""
    sizes: dict[str, Any] = {}
    in_submodels, pending = 0, [graph]
    while pending:
        for node in pending.pop().nodes:
            op = unwrapped(node.op)
            if isinstance(op, Variable):
                sizes[label_path(op.label)] = volume(op.shape)
            elif isinstance(op, Nested) and op.body_is_fragment:
                pending.append(op.body)
            elif isinstance(op, Nested):
                in_submodels += parameters(op.body)
    return int(in_submodels + sum(sizes.values()))


def spell_count(count: Dim) -> str:
    return f"{count:,}" if isinstance(count, int) else str(count)


class _Counter:
    def __init__(self, library: Library) -> None:
        self.library = library
        self._expansions: dict[Hashable, Dim] = {}

    def total(self, nodes: Sequence[Node]) -> Dim:
        return sum(map(self._of_node, nodes))

    def _of_node(self, node: Node) -> Dim:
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
