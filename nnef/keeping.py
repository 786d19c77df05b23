"""Which statements can keep their text while those around them are printed anew."""

from collections.abc import Iterable, Sequence

from nnefkit.grammar import syntax
from nnefkit.nnef.graph import Graph, Node

# Giving up one statement can force others; after this many rounds, no name is assigned twice.
MOST_ROUNDS = 4


class Keeping:
    """`groups` holds the nodes of `graph` under each statement."""

    def __init__(
        self, statements: Sequence[syntax.Assignment], groups: list[list[Node]], graph: Graph
    ) -> None:
        self.statements, self.groups, self.graph = statements, groups, graph
        self.definers: dict[str, list[int]] = {}
        for index, statement in enumerate(statements):
            for name in syntax.names_in(statement.target):
                self.definers.setdefault(name.name, []).append(index)

    def among(self, unchanged: Iterable[int]) -> set[int]:
        """Those of the unchanged statements in which every name still means what it did."""
        names = {i: {name.name for name in syntax.names_in(self.statements[i])} for i in unchanged}
        repeated = {name for name, indices in self.definers.items() if len(indices) > 1}
        rounds = 0 if self.graph.dialect == "tract" else MOST_ROUNDS
        while True:
            kept = self._well_defined(names)
            # The values of a name that is assigned again are renamed as soon as one is printed.
            renamed = {
                n for n in repeated if rounds >= MOST_ROUNDS or not kept >= {*self.definers[n]}
            }
            lost = self._hiding(kept) | {index for index in kept if names[index] & renamed}
            if not lost:
                return kept
            names, rounds = {i: names[i] for i in names if i not in lost}, rounds + 1

    def _well_defined(self, names: dict[int, set[str]]) -> set[int]:
        """A name must be a tensor of the graph, or a value that a kept statement defines."""
        kept: set[int] = set()
        for index, mentioned in names.items():
            sources = {
                self.definers[n][0]
                for n in mentioned
                if n in self.definers and n not in self.graph.tensors
            }
            if all(source == index or source in kept for source in sources):
                kept.add(index)
        return kept

    def _hiding(self, kept: set[int]) -> set[int]:
        """The kept statements that give no lasting name to a tensor which a printed one reads."""
        nameless = {
            tensor: index
            for index in kept
            for node in self.groups[index]
            for tensor in node.outputs
            if tensor.name and self.definers.get(tensor.name, [-1])[-1] != index
        }
        printed = [node for i, group in enumerate(self.groups) if i not in kept for node in group]
        return {nameless[t] for node in printed for t in node.inputs if t in nameless}
