"""Which definition each name in a text refers to, found without evaluating anything."""

from attrs import Factory, define

from nnefkit.grammar import syntax
from nnefkit.grammar.syntax import Name, Syntax
from nnefkit.nnef.library import Library

Owner = syntax.Fragment | syntax.GraphDefinition
_LITERALS = (syntax.Number, syntax.Logical)


@define
class Use:
    """`definition` is None for a symbol, for `inf`, and for a name that nothing defines."""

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


def resolve(document: syntax.Document) -> list[Resolution]:
    """One resolution for each fragment, and then the graph's."""
    owners: list[Owner] = [*document.fragments, *filter(None, [document.graph])]
    return [_Resolver(owner).run() for owner in owners]


def sharing_entries(resolutions: list[Resolution]) -> list[Resolution]:
    """Those whose names `graph.quant` applies to: the graph, and bodies that a string names."""
    strings = {string.value for found in resolutions for string in found.strings}
    return [
        found
        for found in resolutions
        if isinstance(found.owner, syntax.GraphDefinition) or found.owner.name.name in strings
    ]


def assigned_names(resolution: Resolution) -> list[Name]:
    """The definitions, without the parameters."""
    owner = resolution.owner
    return resolution.definitions[
        len(owner.parameters) if isinstance(owner, syntax.Fragment) else 0 :
    ]


def updaters(resolutions: list[Resolution], library: Library) -> set[str]:
    """The operations called that update a variable, and the fragments that lead to those."""
    callers: dict[str, list[str]] = {}
    for found in resolutions:
        caller = [found.owner.name.name] if isinstance(found.owner, syntax.Fragment) else []
        for call in found.calls:
            callers.setdefault(call.callee.name, []).extend(caller)
    pending = [name for name in callers if getattr(library.find(name), "assigns", False)]
    names = set()
    while pending:
        names.add(name := pending.pop())
        pending += callers.pop(name, [])
    return names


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
