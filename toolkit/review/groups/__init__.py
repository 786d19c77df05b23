"""Says what a person did: gathers changes into groups, and puts the gravest first.

Each pass takes the changes that it can account for, and leaves the rest to the next.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from nnefkit.layers import layer_name, layer_of_label
from nnefkit.outline.tensors import Inferred
from nnefkit.review.changes import Change, Group
from nnefkit.review.compare_models import Models
from nnefkit.review.groups import arguments, folded_norms, regions, weights, whole_layers
from nnefkit.review.groups.drafts import Draft, Edit, Rank, fold_repeats
from nnefkit.review.groups.pending import Pending
from nnefkit.review.wording import arrow, arrows, measured, some


def find_groups(
    changes: Sequence[Change], models: Models, sides: tuple[Inferred, Inferred]
) -> list[Group]:
    edited = [
        Pending(comparison, sides if comparison is models.graphs else None)
        for comparison in models.comparisons.values()
        if comparison.new.kind in ("graph", "submodel")
        if any(change.kind != "renamed" for change in comparison.changes)
    ]
    drafts: list[Draft] = []
    edits: list[Edit] = []
    stored: list[weights.StoredChange] = []
    for pending in edited:
        drafts += whole_layers.find(pending)
        edits += folded_norms.find(pending)
        edits += arguments.with_constants(pending)
        rewritten, replaced = regions.find(pending)
        drafts += rewritten
        edits += replaced + arguments.plain(pending) + arguments.scalars(pending)
        stored += weights.take_changes(pending)
        edits += [pending.edit(*_described(c), [c]) for c in pending.take(list(pending.left))]
    inside = {change for pending in edited for change in pending.comparison.changes}
    for change in changes:
        if change in inside or change.kind == "renamed":
            continue
        if change.values and not change.arguments:  # a file that a computed label may name
            label = str(change.new).removesuffix(".dat")
            stored.append(weights.StoredChange(change, label, layer_of_label(label)))
        else:
            edits.append(_outside_graphs(change))
    drafts += weights.groups(stored, edited)
    edits = arguments.without_consequences(edits, drafts)
    drafts += fold_repeats(edits)
    indices = {change: index for index, change in enumerate(changes)}
    drafts.sort(key=lambda d: (d.rank, d.spread, min(map(indices.__getitem__, d.changes))))
    return [_finished(draft, indices) for draft in drafts]


def _finished(draft: Draft, indices: dict[Change, int]) -> Group:
    changes = sorted(set(draft.changes), key=indices.__getitem__)
    places = [c.new_place for c in changes if c.kind != "added"] + [c.new_place for c in changes]
    place = draft.place or next(filter(None, places), changes[0].old_place)
    return Group(
        draft.summary,
        [indices[change] for change in changes],
        draft.details,
        draft.table,
        place if draft.spread == 1 else None,
        layer_name(draft.layer),
        draft.is_plain and len(changes) == 1,
        draft.rank in (Rank.ALARM, Rank.INTERFACE),
    )


def _described(change: Change) -> tuple[str, str]:
    """The family and the words of a change that no pass has more to say about."""
    names = ", ".join(argument.name for argument in change.arguments)
    if change.kind == "quantization":
        (entry,) = change.arguments
        what = "added" if entry.old is None else "removed" if entry.new is None else "changed"
        return f"{what} entry of graph.quant", f"graph.quant {arrow(entry)}"
    if change.kind == "interface" and change.subject not in ("input", "output"):
        return change.subject, arrows(change.arguments)
    if not change.arguments and not (change.old and change.new):
        text = f"{'added' if change.new else 'removed'} {change.subject}"
        return text, text
    verb = "rewired " if change.kind == "rewired" else ""
    words = [arrows(change.arguments), measured(change.values) if change.values else ""]
    text = f"{verb}{change.subject} {', '.join(filter(None, words))}".strip()
    return f"{verb or 'changed '}{change.subject} {names}".strip(), text


def _outside_graphs(change: Change) -> Edit:
    family, text = _described(change)
    name, details = change.new or change.old or "", []
    if change.changes:
        details = list(_inner_lines(change))
        family, text, name = "changed fragment", f"{change.subject} {name}: {some(details, 2)}", ""
    layer = (change.submodel,) if change.submodel else ()
    return Edit(
        family, text, [change], layer, layer, name, details=details if len(details) > 2 else []
    )


def _inner_lines(fragment: Change) -> Iterator[str]:
    def words(change: Change) -> str:
        return arrow(change.arguments[0]) if change.kind == "replaced" else _described(change)[1]

    for text, count in Counter(map(words, fragment.changes)).items():
        yield text if count == 1 else f"{count:,} x {text}"
