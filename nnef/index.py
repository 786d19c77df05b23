"""The index of a model's text: what each name refers to, found without evaluating anything."""

from collections import UserString
from collections.abc import Iterable, Iterator
from functools import cached_property

from attrs import Factory, define, evolve

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import above_comments
from nnefkit.grammar.syntax import Name, Syntax
from nnefkit.nnef.dialect import REGISTRY_EXTENSION, SYMBOL_EXTENSION
from nnefkit.nnef.library import Library
from nnefkit.nnef.linking import link
from nnefkit.nnef.signatures import Signature, signature_of

Owner = syntax.Fragment | syntax.GraphDefinition
_LITERALS = (syntax.Number, syntax.Logical)


@define
class Use:
    """A mention of a name.

    `definition` is None for a symbol, for `inf`, and for a name that nothing defines.
    """

    name: Name
    definition: Name | None


@define
class Resolution:
    """What one fragment, or the graph, mentions. Its results count as uses, at its end.

    `definitions` holds parameters and assigned names. Those that a statement with a syntax error
    may have meant to assign have that statement's start and no width.
    """

    owner: Owner
    definitions: list[Name] = Factory(list)
    uses: list[Use] = Factory(list)
    results: list[Use] = Factory(list)
    calls: list[syntax.Call] = Factory(list)
    strings: list[syntax.String] = Factory(list)
    operators: list[syntax.Unary | syntax.Chain] = Factory(list)
    loop_variables: set[str] = Factory(set)


class Index:
    """The fragments, extension lines and names of one text. The text may have errors."""

    def __init__(self, document: syntax.Document, library: Library) -> None:
        self.document, self.library = document, library
        self.links = link(document, library)
        self.linked_fragments = [f for each in self.links.libraries for f in each.fragments]
        linked_lines = [line for each in self.links.libraries for line in each.extensions]
        self.extensions = lines = [*document.extensions, *linked_lines]
        """The text's own lines, and those of its libraries."""
        backwards = [*document.fragments, *self.linked_fragments][::-1]
        self.fragments = {f.name.name: f for f in backwards if f.body}
        """The fragment that a call of each name expands: the first one with a body."""
        self.declared = {f.name.name: f for f in backwards} | self.fragments
        """Those, and the fragments that are only declared."""
        self.registries = [line.rest for line in lines if line.name == REGISTRY_EXTENSION]
        self.symbols = {line.rest for line in lines if line.name == SYMBOL_EXTENSION}
        self._assignments: dict[int, dict[str, list[syntax.Assignment]]] = {}

    @cached_property
    def callees(self) -> frozenset[str]:
        """Every name that the text calls, itself or through the fragments of a library."""
        used = self.reachable(self.document.statements) if self.linked_fragments else ()
        linked = [f for f in self.linked_fragments if f.name.name in used]
        return self.document.callees.union(*map(syntax.callees_in, linked))

    @cached_property
    def declared_signatures(self) -> dict[str, Signature]:
        """The signatures of `declared`. Their defaults are not evaluated, and print as written."""

        def as_written(default: Syntax) -> UserString:
            return UserString(self.document.span(default).text)

        signatures = {name: signature_of(f, as_written) for name, f in self.declared.items()}
        for document in (self.document, *(each.document for each in self.links.libraries)):
            for fragment in document.fragments if document.is_library else ():
                if self.declared.get(name := fragment.name.name) == fragment:
                    signatures[name] = evolve(
                        signatures[name], doc=_comment_above(document, fragment)
                    )
        return signatures

    def signature(self, callee: str) -> Signature | None:
        """A fragment with a body hides an operation, and an operation hides a bare declaration."""
        operation = None if callee in self.fragments else self.library.find(callee)
        return operation.signature if operation else self.declared_signatures.get(callee)

    def assignments(self, body: syntax.Body | None) -> dict[str, list[syntax.Assignment]]:
        """The statements of a body that assign each name, in order."""
        if id(body) not in self._assignments:
            found = self._assignments[id(body)] = {}
            for statement in body.assignments if body else ():
                for target in syntax.names_in(statement.target):
                    found.setdefault(target.name, []).append(statement)
        return self._assignments[id(body)]

    @cached_property
    def graph_assignments(self) -> dict[str, list[syntax.Assignment]]:
        return self.assignments(self.document.graph.body if self.document.graph else None)

    def callees_in(self, root: Syntax) -> Iterator[str]:
        """The names by which some text may need a fragment: a call, an operator or a scan body."""
        for node in syntax.walk(root):
            if type(node) is syntax.Call:
                yield node.callee.name
            elif type(node) is syntax.Chain:
                yield from (self.library.operator(s, 2) for s in node.operators if s != "in")
            elif type(node) is syntax.Unary:
                yield self.library.operator(node.operator, 1)
            elif type(node) is syntax.String:
                yield node.value

    def reachable(self, roots: Iterable[Syntax]) -> set[str]:
        """The names in `declared` that some text needs, directly or through other fragments."""
        pending, unreached = list(roots), dict(self.declared)
        while pending and unreached:
            pending += filter(
                None, [unreached.pop(n, None) for n in self.callees_in(pending.pop())]
            )
        return self.declared.keys() - unreached.keys()

    @cached_property
    def resolutions(self) -> list[Resolution]:
        """One for each fragment, and then the graph's."""
        owners: list[Owner] = [*self.document.fragments, *filter(None, [self.document.graph])]
        return [_Resolver(owner).run() for owner in owners]

    @cached_property
    def calls(self) -> dict[int, syntax.Call]:
        """The text's own calls, by the offset at which each starts."""
        return {call.start: call for found in self.resolutions for call in found.calls}

    @cached_property
    def used_resolutions(self) -> list[Resolution]:
        """Those of the graph, of the metadata, and of the fragments that either needs."""
        metadata = list(filter(self.library.is_metadata, self.document.fragments))
        used = self.reachable([*metadata, *self.document.statements])
        used.update(fragment.name.name for fragment in metadata)
        graph = self.document.graph
        return [r for r in self.resolutions if r.owner is graph or r.owner.name.name in used]

    @cached_property
    def quantized_resolutions(self) -> list[Resolution]:
        """Those whose names `graph.quant` applies to: scan bodies, and last the graph."""
        strings = {string.value for found in self.resolutions for string in found.strings}
        graph = self.document.graph
        return [r for r in self.resolutions if r.owner is graph or r.owner.name.name in strings]

    @cached_property
    def updaters(self) -> set[str]:
        """The operations called that update a variable, and the fragments that lead to those."""
        callers: dict[str, list[str]] = {}
        for found in (*self.resolutions, *(_Resolver(f).run() for f in self.linked_fragments)):
            caller = [found.owner.name.name] if isinstance(found.owner, syntax.Fragment) else []
            for call in found.calls:
                callers.setdefault(call.callee.name, []).extend(caller)
        pending = [name for name in callers if getattr(self.library.find(name), "assigns", False)]
        names = set()
        while pending:
            names.add(name := pending.pop())
            pending += callers.pop(name, [])
        return names


