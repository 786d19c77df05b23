"""Matches a pattern of operations against the nodes that produce a tensor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from attrs import frozen

from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor

Match = dict[str, Any]
"""What a pattern's names stand for: a tensor for a plain name, a node for an `Op`'s `name`."""


Kind = str | type[Operation] | Operation
"""An operation by name, by its exact class, or as the row of a table."""


class Wiring(Protocol):
    """A graph, or a pass that is building one."""

    @property
    def producers(self) -> Mapping[Tensor, Node]: ...

    def has_one_reader(self, tensor: Tensor) -> bool: ...


@frozen
class Op:
    """The result of an operation whose inputs, arrays spread out, match `inputs`.

    A string among them matches any tensor, the same one wherever it stands. With
    `one_reader`, nothing outside the match may read the result.
    """

    operation: Kind
    inputs: "tuple[Pattern, ...]"
    name: str | None = None
    where: Callable[[Node], bool] | None = None
    commutes: bool = False
    one_reader: bool = False


@frozen
class Either:
    choices: "tuple[Pattern, ...]"


Pattern = str | Op | Either


def op(
    operation: Kind,
    *inputs: Pattern,
    name: str | None = None,
    where: Callable[[Node], bool] | None = None,
    commutes: bool = False,
    one_reader: bool = False,
) -> Op:
    return Op(operation, inputs, name, where, commutes, one_reader)


def either(*choices: Pattern) -> Either:
    return Either(choices)


def match(graph: Wiring, pattern: Pattern, tensor: Tensor) -> Match | None:
    return next(matches(graph, pattern, tensor), None)


def matches(
    graph: Wiring, pattern: Pattern, tensor: Tensor, found: Match | None = None
) -> Iterator[Match]:
    """Every way in which the pattern fits, given the names in `found`."""
    found = found or {}
    if isinstance(pattern, str):
        if found.get(pattern, tensor) is tensor:
            yield {**found, pattern: tensor}
    elif isinstance(pattern, Either):
        for choice in pattern.choices:
            yield from matches(graph, choice, tensor, found)
    elif (node := graph.producers.get(tensor)) and _is_kind(node.op, pattern.operation):
        if pattern.one_reader and not graph.has_one_reader(tensor):
            return
        inputs = node.inputs
        if len(inputs) != len(pattern.inputs) or pattern.where and not pattern.where(node):
            return
        if pattern.name:
            if found.get(pattern.name, node) is not node:
                return
            found = {**found, pattern.name: node}
        for order in (inputs, inputs[::-1]) if pattern.commutes else (inputs,):
            yield from _all(graph, pattern.inputs, order, found)


def _is_kind(op: Operation, kind: Kind) -> bool:
    return op is kind or type(op) is kind or op.name == kind


def _all(
    graph: Wiring, patterns: Sequence[Pattern], tensors: Sequence[Tensor], found: Match
) -> Iterator[Match]:
    if not patterns:
        yield found
        return
    for partial in matches(graph, patterns[0], tensors[0], found):
        yield from _all(graph, patterns[1:], tensors[1:], partial)
