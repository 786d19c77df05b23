"""Copies a graph and its scan bodies, with other types for some tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, Self, TypeVar

from nnefkit.grammar.limits import building_trees
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.files import label_path
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.rewriting.copier import Copier
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.tract_core.scan import Scan, body_fact

Plan = TypeVar("Plan")


class Retyper(Copier, Generic[Plan]):
    """A copier that follows a plan, which covers the scan bodies too."""

    def __init__(self, source: Graph, plan: Plan, inputs: Sequence[Fact] | None = None) -> None:
        super().__init__(source, inputs=inputs)
        self.plan = plan

    def run(self) -> Graph:
        with building_trees():
            for node in self.source.nodes:
                self.carry(node)
            return self.result()

    def carry(self, node: Node) -> None:
        self.visit(node, partial(self._results, node))

    def _results(self, node: Node) -> Tensor | Sequence[Tensor]:
        """Builds what stands for a node's results."""
        raise NotImplementedError

    def unchanged(self, node: Node, operands: Sequence[Any]) -> tuple[Tensor, ...]:
        """The node's operation on new operands."""
        if isinstance(node.op, Scan):
            return self.scan(node.op, operands[0], self.for_body(node.op, operands[0]))
        return self.add(node.op, operands, node.conversions).outputs

    def for_body(self, op: Scan, operands: list[Tensor]) -> Self:
        facts = list(map(body_fact, (tensor.fact for tensor in operands), op.ports))
        inner = type(self)(op.body, self.plan, facts)
        inner._labels = self._labels
        return inner

    def scan(self, op: Scan, operands: list[Tensor], inner: Self) -> tuple[Tensor, ...]:
        return self.apply_all(op.with_body(inner.run()), operands)

    def stored(self, node: Node, weight: Weight, **fields: Any) -> Tensor:
        """A variable in the place of a constant's node; under the same label, if that was one."""
        if isinstance(node.op, Variable):
            op = node.op
        else:
            self.variable(weight)
            op = self.nodes.pop().op  # type: ignore[assignment]
        named = Weight.open(Blob(label_path(op.label), weight.blob.read()))
        return self.apply(op.changed(weight=named, shape=weight.shape, **fields))
