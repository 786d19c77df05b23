"""For each target: the rules for its graphs, and the reader that stands for its parser."""

from collections.abc import Collection

from nnefkit.conversion import khronos, tract
from nnefkit.conversion.khronos.syntax_checks import KhronosReader
from nnefkit.conversion.text_checks import Reader
from nnefkit.conversion.tract.syntax_checks import TractReader
from nnefkit.nnef.dialect import KHRONOS, TRACT, Dialect
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.rewriting import Outcome
from nnefkit.registry import graph_quant
from nnefkit.registry.graph_quant.wrappers import Quantized

READERS: dict[Dialect, type[Reader]] = {TRACT: TractReader, KHRONOS: KhronosReader}
_ENTRIES = "the target would not apply graph.quant alike"


def converted(
    graph: Graph, target: Dialect, tolerant: bool = False, submodels: Collection[str] = ()
) -> tuple[Graph, list[Outcome]]:
    """The graph for a target, and what had to change in it. Only `submodels` may stay calls."""
    changes = []
    if KHRONOS in (graph.dialect, target):  # only tract applies entries, and in its own way
        quantized = [
            n for n in graph.nodes if any(isinstance(i.op, Quantized) for i in n.all_nodes())
        ]
        changes = [Outcome.at(node, "entry", purpose=_ENTRIES) for node in quantized]
        graph = graph_quant.without_entries(graph) if changes else graph
    if target is TRACT:
        graph, later = tract.convert(graph, tolerant, submodels)
    else:
        graph, later = khronos.convert(graph, tolerant)
    return graph, changes + later
