"""Groups in the making, and the folding of like edits into one."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import IntEnum, auto
from typing import TypeVar

from attrs import define, field

from nnefkit.layers import Layer, common_layer, layer_name
from nnefkit.review.changes import Change, Difference, Place
from nnefkit.review.wording import plural, some

Item = TypeVar("Item")
# More variants of one kind of edit than this are routine, and share a group.
_MOST_VARIANTS = 4
_MOST_EXCEPTIONS = 2
_LONGEST_LIST = 60
_FRACTION = re.compile(r"-?\d+(\.\d*(e[-+]?\d+)?|e[-+]?\d+)")


class Rank(IntEnum):
    """The order of groups. What happened in one place only is the likeliest to be a mistake."""

    ALARM = auto()
    LONE = auto()
    INTERFACE = auto()
    LAYERS = auto()
    REPEATED = auto()
    STORAGE = auto()
    WEIGHTS = auto()
    ROUTINE = auto()


@define
class Draft:
    """A group before it is ordered. `spread` counts the blocks, or else the places, it touches.

    `extents` are those that it changes, each as it was and as it is.
    """

    summary: str
    changes: list[Change]
    rank: Rank
    spread: int = 1
    layer: Layer = ()
    details: list[str] = field(factory=list)
    table: list[tuple[str, ...]] = field(factory=list)
    place: Place | None = None
    is_plain: bool = False
    extents: set[tuple[str, str]] = field(factory=set)


@define(eq=False)
class Edit:
    """Something done in one place. Edits with the same `text` are repeats.

    Those of one `family` differ in values only. `block` is empty outside any named layer, and
    `lone_text` stands for the whole summary if nothing repeats the edit.
    """

    family: str
    text: str
    changes: list[Change]
    layer: Layer
    block: Layer
    name: str
    rank: Rank | None = None
    place: Place | None = None
    differences: list[Difference] = field(factory=list)
    details: list[str] = field(factory=list)
    lone_text: str = ""
    counted: str = "{} x "
    is_plain: bool = True


def by_key(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    found: dict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def fold_repeats(edits: Iterable[Edit]) -> list[Draft]:
    drafts: list[Draft] = []
    for family in by_key(edits, lambda edit: edit.family):
        variants = by_key(family, lambda edit: edit.text)
        if len(variants) > _MOST_VARIANTS:
            # Scales differ everywhere, so set fractions aside before looking for exceptions.
            variants = by_key(family, lambda edit: _FRACTION.sub("", edit.text))
        if len(variants) > _MOST_VARIANTS:
            exceptions = [variant for variant in variants if len(variant) == 1]
            exceptions = exceptions if len(exceptions) <= _MOST_EXCEPTIONS else []
            rest = [edit for variant in variants if variant not in exceptions for edit in variant]
            variants = [*exceptions, rest]
        drafts += map(_draft, variants)
    return drafts


def where(layers: Sequence[Layer], blocks: Sequence[Layer], names: Sequence[str]) -> str:
    """The words that end a summary."""
    if not all(blocks):
        return f", at {_few(names)}" if any(names) else ""
    distinct = list(dict.fromkeys(blocks))
    listed = layer_list(distinct, 4) if len(distinct) > 1 else layer_name(common_layer(layers))
    return f", in {as_layer(listed)}"


def as_layer(name: str) -> str:
    """Some exporters' names keep only the number of a layer."""
    return f"layer {name}" if name[:1].isdigit() else name


def layer_list(layers: Sequence[Layer], most: int) -> str:
    """What all share is said once: `encoder.layer.0, layer.2`."""
    shared = min(len(common_layer(layers)), min(map(len, layers)) - 1)
    return some([layer_name(layers[0]), *(layer_name(x[shared:]) for x in layers[1:])], most)


def _few(names: Sequence[str]) -> str:
    listed = some(dict.fromkeys(names))
    return listed if len(listed) <= _LONGEST_LIST else some(dict.fromkeys(names), 1)


def _draft(edits: list[Edit]) -> Draft:
    first, changes = edits[0], [change for edit in edits for change in edit.changes]
    layers, blocks = [edit.layer for edit in edits], [edit.block for edit in edits]
    spread = len(set(blocks)) if all(blocks) else len(edits)
    ending, details = where(layers, blocks, [edit.name for edit in edits]), first.details
    if len(edits) == 1:
        summary = first.lone_text or first.text + ending
    elif all(edit.text == first.text for edit in edits):
        summary = first.counted.format(f"{len(edits):,}") + first.text + ending
        details = []
    else:
        summary = f"{first.family} in {plural(len(edits), 'place')}{ending}"
        details = [edit.text + where([edit.layer], [edit.block], [edit.name]) for edit in edits]
    rank = first.rank or (Rank.LONE if spread == 1 else Rank.REPEATED)
    if changes[0].kind == "interface":
        rank = Rank.ALARM if changes[0].subject == "fault" else Rank.INTERFACE
    draft = Draft(summary, changes, rank, spread, common_layer(layers), details)
    draft.place, draft.is_plain = first.place, first.is_plain
    return draft
