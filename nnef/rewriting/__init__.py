"""Rules that replace nodes of a graph, and the one pass that applies them."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from attrs import define, field, frozen

from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.limits import LimitError, building_trees, current_limits, past_limit
from nnefkit.grammar.source import Span
from nnefkit.nnef.facts import Fact, shapes_differ
from nnefkit.nnef.graph import Graph, Node, Origin, as_results, map_operands
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Nested, Operation
from nnefkit.nnef.rewriting.copier import Copier as Copier
from nnefkit.nnef.values import Tensor


class Declined(Exception):
    """The exception by which a rule leaves a node as it is, with the reason."""


@frozen
class Rule:
    """A replacement for nodes whose operation is one of `roots`: names or classes.

    `replace(rewriter, node)` builds and returns the new results. To leave the node alone it returns
    None, or raises `Declined` with the reason. It builds on `node.operands`, or on
    `rewriter.operands(node)`, and looks around with `patterns.match(rewriter, ...)`.
    `purpose` says what is wrong with a node that the rule replaces.
    """

    name: str
    roots: tuple[str | type[Operation], ...]
    replace: Callable[["Rewriter", Node], Any]
    purpose: str = ""

    def matches(self, op: Operation) -> bool:
        return any(op.name == r if isinstance(r, str) else isinstance(op, r) for r in self.roots)


@frozen
class Outcome:
    """What a rule did at one node. `reason` is None where it was applied."""

    rule: str
    name: str
    origin: Origin
    reason: str | None = None
    verb: str = "rewritten"
    remark: str | None = None
    purpose: str = ""
    """That of the rule, with `{op}` still to be filled in."""
    op: Operation | None = field(default=None, eq=False, repr=False)
    error: Error | None = field(default=None, eq=False, repr=False)
    """What a tolerant pass met, in place of a rule's result."""

    @staticmethod
    def at(node: Node, rule: str, reason: str | None = None, **fields: Any) -> "Outcome":
        name = node.output.name if node.outputs else ""
        return Outcome(rule, name, node.origin, reason, op=node.op, **fields)

    @staticmethod
    def failure(node: Node, error: Error) -> "Outcome":
        return Outcome.at(node, "", error.message, error=error)

    @property
    def span(self) -> Span | None:
        """The outermost call, since one fragment may serve many statements."""
        return self.origin.chain()[-1].span

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    def __str__(self) -> str:
        place = f"{self.span.source.name}:{self.line}: " if self.span else ""
        result = self.verb if self.reason is None else f"not {self.verb}: {self.reason}"
        return printable(
            f"{place}{self.name}: {result}" + (f"; {self.remark}" if self.remark else "")
        )


@define
class Rewritten:
    graph: Graph
    outcomes: list[Outcome]

    @property
    def changed(self) -> bool:
        return any(outcome.reason is None for outcome in self.outcomes)


def rewrite(
    graph: Graph, rules: Sequence[Rule], library: Library | None = None, *, repeat: bool = False
) -> Rewritten:
    """One pass, in which the first rule that does not decline a node replaces it.

    With `repeat`, what a rule builds is offered to the rules too, until none applies. The pass
    enters scan bodies. A submodel has files of its own, and stays as it is.
    """
    rewriter = Rewriter(graph, rules, library, repeat)
    return Rewritten(rewriter.run(), rewriter.outcomes)


