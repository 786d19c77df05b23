"""The flat graph: registered operations only, each tied to the statement it came from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from attrs import define, evolve, field

from nnefkit.grammar.errors import Error, Note
from nnefkit.grammar.source import Span
from nnefkit.nnef import dims
from nnefkit.nnef.assertions import Assertion
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Measure, Nested, Operation
from nnefkit.nnef.values import Tensor

Operand = Tensor | list[Tensor] | None
MOST_CALLS_SHOWN = 6


class CallNote(Note):
    """A note that points at the call of the fragment in which an error lies."""


@define
class Origin:
    """Where a node was written.

    `statement` indexes the graph's body, and `caller` is the call of the fragment, named
    `within`, that holds `span`.
    """

    span: Span | None = None
    statement: int | None = None
    caller: "Origin | None" = None
    within: str = ""

    def chain(self) -> "list[Origin]":
        """This origin and its callers, innermost first."""
        chain = [self]
        while caller := chain[-1].caller:
            chain.append(caller)
        return chain

    def locate(self, error: Error) -> Error:
        """Give an error this place, and the calls that led here."""
        calls = [o for o in self.chain() if o.caller]
        if len(calls) > MOST_CALLS_SHOWN:
            calls = calls[: MOST_CALLS_SHOWN - 1] + calls[-1:]
        notes = [
            CallNote(f"in '{o.within}', called here", o.caller.span) for o in calls if o.caller
        ]
        return error.at(self.span, notes)


@define(eq=False)
class Node:
    """One application of an operation.

    `conversions` holds what `Operation.conversions` said of `inputs`, if it changes any.
    """

    op: Operation
    operands: tuple[Operand, ...]
    outputs: tuple[Tensor, ...]
    origin: Origin = field(repr=False)
    conversions: Sequence[Fact] | None = field(default=None, repr=False)

    @property
    def inputs(self) -> list[Tensor]:
        return flat(self.operands)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def symbols(self) -> set[str]:
        """The symbols in its attributes, and among the known items of its operands."""
        values = (tensor.fact.value for tensor in self.inputs)
        items = [x for v in values if v is not None and v.dtype == object for x in v.flat]
        return self.op.symbols() | dims.symbols_in(items)

    def all_nodes(self) -> "Iterator[Node]":
        """This node, and those of the graph that is nested in it."""
        yield self
        if isinstance(self.op, Nested):
            yield from self.op.body.all_nodes()


@define(eq=False, slots=False)
class Graph:
    """A flat graph.

    Its nodes stand in an order in which they can run. Passes make new graphs and leave this one be.
    A model's inputs are results of `is_input` nodes; a scan body's have no node.
    """

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: list[Node] = field(repr=False)
    library: Library = field(repr=False)
    assertions: tuple[Assertion, ...] = ()

    @property
    def dialect(self) -> Dialect:
        return self.library.dialect

    @cached_property
    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def consumers(self) -> dict[Tensor, list[Node]]:
        """The nodes that read each tensor, once for each time they do."""
        found: dict[Tensor, list[Node]] = {t: [] for t in (*self.inputs, *self.producers)}
        for node in self.nodes:
            for tensor in node.inputs:
                found[tensor].append(node)
        return found

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in (*self.inputs, *self.producers) if tensor.name}

    def renamed(self, name: str) -> "Graph":
        return evolve(self, name=name)

    def all_nodes(self) -> Iterator[Node]:
        """The nodes, with those of nested graphs."""
        for node in self.nodes:
            yield node
            if isinstance(node.op, Nested):
                yield from node.op.body.all_nodes()

    def own_nodes(self) -> list[Node]:
        """The nodes that the model's own text holds, unlike those of its submodels."""
        nodes = list(self.nodes)
        for node in self.nodes:
            if isinstance(node.op, Nested) and node.op.body_is_fragment:
                nodes += node.op.body.own_nodes()
        return nodes

    def has_one_reader(self, tensor: Tensor) -> bool:
        return len(self.consumers[tensor]) + self.outputs.count(tensor) == 1

    def input_symbols(self) -> set[str]:
        """The symbols that the inputs' shapes tell."""
        return dims.symbols_in(dim for tensor in self.inputs for dim in tensor.fact.shape)

    def symbols(self) -> set[str]:
        """The symbols in the inputs' shapes and in the attributes."""
        return self.input_symbols().union(*(node.op.symbols() for node in self.nodes))


def flat(operands: Iterable[Any]) -> list[Any]:
    """The tensors (or facts, or arrays) of some operands, in order."""
    items: list[Any] = []
    for operand in operands:
        if type(operand) is list:
            items += operand
        elif operand is not None:
            items.append(operand)
    return items


def map_operands(function: Callable[[Any], Any], operands: Iterable[Any]) -> tuple[Any, ...]:
    """Apply a function to each tensor, keeping arrays of tensors and absent ones as they are."""
    return tuple(
        [
            [function(item) for item in o] if type(o) is list else o if o is None else function(o)
            for o in operands
        ]
    )


def as_results(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else (results,)


def has_state(graph: Graph) -> bool:
    """Whether a run depends on the runs before it."""
    return any(node.op.carries_state() for node in needed_nodes(graph.nodes, graph.outputs))


def live_nodes(nodes: Sequence[Node], wanted: Iterable[Tensor]) -> list[Node]:
    """As `needed_nodes`, without updates, and without a `Measure` whose symbol nothing mentions."""
    live, symbols, kept = set(wanted), set[str](), []
    for node in reversed(nodes):
        is_mentioned = isinstance(node.op, Measure) and node.op.symbol in symbols
        if is_mentioned or not live.isdisjoint(node.outputs):
            live.update(node.inputs)
            symbols |= node.symbols()
            kept.append(node)
    return kept[::-1]


def needed_nodes(nodes: Sequence[Node], wanted: Iterable[Tensor]) -> list[Node]:
    """The nodes that the wanted tensors depend on, with those that act without a result."""
    live, kept = set(wanted), []
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs) or node.op.assigns or not node.outputs:
            live.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def ancestors(tensor: Tensor, producer: Callable[[Tensor], Node | None]) -> list[Node]:
    """The nodes that lead to a tensor, in an order in which they can run.

    The search stops at the tensors for which `producer` gives None.
    """
    nodes, pending = dict[Node, None](), [(producer(tensor), False)]
    while pending:
        node, is_ready = pending.pop()
        if node and is_ready:
            nodes[node] = None
        elif node and node not in nodes:
            pending += [(node, True), *((producer(input), False) for input in node.inputs)]
    return list(nodes)
