"""Prints `graph.quant`, where an entry reaches its name in the graph and in every scan body."""

from collections.abc import Iterator

from attrs import evolve

from nnefkit.grammar.literals import spell_string
from nnefkit.nnef.builder import Names
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.library import QuantEntry
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.rewriting.copier import Copier
from nnefkit.nnef.values import Tensor, spell


def dump_entries(graph: Graph) -> dict[str, str]:
    """The lines of `graph.quant`, by tensor name."""
    return {tensor.name: line for tensor, line in _lines(graph, graph.own_nodes()) if line}


def assigned_names(graph: Graph) -> set[str]:
    """The names that an entry would reach, once all of the graph is printed."""
    return {tensor.name for node in graph.own_nodes() for tensor in node.outputs if tensor.name}


def with_unambiguous_entries(graph: Graph) -> Graph:
    """The graph with no name that has two different entries, or an entry only in some places.

    Names are unique within a graph or a body, not across them. Only tensors of bodies are renamed.
    """
    nodes = graph.own_nodes()
    bodies = [node.op.body for node in nodes if isinstance(node.op, Nested)]
    if not bodies or not any(entry for _, entry in results_with_entries(graph, nodes)):
        return graph
    parameters = [tensor.name for body in bodies for tensor in body.inputs]
    names = Names([*assigned_names(graph), *parameters, *graph.symbols()])
    claimed = {tensor.name: line for tensor, line in _lines(graph, graph.nodes)}

    def with_body_renamed(node: Node) -> Node:
        if not isinstance(node.op, Nested) or not node.op.body_is_fragment:
            return node
        body = node.op.body
        copier = Copier(body)
        for inner in body.nodes:
            copier.copy(with_body_renamed(inner))
        for tensor, line in _lines(graph, body.nodes):
            if claimed.setdefault(tensor.name, line) != line:
                copier.copies[tensor].name = names.fresh(tensor.name)
        return evolve(node, op=node.op.with_body(copier.result()))

    return evolve(graph, nodes=list(map(with_body_renamed, graph.nodes)))


def results_with_entries(
    graph: Graph, nodes: list[Node]
) -> Iterator[tuple[Tensor, QuantEntry | None]]:
    """Each result of the nodes, with its entry if it has one."""
    for node in nodes:
        entries = graph.library.quantizations(node.op) or [None] * len(node.outputs)
        yield from zip(node.outputs, entries, strict=True)


def _lines(graph: Graph, nodes: list[Node]) -> Iterator[tuple[Tensor, str | None]]:
    """Each named result of the nodes, with its line if it has an entry."""
    for tensor, entry in results_with_entries(graph, nodes):
        if tensor.name:
            yield tensor, _dump_entry(tensor.name, entry) if entry else None


def _dump_entry(name: str, entry: QuantEntry) -> str:
    arguments = ", ".join(f"{key} = {spell(value)}" for key, value in entry.arguments.items())
    return f"{spell_string(name, chr(34))}: {entry.algorithm}({arguments});"
