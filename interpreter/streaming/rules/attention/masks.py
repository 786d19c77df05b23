"""Proves that keys far from their query count for nothing, and finds how far that is.

Queries go in blocks, and `Bounds` holds for every block. So what is shown for all keys beyond some
distance holds in a stream of any length.
"""

from bisect import bisect_left
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

from attrs import frozen

from nnefkit.interpreter.constants import constant_value
from nnefkit.interpreter.streaming.pulser import Pulser
from nnefkit.interpreter.streaming.rules.attention import bounds
from nnefkit.interpreter.streaming.rules.attention.bounds import ANYTHING, DATA, HUGE, Bounds
from nnefkit.interpreter.streaming.rules.attention.scores import Scores, Step, Use
from nnefkit.interpreter.streaming.timeline import Refusal
from nnefkit.nnef.facts import BOOL, Array, DType
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.binary import DIV
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.reductions import MaxReduce, SumReduce
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.standard.sources import Constant
from nnefkit.registry.tract_core.arrays import Range
from nnefkit.registry.tract_core.einsum import product_subscripts

Span = tuple[float, float]
FARTHEST = 1 << 14
"""The most frames that a query may look back, or ahead."""
_ENDLESS = 2.0**40
_INTEGERS = bounds.between(-_ENDLESS, _ENDLESS)
_UNLIMITED = (
    f"it sums over time, and no mask computed from the positions limits that to a block or a band "
    f"of at most {FARTHEST:,} frames {{}}"
)


@frozen
class Band:
    """Blocks of queries, each with the keys from `first` to `last`, counted from its start."""

    block: int
    first: int
    last: int

    @property
    def size(self) -> int:
        return self.last - self.first + 1


def band_of(g: Pulser, scores: Scores) -> Band:
    """The narrowest band. Where a fixed pulse holds no whole blocks, each query has its own."""
    analysis = _Analysis(g, scores)
    bands = [analysis.band(1)]
    frames = g.time.frames_in(scores.result.tensor.fact.shape[scores.result.query or 0])
    blocks = [n for n in sorted(analysis.periods) if not g.time.is_fixed or frames % n == 0]
    bands += [analysis.band(block) for block in blocks if block <= FARTHEST]
    analysis.require_visible_keys(max(analysis.periods, default=1))
    return min(bands, key=lambda band: band.size)


