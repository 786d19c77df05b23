"""Gathers the nodes that lead to a sum over the keys, and tells their two time axes apart."""

from collections.abc import Sequence
from typing import Any

from attrs import define, field, frozen

from nnefkit.interpreter.streaming.pulser import Pulser
from nnefkit.interpreter.streaming.timeline import Deferred, Refusal
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.binary import Binary, Select
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.reductions import Reduction
from nnefkit.registry.standard.shapes import Reshape, Tile, Transpose
from nnefkit.registry.standard.slicing import Pad, Slice
from nnefkit.registry.standard.sources import Constant, Copy
from nnefkit.registry.standard.unary import Unary
from nnefkit.registry.tract_core.arrays import Broadcast
from nnefkit.registry.tract_core.einsum import product_subscripts

Axes = list[int | None]


@frozen
class Use:
    """A tensor, with its axis of queries and its axis of keys, where it has them.

    With `is_relative`, the latter counts a key's distance from the query, from the most negative.
    """

    tensor: Tensor
    query: int | None = None
    key: int | None = None
    is_relative: bool = False


@frozen
class Step:
    """A node that was put off. One that `skews` turns distances into keys, by way of others."""

    node: Node
    operands: tuple[Use, ...]
    skews: bool = False


@define
class Scores:
    """The steps that lead to `result`, in order. Any other operand is a flow, or has no time."""

    result: Use
    steps: dict[Use, Step] = field(factory=dict)

    @property
    def leaves(self) -> list[Use]:
        operands = (use for step in self.steps.values() for use in step.operands)
        return [use for use in dict.fromkeys(operands) if use not in self.steps]

    @property
    def summed(self) -> Use:
        """An operand of the last step that has both axes."""
        operands = self.steps[self.result].operands
        return next(use for use in operands if None not in (use.query, use.key))


def gathered(g: Pulser, node: Node) -> Scores:
    """The scores that a node sums over their keys. Its own time axis is that of the queries."""
    scores = Scores(Use(node.output, g.time.axis_of(node.output.fact)))
    queries = operand_axes(g, node, scores.result.query or 0)
    others = [
        [axis for axis in g.time.axes_of(tensor.fact) if axis != query]
        for tensor, query in zip(node.inputs, queries, strict=True)
    ]
    subscripts = product_subscripts(node.op, node.inputs[0].fact.rank)
    terms = subscripts.inputs if subscripts else ()
    summed = {term[axis] for term, axes in zip(terms, others, strict=False) for axis in axes}
    if len(summed) > 1 or max(map(len, others)) > 1:
        raise Refusal("it sums over time on several axes")
    if not subscripts and not isinstance(node.op, Reduction):
        raise g.withheld[next(tensor for tensor in node.inputs if tensor in g.withheld)]
    rows = zip(node.inputs, queries, others, strict=True)
    operands = [Use(tensor, query, next(iter(keys), None)) for tensor, query, keys in rows]
    _add(g, scores, scores.result, Step(node, tuple(operands)))
    return scores


def _add(g: Pulser, scores: Scores, result: Use, step: Step) -> None:
    for use in step.operands:
        if set(g.time.axes_of(use.tensor.fact)) - {use.query, use.key}:
            raise Refusal(f"'{use.tensor.name}' has a time axis besides those of queries and keys")
        if use not in scores.steps and (node := _put_off(g, use.tensor)):
            _add(g, scores, use, _step(g, node, use))
        elif use.is_relative and use.key is not None and use not in scores.steps:
            raise Refusal(f"the relative positions in '{use.tensor.name}' are no slice of a table")
    scores.steps[result] = step


def _put_off(g: Pulser, tensor: Tensor) -> Node | None:
    waiting = g.withheld.get(tensor)
    return waiting.node if isinstance(waiting, Deferred) else None


def _step(g: Pulser, node: Node, use: Use) -> Step:
    if len(node.outputs) > 1:
        raise g.withheld[use.tensor]
    if by_distance := _before_skew(g, node, use):
        return Step(node, (by_distance,), skews=True)
    if isinstance(node.op, Slice) and not g.time.axes_of(node.inputs[0].fact):
        return Step(node, (Use(node.inputs[0]),))
    queries, keys = (
        [None] * len(node.inputs) if axis is None else operand_axes(g, node, axis)
        for axis in (use.query, use.key)
    )
    rows = zip(node.inputs, queries, keys, strict=True)
    return Step(node, tuple(Use(t, q, k, use.is_relative and k is not None) for t, q, k in rows))


