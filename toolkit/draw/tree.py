"""What every picture is drawn from: operations, nested in the layers and calls that hold them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import isqrt
from typing import Literal

from attrs import define, field, frozen

from nnefkit.grammar.source import Span
from nnefkit.layers import Layer, layer_name
from nnefkit.nnef.dims import Dim

Kind = Literal["input", "output", "operation", "layer"]
MOST_CHILDREN = 150
LONGEST_PROLOGUE = 6


@frozen
class Edge:
    """A tensor that an item reads. `label` is its shape. In a diff it may be added or removed."""

    source: "Item"
    tensor: str
    label: str
    status: Literal["added", "removed"] | None = None


@define(eq=False)
class Item:
    """An operation, a port or a layer. An operation has children if it calls a fragment or a body.

    `caption` names the layers that hold nothing else. A layer's counts are those of its children.
    """

    kind: Kind
    title: str
    name: str = ""
    details: list[str] = field(factory=list)
    layer: Layer = ()
    caption: str = ""
    span: Span | None = None
    results: list[tuple[str, str]] = field(factory=list)
    reads: list[Edge] = field(factory=list, repr=False)
    children: "list[Item]" = field(factory=list, repr=False)
    operations: int = 0
    parameters: int = 0
    multiply_adds: Dim = 0

    def walk(self) -> "Iterator[Item]":
        """This item and all in it, each before its children."""
        pending = [self]
        while pending:
            yield (item := pending.pop())
            pending += reversed(item.children)


def nest(items: Sequence[Item], most_children: int = MOST_CHILDREN) -> Item:
    """The root over some items, which stand in the order in which they run."""
    inputs, outputs = ([i for i in items if i.kind == kind] for kind in ("input", "output"))
    inner = _layered([item for item in items if item.kind == "operation"], 0, most_children)
    while len(inner) == 1 and inner[0].kind == "layer":
        inner = inner[0].children
    inner = _with_prologue(inner)
    ends = [_ports(inputs, "inputs", most_children), _ports(outputs, "outputs", most_children)]
    return _layer("", "", [*ends[0], *inner, *ends[1]])


def _layered(items: Sequence[Item], depth: int, most: int) -> list[Item]:
    members: dict[str | Item, list[Item]] = {}
    for item in items:
        members.setdefault(item.layer[depth] if len(item.layer) > depth else item, []).append(item)
    children = []
    for part, inside in members.items():
        first = inside[0]
        if isinstance(part, Item) or len(inside) == 1:
            first.caption = layer_name(first.layer[depth:])
            children.append(first)
            continue
        inner = _layered(inside, depth + 1, most)
        if len(inner) == 1:
            inner[0].title = f"{part}.{inner[0].title}"
            children.append(inner[0])
        else:
            children.append(_layer(part, layer_name(first.layer[: depth + 1]), inner))
    return in_parts(children, most)


def _with_prologue(items: list[Item]) -> list[Item]:
    """Many loose operations ahead of all layers, as for a mask, would crowd an overview."""
    later = {inner for item in items if item.kind == "layer" for inner in item.walk()}
    for item in items:
        if any(edge.source in later for inner in item.walk() for edge in inner.reads):
            later.update(item.walk())
    ahead = [item for item in items if item not in later]
    if not LONGEST_PROLOGUE < len(ahead) < sum(item.operations for item in items) / 2:
        return items
    title = f"{ahead[0].name} .. {ahead[-1].name}"
    return [_layer(title, title, ahead), *(item for item in items if item in later)]


def _layer(title: str, name: str, children: list[Item]) -> Item:
    item = Item("layer", title, name, children=children)
    item.operations = sum(child.operations for child in children)
    item.parameters = sum(child.parameters for child in children)
    item.multiply_adds = sum(child.multiply_adds for child in children)
    return item


def _ports(ports: list[Item], title: str, most: int) -> list[Item]:
    if len(ports) <= max(most // 8, 1):
        return ports
    return [_layer(f"{len(ports):,} {title}", title, in_parts(ports, most))]


def in_parts(items: list[Item], most: int) -> list[Item]:
    """Too many neighbours become runs of neighbours, cut where the fewest tensors cross."""
    ends = {item: (item.caption or item.name,) * 2 for item in items}
    while len(items) > most:
        size, crossing = max(min(2 * isqrt(len(items)), most), 4), _crossing(items)
        parts, start = [], 0
        while start < len(items):
            end = len(items)
            if end - start > size:
                end = min(range(start + size, start + size // 2, -1), key=crossing.__getitem__)
            run, start = items[start:end], end
            first, last = ends[run[0]][0], ends[run[-1]][1]
            title = f"{first} .. {last}"
            parts.append(_layer(title, title, run) if len(run) > 1 else run[0])
            ends[parts[-1]] = first, last
        items = parts
    return items


def _crossing(items: list[Item]) -> list[int]:
    """For each place between the items, how many of those before it are read after it."""
    places = {inner: place for place, item in enumerate(items) for inner in item.walk()}
    last_read = {edge.source: place for inner, place in places.items() for edge in inner.reads}
    steps = [0] * (len(items) + 1)
    for source, place in last_read.items():
        if places.get(source, place) < place:
            steps[places[source] + 1] += 1
            steps[place + 1] -= 1
    return list(accumulate(steps))
