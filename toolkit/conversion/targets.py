"""For each target: the rules for its graphs, and the reader that stands for its parser."""

from nnefkit.conversion import khronos, tract
from nnefkit.conversion.khronos.syntax_checks import KhronosReader
from nnefkit.conversion.text_checks import Reader
from nnefkit.conversion.tract.syntax_checks import TractReader
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.rewriting import Change, Rule
from nnefkit.registry import graph_quant
from nnefkit.registry.graph_quant.wrappers import Quantized

READERS: dict[Dialect, type[Reader]] = {"tract": TractReader, "khronos": KhronosReader}
_ENTRIES = Rule("entry", (), lambda g, node: None, "the peer would not apply graph.quant alike")


def converted(graph: Graph, target: Dialect, tolerant: bool = False) -> tuple[Graph, list[Change]]:
    """The graph for a peer, and what had to change in it."""
    changes = []
    if "khronos" in (graph.dialect, target):  # only tract applies entries, and in its own way
        quantized = [n for n in graph.nodes if any(isinstance(i.op, Quantized) for i in _within(n))]
        changes = [Change(node, _ENTRIES) for node in quantized]
        graph = graph_quant.without_entries(graph) if changes else graph
    graph, later = (tract if target == "tract" else khronos).convert(graph, tolerant)
    return graph, changes + later


def _within(node: Node) -> list[Node]:
    return [node, *node.op.body.all_nodes()] if isinstance(node.op, Nested) else [node]