def operand_axes(g: Pulser, node: Node, axis: int) -> Axes:
    """For each operand, the time axis that becomes this one of the result, if it has one."""
    found = zip(node.inputs, _matching_axes(g, node, axis), strict=True)
    return [a if a in g.time.axes_of(tensor.fact) else None for tensor, a in found]


def _matching_axes(g: Pulser, node: Node, axis: int) -> Sequence[int]:
    op, result, facts = node.op, node.output.fact, [tensor.fact for tensor in node.inputs]
    if isinstance(op, Constant):
        return []
    if subscripts := product_subscripts(op, facts[0].rank):
        return [term.find(subscripts.output[axis]) for term in subscripts.inputs]
    if isinstance(op, Transpose):
        return [op.axes[axis] if axis < len(op.axes) else axis]
    if isinstance(op, Broadcast):
        return [axis + facts[0].rank - result.rank]
    if op.is_reshape:
        return [_before_reshape(node, axis)]
    is_plain = op.is_elementwise or op.keeps_order or isinstance(op, Binary | Unary | Select)
    if not (is_plain and op.is_pure or isinstance(op, Softmax | Reduction | Tile | Slice | Concat)):
        raise Refusal(f"{op.name} works on '{node.output.name}', which keeps growing")
    extent = facts[0].shape[axis] if axis < facts[0].rank else 1
    is_cut = isinstance(op, Slice) and op.ranges(facts[0].shape).get(axis, (0, 0, 1))[::2] != (0, 1)
    is_resized = isinstance(op, Tile | Slice | Concat) and extent not in (1, result.shape[axis])
    if is_cut or is_resized:
        raise Refusal(f"{op.name} moves '{node.output.name}' along time, which has two axes there")
    return [axis] * len(facts)


def _before_reshape(node: Node, axis: int) -> int:
    old, new = node.inputs[0].fact.shape, node.output.fact.shape
    for place, extent in enumerate(old):
        if extent == new[axis] and dims.volume(old[:place]) == dims.volume(new[:axis]):
            return place
    raise Refusal(f"'{node.output.name}' mixes the time axes with others, and keeps growing")


def _before_skew(g: Pulser, node: Node, use: Use) -> Use | None:
    """Transformer-XL's way from [queries, distances] to [queries, keys], if a node ends it.

    With a column more, the rows are cut anew so that each starts one distance earlier.
    """
    last = node.output.fact.rank - 1
    if not isinstance(node.op, Slice) or (use.query, use.key) != (last - 1, last):
        return None
    chain = [node]
    while len(chain) < 5 and (earlier := _past_copies(g, chain[-1].inputs[0])):
        chain.append(earlier)
    kinds: list[Any] = [Slice, Reshape, Slice, Reshape, Pad | Concat]
    if len(chain) < 5 or not all(isinstance(n.op, k) for n, k in zip(chain, kinds, strict=True)):
        return None
    scores, (*batch, count, _) = chain[4].inputs[-1], node.output.fact.shape
    ends = [(count, count), (count, 2 * count - 1), (2 * count - 1, count), (2 * count, count)]
    ends += [(count, 2 * count), (count, 2 * count - 1)]
    shapes = [*(n.output.fact.shape for n in chain), scores.fact.shape]
    fits = not any(map(_differ, shapes, ((*batch, *end) for end in ends)))
    fits = fits and _starts(node) == {} and _starts(chain[2]) == {last - 1: 1}
    if isinstance(chain[4].op, Pad):
        fits = fits and chain[4].op.padding[last] == (1, 0)
    return Use(scores, last - 1, last, is_relative=True) if fits else None


def _past_copies(g: Pulser, tensor: Tensor) -> Node | None:
    while (node := _put_off(g, tensor)) and isinstance(node.op, Copy):
        tensor = node.inputs[0]
    return node


def _differ(a: dims.Shape, b: dims.Shape) -> bool:
    """Exporters clip each bound to the extent, so lengths are compared by their values."""
    symbols = dims.symbols_in([*a, *b])
    trials = (dict.fromkeys(symbols, value) for value in (48, 96, 240))
    return any(
        [dims.substitute(n, values) for n in a] != [dims.substitute(n, values) for n in b]
        for values in trials
    )


def _starts(node: Node) -> dict[int, object]:
    """The axes on which a slice skips items at the start or between, with its first index."""
    assert isinstance(node.op, Slice)
    found: dict[int, object] = {}
    for axis, (first, _, step) in node.op.ranges(node.inputs[0].fact.shape).items():
        start = dims.substitute(first, dict.fromkeys(dims.symbols_in([first]), 48))
        if (start, step) != (0, 1):
            found[axis] = start if step == 1 else None
    return found
