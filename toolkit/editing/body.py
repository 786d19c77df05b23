"""How the statements of a graph depend on each other."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property

from nnefkit.grammar import syntax
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.index import Resolution

Definition = tuple[int, str]
"""The index of a statement, and one of the names that it assigns."""


class Body:
    """The statements of a graph, and what each reads.

    tract's dialect lets a name be assigned again, so a use means the latest assignment.
    """

    def __init__(self, resolution: Resolution) -> None:
        assert isinstance(resolution.owner, syntax.GraphDefinition)
        self.graph = graph = resolution.owner
        self.statements = graph.body.assignments
        self.loop_variables = resolution.loop_variables
        self.words = {name.name for name in (*graph.inputs, *graph.outputs)} | self.loop_variables
        self.words.update(name.name for name in resolution.definitions)
        self.words.update(use.name.name for use in resolution.uses)
        self.targets = {
            (index, name.name): name
            for index, statement in enumerate(self.statements)
            for name in syntax.names_in(statement.target)
        }
        self.latest = {definition[1]: definition for definition in self.targets}
        self.assignments: dict[str, list[int]] = {}
        for index, name in self.targets:
            self.assignments.setdefault(name, []).append(index)
        listed = [name.name for name in graph.inputs if name.name in self.assignments]
        self.inputs = [(self.assignments[name][0], name) for name in listed]
        self.uses: dict[Definition, list[syntax.Name]] = {key: [] for key in self.targets}
        self.reads: list[list[Definition]] = [[] for _ in self.statements]
        by_identity = {id(name): definition for definition, name in self.targets.items()}
        self._starts = [statement.start for statement in self.statements]
        for use in resolution.uses:
            if definition := by_identity.get(id(use.definition)):
                self.uses[definition].append(use.name)
                self.reads[self.reader_of(use.name)].append(definition)

    def find(self, name: str) -> Definition:
        if name not in self.latest:
            raise misspelt(f"the graph has no tensor '{name}'", "undefined-name", name, self.latest)
        return self.latest[name]

    def reader_of(self, use: syntax.Name) -> int:
        return bisect_right(self._starts, use.start) - 1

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

    @cached_property
    def fed(self) -> set[int]:
        """The statements that give an input, or depend on one."""
        found = {index for index, _ in self.inputs}
        for index, reads in enumerate(self.reads):
            if any(source in found for source, _ in reads):
                found.add(index)
        return found

    def unused(self) -> set[int]:
        """The statements that nothing reads, and that give no output."""
        read = {index for reads in self.reads for index, _ in reads}
        read.update(index for index, _ in self.defining(self.graph.outputs))
        return set(range(len(self.statements))) - read
