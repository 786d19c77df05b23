"""Where a run spends its time."""

from collections.abc import Callable, Hashable, Iterable

from attrs import frozen

from nnefkit.grammar.source import Span
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node


@frozen
class Timing:
    """The time of some steps of a plan. A statement's has its span; an operation's has None."""

    name: str
    seconds: float
    steps: int
    span: Span | None = None


@frozen
class Profile:
    """One run, planning excluded. Both tables start with the slowest row.

    A step that fuses several statements counts for the one that does most of the work.
    """

    seconds: float
    outputs: dict[str, Array]
    by_operation: list[Timing]
    by_statement: list[Timing]


def profile_of(
    graph: Graph, seconds: float, outputs: dict[str, Array], steps: list[tuple[Node, float]]
) -> Profile:
    names: dict[int | None, str] = {}
    for node in graph.nodes:
        for tensor in node.outputs:
            if tensor.given:
                names.setdefault(node.origin.statement, tensor.name)

    def statement(node: Node) -> tuple[Hashable, str, Span | None]:
        index = node.origin.statement
        return index, names.get(index, node.op.name), node.origin.chain()[-1].span

    by_operation = _summed(steps, lambda node: (node.op.name, node.op.name, None))
    return Profile(seconds, outputs, by_operation, _summed(steps, statement))


def _summed(
    steps: Iterable[tuple[Node, float]], row_of: Callable[[Node], tuple[Hashable, str, Span | None]]
) -> list[Timing]:
    rows: dict[Hashable, Timing] = {}
    for node, seconds in steps:
        key, name, span = row_of(node)
        old = rows.get(key, Timing(name, 0.0, 0, span))
        rows[key] = Timing(name, old.seconds + seconds, old.steps + 1, span)
    return sorted(rows.values(), key=lambda row: -row.seconds)
