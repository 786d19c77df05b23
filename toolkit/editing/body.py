"""Which statement of a graph's body each name refers to."""

from collections.abc import Iterable, Iterator

from nnefkit.grammar import syntax
from nnefkit.grammar.suggestions import misspelt

Definition = tuple[int, str]
"""The index of a statement, and one of the names that it assigns."""


class Body:
    """tract's dialect lets a name be assigned again, so a use means the latest assignment."""

    def __init__(self, graph: syntax.GraphDefinition) -> None:
        self.graph = graph
        self.statements = [s for s in graph.body.statements if isinstance(s, syntax.Assignment)]
        self.latest: dict[str, Definition] = {}
        self.targets: dict[Definition, syntax.Name] = {}
        self.uses: dict[Definition, list[syntax.Name]] = {}
        self.reads: list[list[Definition]] = []
        self.words = {name.name for name in syntax.names_in(graph)}
        for index, statement in enumerate(self.statements):
            used = [name for name in free_names(statement.value) if name.name in self.latest]
            self.reads.append([self.latest[name.name] for name in used])
            for name in used:
                self.uses[self.latest[name.name]].append(name)
            for name in syntax.names_in(statement.target):
                definition = self.latest[name.name] = index, name.name
                self.targets[definition], self.uses[definition] = name, []

    def find(self, name: str) -> Definition:
        if name not in self.latest:
            raise misspelt(f"the graph has no tensor '{name}'", "undefined-name", name, self.latest)
        return self.latest[name]

    def call_at(self, index: int) -> syntax.Call | None:
        value = self.statements[index].value
        while isinstance(value, syntax.Parenthesized):
            value = value.inner
        return value if isinstance(value, syntax.Call) else None

    def defining(self, names: Iterable[syntax.Name]) -> set[Definition]:
        return {self.latest[name.name] for name in names if name.name in self.latest}

    def needed(self, roots: Iterable[int], known: Iterable[Definition] = ()) -> set[int]:
        """The statements that some depend on, short of the `known` tensors."""
        found, stops = set(roots), set(known)
        for index in range(max(found, default=0), -1, -1):
            if index in found:
                found.update(read[0] for read in self.reads[index] if read not in stops)
        return found

    def unused(self) -> set[int]:
        """The statements that nothing reads, and that give no output."""
        read = {index for reads in self.reads for index, _ in reads}
        read.update(index for index, _ in self.defining(self.graph.outputs))
        return set(range(len(self.statements))) - read


def free_names(expression: syntax.Syntax) -> Iterator[syntax.Name]:
    """The names in an expression, but for those that its comprehensions bind."""
    pending = [(expression, frozenset[str]())]
    while pending:
        node, bound = pending.pop()
        if isinstance(node, syntax.Name) and node.name not in bound:
            yield node
        elif isinstance(node, syntax.Comprehension):
            inner = bound | {n.name for loop in node.loops for n in syntax.names_in(loop.target)}
            pending += [(part, inner) for part in (node.item, node.condition) if part]
            pending += [(loop.iterable, bound) for loop in node.loops]
        else:
            pending += [(child, bound) for child in reversed(node.children())]
