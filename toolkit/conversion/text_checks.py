"""Whether a target reads a statement's text as nnefkit does. A subclass knows each parser."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from attrs import evolve, frozen

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit
from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import BYTE_ORDER_MARK
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer.expressions import POISON, Poisoned, Scope
from nnefkit.nnef.deserializer.statements import Evaluator
from nnefkit.nnef.dialect import TRACT, Dialect
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.index import Index
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Literal, Measure
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor


@frozen
class Incompatibility:
    """What the target would refuse or misread. Unless `certain`, it only may, and is not reported.

    With `even_unused`, it spoils the text though nothing calls the fragment that holds it.
    """

    reason: str
    place: syntax.Syntax
    certain: bool = True
    even_unused: bool = False


@frozen
class TextFix:
    """An incompatibility in text outside the statements, and the edit that meets it."""

    reason: str
    edit: Edit


class Owner:
    """The graph or the fragment that a statement stands in."""

    def __init__(
        self, index: Index, owner: syntax.Fragment | syntax.GraphDefinition | None
    ) -> None:
        self.fragment = fragment = owner if isinstance(owner, syntax.Fragment) else None
        self.kinds = {p.name.name: p.type.kind for p in fragment.parameters} if fragment else {}
        body = owner.body if owner else None
        self.statements, self.definitions = (
            body.assignments if body else [],
            index.assignments(body),
        )

    def defines(self, name: str) -> bool:
        return name in self.definitions or name in self.kinds

    def value_of(self, node: syntax.Syntax) -> syntax.Syntax | None:
        """For a name that one statement assigns alone, the expression on its right."""
        found = self.definitions.get(node.name, []) if isinstance(node, syntax.Name) else []
        is_alone = len(found) == 1 and isinstance(found[0].target, syntax.Name)
        return found[0].value if is_alone else None

    def kind_of(self, node: syntax.Syntax) -> str | None:
        """For the name of a parameter, the kind of its type."""
        return self.kinds.get(node.name) if isinstance(node, syntax.Name) else None


class Reader:
    target: Dialect

    def __init__(self, model: TextModel, graph: Graph) -> None:
        self.model, self.graph = model, graph
        self.document, self.text = model.document, model.document.source.text
        self.index, self.fragments = model.index, model.index.fragments
        self.top = Owner(self.index, self.document.graph)
        self.changes_dialect = graph.dialect != self.target

    def incompatibility(self, statement: syntax.Assignment) -> Incompatibility | None:
        """The most serious incompatibility in a statement of the graph, or to a fragment that it
        needs.
        """
        found = list(self.to_statement(statement, self.top))
        if self.fragment_incompatibilities:
            called = self.index.callees_in(statement)
            found += filter(None, map(self.fragment_incompatibilities.get, called))
        incompatibility = _most_serious(found)
        if not self.changes_dialect or incompatibility and incompatibility.certain:
            return incompatibility
        reason = self._rereading.difference(statement)
        return (
            incompatibility
            if reason is None
            else Incompatibility(reason, statement, certain=bool(reason))
        )

    @cached_property
    def fragment_incompatibilities(self) -> dict[str, Incompatibility]:
        """By name: a fragment's own incompatibility, or that to one which it calls."""
        found, callers = {}, dict[str, list[str]]()
        for fragment in self.document.fragments:
            name, owner = fragment.name.name, Owner(self.index, fragment)
            if self.target is TRACT and self.model.library.is_metadata(fragment):
                continue  # tract reads it in a way of its own
            own = list(self.to_fragment(fragment))
            own += [o for s in owner.statements for o in self.to_statement(s, owner)]
            if incompatibility := _most_serious(own):
                found[name] = incompatibility
            for callee in self.index.callees_in(fragment):
                callers.setdefault(callee, []).append(name)
        pending = list(found)
        while pending:
            for caller in callers.get(callee := pending.pop(), []):
                if caller not in found or found[callee].certain > found[caller].certain:
                    found[caller] = found[callee]
                    pending.append(caller)
        return found

    def to_statement(self, statement: syntax.Assignment, owner: Owner) -> Iterator[Incompatibility]:
        raise NotImplementedError

    def to_fragment(self, fragment: syntax.Fragment) -> Iterator[Incompatibility]:
        """Incompatibilities in a fragment's heading, and to its place in the text."""
        raise NotImplementedError

    def fixes(self) -> Iterator[TextFix]:
        """What the text of graph.nnef needs outside its statements and fragments."""
        if self.text.startswith(BYTE_ORDER_MARK):
            yield TextFix(
                "neither tract nor Khronos's parser reads a byte order mark", Edit(0, 1, "")
            )

    def spelling(self, node: syntax.Syntax) -> str:
        return self.text[node.start : node.end]

    def signature(self, call: syntax.Call) -> Signature | None:
        """That of a registered operation which the call reaches."""
        name = call.callee.name
        found = None if name in self.fragments else self.model.library.find(name)
        return found.signature if found else None

    def gives_several(self, value: syntax.Syntax | None) -> bool:
        """Whether an expression is a tuple, or a call with several results."""
        if isinstance(value, syntax.Call):
            called = self.fragments.get(value.callee.name) or self.signature(value)
            return called is not None and len(called.results) > 1
        return isinstance(value, syntax.Tuple)

    @cached_property
    def _rereading(self) -> "Rereading":
        return Rereading(self.model, self.graph, self.target)


