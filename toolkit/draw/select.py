"""Chooses what a picture shows: a model, a part of it, or the surroundings of its changes."""

from collections.abc import Callable, Iterable

from nnefkit.draw.formats import Arrow, Box, Picture, Style
from nnefkit.grammar.suggestions import misspelt
from nnefkit.model import Model
from nnefkit.nnef.dims import show
from nnefkit.nnef.facts import FLOAT32
from nnefkit.outline.model import Outline
from nnefkit.outline.steps import Ref
from nnefkit.outline.tensors import Inferred
from nnefkit.review.changes import Change
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.match.cost import NONE

MOST_CHANGED_BOXES = 12
MOST_BOXES = 36
MOST_DETAILS = 6


class _Drawing:
    """A graph's steps as boxes. Constants, weights among them, fold into their readers."""

    def __init__(self, side: Inferred) -> None:
        self.side, self.body, self.steps = side, side.body, side.body.steps
        self.folded: set[int] = set()
        for index, step in enumerate(self.steps):
            is_constant = step.role != "input" and self.folded.issuperset(r.step for r in step.refs)
            if is_constant and step.role != "output" and self.body.readers[index]:
                self.folded.add(index)
        self.hosts = list(range(len(self.steps)))
        """Each step itself, or the one whose box it folds into."""
        for index in sorted(self.folded, reverse=True):
            self.hosts[index] = self.hosts[self.body.readers[index][0]]

    def drawn(self) -> list[int]:
        return [index for index in range(len(self.steps)) if index not in self.folded]

    def neighbours(self, index: int) -> list[int]:
        sources = [ref.step for ref in self.steps[index].refs if ref.step not in self.folded]
        return sources + self.body.readers[index]

    def box(self, index: int) -> Box:
        step = self.steps[index]
        if step.role in ("input", "output"):
            return Box([step.name], "port", is_round=True)
        details = []
        for argument in step.arguments.values():
            if argument.refs and all(ref.step in self.folded for ref in argument.refs):
                shapes = [self.shape(ref) or self.body.name_of(ref) for ref in argument.refs]
                details.append(f"{argument.name} {', '.join(shapes)}")
            elif argument.given and not argument.refs and argument.text != argument.default:
                details.append(f"{argument.name} = {self.body.spell(argument.value)}")
        title = f"{step.op} {step.body.name}" if step.body and not step.calls_fragment else step.op
        names = ", ".join(target.name for target in step.targets)
        return Box([title, *filter(None, [names]), *_first_few(details)])

    def arrows(self, index: int, key: Callable[[int], str]) -> list[Arrow]:
        refs = [ref for ref in dict.fromkeys(self.steps[index].refs) if ref.step not in self.folded]
        return [Arrow(key(ref.step), key(index), self.shape(ref)) for ref in refs]

    def shape(self, ref: Ref) -> str:
        tensor = self.side.tensor(ref)
        if tensor is None:
            return ""
        return show(tensor.fact.shape) if tensor.fact.dtype == FLOAT32 else str(tensor.fact)


def draw(model: Model, around: Iterable[str] = (), distance: int = 2) -> Picture:
    """The whole graph, or what lies within `distance` edges of the named tensors."""
    drawing = _Drawing(Inferred(model, Outline(model.text).graph))
    named = {t.name: index for index, step in enumerate(drawing.steps) for t in step.targets}
    chosen: set[int] = set()
    for name in around:
        if name not in named:
            raise misspelt(f"the model has no tensor '{name}'", "undefined-name", name, named)
        chosen.add(drawing.hosts[named[name]])
    rim = set(chosen)
    for _ in range(min(distance, len(drawing.steps))):
        rim = {other for index in rim for other in drawing.neighbours(index)} - chosen
        chosen |= rim
    picture = Picture({_new(i): drawing.box(i) for i in sorted(chosen) or drawing.drawn()})
    picture.lacks_shapes = drawing.side.is_partial
    for index in sorted(chosen) or drawing.drawn():
        picture.arrows += [a for a in drawing.arrows(index, _new) if a.source in picture.boxes]
    return picture


def changed_neighbourhood(comparison: Comparison, old: Inferred, new: Inferred) -> Picture:
    """The first changed steps with their neighbours. What is gone has dashed arrows."""
    before, after, forward = _Drawing(old), _Drawing(new), comparison.forward

    def old_key(a: int) -> str:
        return f"o{a}" if forward[a] == NONE else _new(forward[a])

    marks = _marks(comparison, after)
    removed = [a for a in before.drawn() if forward[a] == NONE]
    left_out = max(len(marks) + len(removed) - MOST_CHANGED_BOXES, 0)
    removed = removed[: max(MOST_CHANGED_BOXES // 2, MOST_CHANGED_BOXES - len(marks))]
    changed = list(marks)[: MOST_CHANGED_BOXES - len(removed)]
    kept = [comparison.backward[b] for b in changed if comparison.backward[b] != NONE]
    near = [other for b in changed for other in after.neighbours(b)]
    near += [forward[other] for a in removed for other in before.neighbours(a)]
    near += [forward[ref.step] for a in kept for ref in before.steps[a].refs]
    shown = [b for b in dict.fromkeys(changed + near) if b != NONE and b not in after.folded]
    shown = sorted(shown[:MOST_BOXES])

    picture = Picture()
    for b in shown:
        box = after.box(b)
        if b in marks:
            style: Style = "added" if comparison.backward[b] == NONE else "changed"
            lines = box.lines if style == "added" else box.lines[:2] + _first_few(marks[b])
            box = Box(lines, style, box.is_round)
        picture.boxes[_new(b)] = box if b in marks else Box(box.lines[:2], box.style, box.is_round)
    for a in removed:
        picture.boxes[old_key(a)] = Box(before.box(a).lines, "removed", before.box(a).is_round)
    arrows = [arrow for b in shown for arrow in after.arrows(b, _new)]
    present = {(arrow.source, arrow.target) for arrow in arrows}
    for a in removed + [a for b in shown if (a := comparison.backward[b]) != NONE]:
        ends = [(arrow.source, arrow.target) for arrow in before.arrows(a, old_key)]
        arrows += [Arrow(*pair, is_gone=True) for pair in ends if pair not in present]
    picture.arrows = [a for a in arrows if a.source in picture.boxes]
    if left_out:
        picture.boxes["rest"] = Box([f"{left_out:,} more changed"], "more")
    return picture


def _marks(comparison: Comparison, drawing: _Drawing) -> dict[int, list[str]]:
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


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_DETAILS
    return lines if more <= 1 else [*lines[:MOST_DETAILS], f"and {more:,} more"]


def _new(index: int) -> str:
    return f"n{index}"