class _Analysis:
    """`periods` collects the sizes of block in which some rounding of positions would repeat."""

    def __init__(self, g: Pulser, scores: Scores) -> None:
        self.g, self.scores, self.periods = g, scores, set[int]()
        self._constants: dict[Tensor, Bounds] = {}
        self._positions: dict[bool, Bounds] = {}
        self._known: dict[tuple[Tensor, bool], Bounds] = {}

    def band(self, block: int) -> Band:
        def reach(keys_beyond: Callable[[int], Span]) -> int:
            def is_enough(count: int) -> bool:
                return self._is_idle(block, (0, block - 1), keys_beyond(count))

            return bisect_left(range(FARTHEST + 1), True, key=is_enough)

        behind, ahead = reach(lambda n: (-_ENDLESS, -n - 1)), reach(lambda n: (block + n, _ENDLESS))
        if max(behind, ahead) > FARTHEST:
            raise Refusal(_UNLIMITED.format("ahead" if ahead > FARTHEST else "back"))
        return Band(block, -behind, block - 1 + ahead)

    def require_visible_keys(self, block: int) -> None:
        """Where a finite fill masks all of a row, the softmax spreads over the whole sequence."""
        for query in {0, block - 1}:
            for use, masked in self._softmaxes(self._evaluated(block, (query,) * 2, (query,) * 2)):
                if masked.is_masked and masked.high > -HUGE:
                    reason = f"'{use.tensor.name}' hides a query's own frame with a finite number"
                    raise Refusal(f"{reason}, so a query that sees no key would see them all")

    def _softmaxes(self, found: dict[Use, Bounds]) -> list[tuple[Use, Bounds]]:
        """The operand of each softmax over the keys."""
        steps = self.scores.steps.items()
        over_keys = (
            s for use, s in steps if isinstance(s.node.op, Softmax) and use.key in s.node.op.axes
        )
        return [(step.operands[0], found[step.operands[0]]) for step in over_keys]

    def _is_idle(self, block: int, queries: Span, keys: Span) -> bool:
        """Whether the result would be the same without these keys."""
        found, last = self._evaluated(block, queries, keys), self.scores.steps[self.scores.result]
        op, operands = last.node.op, [found[use] for use in last.operands]
        if not all(masked.is_masked for _, masked in self._softmaxes(found)):
            return False
        if isinstance(op, MaxReduce) and last.node.output.fact.dtype != BOOL:
            return operands[0].is_masked
        is_sum = isinstance(op, MaxReduce) or isinstance(op, SumReduce) and not op.normalize
        if not (is_sum or op.is_product):
            raise Refusal("it works across the time axis, and is neither a sum nor a maximum")
        return any(operand.number == 0 for operand in operands)

    def _evaluated(self, block: int, queries: Span, keys: Span) -> dict[Use, Bounds]:
        self._known.clear()
        for is_key, span in (False, queries), (True, keys):
            self._positions[is_key] = Bounds(*span, Fraction(block), is_natural=True)
        found = {use: self._leaf(use.tensor, use.key is not None) for use in self.scores.leaves}
        for use, step in self.scores.steps.items():
            found[use] = self._of_step(use, step, [found[operand] for operand in step.operands])
        return found

    def _of_step(self, use: Use, step: Step, operands: list[Bounds]) -> Bounds:
        op = step.node.op
        if isinstance(op, Softmax):
            if use.query in op.axes:
                raise Refusal(
                    f"the softmax '{use.tensor.name}' is not over the axis that is summed"
                )
            return bounds.exp(operands[0]) if use.key in op.axes else DATA
        return DATA if step.skews or use.is_relative else self._of_node(step.node, operands)

    def _leaf(self, tensor: Tensor, is_key: bool) -> Bounds:
        """A tensor with one time axis or none. Only constants say more than their type does."""
        if not tensor.fact.constant:
            return (
                bounds.EITHER
                if tensor.fact.dtype == BOOL
                else DATA
                if tensor.fact.dtype.kind == "f"
                else _INTEGERS
            )
        if not self.g.time.axes_of(tensor.fact):
            if tensor not in self._constants:
                items = constant_value(tensor, self.g.producers, self.g.library)
                self._constants[tensor] = _of_items(items, tensor)
            return self._constants[tensor]
        if (tensor, is_key) not in self._known:
            self._known[tensor, is_key] = self._along_time(tensor, is_key)
        return self._known[tensor, is_key]

    def _along_time(self, tensor: Tensor, is_key: bool) -> Bounds:
        node = self.g.producers[tensor]
        op, time = node.op, self.g.time
        if isinstance(op, Range):
            start, step = (self._leaf(node.inputs[index], is_key) for index in (0, 2))
            return bounds.add(bounds.multiply(self._positions[is_key], step), start)
        if op.moves_data and (axes := time.axes_of(node.inputs[0].fact)):
            old, new = node.inputs[0].fact, tensor.fact
            starts = op.ranges(old.shape).get(axes[0]) if isinstance(op, Slice) else None
            is_whole = old.shape[axes[0]] == new.shape[time.axis_of(new)] and len(node.inputs) == 1
            if not is_whole or starts and starts[::2] != (0, 1) or getattr(op, "stride", 1) == -1:
                return bounds.unknown(self._leaf(node.inputs[0], is_key))
        operands = [self._leaf(operand, is_key) for operand in node.inputs]
        is_joined = isinstance(op, Concat) and op.axis in time.axes_of(tensor.fact)
        return bounds.unknown(*operands) if is_joined else self._of_node(node, operands)

    def _of_node(self, node: Node, operands: list[Bounds]) -> Bounds:
        op, dtype = node.op, node.output.fact.dtype
        if node.conversions:
            rows = zip(operands, node.inputs, node.conversions, strict=True)
            operands = [self._cast(x, old.fact.dtype, new.dtype) for x, old, new in rows]
        if isinstance(op, Constant):
            return bounds.between(min(op.value), max(op.value))
        if op.moves_data:
            return operands[0]
        if op.keeps_order:
            return self._cast(operands[0], node.inputs[0].fact.dtype, dtype)
        if isinstance(op, Concat):
            return reduce(bounds.union, operands)
        if product_subscripts(op, node.inputs[0].fact.rank) or isinstance(op, SumReduce):
            is_zero = any(operand.number == 0 for operand in operands)
            return bounds.between(0, 0) if is_zero else bounds.unknown(*operands)
        if op.name not in bounds.BY_OPERATION:
            return bounds.EITHER if dtype == BOOL else bounds.unknown(*operands)
        if op.name in ("floor", "ceil"):
            self._note_period(operands[0])
        result = bounds.BY_OPERATION[op.name](*operands)
        return self._truncated(result) if op == DIV and dtype.kind != "f" else result

    def _cast(self, x: Bounds, old: DType, new: DType) -> Bounds:
        if new == BOOL:
            return bounds.truth(x)
        is_narrow = new.itemsize < 4 and new != old and (x.slope or x.high - x.low > 1)
        if is_narrow:  # positions would wrap around, or lose their last digits
            return bounds.unknown(x) if not x.is_fixed or new.kind != "f" else x
        return self._truncated(x) if old.kind == "f" and new.kind != "f" else x

    def _truncated(self, x: Bounds) -> Bounds:
        self._note_period(x)
        return bounds.truncated(x)

    def _note_period(self, x: Bounds) -> None:
        if x.slope.denominator > 1:
            self.periods.add(x.slope.denominator * int(self._positions[False].slope))


def _of_items(items: Array | None, tensor: Tensor) -> Bounds:
    if items is None or items.dtype.kind == "U":
        # Weights that are absent are still weights. A number that only the end tells is anything.
        return DATA if tensor.fact.value is None else ANYTHING
    return bounds.between(float(items.min()), float(items.max())) if items.size else DATA
