"""Computes scores for a band of keys alone: the axis of keys becomes the band's fixed size."""

from functools import cached_property
from math import inf
from string import ascii_letters

import numpy as np
from attrs import evolve

from nnefkit.interpreter.streaming.pulser import Pulser
from nnefkit.interpreter.streaming.rules.attention.masks import Band
from nnefkit.interpreter.streaming.rules.attention.scores import Scores, Step, Use
from nnefkit.interpreter.streaming.rules.delay import (
    SIGNAL_AXIS,
    aligned,
    delayed,
    signal,
    window_delay,
    windows_over,
)
from nnefkit.interpreter.streaming.rules.layout import except_along
from nnefkit.interpreter.streaming.timeline import Flow, Refusal, steps_in
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import BOOL, FLOAT32, INT64
from nnefkit.nnef.graph import map_operands
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.binary import ADD, GT, Select
from nnefkit.registry.standard.reductions import MaxReduce
from nnefkit.registry.standard.shapes import Reshape, Tile
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.standard.sources import Constant
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.arrays import Broadcast, Range
from nnefkit.registry.tract_core.einsum import Einsum, Subscripts, product_subscripts
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.types import TypedCast, datum_type_name


def banded(g: Pulser, scores: Scores, band: Band) -> Flow:
    return _Bander(g, scores, band).result()


