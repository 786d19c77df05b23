"""The changes of one graph that are in no group yet, with what passes ask about their steps."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from attrs import define

from nnefkit.layers import Layer, block_of, common_layer, is_region
from nnefkit.nnef.dims import known_volume
from nnefkit.nnef.facts import DType, Fact
from nnefkit.nnef.values import Tensor, Value, plain
from nnefkit.outline.statements import ASSIGNMENT
from nnefkit.outline.steps import Body, Ref
from nnefkit.outline.tensors import Inferred
from nnefkit.review.changes import Change, Place
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.groups.drafts import Edit
from nnefkit.review.match.cost import NONE

_MOST_INTEGERS = 8


@define(eq=False, slots=False)
class Side:
    """The old graph or the new one. `own` has the changes made to each step itself."""

    body: Body
    partners: list[int]
    inferred: Inferred | None
    own: dict[int, list[Change]]
    outer: Layer

    @cached_property
    def is_static(self) -> list[bool]:
        """Whether a step is a constant, or only works out a shape."""
        found = list(self.body.is_constant)
        for index, step in enumerate(self.body.steps if self.inferred else ()):
            if not found[index] and step.role == "call":
                tensor = self.tensor(Ref(index))
                found[index] = tensor is not None and tensor.fact.constant
        return found

    @cached_property
    def root(self) -> Layer:
        return common_layer(filter(None, self.body.layers))

    def layer(self, index: int) -> Layer:
        layer = self.body.layers[index]
        return self.outer + (() if is_region(layer) else layer)

    def block(self, index: int) -> Layer:
        layer = self.body.layers[index]
        return self.outer + (() if is_region(layer) else block_of(layer, self.root))

    def tensor(self, ref: Ref) -> Tensor | None:
        return self.inferred.tensor(ref) if self.inferred else None

    def sources(self, index: int) -> list[int]:
        """The steps that a step reads, but for the static ones."""
        return [r.step for r in self.body.steps[index].refs if not self.is_static[r.step]]

    def statics(self, refs: Iterable[Ref], seen: set[int]) -> list[int]:
        """The static steps behind some operands, except those `seen`, to which it adds them."""
        found, pending = [], [ref.step for ref in refs]
        while pending:
            index = pending.pop()
            if self.is_static[index] and index not in seen:
                seen.add(index)
                found.append(index)
                pending += [ref.step for ref in self.body.steps[index].refs]
        return found

    def value(self, ref: Ref) -> Value:
        """A constant that is one number, or a few integers; None for any other tensor."""
        step, tensor = self.body.steps[ref.step], self.tensor(ref)
        weight = step.stored.weight if step.stored and not step.entries else None
        if weight and _is_setting(weight.dtype, step.item_count):
            return plain(Tensor("", Fact(weight.dtype, weight.shape, value=weight.read())))
        if tensor and _is_setting(tensor.fact.dtype, known_volume(tensor.fact.shape) or 0):
            return None if (value := plain(tensor)) is tensor else value
        return None

    def use(self, index: int) -> tuple[int, str]:
        """The first step that computes with a constant, and the name of that argument."""
        name = "value"
        while self.is_static[index] and self.body.readers[index]:
            reader = self.body.readers[index][0]
            arguments = self.body.steps[reader].arguments.values()
            name = next(x.name for x in arguments if any(ref.step == index for ref in x.refs))
            index = reader
        return index, name

    def parameters(self, steps: Iterable[int]) -> int:
        """The items of the variables among some steps, once for each file, but for scalars."""
        variables = (self.body.steps[index] for index in steps)
        sizes = {step.stored.path: step.item_count for step in variables if step.stored}
        return sum(size for size in sizes.values() if size > 1)

    def is_alias(self, index: int) -> bool:
        step = self.body.steps[index]
        return step.op == ASSIGNMENT and not self.is_static[index]


class Pending:
    """The ungrouped changes of two graphs, or of two submodels, with the steps of each."""

    def __init__(self, comparison: Comparison, inferred: tuple[Inferred, Inferred] | None) -> None:
        self.comparison = comparison
        self.left = {c: site for c, site in comparison.sites.items() if c.kind != "renamed"}
        own: tuple[dict[int, list[Change]], ...] = defaultdict(list), defaultdict(list)
        for change, site in self.left.items():
            for changes, index in zip(own, site, strict=True):
                changes[index].append(change)
        submodel = next(iter(self.left)).submodel
        outer = (submodel,) if submodel else ()
        before, after = inferred or (None, None)
        self.old = Side(comparison.old, comparison.forward, before, own[0], outer)
        self.new = Side(comparison.new, comparison.backward, after, own[1], outer)
        self.sides = self.old, self.new

    def at(self, side: Side, index: int, *kinds: str) -> list[Change]:
        """A step's own changes of some kinds that are still left."""
        return [c for c in side.own.get(index, ()) if c in self.left and c.kind in kinds]

    def unpaired(self, side: Side) -> list[int]:
        """The steps that are added, or removed, and in no group."""
        kind = "removed" if side is self.old else "added"
        return sorted(site[side is self.new] for c, site in self.left.items() if c.kind == kind)

    def take(self, changes: Iterable[Change]) -> list[Change]:
        return [change for change in changes if self.left.pop(change, None)]

    def take_steps(self, side: Side, steps: Iterable[int], *kinds: str) -> list[Change]:
        """Without `kinds`, their being added or removed."""
        kinds = kinds or ("added", "removed")
        return self.take([change for index in steps for change in self.at(side, index, *kinds)])

    def edit(self, family: str, text: str, changes: list[Change]) -> Edit:
        """An edit at the step of its first change."""
        a, b = self.comparison.sites[changes[0]]
        return self.edit_at(*((self.old, a) if b == NONE else (self.new, b)), family, text, changes)

    def edit_at(
        self, side: Side, index: int, family: str, text: str, changes: list[Change]
    ) -> Edit:
        step = side.body.steps[index]
        edit = Edit(family, text, changes, side.layer(index), side.block(index), step.name)
        edit.place = Place.of(side.body.span(step))
        return edit


def _is_setting(dtype: DType, items: int) -> bool:
    return items <= (1 if dtype.kind == "f" else _MOST_INTEGERS)
