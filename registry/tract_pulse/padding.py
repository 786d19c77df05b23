"""Operations that overwrite the frames before a stream's beginning and after its end.

Positions count the frames of a session. An end whose symbols have no value never comes.
"""

from collections.abc import Sequence
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, Fact, convert, require_axes
from nnefkit.nnef.operation import Stateful
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.tract_pulse.delay import frames_of


class Progress(NamedTuple):
    position: int
    last_frame: Array | None = None


def _limit(position: Dim) -> float:
    return position if isinstance(position, int) else inf


def _overwritten(input: Array, axis: int, head: float, tail: float, first: Any, last: Any) -> Array:
    """A copy with `first` in the frames below `head`, and `last` in those from `tail` on."""
    result = input.copy()
    if head > 0:
        frames_of(result, axis, 0, int(head))[...] = first
    if tail < input.shape[axis]:
        frames_of(result, axis, int(max(tail, 0)))[...] = last
    return result


@primitive("tract_pulse_mask")
class Mask(Primitive, Stateful[int]):
    """Put `value` in the frames along `axis` that lie before `begin`, or from `end` on."""

    runs_unbound = True
    axis: int
    begin: int
    end: Dim
    value: float

    def infer(self, input: Fact) -> Fact:
        require_axes([self.axis], input.rank, "axis")
        require(input.type_name != "string", "it cannot be applied to strings", "type")
        require(self.begin >= 0, "'begin' cannot be negative")
        return input

    def start(self, input: Array) -> int:
        return 0

    def step(self, position: int, input: Array) -> tuple[int, Array]:
        value = convert(np.array(self.value), input.dtype)
        head, tail = self.begin - position, _limit(self.end) - position
        result = _overwritten(input, self.axis, head, tail, value, value)
        return position + input.shape[self.axis], result


@primitive("tract_pulse_pulse_pad")
class PulsePad(Primitive, Stateful[Progress]):
    """Make a border of the frames along `axis` before `begin_input`, and from `end_input` on.

    A run that lies wholly outside the `before` and `after` frames of that border passes unchanged.
    Each run repeats the last `overlap` frames of the one before.
    """

    runs_unbound = True
    parameter_order = (
        *("input", "axis", "before", "after", "begin_input", "end_input"),
        *("border", "value", "overlap"),
    )
    axis: int
    before: int
    after: Dim
    begin_input: int
    end_input: Dim
    border: Literal["constant", "replicated"]
    value: float = 0.0
    overlap: int

    def infer(self, input: Fact) -> Fact:
        require_axes([self.axis], input.rank, "axis")
        require(input.type_name != "string", "it cannot be applied to strings", "type")
        require(0 <= self.before <= self.begin_input, "'before' must be from 0 to 'begin_input'")
        extent = input.shape[self.axis]
        fits = self.overlap >= 0 and not dims.negative(extent - self.overlap)
        require(fits, f"'overlap' must be from 0 to the {extent} frames of the input")
        return input

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        return () if self.border == "constant" else [operands[0].with_extent(self.axis, 1)]

    def start(self, input: Array) -> Progress:
        return Progress(0)

    def step(self, carry: Progress, input: Array) -> tuple[Progress, Array]:
        position, last = carry
        axis, count = self.axis, input.shape[self.axis]
        head, tail = self.begin_input - position, _limit(self.end_input) - position
        if self.border != "constant" and 0 < tail <= count:
            last = frames_of(input, axis, int(tail) - 1, int(tail)).copy()
        carry = Progress(position + count - self.overlap, last)
        if self.after == 0:
            tail, is_past = inf, tail <= 0
        else:
            is_past = tail + _limit(self.after) <= 0
        if head <= 0 and tail >= count or head - self.before >= count or is_past:
            return carry, input
        if self.border == "constant":
            first = last = convert(np.array(self.value), input.dtype)
        else:
            has_edges = head < count and (tail >= count or last is not None)
            require(has_edges, f"{self.name} has not yet seen the frame to replicate", "value")
            first = frames_of(input, axis, head, head + 1)
        return carry, _overwritten(input, axis, head, tail, first, last)
