"""Derives a new graph from an old one, node by node."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nnefkit.grammar.errors import Error
from nnefkit.nnef.assertions import Assertion
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Graph, Node, as_results, map_operands, needed_nodes
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor


class Copier(Builder):
    """A builder that derives a new graph from `source`. `copies` maps old tensors to new."""

    def __init__(
        self, source: Graph, library: Library | None = None, inputs: Sequence[Fact] | None = None
    ) -> None:
        labels = [label for n in source.all_nodes() for label in source.library.stored(n.op)]
        super().__init__(library or source.library, labels)
        self.source = source
        self.copies: dict[Tensor, Tensor] = {}
        facts = inputs or [tensor.fact for tensor in source.inputs]
        for tensor, fact in zip(source.inputs, facts, strict=True):
            if tensor not in source.producers:
                self.copies[tensor] = self.parameter(tensor.name, fact)

    def current(self, tensor: Tensor) -> Tensor:
        """The copy of an old tensor. A new one is its own."""
        return self.copies.get(tensor, tensor)

    def operands(self, node: Node) -> tuple[Any, ...]:
        """A node's operands, in the new graph."""
        return map_operands(self.current, node.operands)

    def visit(self, node: Node, build: Callable[[], Any]) -> None:
        """Let what `build` returns, a tensor or several, stand for an old node's results."""
        self.origin = node.origin
        self.stem = next((tensor.name for tensor in node.outputs if tensor.name), self.stem)
        first_node = len(self.nodes)
        try:
            results = as_results(build())
            fresh = {tensor for new in self.nodes[first_node:] for tensor in new.outputs}
            for old, new in zip(node.outputs, results, strict=True):
                if old.given and (new.given or new not in fresh):
                    new = self.library.copy(self, new)
                    fresh.add(new)
                if new in fresh and not new.given and (old.given or old.name and new.name):
                    new.name, new.given = old.name, old.given
                self.copies[old] = new
        except Error as error:
            raise node.origin.locate(error) from None

    def copy(self, node: Node, op: Operation | None = None) -> None:
        """Carry a node over, with another operation if one is given."""
        self.visit(
            node, lambda: self.add(op or node.op, self.operands(node), node.conversions).outputs
        )

    def result(self, assertions: Iterable[Assertion] | None = None) -> Graph:
        """The new graph, without the nodes that only replaced ones needed."""
        source = self.source
        inputs, outputs = ([self.copies[t] for t in ts] for ts in (source.inputs, source.outputs))
        unused_before = [
            self.copies[tensor]
            for node in source.nodes
            if not any(source.consumers[tensor] for tensor in node.outputs)
            for tensor in node.outputs
            if tensor.given and tensor in self.copies
        ]
        self.nodes = needed_nodes(self.nodes, [*inputs, *outputs, *unused_before])
        kept = source.assertions if assertions is None else assertions
        return self.finish(source.name, inputs, outputs, kept, source.symbols())
