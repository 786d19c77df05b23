"""Folds the layers below some depth into single boxes."""

from collections.abc import Callable, Sequence

from nnefkit.draw.formats import Arrow, Box, Frame, Picture, first_few, merged
from nnefkit.draw.tree import MOST_CHILDREN, Item, nest


def folded(root: Item, depth: int | None) -> Picture:
    """`depth` levels are open, or else all."""
    picture, keys = Picture(), dict[Item, str]()

    def place(item: Item, level: int, frame: Frame) -> None:
        key = f"n{len(keys)}"
        if item.children and (depth is None or level < depth):
            keys[item] = key
            frame.inside.append(inner := Frame(key, " ".join(filter(None, _heading(item)))))
            for child in item.children:
                place(child, level + 1, inner)
        else:
            keys.update(dict.fromkeys(item.walk(), key))
            picture.boxes[key] = _box(item)
            frame.inside.append(key)

    for child in root.children:
        place(child, 0, picture.frame)
    edges = {(keys[e.source], keys[item], e.tensor): e.label for item in keys for e in item.reads}
    arrows = [Arrow(a, b, label) for (a, b, _), label in edges.items() if a != b]
    picture.arrows = merged(arrows)
    return picture


def fitted(items: Sequence[Item], fits: Callable[[Picture], bool]) -> Picture:
    """With as many levels open as will fit. A dense graph may need smaller parts for that."""
    for most_children in (MOST_CHILDREN, 24, 4):
        root = nest(items, most_children)
        for depth in reversed(range(_levels(root))):
            if fits(picture := folded(root, depth)):
                picture.depth = depth if depth + 1 < _levels(root) else None
                return picture
    return picture


def _levels(item: Item) -> int:
    return 1 + max((_levels(child) for child in item.children if child.children), default=0)


def _heading(item: Item) -> list[str]:
    return [item.title, item.caption and f"({item.caption})"]


def _box(item: Item) -> Box:
    if item.kind in ("input", "output"):
        return Box([item.title], "port", is_round=True)
    if item.kind == "operation":
        return Box([item.title, *filter(None, [item.name]), *first_few(item.details)])
    counts = {"operations": item.operations, "parameters": item.parameters}
    return Box([item.title, *(f"{n:,} {what}" for what, n in counts.items() if n)], "layer")
