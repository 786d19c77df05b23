"""How the statements of a graph depend on each other."""

from bisect import bisect_right
from collections.abc import Iterable

from nnefkit.grammar import syntax
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.scopes import Resolution

Definition = tuple[int, str]
"""The index of a statement, and one of the names that it assigns."""


class Body:
    """tract's dialect lets a name be assigned again, so a use means the latest assignment."""

    def __init__(self, resolution: Resolution) -> None:
        assert isinstance(resolution.owner, syntax.GraphDefinition)
        self.graph = graph = resolution.owner
        self.statements = [s for s in graph.body.statements if isinstance(s, syntax.Assignment)]
        self.words = {name.name for name in syntax.names_in(graph)}
        self.targets = {
            (index, name.name): name
            for index, statement in enumerate(self.statements)
            for name in syntax.names_in(statement.target)
        }
        self.latest = {definition[1]: definition for definition in self.targets}
        self.uses: dict[Definition, list[syntax.Name]] = {key: [] for key in self.targets}
        self.reads: list[list[Definition]] = [[] for _ in self.statements]
        by_identity = {id(name): definition for definition, name in self.targets.items()}
        for use in resolution.uses:
            if definition := by_identity.get(id(use.definition)):
                reader = bisect_right(self.statements, use.name.start, key=lambda s: s.start) - 1
                self.uses[definition].append(use.name)
                self.reads[reader].append(definition)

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
