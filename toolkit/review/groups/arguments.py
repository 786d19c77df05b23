"""Edits of arguments, with their values, whether those stand in the text or in a tensor."""

import re

from nnefkit.nnef.values import Value, leaves
from nnefkit.outline.statements import ASSIGNMENT
from nnefkit.outline.steps import Argument, Ref, Step, spell
from nnefkit.review.changes import Change, Difference
from nnefkit.review.groups.drafts import Draft, Edit, Rank
from nnefkit.review.groups.pending import Pending, Side
from nnefkit.review.match.cost import NONE
from nnefkit.review.wording import arrows, plural, some

_TOKEN = re.compile(r"[^\[\](),]+")
_LONG_FRACTION = re.compile(r"\d+\.\d{8,}(e[-+]\d+)?")
_MOST_SETTINGS = 3
# Strides and axes are small, so small numbers may equal a changed extent by chance.
_LEAST_TELLING_EXTENT = 5


def with_constants(pending: Pending) -> list[Edit]:
    """Arguments that read other small constants than they did: `epsilon = e` -> `0.001`."""
    old, new = pending.sides
    readers = {r for b in pending.unpaired(new) if new.is_static[b] for r in new.body.readers[b]}
    readers.update(b for change, (_, b) in pending.left.items() if change.kind == "rewired")
    for a in pending.unpaired(old):
        readers.update(old.partners[r] for r in old.body.readers[a] if old.is_static[a])
    edits, seen = [], (set[int](), set[int]())
    for b in sorted(readers - {NONE}):
        a = new.partners[b]
        if a == NONE or pending.at(new, b, "replaced", "interface"):
            continue
        mine, theirs = old.body.steps[a], new.body.steps[b]
        differences, changes, shared = [], [], []
        for key in mine.arguments | theirs.arguments:
            pair = mine.arguments.get(key), theirs.arguments.get(key)
            given = [(side, x) for side, x in zip(pending.sides, pair, strict=True) if x]
            olds, news = ([ref.step for ref in x.refs] if x else [] for x in pair)
            if [old.partners[index] for index in olds] == news:
                continue
            before, after = (_spelt(side, x) for side, x in zip(pending.sides, pair, strict=True))
            if before is not None and after is not None:
                differences.append(Difference(given[-1][1].name, before, after))
                for side, x in given:
                    changes += pending.take_steps(side, side.statics(x.refs, seen[side is new]))
                    unpaired = (ref.step for ref in x.refs if side.partners[ref.step] == NONE)
                    shared += [side.own[index][0] for index in unpaired]
        if not differences:
            continue
        own = pending.take_steps(new, [b], "attribute", "rewired")
        names = {difference.name for difference in differences}
        differences += [d for change in own for d in change.arguments if d.name not in names]
        # A constant that many statements read is one change, which the first of them has taken.
        edits.append(_edit(pending, b, differences, own + changes or shared))
        edits[-1].is_plain = False
    return edits


def plain(pending: Pending) -> list[Edit]:
    """Attributes as the text has them."""
    edits = []
    for change, (_, b) in list(pending.left.items()):
        if change.kind != "attribute":
            continue
        if _holds_weights(pending.new.body.steps[b]):
            text = "new values in a constant in the text"
            edits.append(pending.edit(text, text, pending.take([change])))
            edits[-1].rank = Rank.WEIGHTS
        else:
            edits.append(_edit(pending, b, change.arguments, pending.take([change])))
    return edits


def scalars(pending: Pending) -> list[Edit]:
    """Variables that hold a single number, or a few integers, are settings more than weights."""
    (old, new), edits = pending.sides, []
    for change, (a, b) in list(pending.left.items()):
        if change.kind != "weights" or change.arguments or not change.values:
            continue
        before, after = old.value(Ref(a)), new.value(Ref(b))
        if before is None or after is None:
            continue
        reader, name = new.use(b)
        difference = Difference(name, *_rounded(_items(before), _items(after)))
        edit = _edit(pending, reader, [difference], pending.take([change]))
        edit.is_plain, edit.place = False, change.new_place
        if len(new.body.readers[b]) > 1:
            edit.layer, edit.block, edit.name = new.layer(b), new.block(b), str(change.new)
            edit.text += f" for {plural(len(new.body.readers[b]), 'reader')}"
        if change.values.new_nan or change.values.new_infinite:
            edit.family, edit.rank = "scalars became NaN or infinite", Rank.ALARM
        edits.append(edit)
    return edits


