"""Which layer each statement belongs to, as far as labels, names and the wiring tell.

Labels such as `blocks.2.up.weight` place the statements that read them. Those statements then show
how this model's names spell its layers, which places the rest. No exporter's names are known here.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate
from string import ascii_lowercase

from attrs import define, field, frozen

from nnefkit.nnef.graph import Graph, Node
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.sources import Variable

Layer = tuple[str, ...]
"""A path from the outside in, as `("blocks.2", "up")`. The empty one is the whole model."""

DEEPEST = 12
# A tensor with more readers, such as a mask, runs alongside the layers and does not join them.
_MOST_READERS = 4
_MOST_WORDS = 48
_THROUGH = ".."
_WORD = re.compile(r"[^\W_]+[\W_]*")


@frozen
class Statement:
    """What is needed of a statement. `reads` holds the indices of earlier ones."""

    name: str
    reads: Sequence[int]
    label: str | None = None
    is_input: bool = False


def layer_name(layer: Layer) -> str:
    return ".".join(layer)


def common_layer(layers: Iterable[Layer]) -> Layer:
    """The innermost layer that holds all of these."""
    distinct = set(layers)
    return reduce(_shared, distinct) if distinct else ()


def block_of(layer: Layer, root: Layer = ()) -> Layer:
    """The outermost numbered layer around this one, or else the outermost one inside `root`."""
    inside = (block for block in numbered_layers(layer) if len(block) > len(root))
    return next(inside, layer[: len(root) + 1])


def numbered_layers(layer: Layer) -> list[Layer]:
    """The layers around this one, itself included, whose names end in a number; outermost first."""
    if is_region(layer):
        return []
    return [layer[: depth + 1] for depth, part in enumerate(layer) if part[-1].isdigit()]


def is_region(layer: Layer) -> bool:
    """Whether it is a mere stretch of a graph whose names say nothing."""
    return bool(layer) and _THROUGH in layer[0]


def layers_of_graph(graph: Graph) -> dict[Node, Layer]:
    """The layer of each node. The nodes of one statement share theirs."""
    members: dict[int | Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        members[node if node.origin.statement is None else node.origin.statement].append(node)
    places = {t: i for i, nodes in enumerate(members.values()) for n in nodes for t in n.outputs}
    statements = []
    for index, nodes in enumerate(members.values()):
        results = [tensor for node in nodes for tensor in node.outputs]
        names = [t.name for t in results if t.given] or [t.name for t in results] or [""]
        reads = [places[t] for node in nodes for t in node.inputs if places.get(t, index) < index]
        labels = [op.label for node in nodes if isinstance(op := unwrapped(node.op), Variable)]
        is_input = any(node.op.is_input for node in nodes)
        statements.append(Statement(names[-1], reads, next(iter(labels), None), is_input))
    layers = find_layers(statements)
    return {n: layer for nodes, layer in zip(members.values(), layers, strict=True) for n in nodes}


def find_layers(statements: Sequence[Statement]) -> list[Layer]:
    """The layer of each statement. Inputs, and constants that all layers share, are in none."""
    flow = _Flow(statements)
    labelled = {i: layer_of_label(s.label) for i, s in enumerate(statements) if s.label}
    labelled = {index: layer for index, layer in labelled.items() if layer}
    placed = _placed_by_labels(flow, labelled)
    named = _placed_by_names(flow, placed)
    names_tell = 2 * len(named) > len(flow.computed) - len(placed)
    placed |= named if placed or names_tell else {}
    placed = _placed_by_neighbours(flow, placed, names_tell) if placed else _regions(flow)
    layers = [placed.get(index, ()) for index in range(len(statements))]
    for index in reversed(range(len(statements))):
        if flow.is_constant[index]:
            around = common_layer(layers[reader] for reader in flow.readers[index])
            own = labelled.get(index, ())
            layers[index] = own if own and own[: len(around)] == around else around
    return layers


class _Flow:
    """The wiring of some statements. `computed` lists those that depend on an input."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        self.readers: list[list[int]] = [[] for _ in statements]
        self.is_constant: list[bool] = []
        self.has_weights: list[bool] = []
        self.computed: list[int] = []
        for index, statement in enumerate(statements):
            constants = [source for source in statement.reads if self.is_constant[source]]
            for source in statement.reads:
                self.readers[source].append(index)
            is_constant = len(constants) == len(statement.reads) and not statement.is_input
            self.is_constant.append(is_constant)
            self.has_weights.append(
                statement.label is not None or any(self.has_weights[c] for c in constants)
            )
            if not is_constant and not statement.is_input:
                self.computed.append(index)


