"""Whether a peer reads a statement's text as nnefkit does. A subclass knows each parser."""

from collections.abc import Iterator
from functools import cached_property

from attrs import frozen

from nnefkit.conversion.rereading import Rereading
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit
from nnefkit.grammar.source import BYTE_ORDER_MARK
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.writing import fragment_names_in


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
