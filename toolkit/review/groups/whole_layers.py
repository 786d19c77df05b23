"""Layers that were added or removed whole."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nnefkit.layers import Layer, common_layer, layer_name
from nnefkit.review.changes import Place
from nnefkit.review.groups.drafts import Draft, Rank, as_layer, by_key, layer_list
from nnefkit.review.groups.pending import Pending, Side
from nnefkit.review.match.cost import NONE
from nnefkit.review.wording import plural

_WHOLE = 0.9
_MOST_APART = 2
_MOST_NAMED = 6
_ITEM_OF_A_LIST = re.compile(r"(^|[._])\d+$")


def find(pending: Pending) -> list[Draft]:
    drafts = []
    for side, verb in zip(pending.sides, ("removed", "added"), strict=True):
        found = _whole_layers(side, pending.unpaired(side))
        for alike in by_key(found, lambda layer: re.sub(r"\d+", "", layer_name(layer))):
            for layers in [[layer] for layer in alike] if len(alike) <= _MOST_APART else [alike]:
                steps = sorted(index for layer in layers for index in found[layer])
                if len(layers) == 1:
                    text = f"{layer_name(layers[0])}: {extent(side, steps, layers[0])}"
                else:
                    size = f"{len(layers):,} layers, {_size(side, steps)}"
                    text = f"{layer_list(layers, _MOST_NAMED)}: {size}"
                changes = pending.take_steps(side, steps)
                draft = Draft(f"{verb} {as_layer(text)}", changes, Rank.LAYERS, len(layers))
                draft.layer = common_layer(layers)
                draft.place = Place.of(side.body.span(side.body.steps[steps[0]]))
                drafts.append(draft)
    return drafts


def extent(side: Side, steps: Sequence[int], layer: Layer = ()) -> str:
    """The size of some steps, and what they lie between: layers beside `layer`, or statements."""
    inside, computed = set(steps), [index for index in steps if not side.is_static[index]]
    sources = (s for index in computed for s in side.sources(index))
    readers = (r for index in reversed(computed) for r in side.body.readers[index])
    first, last = (
        next(
            (_neighbour(side, i, layer) for i in near if not (i in inside or side.is_static[i])), ""
        )
        for near in (sources, readers)
    )
    if first and last:
        return f"{_size(side, steps)}, between {first} and {last}"
    return _size(side, steps) + (f", after {first}" if first else last and f", before {last}")


def _neighbour(side: Side, index: int, layer: Layer) -> str:
    """A step's layer, as deep as `layer` is, and without what the two share."""
    other = side.layer(index)
    shared = len(common_layer([layer[:-1], other]))
    depth = max(len(side.block(index)), shared + 1)
    return (as_layer(layer_name(other[shared:depth])) if layer else "") or side.body.steps[
        index
    ].name


def _size(side: Side, steps: Sequence[int]) -> str:
    statements = plural(sum(bool(side.body.steps[i].targets) for i in steps) or 1, "statement")
    parameters = side.parameters(steps)
    return f"{statements}, {plural(parameters, 'parameter')}" if parameters else statements


def _whole_layers(side: Side, unpaired: list[int]) -> dict[Layer, list[int]]:
    """The outermost blocks that have no partner, with their steps."""
    if not unpaired:
        return {}
    members: dict[Layer, list[int]] = defaultdict(list)
    for index in range(len(side.body.steps)):
        for layer in _blocks_around(side, index):
            members[layer].append(index)
    whole = {layer for layer, steps in members.items() if _is_whole(side, steps)}
    owners: dict[int, Layer] = {}
    for index in reversed(unpaired):
        around = [layer for layer in _blocks_around(side, index) if layer in whole]
        if not around and side.is_static[index]:
            # Exporters leave unread statements about, named after other layers.
            readers = side.body.readers[index] or [index + 1]
            around = [owners[reader] for reader in readers if reader in owners]
        if around:
            owners[index] = around[0]
    found: dict[Layer, list[int]] = defaultdict(list)
    for index, layer in sorted(owners.items()):
        found[layer].append(index)
    return found


def _is_whole(side: Side, steps: list[int]) -> bool:
    """Nameless statements after a layer's last weights may only seem to belong to it."""
    weighted = [i for i in steps if side.body.steps[i].stored and side.body.steps[i].item_count > 1]
    if any(side.partners[index] != NONE for index in weighted):
        return False
    alone = [side.partners[index] == NONE for index in steps if not side.is_static[index]]
    while weighted and alone and not alone[-1]:
        alone.pop()
    return sum(alone) >= max(2, _WHOLE * len(alone))


def _blocks_around(side: Side, index: int) -> Iterator[Layer]:
    layer, block = side.layer(index), side.block(index)
    for depth in range(len(side.outer) + len(side.root) + 1, len(layer) + 1):
        if depth == len(block) or _ITEM_OF_A_LIST.search(layer[depth - 1]):
            yield layer[:depth]