def without_consequences(edits: list[Edit], drafts: list[Draft]) -> list[Edit]:
    """Set aside the arguments that only follow a new width, or a new shape of an input."""
    of_weights = {pair for draft in drafts for pair in draft.extents}
    of_inputs = {
        pair
        for edit in edits
        if edit.changes[0].subject == "input"
        for argument in edit.changes[0].arguments
        for pair in _changed_items(argument) or ()
    }
    causes = {pair for pair in of_weights | of_inputs if not all(map(_is_small, pair))}
    rest, following, followed = [], list[Edit](), dict[tuple[str, str], None]()
    for edit in edits:
        pairs = [_changed_items(difference) for difference in edit.differences]
        if pairs and all(found and causes.issuperset(found) for found in pairs):
            following.append(edit)
            followed |= {pair: None for found in pairs for pair in found or ()}
        else:
            rest.append(edit)
    if len(following) < 2:
        return edits
    extents = some(f"{before} -> {after}" for before, after in followed)
    operations = some(dict.fromkeys(edit.text.partition(" ")[0] for edit in following))
    summary = f"{extents} also in the arguments of {plural(len(following), 'statement')}"
    changes = [change for edit in following for change in edit.changes]
    drafts.append(Draft(f"{summary}: {operations}", changes, Rank.ROUTINE, len(following)))
    return rest


def _edit(pending: Pending, b: int, differences: list[Difference], changes: list[Change]) -> Edit:
    step = pending.new.body.steps[b]
    op = "constant" if step.op == ASSIGNMENT else step.op
    changed = [difference for difference in differences if difference.old != difference.new]
    names = ", ".join(difference.name for difference in changed or differences)
    text = f"{op} {arrows(changed)}" if changed else f"{op} {names} spelt another way"
    edit = pending.edit_at(
        pending.new, b, f"changed {op} {names}" if changed else text, text, changes
    )
    edit.differences, edit.rank = changed, None if changed else Rank.ROUTINE
    return edit


def _holds_weights(step: Step) -> bool:
    """Exporters write small weights out, and their retraining is no mistake."""
    items = leaves(argument.value for argument in step.arguments.values())
    return not step.refs and sum(type(item) is float for item in items) > _MOST_SETTINGS


def _spelt(side: Side, argument: Argument | None) -> str | None:
    """An argument with values in place of names; None if it reads more than small constants."""
    if argument is None:
        return "(none)"
    values = {ref: side.value(ref) if side.is_static[ref.step] else None for ref in argument.refs}
    if None in values.values():
        return None
    return spell(argument.value, lambda ref: _items(values[ref]))


def _items(value: Value) -> str:
    """A single item goes without the brackets of its shape."""
    items = list(leaves([value]))
    return spell(items[0] if len(items) == 1 else value, str)


def _rounded(old: str, new: str) -> tuple[str, str]:
    """To the digits of a float32, if those tell the two apart."""
    before, after = (
        _LONG_FRACTION.sub(lambda x: f"{float(x[0]):.7g}", text) for text in (old, new)
    )
    return (before, after) if before != after else (old, new)


def _changed_items(difference: Difference) -> list[tuple[str, str]] | None:
    """The items in which two arrays of one length differ."""
    old, new = (
        [item.strip() for item in _TOKEN.findall(text or "")]
        for text in (difference.old, difference.new)
    )
    if len(old) != len(new):
        return None
    return [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]]


def _is_small(item: str) -> bool:
    return len(item) == 1 and item.isdigit() and int(item) < _LEAST_TELLING_EXTENT
