"""Passes over a flat graph: copy it node by node, letting named rules replace some."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from attrs import define, frozen

from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.limits import LimitError, current_limits, past_limit
from nnefkit.grammar.parser import collector_paused
from nnefkit.grammar.source import Span
from nnefkit.nnef import dims
from nnefkit.nnef.assertions import Assertion
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Symbols
from nnefkit.nnef.facts import Fact, shapes_differ
from nnefkit.nnef.graph import Graph, Node, Origin, as_results, map_operands, needed_nodes
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Measure, Nested, Operation
from nnefkit.nnef.values import Tensor


class Declined(Exception):
    """Raised by a rule that leaves a node as it is, with the reason."""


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

    def operands(self, node: Node) -> tuple[Any, ...]:
        """An old node's operands, in the new graph."""
        return map_operands(self.copies.__getitem__, node.operands)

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
        return self.finish(source.name, inputs, outputs, kept, symbols_of(source))


@frozen
class Rule:
    """Replaces nodes whose operation is one of `roots`: names or classes.

    `replace` gets a copier and an old node, and returns the new results. It may look at
    `copier.source` around the node, and raise `Declined`. `purpose` says what is amiss with a node
    that the rule replaces.
    """

    name: str
    roots: tuple[str | type[Operation], ...]
    replace: Callable[[Copier, Node], Any]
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
        return printable(f"{place}{self.name}: {result}" + f"; {self.remark}" * bool(self.remark))


@define
class Rewritten:
    graph: Graph
    outcomes: list[Outcome]

    @property
    def changed(self) -> bool:
        return any(outcome.reason is None for outcome in self.outcomes)


def rewrite(graph: Graph, rules: Sequence[Rule], library: Library | None = None) -> Rewritten:
    """One pass. At each node the first rule that does not decline is applied.

    It enters the bodies that are fragments; a submodel has files of its own, and stays as it is.
    """
    copier, outcomes = Copier(graph, library), list[Outcome]()
    with collector_paused():
        for node in graph.nodes:
            if _replaced(copier, node, rules, outcomes):
                continue
            op = node.op
            if isinstance(op, Nested) and op.body_is_fragment:
                inner = rewrite(op.body, rules, library)
                op = op.with_body(inner.graph)
                outcomes += inner.outcomes
            copier.copy(node, op)
        return Rewritten(copier.result(), outcomes)


def _replaced(copier: Copier, node: Node, rules: Sequence[Rule], outcomes: list[Outcome]) -> bool:
    for rule in rules:
        if not rule.matches(node.op):
            continue
        name, sound_nodes = node.output.name if node.outputs else "", len(copier.nodes)
        try:
            copier.visit(node, lambda rule=rule: rule.replace(copier, node))  # type: ignore[misc]
        except Declined as declined:
            del copier.nodes[sound_nodes:]
            outcomes.append(Outcome(rule.name, name, node.origin, str(declined)))
            continue
        for old in node.outputs:
            new = copier.copies[old].fact
            if shapes_differ(old.fact.shape, new.shape):
                message = f"the rule {rule.name} would turn {old.fact} into {new}"
                raise node.origin.locate(Error(message, "conversion"))
        outcomes.append(Outcome(rule.name, name, node.origin))
        return True
    return False


def symbols_of(graph: Graph) -> set[str]:
    """The symbols in a graph's shapes and attributes."""
    found = dims.symbols_in(dim for tensor in graph.inputs for dim in tensor.fact.shape)
    for node in graph.nodes:
        found |= node.op.symbols()
    return found


def bind(graph: Graph, symbols: Symbols) -> Graph:
    """The graph with symbols replaced, by numbers or by other dimensions, and checked again."""
    values = dict(symbols)
    assertions = [assertion.bound(values) for assertion in graph.assertions]
    copier = Copier(graph, inputs=[_bound_input(tensor.fact, values) for tensor in graph.inputs])
    with collector_paused():
        for node in graph.nodes:
            op = node.op
            if isinstance(op, Measure):
                content = copier.copies[node.inputs[0]].fact.value
                if content is not None:
                    item = content[op.index]
                    values[op.symbol] = item if isinstance(item, dims.Symbolic) else int(item)
                    continue
            try:
                op = op.bound(values)
                if isinstance(op, Nested):
                    op = op.with_body(bind(op.body, values))
                copier.copy(node, op)
                for tensor in node.outputs:
                    _check_assumption(node, tensor.fact.bound(values), copier.copies[tensor].fact)
            except Error as error:
                raise _with_symbols(error, node, symbols) from None
        return copier.result(assertion for assertion in assertions if assertion.symbols)


def _bound_input(fact: Fact, symbols: Symbols) -> Fact:
    bound, value = fact.bound(symbols), fact.value
    value = None if value is None or value.dtype == object else value
    return Fact(bound.dtype, bound.shape, bound.grid, bound.tdim, fact.constant, value)


def _check_assumption(node: Node, assumed: Fact, actual: Fact) -> None:
    """Later attributes were computed from the symbolic shape, so it has to have been right."""
    if shapes_differ(assumed.shape, actual.shape):
        message = f"{node.op.name}: the model counts on {assumed}, but the result is {actual}"
        raise node.origin.locate(Error(message, "shape"))


def _with_symbols(error: Error, node: Node, symbols: Symbols) -> Error:
    if error.code == "limit" or not symbols or error.message.endswith(")"):
        return error.at(node.origin.span)
    values = ", ".join(f"{name} = {value}" for name, value in sorted(symbols.items()))
    old = error.diagnostic
    return Error(f"{old.message} (with {values})", old.code, old.span, notes=old.notes).at(
        node.origin.span
    )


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