class _Bander:
    """A builder of one run's scores. Keys come as [blocks, band], and queries as they are."""

    def __init__(self, g: Pulser, scores: Scores, band: Band) -> None:
        self.g, self.scores, self.band = g, scores, band
        summed = scores.summed
        assert summed.query is not None and summed.key is not None
        self.length, key_length = (summed.tensor.fact.shape[a] for a in (summed.query, summed.key))
        self.frames = g.time.frames_in(self.length)
        if g.time.frames_in(key_length) != self.frames:
            raise Refusal(f"its queries and keys come at other rates: {self.length}, {key_length}")
        self.extent, self.blocks = (
            g.extent(self.frames),
            g.extent(steps_in(self.frames, band.block)),
        )
        timed = [use for use in scores.leaves if (use.query, use.key) != (None, None)]
        self.flows = {use: g.flow(use.tensor) for use in timed}
        self.ones = Flow(signal(g, self.extent, 1.0), SIGNAL_AXIS, self.frames, 0, key_length)
        self.delay = self._delay_in_blocks() * band.block
        # A softmax that is spelt out sums over the same scores several times.
        self.built = g.shared.setdefault((band, self.delay, self.length, key_length), {})

    def _delay_in_blocks(self) -> int:
        """By when all queries and all their keys have come."""
        keys = [self.ones, *(flow for use, flow in self.flows.items() if use.key is not None)]
        queries = [flow for use, flow in self.flows.items() if use.key is None]
        delays = [window_delay(self.g, flow, self.window) for flow in keys]
        return max([*delays, *(-(-flow.delay // self.band.block) for flow in queries)])

    @property
    def window(self) -> Window:
        band = self.band
        return Window(band.size, band.block, before=-band.first, after=band.last)

    def result(self) -> Flow:
        for use, step in self.scores.steps.items():
            if use not in self.built:
                self.built[use] = self._computed(use, step)
        result, band = self.scores.result, self.band
        assert result.query is not None
        reads = [
            flow.reading(band.first, band.last, band.block).reading(0, 0, repeats=band.block)
            if use.key is not None
            else flow
            for use, flow in self.flows.items()
        ]
        flow = Flow(self.built[result], result.query, self.frames, self.delay, self.length)
        return flow.reading_all(reads)

    def _computed(self, use: Use, step: Step) -> Tensor:
        g, node, op = self.g, step.node, step.node.op
        if step.skews:
            return self._skewed(step.operands[0])
        if isinstance(op, Slice) and step.operands[0].key is None and use.key is not None:
            return self._rows_by_distance(op, use, step.operands[0].tensor)
        if subscripts := product_subscripts(op, node.inputs[0].fact.rank if node.inputs else 0):
            return self._product(use, step, subscripts)
        operands = [self._beside(operand, use, op) for operand in step.operands]
        if isinstance(op, Softmax) and use.key in op.axes or use == self.scores.result:
            is_logical = operands[0].fact.dtype == BOOL
            idle = -inf if isinstance(op, Softmax | MaxReduce) and not is_logical else 0.0
            operands[0] = self._within_sequence(operands[0], step.operands[0], idle)
        if isinstance(op, Tile | Broadcast):
            return self._tiled(emit.to_rank(g, operands[0], use.tensor.fact.rank), use)
        remaining = iter(operands)
        given = map_operands(lambda _: next(remaining), node.operands)
        if node.conversions:
            given = emit.cast_operands(g, given, node.conversions)
        return g.add(self._for_band(op, use), given).output

    def _shape(self, use: Use) -> Shape:
        band = self.band
        size = band.size + band.block - 1 if use.is_relative else band.size
        extents = {use.query: self.extent, use.key: size}
        return tuple(extents.get(axis, n) for axis, n in enumerate(use.tensor.fact.shape))

    def _for_band(self, op: Operation, use: Use) -> Operation:
        if isinstance(op, Reshape):
            return Reshape(shape=self._shape(use))
        if isinstance(op, Constant):
            return op.changed(shape=self._shape(use))
        if isinstance(op, Slice):
            return except_along(op, [use.query, use.key])
        if self.g.time.symbol in op.symbols():
            raise Refusal(f"an argument of '{use.tensor.name}' depends on the length of the stream")
        return op

    def _tiled(self, source: Tensor, use: Use) -> Tensor:
        pairs = zip(source.fact.shape, self._shape(use), strict=True)
        repeats = tuple(1 if old == new else new // old for old, new in pairs)
        return self.g.apply(Tile(repeats=repeats), source) if set(repeats) != {1} else source

    def _operand(self, use: Use) -> Tensor:
        """Keys have two axes in the place of their one: the blocks, and the band."""
        if use not in self.built:
            flow = self.flows.get(use)
            if flow is None:
                self.built[use] = self.g.static(use.tensor)
            elif use.key is None:
                self.built[use] = delayed(self.g, flow, self.delay - flow.delay).tensor
            else:
                self.built[use] = self._windows(flow)
        return self.built[use]

    def _windows(self, flow: Flow) -> Tensor:
        g, dtype = self.g, flow.tensor.fact.dtype
        aligned(g, [evolve(flow, delay=0), evolve(self.ones, delay=0)])
        if dtype == BOOL:  # tract pads only numbers
            flow = flow.holding(emit.cast(g, flow.tensor, FLOAT32))
        covered = windows_over(g, flow, self.window, least_delay=self.delay // self.band.block)[0]
        return emit.cast(g, g.apply(TractGather(axis=flow.axis), covered, self._indices), dtype)

    @cached_property
    def _indices(self) -> Tensor:
        g, band = self.g, self.band
        starts, offsets = (
            g.apply(TypedCast(to="i64"), g.apply(Range(), 0, end, step))
            for end, step in ((self.extent, band.block), (band.size, 1))
        )
        column = emit.reshape(g, starts, (self.blocks, 1))
        return g.apply(ADD, column, emit.unsqueeze(g, offsets, 0))

    def _beside(self, operand: Use, result: Use, op: Operation) -> Tensor:
        """An operand that broadcasts against a result. Keys are repeated for their queries."""
        tensor = self._operand(operand)
        if operand.query is not None or operand not in self.flows or result.query is None:
            return tensor
        assert operand.key is not None
        shift = (
            result.tensor.fact.rank - operand.tensor.fact.rank if isinstance(op, Broadcast) else 0
        )
        tensor = emit.unsqueeze(self.g, tensor, *range(shift))
        return self._for_each_query(tensor, operand.key + shift, result.query)

    def _for_each_query(self, keys: Tensor, axis: int, query: int) -> Tensor:
        """[blocks, band] at `axis` becomes the band there, and the queries at a spare axis."""
        g, block = self.g, self.band.block
        if block > 1:
            keys = emit.unsqueeze(g, keys, axis + 1)
            repeats = tuple(block if i == axis + 1 else 1 for i in range(keys.fact.rank))
            keys = emit.merge_axes(g, g.apply(Tile(repeats=repeats), keys), axis, 2)
        if query < keys.fact.rank - 1:
            keys = emit.squeeze(g, keys, query + (query > axis))
            return emit.move_axis(g, keys, axis - (query < axis), query)
        keys = emit.unsqueeze(g, keys, *range(keys.fact.rank, query + 1))
        return emit.move_axis(g, keys, axis, query)

    def _within_sequence(self, scores: Tensor, use: Use, idle: float) -> Tensor:
        """The keys of a band that lie outside the sequence count for nothing."""
        g = self.g
        assert use.query is not None and use.key is not None
        if "marks" not in self.built:
            self.built["marks"] = emit.squeeze(g, self._windows(self.ones), 0, 1)
        if (scores, idle) not in self.built:
            marks = emit.unsqueeze(g, self.built["marks"], *range(use.key))
            marks = self._for_each_query(marks, use.key, use.query)
            marks = emit.unsqueeze(g, marks, *range(marks.fact.rank, scores.fact.rank))
            fill = emit.cast(g, g.tensor(idle), scores.fact.dtype)
            self.built[scores, idle] = g.apply(Select(), g.apply(GT, marks, 0.5), scores, fill)
        return self.built[scores, idle]

    def _product(self, use: Use, step: Step, subscripts: Subscripts) -> Tensor:
        """Where keys take part, each block of queries meets its own band of them."""
        g, dtype = self.g, use.tensor.fact.dtype
        tensors = [emit.cast(g, self._operand(operand), dtype) for operand in step.operands]
        if use == self.scores.result:
            index = step.operands.index(self.scores.summed)
            tensors[index] = self._within_sequence(tensors[index], self.scores.summed, 0.0)
        terms, output = list(subscripts.inputs), subscripts.output
        has_keys = [o in self.flows and o.key is not None for o in step.operands]
        if not any(has_keys) or use.query is None:
            return g.apply(
                Einsum(expr=str(subscripts), acc=datum_type_name(use.tensor.fact)), tensors
            )
        blocks = next(letter for letter in ascii_letters if letter not in str(subscripts))
        for index, operand in enumerate(step.operands):
            axis = operand.key if has_keys[index] else operand.query
            if axis is not None:
                terms[index] = terms[index][:axis] + blocks + terms[index][axis:]
            if operand.query is not None:
                tensors[index] = self._in_blocks(tensors[index], operand.query)
        expr = str(Subscripts(tuple(terms), output[: use.query] + blocks + output[use.query :]))
        product = g.apply(Einsum(expr=expr, acc=datum_type_name(use.tensor.fact)), tensors)
        return emit.merge_axes(g, product, use.query, 2)

    def _in_blocks(self, tensor: Tensor, axis: int) -> Tensor:
        return emit.merge_axes(self.g, tensor, axis, 1, self.blocks, self.band.block)

    def _skewed(self, use: Use) -> Tensor:
        """From distances to keys: a later query of a block finds each key one distance earlier."""
        g, band, scores = self.g, self.band, self._operand(use)
        assert use.query is not None
        if band.block == 1:
            return scores
        rows = emit.merge_axes(g, self._in_blocks(scores, use.query), use.query + 1, 2)
        starts = np.arange(band.block) * (band.size + band.block - 2) + band.block - 1
        indices = g.variable((starts[:, None] + np.arange(band.size)).astype(INT64))
        return emit.merge_axes(
            g, g.apply(TractGather(axis=use.query + 1), rows, indices), use.query, 2
        )

    def _rows_by_distance(self, op: Slice, use: Use, table: Tensor) -> Tensor:
        """The rows for the band's distances, of a table that is sliced around its middle."""
        g, band, axis = self.g, self.band, use.key
        assert axis is not None
        place, rows = op.axes.index(axis), table.fact.shape[axis]
        middle = _middle(op.begin[place], op.end[place], self.length)
        if (
            not use.is_relative
            or middle is None
            or set(op.stride) - {1}
            or not isinstance(rows, int)
        ):
            raise g.withheld[use.tensor]
        source = g.apply(except_along(op, [axis]), g.static(table))
        first, end = middle + band.first - band.block + 1, middle + band.last + 1
        # A distance that the table lacks occurs in no sequence that the model can take.
        inside = emit.slice_axis(g, source, axis, max(first, 0), min(end, rows))
        return emit.pad_axis(g, inside, axis, (max(-first, 0), max(end - rows, 0)))


def _middle(begin: Dim, end: Dim, length: Dim) -> int | None:
    """The row of distance 0, if bounds take `length - 1` rows on either side of a fixed one."""
    found = set()
    for value in range(1, 9):
        symbols = dict.fromkeys(dims.symbols_in([begin, end, length]), value)
        first, last, frames = (dims.substitute(dim, symbols) for dim in (begin, end, length))
        if isinstance(first, int) and first > 0 and isinstance(frames, int) and frames > 0:
            found.add(first + frames - 1 if last - first == 2 * frames - 1 else None)
    return found.pop() if len(found) == 1 else None
