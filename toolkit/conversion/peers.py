"""For each target: the rules for its graphs, and the reader that stands for its parser."""

from nnefkit.conversion import khronos, tract
from nnefkit.conversion.khronos.parser import KhronosReader
from nnefkit.conversion.reading import Reader
from nnefkit.conversion.tract.parser import TractReader
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.legalizing import Change
from nnefkit.nnef.rewriting import Rule
from nnefkit.registry import grids

READERS: dict[Dialect, type[Reader]] = {"tract": TractReader, "khronos": KhronosReader}
_ENTRIES = Rule(
    "quantization-entry",
    (),
    lambda g, node: None,
    "neither peer rounds as the specification says an entry of graph.quant does",
)


def converted(graph: Graph, target: Dialect, tolerant: bool = False) -> tuple[Graph, list[Change]]:
    """The graph for a peer, and what had to change in it."""
    changes = []
    if graph.dialect == "khronos":
        changes = [
            Change(n, _ENTRIES) for n in graph.nodes if any(graph.library.quantizations(n.op))
        ]
        graph = grids.without_entries(graph) if changes else graph
    graph, later = (tract if target == "tract" else khronos).convert(graph, tolerant)
    return graph, changes + later
