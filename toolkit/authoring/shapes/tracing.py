"""Evaluates a text with symbols for the extents that change, to see where each of them goes."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from nnefkit.authoring.shapes.rules import Rules
from nnefkit.authoring.shapes.site import Frame, Site
from nnefkit.authoring.shapes.unknowns import Unknowns
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.expressions import Scope
from nnefkit.nnef.deserializer.model import Elaboration, Elaborator
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Node, flat
from nnefkit.nnef.library import Call
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor, Value, leaves


class Tracer(Elaborator):
    """An evaluator that collects a `Site` for each call.

    It works on the text and not on the flat graph, where a number that `shape_of` gave, and
    which follows by itself, looks the same as one that was written.
    """

    def __init__(self, model: TextModel, before: Elaboration, shapes: Mapping[str, Shape]) -> None:
        super().__init__(model, "optional", Budget(model.document.source.text), 0)
        self.unknowns, self.sites = Unknowns(), list[Site]()
        self._before, self._shapes = before, shapes
        self._extent_rules = Rules(self.unknowns)
        self._frames: list[tuple[syntax.Call, Scope]] = []
        self._is_tracing = True

    def problems(self, used: Container[int | None]) -> list[Diagnostic]:
        """Trace the text, settle the unknowns, and give what stands in the way of the change.

        Only the statements that are `used` need to be unambiguous.
        """
        errors = [d for d in self.run().diagnostics if d.severity == "error"]
        for site in self.sites:
            for default in site.defaults:
                default()
        refusals = (
            (site, next(filter(None, (d() for d in site.refusals)), None)) for site in self.sites
        )
        return errors + [
            site.origin.locate(Error(f"{site.signature.name}: {reason}", "shape")).diagnostic
            for site, reason in refusals
            # After an error, the statements that might have told are missing.
            if reason and not errors and site.origin.statement in used
        ]

    def call(self, node: syntax.Call, scope: Scope) -> Value:
        self._frames.append((node, scope))
        try:
            return super().call(node, scope)
        finally:
            self._frames.pop()

    def assign(self, statement: syntax.Assignment, scope: Scope, naming: bool) -> None:
        """A statement that cannot do with symbols is given what is known, and then numbers."""
        if scope.depth:
            return super().assign(statement, scope, naming)
        read = {n.name: scope.values.get(n.name) for n in syntax.names_in(statement.value)}
        extents = [dim for value in leaves(read.values()) for dim in _dims_in(value)]
        for _ in range(2):
            sites, nodes = len(self.sites), len(self.builder.nodes)
            try:
                return super().assign(statement, scope, naming)
            except Error:
                del self.sites[sites:], self.builder.nodes[nodes:]
                self.unknowns.keep(*extents)
        values = self.unknowns.values(extents, new=True)
        known = {name: _substituted(v, values) for name, v in read.items() if v is not None}
        self._assign_untraced(statement, scope, known)
        return None

    def add(
        self, signature: Signature, call: Call, op: Operation, operands: list[Any]
    ) -> tuple[Tensor, ...]:
        if not self._is_tracing:
            return super().add(signature, call, op, operands)
        unknowns = self.unknowns
        for tensor in flat(operands):
            if solved := unknowns.values(_dims_in(tensor)):
                tensor.fact = tensor.fact.substituted(solved)
        site = Site(unknowns, signature, self._chain_of_calls(), self.builder.origin)
        parameters = signature.parameters
        site.written = {p.name: call.arguments[p.name] for p in parameters if p.type.holds("dim")}
        self.sites.append(site)
        if op.is_input:
            return self._input(site, self.builder.add(op, operands)).outputs
        if op.is_product:  # its variables are weights, however regular they are
            extents = {dim for tensor in flat(operands) for dim in tensor.fact.shape}
            unknowns.keep(*extents.intersection(self._extent_rules.stored))
        with dims.recorded_assumptions() as assumptions:
            node = self._extent_rules.add(site, self.builder, op, operands)
        for assumed in assumptions:
            unknowns.equate(assumed.left, assumed.right, assumed.broadcasts)
        return node.outputs

    def _input(self, site: Site, node: Node) -> Node:
        fact, new = node.output.fact, self._shapes.get(self.builder.stem)
        if new is not None:
            shape = tuple(map(self.unknowns.changed, fact.shape, new))
            node.output.fact = fact.with_shape(shape)
            site.want("shape", shape)
        return node

    def _chain_of_calls(self) -> Sequence[Frame]:
        """The innermost call at each depth: a call among the arguments of another is no deeper."""
        by_depth = {scope.depth: (node, scope.within) for node, scope in self._frames}
        return [by_depth[depth] for depth in sorted(by_depth)]

    def _assign_untraced(
        self, statement: syntax.Assignment, scope: Scope, known: dict[str, Value]
    ) -> None:
        """Its results get changed symbols of their own, from their old and new shapes."""
        inner, self._is_tracing = evolve(scope, values=known), False
        try:
            super().assign(statement, inner, naming=True)
        finally:
            self._is_tracing = True
        for name in syntax.names_in(statement.target):
            value = scope.values[name.name] = inner.values[name.name]
            for old in self._before.tensors_at(name.start):
                if isinstance(value, Tensor) and old.fact.rank == value.fact.rank:
                    shape = tuple(map(self.unknowns.changed, old.fact.shape, value.fact.shape))
                    if shape != value.fact.shape:
                        value.fact = evolve(value.fact, shape=shape, value=None)


def _dims_in(value: Value) -> Iterator[Dim]:
    if isinstance(value, dims.Symbolic):
        yield value
    elif isinstance(value, Tensor):
        fact: Fact = value.fact
        yield from fact.shape
        if fact.value is not None and fact.value.dtype == object:
            yield from fact.value.flat


def _substituted(value: Value, symbols: dims.Symbols) -> Value:
    if isinstance(value, list | tuple):
        return type(value)(_substituted(item, symbols) for item in value)
    if isinstance(value, Tensor):
        return Tensor(value.name, value.fact.substituted(symbols), value.given)
    return dims.substitute(value, symbols)
