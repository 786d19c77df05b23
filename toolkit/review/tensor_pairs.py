"""Pairs the tensors of two running graphs, and tells which pairs may not mean the same.

A convolution into which a batch norm was folded is still that convolution, but its result is now
that of the norm. Comparing the two results would blame a change that is undone one step later.
"""

from collections.abc import Mapping
from math import inf

from attrs import define, evolve, frozen

from nnefkit.layers import layer_name
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.values import Tensor
from nnefkit.outline.steps import Body, Step, call_of
from nnefkit.registry.standard.sources import Copy
from nnefkit.review.changes import Place
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.match.cost import NONE
from nnefkit.review.probe import Calls, Probe

Comparisons = Mapping[tuple[Body, Body], Comparison]
# An error that shrinks this many times over on every path was undone, not merely damped.
_UNDONE = 1000
_ROUNDING = 1e-5


@frozen
class Scope:
    """Where two bodies were called: by the calls, and by the names that lead there."""

    calls: tuple[Calls, Calls] = (), ()
    paths: tuple[str, str] = "", ""
    layer: str = ""
    is_sure: bool = True


@frozen
class NestedPair:
    """Two scans, or two submodels."""

    comparison: Comparison
    nodes: tuple[Node, Node]
    scope: Scope


@define
class TensorPair:
    """A tensor of the new graph, with its partner unless its statement was added."""

    old: Tensor | None
    new: Tensor
    names: tuple[str, str]
    layer: str
    place: Place
    is_sure: bool


class TensorPairs:
    """The pairs of two graphs, in the order computed. `edited` has the changed new tensors."""

    def __init__(
        self, top: Comparison, comparisons: Comparisons, old: Probe, new: Probe, scope: Scope
    ) -> None:
        self._comparisons, self._old, self._new = comparisons, old, new
        self._found: dict[object, TensorPair | NestedPair] = {}
        self._sure: dict[Comparison, list[bool]] = {}
        self.edited: set[Tensor] = set()
        self._walk(top, scope)
        self.items = list(self._found.values())

    def _walk(self, comparison: Comparison, scope: Scope) -> None:
        old, new = comparison.old, comparison.new
        if comparison not in self._sure:
            self._sure[comparison] = _sure_steps(comparison)
        for b, (a, step) in enumerate(zip(comparison.backward, new.steps, strict=True)):
            is_port = step.role in ("input", "output")
            if is_port and new.kind != "graph":
                continue
            news = self._new.results(new, b, scope.calls[1])
            if b in comparison.at:
                self.edited.update(filter(None, news))
            own = layer_name(new.layers[b]) if not scope.paths[1] or new.kind == "submodel" else ""
            layer = ".".join(filter(None, (scope.layer, own)))
            here = evolve(scope, layer=layer, is_sure=scope.is_sure and self._sure[comparison][b])
            if a != NONE:
                self._descend(old, new, a, b, here)
            olds = [] if a == NONE else self._old.results(old, a, scope.calls[0])
            for result, tensor in enumerate(news if step.targets or is_port else ()):
                partner = olds[result] if result < len(olds) else None
                if not tensor or tensor.fact.constant and step.role != "output":
                    continue
                if not partner and (a != NONE or is_port):
                    continue
                names = "" if a == NONE else _name(old, a, result), _name(new, b, result)
                paths = scope.paths[0] + names[0], scope.paths[1] + names[1]
                place = Place.of(new.span(step))
                pair = TensorPair(partner, tensor, paths, layer, place, here.is_sure)
                # A fragment's result goes by its caller's name, and an output by its statement's.
                earlier = self._found.get((partner, tensor))
                if isinstance(earlier, TensorPair) and step.role == "output":
                    earlier.is_sure = True
                else:
                    self._found.pop((partner, tensor), None)
                    self._found[partner, tensor] = pair

    def _descend(self, old: Body, new: Body, a: int, b: int, scope: Scope) -> None:
        mine, theirs = old.steps[a], new.steps[b]
        inner = mine.body and theirs.body and self._comparisons.get((mine.body, theirs.body))
        if not inner:
            return
        paths = f"{scope.paths[0]}{mine.name}/", f"{scope.paths[1]}{theirs.name}/"
        if theirs.calls_fragment:
            calls = (*scope.calls[0], call_of(mine)), (*scope.calls[1], call_of(theirs))
            if self._old.reaches(calls[0]) and self._new.reaches(calls[1]):
                self._walk(inner, evolve(scope, calls=calls, paths=paths))
            return
        x, y = self._old.node(mine, scope.calls[0]), self._new.node(theirs, scope.calls[1])
        if x and y and isinstance(x.op, Nested) and isinstance(y.op, Nested):
            layer = scope.layer or (inner.new.name if inner.new.kind == "submodel" else "")
            self._found[y] = NestedPair(inner, (x, y), Scope(((), ()), paths, layer, scope.is_sure))


