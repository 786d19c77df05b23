"""Chooses what a picture shows: a model, or a part of it."""

from collections.abc import Callable, Iterable

from nnefkit.draw.formats import Arrow, Box, Picture
from nnefkit.grammar.suggestions import misspelt
from nnefkit.model import Model
from nnefkit.nnef.dims import show
from nnefkit.nnef.facts import FLOAT32
from nnefkit.outline.model import Outline
from nnefkit.outline.steps import Ref
from nnefkit.outline.tensors import Inferred

MOST_DETAILS = 6


class Drawing:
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
        return Box([title, *filter(None, [names]), *first_few(details)])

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
    drawing = Drawing(Inferred(model, Outline(model.text).graph))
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
    picture = Picture({box_key(i): drawing.box(i) for i in sorted(chosen) or drawing.drawn()})
    picture.lacks_shapes = drawing.side.is_partial
    for index in sorted(chosen) or drawing.drawn():
        picture.arrows += [a for a in drawing.arrows(index, box_key) if a.source in picture.boxes]
    return picture


def first_few(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_DETAILS
    return lines if more <= 1 else [*lines[:MOST_DETAILS], f"and {more:,} more"]


def box_key(index: int) -> str:
    return f"n{index}"
