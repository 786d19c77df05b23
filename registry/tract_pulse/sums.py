"""`tract_pulse_cumsum`: running sums that go on from run to run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef.facts import Array, Fact, require_axes, widened
from nnefkit.nnef.operation import Stateful
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.tract_core.operands import require_numbers
from nnefkit.registry.tract_pulse.delay import frames_of, joined


class Total(NamedTuple):
    sum: Array
    position: int


@primitive("tract_pulse_cumsum")
class PulsedCumsum(Primitive, Stateful[Total]):
    """Running sums along `axis` over a whole session, without the frame itself if `exclusive`.

    The first `skip` frames are left out, and give zeros.
    """

    axis: int
    exclusive: bool
    skip: int

    def infer(self, input: Fact) -> Fact:
        require_axes([self.axis], input.rank, "axis")
        require_numbers(input, "input")
        require(self.skip >= 0, "'skip' cannot be negative")
        return input

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        return [operands[0].with_extent(self.axis, 1)]

    def start(self, input: Array) -> Total:
        return Total(np.zeros_like(widened(input).sum(self.axis, input.dtype, keepdims=True)), 0)

    def step(self, carry: Total, input: Array) -> tuple[Total, Array]:
        axis, count = self.axis, input.shape[self.axis]
        terms = joined(self.name, carry.sum, widened(input), axis)
        frames_of(terms, axis, 1, 1 + max(self.skip - carry.position, 0))[...] = 0
        sums = terms.cumsum(axis, terms.dtype)
        result = frames_of(sums, axis, 0, count) if self.exclusive else frames_of(sums, axis, 1)
        carry = Total(frames_of(sums, axis, count).copy(), carry.position + count)
        return carry, result.astype(input.dtype, copy=False)