def undone(graph: Graph, errors: Mapping[Tensor, float], edited: set[Tensor]) -> set[Tensor]:
    """The tensors whose error a later edit takes back, as when a scale moves past a product."""
    edited = set(edited)
    for node in graph.nodes:
        if any(tensor.fact.constant and tensor in edited for tensor in node.inputs):
            edited.update(node.outputs)
    # For each tensor: the least error on the path to an output where that is the greatest.
    surviving = dict.fromkeys(graph.outputs, inf)
    before_edit: set[Tensor] = set()
    for node in reversed(graph.nodes):
        results = [tensor for tensor in node.outputs if not tensor.fact.constant]
        left = max((min(errors.get(t, inf), surviving.get(t, 0)) for t in results), default=0)
        for tensor in node.inputs:
            surviving[tensor] = max(surviving.get(tensor, 0), left)
        if any(tensor in edited or tensor in before_edit for tensor in results):
            before_edit.update(node.inputs)
    return {
        tensor
        for tensor, error in errors.items()
        if tensor in before_edit and min(error, 1) > max(_ROUNDING, _UNDONE * surviving[tensor])
    }


def _sure_steps(comparison: Comparison) -> list[bool]:
    """For each new step, whether its surroundings show that its result means what it did."""
    old, new, forward = comparison.old, comparison.new, comparison.forward
    is_edited, sure = list[bool](), []
    for b, (a, step) in enumerate(zip(comparison.backward, new.steps, strict=True)):
        constants = [ref.step for ref in step.refs if new.is_constant[ref.step]]
        is_edited.append(b in comparison.at or any(is_edited[c] for c in constants))
        if a == NONE or step.role in ("input", "output"):
            sure.append(a != NONE)
            continue
        sources = [forward[ref.step] for ref in old.steps[a].refs if not old.is_constant[ref.step]]
        reads_the_same = sources == [r.step for r in step.refs if not new.is_constant[r.step]]
        readers = set(old.readers[a])
        is_replaced = _is_replaced(old.steps[a], step)
        is_read_the_same = {forward[r] for r in readers} == set(new.readers[b]) and all(
            _do_the_same_job(old.steps[r], new.steps[forward[r]], is_replaced) for r in readers
        )
        if is_replaced:
            sure.append(reads_the_same and is_read_the_same)
        else:
            sure.append(is_read_the_same or reads_the_same and not is_edited[b])
    return sure


def _is_replaced(old: Step, new: Step) -> bool:
    return old.operation != new.operation and not (old.body and new.body)


def _do_the_same_job(old: Step, new: Step, follows_replacement: bool) -> bool:
    """One activation may stand in for another, but a copy means that its job moved elsewhere."""
    if not _is_replaced(old, new):
        return True
    is_copy = Copy.name in (old.operation, new.operation)
    return len(old.refs) == len(new.refs) and not is_copy and not follows_replacement


def _name(body: Body, index: int, result: int) -> str:
    step = body.steps[index]
    return step.targets[result].name if result < len(step.targets) else step.name
