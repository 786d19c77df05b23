"""Names the layers of a model, and tells which of them `keep` leaves alone."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.layers import Layer, layer_name, layers_of_graph
from nnefkit.nnef.graph import Graph, Node
from nnefkit.quantization.wiring import Wiring, is_constant


class Patterns:
    """The patterns of `keep`, with a record of those that have matched."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        is_several = isinstance(patterns, Iterable) and not isinstance(patterns, str)
        self.patterns = list(patterns) if is_several else [patterns]
        if not all(isinstance(pattern, str) for pattern in self.patterns):
            raise Error(f"'keep' takes patterns such as 'blocks.0.*', not {patterns!r}", "usage")
        self._matched: set[str] = set()
        self._seen: set[str] = set()

    def match(self, names: Iterable[str]) -> bool:
        names = set(names) - {""}
        self._seen |= names
        # A name may hold brackets, which a pattern would read as a set of characters.
        found = {str(p) for p in self.patterns for n in names if n == p or fnmatchcase(n, str(p))}
        self._matched |= found
        return bool(found)

    def require_all_matched(self) -> None:
        for pattern in map(str, self.patterns):
            if pattern not in self._matched:
                message = f"no layer, label or tensor matches '{pattern}'; info --layers lists them"
                raise misspelt(message, "usage", pattern, self._seen)


class Selection:
    """The layers of one graph, which also serve the graphs derived from it.

    `folder` is that of a submodel, with a closing slash.
    """

    def __init__(self, graph: Graph, patterns: Patterns, folder: str = "") -> None:
        self.patterns, self.folder = patterns, folder
        self._layers = {n.origin.statement: layer for n, layer in layers_of_graph(graph).items()}
        wiring = Wiring(graph)
        self._kept = {
            node.origin.statement
            for node in graph.nodes
            if node.outputs and self._matches(self._statement_names(node))
        }
        self.kept(wiring)

    def kept(self, wiring: Wiring) -> set[Node]:
        """The nodes of the statements that match, and those that read a weight which does."""
        if not self.patterns.patterns:
            return set()
        nodes = {n for n in wiring.nodes if wiring.outermost(n).origin.statement in self._kept}
        for node in wiring.nodes:
            op = wiring.variable(node.output) if node.outputs else None
            if op and (self._matches([op.label, op.label.strip("/")]) or node in nodes):
                readers = wiring.readers(node.output, is_constant)
                nodes |= {node, *(reader for reader, _ in readers if reader)}
        return nodes

    def name(self, node: Node, wiring: Wiring) -> str:
        """The node's layer, or else the tensor that it gives."""
        outer = wiring.outermost(node)
        return self.folder + (layer_name(self._layer(outer)) or outer.output.name)

    def _layer(self, node: Node) -> Layer:
        return self._layers.get(node.origin.statement, ())

    def _statement_names(self, node: Node) -> list[str]:
        layer = self._layer(node)
        words = layer_name(layer).split(".")
        around = [".".join(words[:count]) for count in range(1, len(words) + 1)]
        # So that `blocks.0.*` also takes what lies directly in `blocks.0`.
        inside = [f"{name}." for name in around if name]
        return [*around, *inside, *(tensor.name for tensor in node.outputs if tensor.given)]

    def _matches(self, names: list[str]) -> bool:
        return self.patterns.match([*names, *(self.folder + name for name in names if name)])