def _shared(a: Layer, b: Layer) -> Layer:
    depth = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))
    return a[:depth]


def _parts(words: Iterable[str]) -> Layer:
    """A number goes with the word before it, since `blocks` alone is only a list."""
    parts: list[str] = []
    for word in filter(None, words):
        if word.isdigit() and parts and not parts[-1].rpartition(".")[2].isdigit():
            parts[-1] += f".{word}"
        else:
            parts.append(word)
    return tuple(parts[:DEEPEST])


def layer_of_label(label: str) -> Layer:
    """All but the tensor's own name. A label that is one identifier says no more than a name."""
    folder = label.strip("/").rpartition("/")[0]
    if folder:
        return _parts(re.split("[./]", folder))
    stem = re.sub(r"(\.\d{1,9})+$", "", label).rpartition(".")[0]
    return () if "__" in stem else _parts(stem.split("."))


def _placed_by_labels(flow: _Flow, labelled: dict[int, Layer]) -> dict[int, Layer]:
    """A weight that several layers share places only the first statement to read it."""
    carried, placed = dict(labelled), dict[int, Layer]()
    for index, statement in enumerate(flow.statements):
        own = [carried[s] for s in statement.reads if s in carried and flow.readers[s][0] == index]
        if layer := own and (common_layer(own) or own[0]):
            (carried if flow.is_constant[index] else placed)[index] = layer
    return placed


@define
class _Prefix:
    """A node in a trie of names: the layer that all names which start like this spell out."""

    layer: Layer
    longer: "dict[str, _Prefix]" = field(factory=dict)


def _words(name: str) -> list[str]:
    """Each with the separator after it, which may tell a layer from a word in a tensor's name."""
    return _WORD.findall(name)[:_MOST_WORDS]


def _spelt(words: list[str], layer: Layer) -> list[Layer]:
    """How much of a layer a name has spelt after each of its words. Names may skip parts."""
    endings = [re.split(r"[\W_]+", part.lower().strip("_"))[-1] for part in layer]
    depth, spelt = 0, []
    for word in words:
        bare = re.sub(r"[\W_]", "", word).lower()
        for form in (bare, bare.lstrip(ascii_lowercase)):  # `b2` may stand for `blocks.2`
            if form in endings[depth:]:
                depth = endings.index(form, depth) + 1
                break
        spelt.append(layer[:depth])
    return spelt


def _placed_by_names(flow: _Flow, placed: dict[int, Layer]) -> dict[int, Layer]:
    trie = _Prefix(())
    for index, layer in placed.items():
        node, words = trie, _words(flow.statements[index].name)
        for word, spelt in zip(words, _spelt(words, layer), strict=True):
            node = node.longer.setdefault(word, _Prefix(spelt))
            node.layer = _shared(node.layer, spelt)
    doubled = sum("__" in flow.statements[i].name.strip("_") for i in flow.computed)
    separator = "__+" if 2 * doubled > len(flow.computed) else "_+"
    known: dict[int, Layer] = {}
    guessed: dict[int, Layer] = {}
    for index in flow.computed:
        if index in placed:
            continue
        node, words, used = trie, _words(flow.statements[index].name), 0
        known[index] = ()
        for count, word in enumerate(words, 1):
            if word not in node.longer:
                break
            node = node.longer[word]
            if len(node.layer) > len(known[index]):
                known[index], used = node.layer, count
        # Beside labels, single underscores are too weak a sign of further layers.
        rest = re.split(separator, "".join(words[used:])) if separator != "_+" or not placed else []
        guessed[index] = known[index] + _parts(rest[:-1])
    believed = _believable(flow, guessed) | {p[:n] for p in placed.values() for n in _depths(p)}
    found, root = {}, common_layer(placed.values())
    for index, layer in guessed.items():
        depth = len(known[index])
        while depth < len(layer) and layer[: depth + 1] in believed:
            depth += 1
        if layer[:depth] != root[:depth]:  # what all names start with places nothing
            found[index] = layer[:depth]
    return found


