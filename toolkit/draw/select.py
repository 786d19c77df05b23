"""Chooses what a picture shows: which statements have a box, and what each box says."""

from collections.abc import Callable, Iterable
from functools import cached_property

from nnefkit.costs.counts import MultiplyAdds, tensor_files_of
from nnefkit.draw.calls import Insides, edge_label
from nnefkit.draw.folding import fitted, folded
from nnefkit.draw.formats import Arrow, Box, Picture, first_few, fits_mermaid
from nnefkit.draw.tree import Edge, Item, nest
from nnefkit.grammar.suggestions import misspelt
from nnefkit.layers import Layer, common_layer
from nnefkit.model import Model
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import plain
from nnefkit.outline.model import Outline
from nnefkit.outline.steps import Argument, Ref, call_of, spell
from nnefkit.outline.tensors import Inferred

_MOST_VALUES = 8


class Drawing:
    """A graph's steps as boxes. Weights, constants and arithmetic on shapes fold into readers."""

    def __init__(self, side: Inferred) -> None:
        self.side, self.body, self.steps = side, side.body, side.body.steps
        self.folded = {
            index
            for index, readers in enumerate(self.body.readers)
            if readers and (self.body.is_constant[index] or self._is_known(index))
        }
        self.hosts = list(range(len(self.steps)))
        """Each step itself, or the one whose box it folds into."""
        for index in sorted(self.folded, reverse=True):
            self.hosts[index] = self.hosts[self.body.readers[index][0]]

    @staticmethod
    def of(model: Model) -> "Drawing":
        return Drawing(Inferred(model, Outline(model.text).graph))

    @cached_property
    def layers(self) -> list[Layer]:
        """What depends on shapes alone, such as a range of positions, joins its readers' layer."""
        layers, has_data = list(self.body.layers), list[bool]()
        for index, step in enumerate(self.steps):
            has_data.append(
                step.role == "input" or any(has_data[r.step] for r in self.reads(index))
            )
        for index in reversed(self.drawn()):
            if not has_data[index]:
                readers = [self.hosts[reader] for reader in self.body.readers[index]]
                inner = common_layer(layers[reader] for reader in readers)
                if inner[: len(layers[index])] == layers[index]:
                    layers[index] = inner
        return layers

    def drawn(self) -> list[int]:
        return [index for index in range(len(self.steps)) if index not in self.folded]

    def around(self, names: Iterable[str], distance: int) -> list[int]:
        """The steps within `distance` edges of the named tensors; all of them, if none is named."""
        named = {t.name: index for index, step in enumerate(self.steps) for t in step.targets}
        chosen: set[int] = set()
        for name in names:
            if name not in named:
                raise misspelt(f"the model has no tensor '{name}'", "undefined-name", name, named)
            chosen.add(self.hosts[named[name]])
        rim = set(chosen)
        for _ in range(min(distance, len(self.steps))):
            rim = {other for index in rim for other in self.neighbours(index)} - chosen
            chosen |= rim
        return sorted(chosen) or self.drawn()

    def neighbours(self, index: int) -> list[int]:
        others = [ref.step for ref in self.steps[index].refs] + self.body.readers[index]
        return [other for other in others if other not in self.folded]

    def box(self, index: int) -> Box:
        step = self.steps[index]
        if step.role in ("input", "output"):
            return Box([step.name], "port", is_round=True)
        names = ", ".join(target.name for target in step.targets)
        return Box([self._title(index), *filter(None, [names]), *first_few(self._details(index))])

    def arrows(self, index: int, key: Callable[[int], str]) -> list[Arrow]:
        return [Arrow(key(ref.step), key(index), self.shape(ref)) for ref in self.reads(index)]

    def shape(self, ref: Ref) -> str:
        tensor = self.side.tensor(ref)
        return edge_label(tensor.fact) if tensor else ""

    def items(self, indices: Iterable[int], open_calls: bool = False) -> dict[int, Item]:
        """Some drawn steps, with the edges between them."""
        items = {index: self._item(index) for index in indices}
        insides = {
            index: Insides(self._nodes[index] if open_calls and self.steps[index].body else ())
            for index in items
        }
        for index, item in items.items():
            item.children = insides[index].items
            for ref in self.reads(index):
                if ref.step in items:
                    tensor, source, targets = self.side.tensor(ref), items[ref.step], [item]
                    if tensor:
                        source = insides[ref.step].producers.get(tensor, source)
                        targets = insides[index].readers.get(tensor, targets)
                    for target in targets:
                        target.reads.append(Edge(source, self.body.name_of(ref), self.shape(ref)))
        self._add_costs(items)
        return items

    def results(self, index: int) -> list[tuple[str, str]]:
        """The name and the type of each result that is known."""
        step = self.steps[index]
        refs = [Ref(index, result) for result in range(len(step.targets) or 1)]
        found = [
            (ref, self.side.tensor(ref)) for ref in (step.refs if step.role == "output" else refs)
        ]
        return [(self.body.name_of(ref), str(tensor.fact)) for ref, tensor in found if tensor]

    def _item(self, index: int) -> Item:
        step = self.steps[index]
        if step.role == "input" or step.role == "output":
            item = Item(step.role, step.name, step.name)
        else:
            names = ", ".join(target.name for target in step.targets)
            item = Item("operation", self._title(index), names, self._details(index), operations=1)
            item.layer = self.layers[index]
        item.span, item.results = self.body.span(step), self.results(index)
        return item

    def _add_costs(self, items: dict[int, Item]) -> None:
        """A weight counts for the first operation that reads it."""
        seen, counter = set[str](), MultiplyAdds(self.side.elaboration.graph.library)
        for index, nodes in enumerate(self._nodes):
            if item := items.get(self.hosts[index]):
                files = tensor_files_of(nodes)
                item.parameters += sum(files[path][0] for path in files if path not in seen)
                item.multiply_adds += counter.total(nodes)
                seen.update(files)

    @cached_property
    def _nodes(self) -> list[list[Node]]:
        """The nodes of the flat graph that each step came to."""
        by_place: dict[tuple[int, int], list[Node]] = {}
        for node in self.side.elaboration.graph.nodes:
            if span := node.origin.chain()[-1].span:
                by_place.setdefault((span.start, span.end), []).append(node)
        return [by_place.pop(call_of(step), []) for step in self.steps]

    def reads(self, index: int) -> list[Ref]:
        return [ref for ref in dict.fromkeys(self.steps[index].refs) if ref.step not in self.folded]

    def _is_known(self, index: int) -> bool:
        tensors = self.side.results(index) or [self.side.tensor(Ref(index))]
        return all(tensor and tensor.fact.value is not None for tensor in tensors)

    def _title(self, index: int) -> str:
        step = self.steps[index]
        return f"{step.op} {step.body.name}" if step.body and not step.calls_fragment else step.op

    def _details(self, index: int) -> list[str]:
        details = []
        for argument in self.steps[index].arguments.values():
            if argument.refs and all(ref.step in self.folded for ref in argument.refs):
                details.append(self._constant(argument))
            elif argument.given and not argument.refs and argument.text != argument.default:
                details.append(f"{argument.name} = {self.body.spell(argument.value)}")
        return details

    def _constant(self, argument: Argument) -> str:
        """Scalars and computed extents by their values, and weights by their shapes."""
        values = {}
        for ref in argument.refs:
            tensor = self.side.tensor(ref)
            if not tensor or tensor.fact.value is None or tensor.fact.quantization:
                continue
            if not tensor.fact.shape or tensor.fact.tdim and tensor.fact.value.size <= _MOST_VALUES:
                values[ref] = self.body.spell(plain(tensor))
        if all(ref in values for ref in argument.refs):
            return f"{argument.name} = {spell(argument.value, values.__getitem__)}"
        shapes = [self.shape(ref) or self.body.name_of(ref) for ref in argument.refs]
        return f"{argument.name} {', '.join(shapes)}"


def draw(
    model: Model,
    around: Iterable[str] = (),
    distance: int = 2,
    depth: int | None = None,
    fits: Callable[[Picture], bool] | None = fits_mermaid,
) -> Picture:
    """The whole graph, or what lies within `distance` edges of the named tensors.

    `depth` levels of layers and calls are open. Without it no call is, and all layers are, or as
    many levels as the picture `fits` with.
    """
    drawing = Drawing.of(model)
    chosen = drawing.around(around, distance)
    items = list(drawing.items(chosen, open_calls=depth is not None).values())
    picture = fitted(items, fits) if fits and depth is None else folded(nest(items), depth)
    picture.lacks_shapes = drawing.side.is_partial
    return picture


def box_key(index: int) -> str:
    return f"n{index}"
