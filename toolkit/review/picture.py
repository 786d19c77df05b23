"""The part of a picture that shows what changed."""

from nnefkit.draw.formats import Arrow, Box, Picture, Style, first_few, fits_mermaid, merged
from nnefkit.draw.select import Drawing, box_key
from nnefkit.outline.tensors import Inferred
from nnefkit.review.changes import Change
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.match.cost import NONE

MOST_CHANGED_BOXES = 12
BOXES_PER_CHANGE = 3


def changed_neighbourhood(comparison: Comparison, old: Inferred, new: Inferred) -> Picture:
    """The first changed steps with their neighbours. What is gone has dashed arrows."""
    before, after = Drawing(old), Drawing(new)
    for most_changed in (MOST_CHANGED_BOXES, 4, 1):
        if fits_mermaid(picture := _neighbourhood(comparison, before, after, most_changed)):
            break
    return picture


def _neighbourhood(comparison: Comparison, before: Drawing, after: Drawing, most: int) -> Picture:
    forward = comparison.forward

    def old_key(a: int) -> str:
        return f"o{a}" if forward[a] == NONE else box_key(forward[a])

    marks = _marks(comparison, after)
    removed = [a for a in before.drawn() if forward[a] == NONE]
    left_out = max(len(marks) + len(removed) - most, 0)
    removed = removed[: max(most // 2, most - len(marks))]
    changed = list(marks)[: most - len(removed)]
    kept = [comparison.backward[b] for b in changed if comparison.backward[b] != NONE]
    near = [other for b in changed for other in after.neighbours(b)]
    near += [forward[other] for a in removed for other in before.neighbours(a)]
    near += [forward[ref.step] for a in kept for ref in before.steps[a].refs]
    shown = [b for b in dict.fromkeys(changed + near) if b != NONE and b not in after.folded]
    shown = sorted(shown[: BOXES_PER_CHANGE * most])

    picture = Picture()
    for b in shown:
        box = after.box(b)
        if b in marks:
            style: Style = "added" if comparison.backward[b] == NONE else "changed"
            lines = box.lines if style == "added" else box.lines[:2] + first_few(marks[b])
            box = Box(lines, style, box.is_round)
        picture.boxes[box_key(b)] = (
            box if b in marks else Box(box.lines[:2], box.style, box.is_round)
        )
    for a in removed:
        picture.boxes[old_key(a)] = Box(before.box(a).lines, "removed", before.box(a).is_round)
    arrows = [arrow for b in shown for arrow in after.arrows(b, box_key)]
    present = {(arrow.source, arrow.target) for arrow in arrows}
    for a in removed + [a for b in shown if (a := comparison.backward[b]) != NONE]:
        ends = [(arrow.source, arrow.target) for arrow in before.arrows(a, old_key)]
        arrows += [Arrow(*pair, is_gone=True) for pair in ends if pair not in present]
    picture.arrows = merged(a for a in arrows if a.source in picture.boxes)
    if left_out:
        picture.boxes["rest"] = Box([f"{left_out:,} more changed"], "more")
    return picture


def _marks(comparison: Comparison, drawing: Drawing) -> dict[int, list[str]]:
    """What to write on each changed box. Where the graph itself changed, retraining is left out."""
    own = [
        (b, change)
        for b, changes in sorted(comparison.at.items())
        for change in changes
        if change.kind not in ("added", "removed") or comparison.backward[b] == NONE
    ]
    edits = [(b, change) for b, change in own if change.kind != "weights" or change.arguments]
    is_retrained = len(own) > MOST_CHANGED_BOXES and (edits or NONE in comparison.forward)
    marks: dict[int, list[str]] = {}
    for b, change in edits if is_retrained else own:
        host = drawing.hosts[b]
        marks.setdefault(host, []).extend(_remarks(change, is_folded=host != b))
    return marks


def _remarks(change: Change, is_folded: bool) -> list[str]:
    if is_folded or not change.arguments or change.kind == "quantization":
        return [f"{change.kind} {change.new or ''}"]
    return [f"{x.name} {x.old or 'none'} → {x.new or 'none'}" for x in change.arguments]
