"""From either dialect to what tract itself loads and computes alike."""

from collections.abc import Collection

from attrs import evolve

from nnefkit.conversion import storage
from nnefkit.conversion.common import retag
from nnefkit.conversion.converter import Converter
from nnefkit.conversion.tract import (
    broadcasts,
    entries,
    operations,
    optimizer_bugs,
    quantized,
    sampling,
    scans,
    shapes,
    submodels,
    tract_operations,
    types,
    windows,
)
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.rewriting import Outcome
from nnefkit.rewrites import expand_rnn

RULES = [
    types.dimension_output,
    *(evolve(rule, purpose=operations.LACKS) for rule in expand_rnn.RULES),
    *(storage.label, storage.file_for_tract, storage.codes_for_tract),
    shapes.unproven,
    *scans.RULES,
    *quantized.RULES,
    *tract_operations.RULES,
    *sampling.RULES,
    *windows.RULES,
    *operations.RULES,
    *optimizer_bugs.RULES,
    *types.RULES,
    broadcasts.anchor,
    retag,
]
_INPUT_ORDER = "tract takes the inputs in the order of their statements, not of the graph's heading"


class _ToTract(Converter):
    target = TRACT


def convert(
    graph: Graph, tolerant: bool, fitting: Collection[str] = ()
) -> tuple[Graph, list[Outcome]]:
    """`fitting` holds the labels of the submodels that tract finds and reads as they are.

    The labels and operations that a pass adds may clash with what it left, so it may be repeated.
    """
    kept, spelt_out = set(fitting) - submodels.clashing(graph), entries.clashing(graph)
    while True:
        rules = [submodels.inlining(kept), entries.spelling_out(spelt_out), *RULES]
        converter = _ToTract(graph, rules, graph.library.in_dialect(TRACT), tolerant=tolerant)
        result = converter.run()
        labels, names = submodels.clashing(result) & kept, entries.clashing(result) - spelt_out
        if not labels and not names:
            break
        kept, spelt_out = kept - labels, spelt_out | names
    ordered, moved = with_inputs_in_order(result)
    return ordered, converter.changes + [
        Outcome.at(node, "input-order", purpose=_INPUT_ORDER) for node in moved
    ]


def with_inputs_in_order(graph: Graph) -> tuple[Graph, list[Node]]:
    """An input that stands after a later one of the heading moves up before it."""
    places = {node: (index, 0) for index, node in enumerate(graph.nodes)}
    origins, later = {}, None
    for node in [graph.producers[t] for t in reversed(graph.inputs) if t in graph.producers]:
        if later and places[node] > places[later]:
            places[node] = (places[later][0], places[later][1] - 1)
            statement = graph.nodes[places[node][0]].origin.statement
            origins[node] = evolve(node.origin, statement=statement)
        later = node
    nodes = [
        evolve(node, origin=origins[node]) if node in origins else node
        for node in sorted(graph.nodes, key=places.__getitem__)
    ]
    return evolve(graph, nodes=nodes), list(origins)
