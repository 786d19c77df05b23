"""A pass that applies rules until none applies: what a rule builds is offered to them in turn."""

from collections.abc import Sequence
from typing import Any, Self

from attrs import define

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import LimitError, current_limits, past_limit
from nnefkit.grammar.parser import collector_paused
from nnefkit.nnef.facts import Fact, shapes_differ
from nnefkit.nnef.graph import Graph, Node, as_results
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Nested, Operation
from nnefkit.nnef.rewriting import Copier, Declined, Rule
from nnefkit.nnef.values import Tensor


@define
class Change:
    """A rule with a purpose was applied to a node of the source, or within its replacement.

    Without a rule, the node could not be replaced, and `error` says why.
    """

    node: Node
    rule: Rule | None
    error: Error | None = None


class Legalizer(Copier):
    """Its rules get nodes of the new graph, and return None to leave one be.

    `visited` is the source's node that is being copied, and `node` the one a rule is looking at.
    A `tolerant` pass records an error as a change, and goes on with the node as it was.
    """

    visited: Node
    node: Node
    is_in_body = False

    def __init__(
        self, source: Graph, rules: Sequence[Rule], library: Library, tolerant: bool = False
    ) -> None:
        super().__init__(source, library)
        self.rules = rules
        self.tolerant = tolerant
        self.changes: list[Change] = []
        self.producers: dict[Tensor, Node] = {}
        self._matching: dict[tuple[type, str], list[Rule]] = {}
        self._most_nodes = current_limits().nodes

    def run(self) -> Graph:
        with collector_paused():
            for node in self.source.nodes:
                self.visited, sound_nodes = node, len(self.nodes)
                try:
                    self.visit(node, self._legalize_visited)
                except Error as error:
                    if not self.tolerant or isinstance(error, LimitError):
                        raise
                    del self.nodes[sound_nodes:]
                    self.changes.append(Change(node, None, error))
                    self._stand_in(node)
            return self.result()

    def operands(self, node: Node) -> tuple[Any, ...]:
        return node.operands

    def add(
        self, op: Operation, operands: Sequence[Any], conversions: Sequence[Fact] | None = None
    ) -> Node:
        node = self.keep(op, operands)
        outer, first_change = getattr(self, "node", node), len(self.changes)
        try:
            for rule in self._rules_for(node.op):
                self.node, last = node, len(self.nodes) - 1
                if (results := self._offer(rule, node)) is not None:
                    del self.nodes[last]
                    if rule.purpose:
                        self.changes.insert(first_change, Change(self.visited, rule))
                    return Node(node.op, node.operands, results, node.origin)
                del self.nodes[last + 1 :], self.changes[first_change:]
        finally:
            self.node = outer
        if isinstance(op, Nested) and op.body_is_fragment:
            inner = self.for_body(op.body)
            self.nodes.pop()
            node = self.keep(op.with_body(inner.run()), operands)
            self.changes += [Change(self.visited, c.rule, c.error) for c in inner.changes]
        return node

    def keep(self, op: Operation, operands: Sequence[Any]) -> Node:
        """Add a node that no rule gets to see."""
        if len(self.nodes) > self._most_nodes:
            raise past_limit("nodes", "the rewritten graph has too many operations")
        node = super().add(op, operands)
        self.producers.update(dict.fromkeys(node.outputs, node))
        return node

    def for_body(self, body: Graph) -> Self:
        inner = type(self)(body, self.rules, self.library, self.tolerant)
        inner.is_in_body = True
        return inner

    def _legalize_visited(self) -> tuple[Tensor, ...]:
        return self.add(self.visited.op, super().operands(self.visited)).outputs

    def _stand_in(self, node: Node) -> None:
        """Later nodes are judged as if this one's results had come from outside."""
        outputs = tuple(Tensor(t.name, t.fact.with_shape(t.fact.shape)) for t in node.outputs)
        self.copies.update(zip(node.outputs, outputs, strict=True))
        self.nodes.append(Node(node.op, super().operands(node), outputs, node.origin))

    def _rules_for(self, op: Operation) -> list[Rule]:
        key = type(op), op.name
        if key not in self._matching:
            self._matching[key] = [rule for rule in self.rules if rule.matches(op)]
        return self._matching[key]

    def _offer(self, rule: Rule, node: Node) -> tuple[Tensor, ...] | None:
        try:
            built = rule.replace(self, node)
        except Declined:
            return None
        if built is None:
            return None
        results = tuple(as_results(built))
        for old, new in zip(node.outputs, results, strict=True):
            if shapes_differ(old.fact.shape, new.fact.shape):
                message = f"the rule {rule.name} would turn {old.fact} into {new.fact}"
                raise Error(message, "conversion")
        return results
