"""Parameters, bytes and multiply-adds, shared out among the layers."""

from attrs import define

from nnefkit.costs.counts import MultiplyAdds, tensor_files_of
from nnefkit.layers import layer_name, layers_of_graph
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.operation import Nested

NO_LAYER = "(other)"


@define
class LayerCosts:
    parameters: int = 0
    bytes: int = 0
    multiply_adds: Dim = 0


def costs_by_layer(graph: Graph) -> dict[str, LayerCosts]:
    """The layers that cost anything, in the graph's order. Their costs add up to the whole.

    Shared weights count for the first layer. A submodel's layers follow its folder and a slash.
    """
    rows: dict[str, LayerCosts] = {}
    _add_layers(graph, "", rows, set())
    return {name: row for name, row in rows.items() if row != LayerCosts()}


def _add_layers(graph: Graph, folder: str, rows: dict[str, LayerCosts], seen: set[str]) -> None:
    layers, counter = layers_of_graph(graph), MultiplyAdds(graph.library)
    names = {node: layer_name(layers[node]) for node in graph.nodes}
    # Where neither labels nor names tell of layers, a product and its weights are one.
    for node in reversed(graph.nodes):
        readers = [reader for tensor in node.outputs for reader in graph.consumers[tensor]]
        if not names[node] and readers and all(tensor.fact.constant for tensor in node.outputs):
            names[node] = names[readers[0]]
        elif not names[node] and counter.of_node(node) != 0:
            names[node] = node.output.name
    for node in graph.nodes:
        if isinstance(node.op, Nested) and node.op.folder is not None:
            _add_layers(node.op.body, f"{folder}{node.op.folder}/", rows, seen)
            continue
        row = rows.setdefault(folder + (names[node] or NO_LAYER), LayerCosts())
        row.multiply_adds += counter.of_node(node)
        for path, (items, size) in tensor_files_of([node], folder).items():
            if path not in seen:
                seen.add(path)
                row.parameters, row.bytes = row.parameters + items, row.bytes + size
