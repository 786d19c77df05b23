"""`tract_pulse_delay`: the memory of a pulsed model."""

from collections.abc import Sequence

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, Fact, require_axes, require_room
from nnefkit.nnef.operation import Stateful
from nnefkit.registry.declaration import Primitive, primitive


def frames_of(array: Array, axis: int, begin: int, end: int | None = None) -> Array:
    """A view of a range of one axis."""
    return array[(slice(None),) * axis + (slice(begin, end),)]


def joined(name: str, kept: Array, input: Array, axis: int) -> Array:
    """An operation's new frames after those that it has kept."""
    try:
        return np.concatenate((kept, input), axis)
    except ValueError:
        message = f"{name} holds {dims.show(kept.shape)} from the last run"
        raise Error(f"{message}, but gets {dims.show(input.shape)}", "input") from None


@primitive("tract_pulse_delay")
class Delay(Primitive, Stateful[Array]):
    """The frames along `axis` as they were `delay` frames ago, after the `overlap` before those.

    It remembers frames from one run of a session to the next. Those before the first are zeros,
    with `zero_pad` or without: that only tells tract that the model counts on it.
    """

    handles_quantized = True
    axis: int
    delay: int
    overlap: int
    zero_pad: bool = False

    def infer(self, input: Fact) -> Fact:
        require_axes([self.axis], input.rank, "axis")
        require(min(self.delay, self.overlap) >= 0, "'delay' and 'overlap' cannot be negative")
        return input.with_extent(self.axis, input.shape[self.axis] + self.overlap)

    def carries_state(self) -> bool:
        return self.delay + self.overlap > 0

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        return [operands[0].with_extent(self.axis, self.delay + self.overlap)]

    def start(self, input: Array) -> Array:
        shape = list(input.shape)
        shape[self.axis] = self.delay + self.overlap
        require_room(shape, input.dtype)
        return np.zeros(shape, input.dtype)

    def step(self, history: Array, input: Array) -> tuple[Array, Array]:
        frames = joined(self.name, history, input, self.axis)
        result = frames_of(frames, self.axis, 0, -self.delay) if self.delay else frames
        return frames_of(frames, self.axis, input.shape[self.axis]), result
