"""Whether a peer reads a statement's text as nnefkit does. A subclass knows each parser."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from attrs import evolve, frozen

from nnefkit.conversion.text_checks import Rereading
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit
from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import BYTE_ORDER_MARK
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.expressions import POISON, Poisoned, Scope
from nnefkit.nnef.deserializer.statements import Statements
from nnefkit.nnef.dumper.write_back import fragment_names_in
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Literal, Measure
from nnefkit.nnef.rewriting import symbols_of
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor


@frozen
class Objection:
    """What the peer would refuse or misread. Unless `certain`, it only may, and is not reported.

    With `even_unused`, it spoils the text though nothing calls the fragment that holds it.
    """

    reason: str
    place: syntax.Syntax
    certain: bool = True
    even_unused: bool = False


@frozen
class Mend:
    """An objection to text outside the statements, and the edit that meets it."""

    reason: str
    edit: Edit


class Owner:
    """The graph or the fragment that a statement stands in."""

    def __init__(self, fragment: syntax.Fragment | None, body: syntax.Body | None) -> None:
        self.fragment = fragment
        self.kinds = {p.name.name: p.type.kind for p in fragment.parameters} if fragment else {}
        statements = body.statements if body else []
        self.statements = [s for s in statements if isinstance(s, syntax.Assignment)]
        self.definitions: dict[str, list[syntax.Assignment]] = {}
        for statement in self.statements:
            for name in syntax.names_in(statement.target):
                self.definitions.setdefault(name.name, []).append(statement)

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
        self.fragments = {f.name.name: f for f in reversed(self.document.fragments) if f.body}
        definition = self.document.graph
        self.top = Owner(None, definition.body if definition else None)
        self.changes_dialect = graph.dialect != self.target

    def objection(self, statement: syntax.Assignment) -> Objection | None:
        """The weightiest objection to a statement of the graph, or to a fragment that it needs."""
        found = list(self.to_statement(statement, self.top))
        if self.fragment_objections:
            called = fragment_names_in(statement, self.model.library)
            found += filter(None, map(self.fragment_objections.get, called))
        objection = _weightiest(found)
        if not self.changes_dialect or objection and objection.certain:
            return objection
        reason = self._rereading.difference(statement)
        return objection if reason is None else Objection(reason, statement, certain=bool(reason))

    @cached_property
    def fragment_objections(self) -> dict[str, Objection]:
        """By name: a fragment's own objection, or that to one which it calls."""
        found, callers = {}, dict[str, list[str]]()
        for fragment in self.document.fragments:
            name, owner = fragment.name.name, Owner(fragment, fragment.body)
            if self.target == "tract" and self.model.library.is_metadata(fragment):
                continue  # tract reads it in a way of its own
            own = list(self.to_fragment(fragment))
            own += [o for s in owner.statements for o in self.to_statement(s, owner)]
            if objection := _weightiest(own):
                found[name] = objection
            for callee in fragment_names_in(fragment, self.model.library):
                callers.setdefault(callee, []).append(name)
        pending = list(found)
        while pending:
            for caller in callers.get(callee := pending.pop(), []):
                if caller not in found or found[callee].certain > found[caller].certain:
                    found[caller] = found[callee]
                    pending.append(caller)
        return found

    def to_statement(self, statement: syntax.Assignment, owner: Owner) -> Iterator[Objection]:
        raise NotImplementedError

    def to_fragment(self, fragment: syntax.Fragment) -> Iterator[Objection]:
        """Objections to a fragment's heading, and to its place in the text."""
        raise NotImplementedError

    def mends(self) -> Iterator[Mend]:
        """What the text of graph.nnef needs outside its statements and fragments."""
        if self.text.startswith(BYTE_ORDER_MARK):
            yield Mend("neither peer reads a byte order mark", Edit(0, 1, ""))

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
    def _rereading(self) -> Rereading:
        return Rereading(self.model, self.graph, self.target)


def _weightiest(objections: list[Objection]) -> Objection | None:
    return max(objections, key=lambda found: (found.certain, found.even_unused), default=None)


class Rereading(Statements):
    """Each statement is evaluated on the tensors that the graph has for the names in it."""

    def __init__(self, model: TextModel, graph: Graph, dialect: Dialect) -> None:
        document = model.document
        super().__init__(document, model.library.in_dialect(dialect), Budget(document.source.text))
        self.surroundings, self.callees = self, document.callees
        self.graph = graph
        self.symbols = {name: dims.symbol(name) for name in symbols_of(graph)}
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

    def weight(self, label: str) -> None:
        return None

    def fragment(self, name: str) -> Signature:
        return self.signature(name)

    def submodel(self, label: str) -> Graph:
        raise Error("there are no submodels", "unsupported")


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