def _comment_above(document: syntax.Document, fragment: syntax.Fragment) -> str:
    lines = document.source.text[above_comments(document, fragment.start) : fragment.start]
    return "\n".join(line.strip().lstrip("#").strip() for line in lines.strip().splitlines())


def assigned_names(resolution: Resolution) -> list[Name]:
    """The definitions, without the parameters."""
    owner = resolution.owner
    return resolution.definitions[
        len(owner.parameters) if isinstance(owner, syntax.Fragment) else 0 :
    ]


def ends_broken(body: syntax.Body) -> bool:
    """Whether the last statement has a syntax error, and so may have meant to assign any result."""
    return any(isinstance(statement, syntax.Broken) for statement in body.statements[-1:])


class _Resolver:
    def __init__(self, owner: Owner) -> None:
        self.found = Resolution(owner)
        self.visible: dict[str, Name | None] = {}

    def run(self) -> Resolution:
        owner = self.found.owner
        if isinstance(owner, syntax.Fragment):
            self._define([parameter.name for parameter in owner.parameters])
            results = [result.name for result in owner.results]
        else:
            results = owner.outputs
        body = [owner.body.heading, *owner.body.statements] if owner.body else []
        for statement in filter(None, body):
            if isinstance(statement, syntax.Broken):
                self._define([Name(statement.start, statement.start, n) for n in statement.names])
            else:
                self._visit(statement.value)
                self._define(syntax.names_in(statement.target))
        self.found.results = [Use(name, self.visible.get(name.name)) for name in results]
        return self.found

    def _define(self, names: list[Name]) -> None:
        self.found.definitions += names
        for name in names:
            self.visible[name.name] = name

    def _visit(self, root: Syntax) -> None:
        found, pending = self.found, [root]
        while pending:
            node = pending.pop()
            if type(node) in _LITERALS:
                continue
            if type(node) is Name:
                found.uses.append(Use(node, self.visible.get(node.name)))
            elif type(node) is syntax.Call:
                found.calls.append(node)
                pending += [argument.value for argument in reversed(node.arguments)]
            elif type(node) is syntax.String:
                found.strings.append(node)
            elif type(node) is syntax.Comprehension:
                self._comprehension(node)
            else:
                if type(node) is syntax.Chain or type(node) is syntax.Unary:
                    found.operators.append(node)
                pending += reversed(node.children())

    def _comprehension(self, node: syntax.Comprehension) -> None:
        for loop in node.loops:
            self._visit(loop.iterable)
        names = [name for loop in node.loops for name in syntax.names_in(loop.target)]
        self.found.loop_variables.update(name.name for name in names)
        hidden = {name.name: self.visible.get(name.name) for name in names}
        self.visible.update({name.name: name for name in names})
        for part in filter(None, [node.condition, node.item]):
            self._visit(part)
        self.visible.update(hidden)
