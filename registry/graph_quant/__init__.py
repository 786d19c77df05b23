"""What `graph.quant` does to a graph. A module for each dialect says how the numbers come out."""

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from nnefkit.grammar.errors import Error
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.library import QuantEntry
from nnefkit.nnef.operation import Literal, Nested, Operation
from nnefkit.nnef.rewriting import Declined, Rewriter, Rule, rewrite
from nnefkit.nnef.values import Tensor
from nnefkit.registry.graph_quant.wrappers import Quantized, QuantizedInput


class _Rules(Protocol):
    def adapt(self, op: Operation, facts: Sequence[Fact]) -> Operation: ...

    def wrap(self, op: Operation) -> Quantized: ...

    def takes_entry(self, node: Node, builder: Builder) -> bool: ...

    def input_type(self, builder: Builder, fact: Fact, entry: QuantEntry) -> Fact: ...


def _rules(dialect: Dialect) -> _Rules:
    # Imported on demand: tract's rules need all of `tract_core`, and most models need neither.
    return cast(_Rules, import_module(f"{__name__}.{dialect}"))


def adapt(op: Operation, facts: Sequence[Fact], dialect: Dialect) -> Operation:
    return op if isinstance(op, Quantized) else _rules(dialect).adapt(op, facts)


def quantize(builder: Builder, tensor: Tensor, entry: QuantEntry) -> Tensor:
    """Give the entry to the node that has just made the tensor, or else to a copy of it."""
    rules, node = _rules(builder.dialect), _unread_producer(builder, tensor)
    if not node or isinstance(node.op, Literal | Nested) or not rules.takes_entry(node, builder):
        tensor = builder.library.copy(builder, tensor)
        node = builder.nodes[-1]
    op = node.op
    if op.is_input:
        like = rules.input_type(builder, tensor.fact, entry)
        op = QuantizedInput(op, builder.dialect, (entry,), like=like)
    else:
        op = op if isinstance(op, Quantized) else rules.wrap(op)
        entries = list(op.entries or [None] * len(node.outputs))
        entries[node.outputs.index(tensor)] = entry
        op = op.changed(entries=tuple(entries))
    results = Builder(builder.library).add(op, node.operands).outputs
    node.op, node.conversions = op, None
    for output, result in zip(node.outputs, results, strict=True):
        output.fact = result.fact
    return tensor


def quantizations(op: Operation, dialect: Dialect) -> Sequence[QuantEntry | None]:
    if not isinstance(op, Quantized):
        return ()
    if op.dialect != dialect:
        message = f"{op.name}: graph.quant would mean other numbers in the dialect '{dialect}'"
        raise Error(message, "conversion")
    return op.entries


def unwrapped(op: Operation) -> Operation:
    """The operation as the text names it."""
    return op.op if isinstance(op, Quantized) else op


def without_entries(graph: Graph) -> Graph:
    """The same numbers from operations alone. tract's quantized inputs keep their entries."""
    while (pass_ := rewrite(graph, [Rule("expand-quantized", (Quantized,), _expanded)])).changed:
        graph = pass_.graph
    if graph.dialect.quantizes_to_codes:
        return graph
    # Every reader now rounds such an input itself.
    rule = Rule("unmark-input", (QuantizedInput,), lambda g, node: g.apply(unwrapped(node.op)))
    return rewrite(graph, [rule]).graph


def _expanded(g: Rewriter, node: Node) -> list[Tensor]:
    if node.op.is_input:
        raise Declined("an input has no expansion")
    return list(node.op.expand(g, *g.operands(node)))


def _unread_producer(builder: Builder, tensor: Tensor) -> Node | None:
    for node in reversed(builder.nodes):
        if tensor in node.outputs:
            return node
        if tensor in node.inputs:
            return None
    return None
