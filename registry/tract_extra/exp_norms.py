"""Normalization by an exponential running mean, which is carried from run to run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.facts import Array, Fact, require_axes, require_float, shapes_differ, widened
from nnefkit.nnef.operation import Stateful
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry


class RunningMean(NamedTuple):
    mean: Array
    frames_seen: int


@primitive()
class ExpNorm(Primitive, Stateful[RunningMean]):
    axis: int
    alpha: float
    skip: int = 0
    stateless: bool = False

    def infer(self, input: Fact, state: Fact) -> Fact:
        require_float(input, "input")
        require_float(state, "state")
        require(self.skip >= 0, f"'skip' cannot be negative, but is {self.skip}")
        shape = self.measured_shape(input)
        require_axes([self.axis], len(shape), "axis")
        frame = shape[: self.axis] + shape[self.axis + 1 :]
        if shapes_differ(state.shape, frame):
            message = f"'state' must have a frame's shape, {dims.show(frame)}, but is {state}"
            raise Error(message, "shape")
        return input

    def carries_state(self) -> bool:
        return not self.stateless or self.skip > 0

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        return () if self.stateless else operands[1:]

    def start(self, input: Array, state: Array) -> RunningMean:
        return RunningMean(state.copy(), 0)

    def step(self, carry: RunningMean, input: Array, state: Array) -> tuple[RunningMean, Array]:
        items = widened(input)
        measures, axis = self.measure(items), self.axis
        # np.moveaxis would take longer than the arithmetic on a short chunk.
        frames = measures.transpose(axis, *range(axis), *range(axis + 1, measures.ndim))
        mean = (state if self.stateless else carry.mean).astype(items.dtype)
        if mean.shape != frames.shape[1:]:
            message = f"{self.name} carries a state of {dims.show(mean.shape)} from the last run"
            raise Error(f"{message}, but gets frames of {dims.show(frames.shape[1:])}", "input")
        alpha, skipped = items.dtype.type(self.alpha), max(self.skip - carry.frames_seen, 0)
        means = np.multiply(frames, 1 - alpha, order="C")
        means[:skipped] = mean
        for frame in means[skipped:, None] if means.size else ():
            frame += mean * alpha
            mean = frame[0, ...]
        means = means.transpose(*range(1, axis + 1), 0, *range(axis + 1, means.ndim))
        result = self.normalized(items, means)
        carry = RunningMean(mean.copy(), carry.frames_seen + len(frames))
        return carry, result.astype(input.dtype, copy=False)

    def measured_shape(self, input: Fact) -> Shape:
        return input.shape

    def measure(self, input: Array) -> Array:
        """The quantity of which the running mean is kept."""
        return input

    def normalized(self, input: Array, means: Array) -> Any:
        raise NotImplementedError


@primitive("tract_extra_exp_unit_norm")
class ExpUnitNorm(ExpNorm):
    """Divide each frame along `axis` by the root of a running mean of its magnitude.

    The mean starts at `state` and keeps `alpha` of itself at each frame, except during the first
    `skip` frames of a session. With `stateless`, every run starts from `state` again. With
    `complex`, the last axis holds real and imaginary parts.
    """

    complex: bool = False
    epsilon: float = 1e-14

    def measured_shape(self, input: Fact) -> Shape:
        if not self.complex:
            return input.shape
        has_pairs = input.rank and not dims.differ(input.shape[-1], 2)
        require(has_pairs, f"complex items need a last axis of 2, but it gets {input}", "shape")
        return input.shape[:-1]

    def measure(self, input: Array) -> Any:
        magnitude = np.hypot(input[..., 0], input[..., 1]) if self.complex else np.abs(input)
        return np.fmax(magnitude, input.dtype.type(self.epsilon))

    def normalized(self, input: Array, means: Array) -> Any:
        return input / np.sqrt(means[..., None] if self.complex else means)


@primitive("tract_extra_exp_mean_norm")
class ExpMeanNorm(ExpNorm):
    """Subtract a running mean from each frame along `axis`, and divide by `scaling_factor`.

    The mean is kept as in `tract_extra_exp_unit_norm`.
    """

    scaling_factor: float = 1.0

    def normalized(self, input: Array, means: Array) -> Any:
        return (input - means) / input.dtype.type(self.scaling_factor)


OPERATIONS: list[Entry] = [ExpUnitNorm, ExpMeanNorm]