def _most_serious(incompatibilities: list[Incompatibility]) -> Incompatibility | None:
    return max(
        incompatibilities, key=lambda found: (found.certain, found.even_unused), default=None
    )


class Rereading(Evaluator):
    """An evaluator of single statements in the other dialect, on the tensors of the graph."""

    def __init__(self, model: TextModel, graph: Graph, dialect: Dialect) -> None:
        document = model.document
        super().__init__(Index(document, model.library.in_dialect(dialect)))
        self.graph = graph
        self.symbols = {name: dims.symbol(name) for name in graph.symbols()}
        self._indices = {statement.start: i for i, statement in enumerate(document.statements)}
        self._nodes: dict[int | None, list[Node]] = {}
        for node in graph.nodes:
            self._nodes.setdefault(node.origin.statement, []).append(node)

    def difference(self, statement: syntax.Assignment) -> str | None:
        """None if the statement says the same, else how it does not; '' if that cannot be told."""
        before = self._nodes.get(self._indices[statement.start], [])
        own = {tensor for node in before for tensor in node.outputs}
        scope = Scope({})
        for name in {name.name for name in syntax.names_in(statement.value)} - self.symbols.keys():
            tensor = self.graph.tensors.get(name)
            if tensor and tensor.given and tensor not in own:
                scope.values[name] = Tensor(name, evolve(tensor.fact, grid=None), given=True)
            elif name != "inf":
                scope.values[name] = POISON
        self.builder.nodes.clear()
        try:
            self.budget.start_statement()
            self.assign(statement, scope, naming=True)
        except Poisoned:
            return ""
        except Error as error:
            return f"in the {self.builder.dialect} dialect, {error.message}"
        nodes = self.builder.nodes
        after = needed_nodes(nodes, [t for node in nodes for t in node.outputs if t.given])
        if _outline(before, self.graph.library) == _outline(after, self.library):
            return None
        if all(isinstance(node.op, Literal) for node in (*before, *after)):
            return ""  # a named value: whether that matters depends on its readers
        return f"this statement means something else in the {self.builder.dialect} dialect"


def _outline(nodes: Sequence[Node], library: Library) -> list[Any]:
    """What the nodes compute, whatever their results are called."""
    places: dict[Tensor, int] = {}

    def neutral(value: Any) -> Any:
        if isinstance(value, Tensor):
            return ("tensor", places.get(value, value.name))
        return [neutral(item) for item in value] if isinstance(value, list | tuple) else value

    rows: list[Any] = []
    for node in nodes:
        if isinstance(node.op, Literal | Measure):
            value = node.op.fact.value if isinstance(node.op, Literal) else None
            rows.append(repr(None if value is None else value.tolist()))
        else:
            dumped = library.dump(node.op, node.operands)
            arguments = {name: neutral(value) for name, value in dumped.arguments.items()}
            rows.append((dumped.signature.name, dumped.generic, arguments))
        places.update({tensor: len(places) + i for i, tensor in enumerate(node.outputs)})
    return rows