def _depths(layer: Layer) -> range:
    return range(1, len(layer) + 1)


def _believable(flow: _Flow, guessed: dict[int, Layer]) -> set[Layer]:
    """The guesses whose statements stand together, unlike `max_pool_1` and `max_pool_2`."""
    places: dict[Layer, list[int]] = defaultdict(list)
    for place, index in enumerate(flow.computed):
        layer = guessed.get(index, ())
        for depth in _depths(layer):
            places[layer[:depth]].append(place)
    return {
        layer
        for layer, found in places.items()
        if 2 * len(found) > found[-1] - found[0] + 1
        if len(found) > 1 or len(layer) > 1 and flow.has_weights[flow.computed[found[0]]]
    }


def _placed_by_neighbours(
    flow: _Flow, placed: dict[int, Layer], names_tell: bool
) -> dict[int, Layer]:
    """A statement that nothing places goes with what it reads last, unless it starts a branch.

    Where most names tell their layer, one that does not is between layers, or inside one.
    """
    root = common_layer(placed.values())
    parents = {layer[:depth] for layer in placed.values() for depth in range(len(layer))}
    ahead = dict(placed)
    for index in reversed(flow.computed):
        if index not in ahead and (later := [r for r in flow.readers[index] if r in ahead]):
            ahead[index] = ahead[later[0]]
    passed = list(accumulate(index in placed for index in range(len(flow.statements))))
    layers = dict(placed)
    for index in flow.computed:
        if index in placed:
            continue
        reads = sorted(source for source in flow.statements[index].reads if source in layers)
        near = [source for source in reads if len(flow.readers[source]) <= _MOST_READERS]
        if not reads:
            continue
        sources, siblings = [layers[s] for s in near or reads], flow.readers[(near or reads)[-1]]
        layer = sources[-1]
        if names_tell and len(set(sources)) == 1:
            layer = _shared(layer, ahead.get(index, root))
        elif len(set(sources)) > 1:  # a join ends the layer that its skip connection spans
            common = common_layer(sources)
            spanned = len(common) + (common not in sources)
            inside = len(_shared(layer, ahead.get(index, ())))
            layer = layer[: max(spanned, inside, len(block_of(layer, root)))]
        elif passed[siblings[0] - 1] != passed[siblings[-1]]:
            layer = ahead.get(index, layer)
        is_innermost = layer not in parents and len(layer) > len(block_of(layer, root))
        layers[index] = layer[:-1] if is_innermost else layer
    return dict.fromkeys(flow.computed, root) | layers


def _regions(flow: _Flow) -> dict[int, Layer]:
    """Stretches that one tensor enters, each named after its first and last statements."""
    steps = [0] * (len(flow.statements) + 1)
    for index, readers in enumerate(flow.readers):
        if not flow.is_constant[index] and 0 < len(readers) <= _MOST_READERS:
            steps[readers[0] if flow.statements[index].is_input else index + 1] += 1
            steps[readers[-1] + 1] -= 1
    live = list(accumulate(steps))
    regions: list[list[int]] = []
    has_weights = False
    for index in flow.computed:
        if not regions or has_weights and flow.has_weights[index] and live[index] <= 1:
            regions.append([])
        regions[-1].append(index)
        has_weights |= flow.has_weights[index]
    layers: dict[int, Layer] = {}
    for region in regions if len(regions) > 1 else ():
        ends = (flow.statements[index].name for index in (region[0], region[-1]))
        layers |= dict.fromkeys(region, (_THROUGH.join(ends),))
    return layers
