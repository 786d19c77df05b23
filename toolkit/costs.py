"""How many parameters a graph stores, and how many multiply-adds one run takes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from attrs import frozen

from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim, volume
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.files import label_path
from nnefkit.nnef.graph import Graph, Node, flat, map_operands
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Nested, Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.tract_core.scan import Scan

Rule = Callable[[Any, Sequence[Fact], Fact], Dim]


@frozen
class Costs:
    """`multiply_adds` counts convolutions and products of tensors, not element-wise work."""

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
        if rule := _RULES.get(op.name):
            return rule(op, [tensor.fact for tensor in node.inputs], node.output.fact)
        if isinstance(op, Nested):
            turns = op.step_count([t.fact for t in node.inputs]) if isinstance(op, Scan) else 1
            return turns * self.total(op.body.nodes)
        return self._of_expansion(op, node) if op.implements("expand") else 0

    def _of_expansion(self, op: Operation, node: Node) -> Dim:
        facts = map_operands(lambda tensor: tensor.fact, node.operands)
        key = repr(op), *((fact.dtype, fact.shape) for fact in flat(facts)), *map(bool, facts)
        if key not in self._expansions:
            builder = Builder(self.library)
            op.expand(builder, *map_operands(lambda fact: Tensor("operand", fact), facts))
            self._expansions[key] = self.total(builder.nodes)
        return self._expansions[key]


def _positions(fact: Fact) -> Dim:
    return volume((fact.shape[0], *fact.shape[2:]))


def _conv(op: Any, operands: Sequence[Fact], result: Fact) -> Dim:
    return _positions(result) * volume(operands[1].shape)


def _deconv(op: Any, operands: Sequence[Fact], result: Fact) -> Dim:
    return _positions(operands[0]) * volume(operands[1].shape)


def _matmul(op: Any, operands: Sequence[Fact], result: Fact) -> Dim:
    return volume(result.shape) * operands[0].shape[-2 if getattr(op, "transposeA", False) else -1]


def _einsum(op: Any, operands: Sequence[Fact], result: Fact) -> Dim:
    terms = op.expr.replace(" ", "").partition("->")[0].split(",")
    extents: dict[str, Dim] = {}
    for term, fact in zip(terms, operands, strict=False):
        extents |= {axis: dim for axis, dim in zip(term, fact.shape, strict=False) if dim != 1}
    return volume(extents.values()) if len(terms) > 1 else 0


def _attention(op: Any, operands: Sequence[Fact], result: Fact) -> Dim:
    queries, keys, values = (fact.shape for fact in operands[:3])
    return volume(result.shape[:-1]) * keys[-2] * (queries[-1] + values[-1])


def _recurrent(input: int, *weights: int, products: int = 1) -> Rule:
    """Each row of the input meets each item of the weights, `products` times."""
    return lambda op, operands, result: (
        volume(operands[input].shape[:-1])
        * sum(volume(operands[index].shape) for index in weights)
        * products
    )


_RULES: dict[str, Rule] = {
    "conv": _conv,
    "tract_core_qconv": _conv,
    "deconv": _deconv,
    "matmul": _matmul,
    "linear": _matmul,
    "tract_core_qmatmul": _matmul,
    "tract_core_einsum": _einsum,
    "tract_core_einsum_q": _einsum,
    "tract_transformers_sdpa": _attention,
    "gru_block_cell": _recurrent(0, 2, 3),
    "gru_block_cell_grad": _recurrent(0, 2, 3),
    "lstm_block_cell": _recurrent(0, 3),
    "block_lstm": _recurrent(1, 4),
    "block_lstm_grad": _recurrent(1, 4, products=2),
}
