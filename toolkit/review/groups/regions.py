"""Added, removed and replaced statements, by the connected regions that they form."""

from collections import Counter

from nnefkit.layers import common_layer, layer_name
from nnefkit.outline.statements import ASSIGNMENT
from nnefkit.review.changes import Change
from nnefkit.review.groups.drafts import Draft, Edit, Rank, where
from nnefkit.review.groups.pending import Pending, Side
from nnefkit.review.groups.whole_layers import extent
from nnefkit.review.match.cost import NONE
from nnefkit.review.wording import plural, some

Member = tuple[Side, int]
_MOST_OPERATIONS_NAMED = 4
# With more kinds of region than this, over this share of a graph, it was written anew.
_MOST_KINDS, _REWRITTEN = 6, 0.4


def find(pending: Pending) -> tuple[list[Draft], list[Edit]]:
    """One group for a graph that was written anew, or else an edit for each region."""
    found = _regions(pending)
    edits = [_edit(pending, region) for region in found]
    shares = [
        sum(s is side and not side.is_static[i] for region in found for s, i in region)
        / max(side.is_static.count(False), 1)
        for side in (pending.sides if found else ())
    ]
    if len({edit.text for edit in edits}) <= _MOST_KINDS or min(shares) < _REWRITTEN:
        return [], edits
    return [_rewritten(pending, found, edits)], []


def _regions(pending: Pending) -> list[list[Member]]:
    """Steps that touch, within one block. Constants go with their first reader, and join none."""
    old, new = pending.sides
    members = [(side, index) for side in pending.sides for index in pending.unpaired(side)]
    replaced = [site for change, site in pending.left.items() if change.kind == "replaced"]
    members += [member for a, b in replaced for member in ((old, a), (new, b))]
    links: dict[Member, list[Member]] = {member: [] for member in members}

    def link(one: Member, other: Member) -> None:
        if one in links and other in links:
            links[one].append(other)
            links[other].append(one)

    for a, b in replaced:
        link((old, a), (new, b))
    feeding: dict[tuple[int, bool], Member] = {}
    for member in members:
        side, index = member
        readers = side.body.readers[index]
        for reader in readers[:1] if side.is_static[index] else readers:
            is_near = side.is_static[index] or side.block(index) == side.block(reader)
            # Two replacements in a row are two edits.
            if is_near and NONE in (side.partners[index], side.partners[reader]):
                link(member, (side, reader))
        # What was removed in front of a step, and what was added there, are one edit.
        if readers and side.partners[index] == NONE and side.partners[readers[0]] != NONE:
            key = (side.partners[readers[0]] if side is old else readers[0]), side.is_static[index]
            if side is old:
                feeding[key] = member
            elif key in feeding:
                link(feeding.pop(key), member)
    found, seen = [], set()
    for start in members:
        if start not in seen:
            region = [start]
            seen.add(start)
            for member in region:
                fresh = [other for other in dict.fromkeys(links[member]) if other not in seen]
                region += fresh
                seen.update(fresh)
            found.append(sorted(region, key=lambda member: member[1]))
    return found


def _edit(pending: Pending, region: list[Member]) -> Edit:
    old, new = pending.sides
    olds, news = ([index for s, index in region if s is side] for side in pending.sides)
    changes = pending.take_steps(old, olds, "removed", "replaced") + pending.take_steps(new, news)
    main = [(s, i) for s, i in region if not s.is_static[i] and not s.is_alias(i)] or region
    before, after = (_operations([i for s, i in main if s is side], side) for side in (old, new))
    side, steps = (new, news) if after else (old, olds)
    text = f"{before} -> {after}"
    if not (before and after):
        text = f"added {after}" if after else f"removed {before}"
    own = [index for s, index in main if s is side]
    if all(side.is_static[index] for index in own) and side.body.readers[own[-1]]:
        reader, name = side.use(own[-1])
        text += f" as the {name} of {side.body.steps[reader].op}"
    edit = pending.edit_at(side, own[-1], text, text, changes)
    edit.layer = common_layer(map(side.layer, own))
    edit.block = min(edit.block, edit.layer, key=len)
    is_plumbing = all(s.is_static[i] and not s.parameters([i]) or s.is_alias(i) for s, i in region)
    if is_plumbing and not (before and after):
        edit.rank = Rank.ROUTINE
    elif before and after and all(s.is_static[index] for s, index in region):
        edit.rank = Rank.STORAGE
    if not (before and after) and len(steps) > 1:
        ends = dict.fromkeys(side.body.steps[index].name for index in (own[0], own[-1]))
        place = where([edit.layer], [edit.block], []).lstrip(",") or f" ({'..'.join(ends)})"
        edit.lone_text = f"{text}{place}: {extent(side, steps)}"
    return edit


def _operations(steps: list[int], side: Side) -> str:
    def name(index: int) -> str:
        op = side.body.steps[index].op
        return op if op != ASSIGNMENT else "alias" if side.is_alias(index) else "constant"

    counts = Counter(map(name, steps))
    names = [op if count == 1 else f"{count:,} {op}" for op, count in counts.items()]
    return some(names, _MOST_OPERATIONS_NAMED)


def _rewritten(pending: Pending, found: list[list[Member]], edits: list[Edit]) -> Draft:
    """Takes the edits beside the regions too: among so many, those pairs mean little."""
    changes = [change for edit in edits for change in edit.changes]
    for side in pending.sides:
        inside = {index for region in found for s, index in region if s is side}
        steps = side.body.steps
        near = inside | {r for index in inside for r in side.body.readers[index]}
        near |= {source for index in inside for source in side.sources(index)}
        near.update(side.statics([ref for index in near for ref in steps[index].refs], set()))
        beside = (
            c for i in sorted(near) for c in pending.at(side, i, "attribute", "rewired", "weights")
        )
        # A new type is news, whatever else happened.
        changes += pending.take([c for c in beside if not _is_conversion(c)])
    before, after = (
        Counter(s.op for s in side.body.steps if s.role == "call" and s.op != ASSIGNMENT)
        for side in pending.sides
    )
    details = [
        f"{word} {some((f'{count:,} {op}' for op, count in counts.most_common()), 6)}"
        for word, counts in (("fewer:", before - after), ("more:", after - before))
        if counts
    ]
    title = f" {layer_name(pending.new.outer)}" if pending.new.outer else " throughout"
    counts = f"{before.total():,} operations -> {after.total():,}"
    summary = f"rewritten{title}: {counts}, in {plural(len(found), 'place')}"
    return Draft(summary, changes, Rank.LAYERS, len(found), details=details)


def _is_conversion(change: Change) -> bool:
    names = {argument.name for argument in change.arguments}
    return "stored as" in names and "shape" not in names