class Rewriter(Copier):
    """The builder that rules work with. It takes a tensor of `source` for its copy.

    `visited` is the node of the source that is being copied, and `node` the one that a rule has.
    With `repeat`, that one is in the new graph. A `tolerant` pass records an error as an outcome,
    and goes on with the node as it was.
    """

    visited: Node
    node: Node
    is_in_body = False

    def __init__(
        self,
        source: Graph,
        rules: Sequence[Rule],
        library: Library | None = None,
        repeat: bool = True,
        tolerant: bool = False,
    ) -> None:
        super().__init__(source, library)
        self.rules, self.repeat, self.tolerant = rules, repeat, tolerant
        self.outcomes: list[Outcome] = []
        self.producers: dict[Tensor, Node] = dict(source.producers)
        self._matching: dict[tuple[type, str], list[Rule]] = {}
        self._limits, self._depth = current_limits(), 0

    def run(self) -> Graph:
        with building_trees():
            for node in self.source.nodes:
                self.visited, first_node = node, len(self.nodes)
                try:
                    self.visit(node, self._rewrite_visited)
                except Error as error:
                    if not self.tolerant or isinstance(error, LimitError):
                        raise
                    del self.nodes[first_node:]
                    self.outcomes.append(Outcome.failure(node, error))
                    self._stand_in(node)
            return self.result()

    def add(
        self, op: Operation, operands: Sequence[Any], conversions: Sequence[Fact] | None = None
    ) -> Node:
        if not self.repeat:
            return self.keep(op, operands, conversions)
        node, place = self.keep(op, operands), len(self.nodes) - 1
        if (results := self._replaced(node)) is not None:
            del self.nodes[place]
            return Node(node.op, node.operands, results, node.origin)
        if isinstance(op, Nested) and op.body_is_fragment:
            self.nodes.pop()
            return self.keep(self._with_body_rewritten(op), operands)
        return node

    def keep(
        self, op: Operation, operands: Sequence[Any], conversions: Sequence[Fact] | None = None
    ) -> Node:
        """Add a node that no rule gets to see."""
        if len(self.nodes) > self._limits.nodes:
            raise past_limit("nodes", "the rewritten graph has too many operations")
        node = super().add(op, map_operands(self.current, operands), conversions)
        self.producers.update(dict.fromkeys(node.outputs, node))
        return node

    def has_one_reader(self, tensor: Tensor) -> bool:
        """Judged in the source, where all readers are known. A rule's own tensors have none."""
        old = tensor if tensor in self.source.consumers else self.source.tensors.get(tensor.name)
        is_same = old is not None and self.current(old) is self.current(tensor)
        return old is not None and is_same and self.source.has_one_reader(old)

    def for_body(self, body: Graph) -> Self:
        inner = type(self)(body, self.rules, self.library, self.repeat, self.tolerant)
        inner.is_in_body = True
        return inner

    def _rewrite_visited(self) -> tuple[Tensor, ...]:
        node, op = self.visited, self.visited.op
        if not self.repeat:
            if (results := self._replaced(node)) is not None:
                return results
            if isinstance(op, Nested) and op.body_is_fragment:
                op = self._with_body_rewritten(op)
        return self.add(op, node.operands, node.conversions).outputs

    def _with_body_rewritten(self, op: Nested[Any]) -> Operation:
        inner = self.for_body(op.body)
        op = op.with_body(inner.run())
        self.outcomes += self.body_outcomes(inner.outcomes)
        return op

    def body_outcomes(self, outcomes: list[Outcome]) -> list[Outcome]:
        """How to report what happened in the body of the visited node."""
        return outcomes

    def _replaced(self, node: Node) -> tuple[Tensor, ...] | None:
        """The results that the first willing rule gives for a node."""
        key, outer = (type(node.op), node.op.name), getattr(self, "node", node)
        if key not in self._matching:
            self._matching[key] = [rule for rule in self.rules if rule.matches(node.op)]
        for rule in self._matching[key]:
            if self._depth > self._limits.recursion:
                raise past_limit("recursion", f"the rule {rule.name} keeps applying to its result")
            first_node, first_outcome, reason = len(self.nodes), len(self.outcomes), None
            self.node, self._depth = node, self._depth + 1
            try:
                built = rule.replace(self, node)
            except Declined as declined:
                built, reason = None, str(declined)
            finally:
                self.node, self._depth = outer, self._depth - 1
            if built is not None:
                outcome = Outcome.at(self.visited, rule.name, purpose=rule.purpose)
                self.outcomes.insert(first_outcome, outcome)
                return self._checked(rule, node, as_results(built))
            del self.nodes[first_node:], self.outcomes[first_outcome:]
            if reason is not None:
                self.outcomes.append(Outcome.at(self.visited, rule.name, reason))
        return None

    def _checked(self, rule: Rule, node: Node, results: Sequence[Any]) -> tuple[Tensor, ...]:
        if len(results) != len(node.outputs) or any(type(new) is not Tensor for new in results):
            message = f"the rule {rule.name} must give a tensor for each result of {node.op.name}"
            raise Error(message, "conversion")
        for old, new in zip(node.outputs, results, strict=True):
            if shapes_differ(old.fact.shape, new.fact.shape):
                message = f"the rule {rule.name} would turn {old.fact} into {new.fact}"
                raise Error(message, "conversion")
        return tuple(map(self.current, results))

    def _stand_in(self, node: Node) -> None:
        """Later nodes are judged as if this one's results had come from outside."""
        outputs = tuple(Tensor(t.name, t.fact.with_shape(t.fact.shape)) for t in node.outputs)
        self.copies.update(zip(node.outputs, outputs, strict=True))
        self.nodes.append(Node(node.op, self.operands(node), outputs, node.origin))
