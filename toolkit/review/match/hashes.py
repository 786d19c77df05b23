"""Hashes of what each step is and of what surrounds it, by which steps are paired.

They only guide the pairing: a collision could spoil a report, never its verdict.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from zlib import crc32

from nnefkit.arrays.statistics import Stored
from nnefkit.outline.steps import Body, Step
from nnefkit.review.match.weights import match_by_values

RADIUS = 4
Edge = tuple[int, int]
"""A slot of the reading step, and the step at the other end."""


class GraphHashes:
    """One body's edges and hashes.

    From coarse to fine, a step has a `kind` (its operation), a `setting` (with its arguments), a
    `label` (with its stored values) and a `layer` (with the constants it reads). `above[r]` and
    `below[r]` hash the steps within r + 1 edges; the last of each hashes all that can be reached.
    """

    def __init__(
        self, body: Body, kind_of: Callable[[Step], str], similar: Mapping[Stored, str]
    ) -> None:
        self.steps = steps = body.steps
        self.sources: list[list[Edge]] = []
        self.readers: list[list[Edge]] = [[] for _ in steps]
        for index, step in enumerate(steps):
            edges = [
                (position << 32 | item, ref.step)
                for position, argument in enumerate(step.arguments.values())
                for item, ref in enumerate(argument.refs)
            ]
            self.sources.append(edges)
            for slot, source in edges:
                self.readers[source].append((slot, index))
        self.results = [tuple([ref.result for ref in step.refs]) for step in steps]
        self.kind = [_hash(kind_of(step)) for step in steps]
        self.setting = [
            hash((kind, _hash(step.port + step.settings())))
            for kind, step in zip(self.kind, steps, strict=True)
        ]
        self.label = [
            hash((setting, _hash(similar[step.stored])))
            if step.stored and step.stored in similar
            else setting
            for setting, step in zip(self.setting, steps, strict=True)
        ]
        self.is_constant: list[bool] = []
        self.layer: list[int] = []
        self.above: list[list[int]] = []
        self.below: list[list[int]] = []
        for index, edges in enumerate(self.sources):
            constants = [self.layer[source] for _, source in edges if self.is_constant[source]]
            self.is_constant.append(len(constants) == len(edges) and steps[index].role != "input")
            self.layer.append(hash((self.label[index], self.results[index], *constants)))
        self.grades = self.layer, self.setting, self.kind

    def survey(self) -> None:
        if self.above:
            return
        order = range(len(self.steps))
        self.above = self._surroundings(self.sources, order)
        self.below = self._surroundings(self.readers, reversed(order))

    def _surroundings(self, edges: list[list[Edge]], order: Iterable[int]) -> list[list[int]]:
        layer, rings = self.layer, []
        ring = [0] * len(layer)
        for _ in range(RADIUS):
            ring = [sum([hash((s, layer[n], ring[n])) for s, n in row]) for row in edges]
            rings.append(ring)
        whole = [0] * len(layer)
        for index in order:
            whole[index] = sum([hash((s, layer[n], whole[n])) for s, n in edges[index]])
        return [*rings, whole]


def sides(old: Body, new: Body) -> tuple[GraphHashes, GraphHashes]:
    called = [{s.body for s in body.steps if s.body and s.calls_fragment} for body in (old, new)]
    digests = set.intersection(*({body.digest for body in bodies} for bodies in called))
    names = set.intersection(
        *({body.name for body in bodies if body.digest not in digests} for bodies in called)
    )

    def kind_of(step: Step) -> str:
        if step.body is None or not step.calls_fragment:
            return step.operation
        if step.body.digest in digests:
            return step.body.digest
        return step.op if step.op in names else "(fragment)"

    similar = match_by_values(*([s.stored for s in body.steps if s.stored] for body in (old, new)))
    return GraphHashes(old, kind_of, similar), GraphHashes(new, kind_of, similar)


def grouped(
    old: Iterable[tuple[Hashable, int]], new: Iterable[tuple[Hashable, int]]
) -> list[tuple[list[int], list[int]]]:
    """The old and the new items of each key that both have."""
    groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for key, item in old:
        groups[key][0].append(item)
    for key, item in new:
        if key in groups:
            groups[key][1].append(item)
    return [group for group in groups.values() if group[1]]


def _hash(text: str) -> int:
    """Python's own hash of a string differs between runs, and a report should not."""
    return crc32(text.encode())
