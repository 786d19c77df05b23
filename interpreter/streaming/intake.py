"""Checks what a caller pushes, and keeps it until it can run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import define, field

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.inputs import checked_inputs, read_symbols, typed
from nnefkit.interpreter.reference import State
from nnefkit.interpreter.streaming import backlog
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.values import Tensor


@define
class Position:
    """All that a stream knows, as plain data. The values in its dictionaries never change.

    `first` holds each input as it first came, without the frames where it has a time axis.
    """

    pulses: int = 0
    has_ended: bool = False
    first: dict[str, Array] = field(factory=dict)
    received: dict[str, int] = field(factory=dict)
    waiting: dict[str, backlog.Backlog] = field(factory=dict)
    state: State = field(factory=dict)

    def copy(self) -> "Position":
        received, waiting, state = self.received.copy(), self.waiting.copy(), self.state.copy()
        return Position(self.pulses, self.has_ended, self.first.copy(), received, waiting, state)


class Intake:
    """A checker of the frames that a caller pushes.

    `axes` gives the time axis of each input that has one.
    """

    def __init__(self, inputs: tuple[Tensor, ...], axes: Mapping[str, int]) -> None:
        self.inputs, self.axes = inputs, axes
        self.facts = {tensor.name: tensor.fact for tensor in inputs}

    def receive(self, at: Position, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping) or not given.keys() <= self.facts.keys():
            checked_inputs(self.inputs, given)
        arrays = {name: typed(name, self.facts[name], value) for name, value in given.items()}
        if new := {name: array for name, array in arrays.items() if name not in at.first}:
            self.other_symbols(at.first | new)
        for name, array in arrays.items():
            axis = self.axes.get(name)
            if name not in at.first:
                self._introduce(at, name, array)
            elif axis is None:
                self._require_unchanged(name, at.first[name], array)
            if axis is not None:
                self._append(at, name, array, axis)

    def take(self, at: Position, name: str, count: int) -> Array:
        """An input's next frames, with zeros past its end; or the input that has no frames."""
        axis = self.axes.get(name)
        if axis is None:
            return at.first[name]
        chunks, at.waiting[name] = backlog.split(at.waiting[name], count, axis)
        if len(chunks) == 1 and chunks[0].shape[axis] == count:
            return chunks[0]
        missing = count - sum(chunk.shape[axis] for chunk in chunks)
        zeros = np.zeros(_with_extent(at.first[name].shape, axis, missing), at.first[name].dtype)
        return np.concatenate([*chunks, zeros], axis)

    def require_all(self, at: Position) -> None:
        for name in self.facts:
            if name not in at.first:
                raise Error(f"the input '{name}' ({self.facts[name]}) is missing", "input")

    def whole_shapes(self, at: Position) -> list[tuple[int, ...]]:
        """The inputs' shapes, with all the frames that have come."""
        shapes = {name: at.first[name].shape for name in self.facts}
        for name, axis in self.axes.items():
            shapes[name] = _with_extent(shapes[name], axis, at.received[name])
        return list(shapes.values())

    def other_symbols(self, arrays: Mapping[str, Array]) -> dict[str, int]:
        """What some inputs tell of the symbols. Raises if they do not fit, lengths apart."""
        tensors = [Tensor(name, self._of_any_length(name)) for name in arrays]
        return read_symbols(tensors, [array.shape for array in arrays.values()])

    def _of_any_length(self, name: str) -> Fact:
        fact, axis = self.facts[name], self.axes.get(name)
        return fact if axis is None else fact.with_extent(axis, dims.symbol(f"frames_of_{name}"))

    def _introduce(self, at: Position, name: str, array: Array) -> None:
        axis = self.axes.get(name)
        if axis is None:
            at.first[name] = array.copy()
        else:
            at.first[name] = np.empty(_with_extent(array.shape, axis, 0), array.dtype)
            at.received[name], at.waiting[name] = 0, ()

    def _append(self, at: Position, name: str, array: Array, axis: int) -> None:
        like, shape = at.first[name].shape, array.shape
        if len(shape) != len(like) or _with_extent(shape, axis, 0) != like:
            wanted = dims.show(_with_extent(like, axis, "frames"))
            message = f"the input '{name}' must have the shape {wanted} in this stream"
            raise Error(f"{message}, but has {dims.show(shape)}", "input")
        if shape[axis]:  # a copy, since callers tend to fill one buffer again and again
            at.waiting[name] = backlog.extended(at.waiting[name], array.copy(), axis)
            at.received[name] += shape[axis]

    def _require_unchanged(self, name: str, first: Array, array: Array) -> None:
        if not np.array_equal(first, array, equal_nan=first.dtype.kind == "f"):
            message = f"the input '{name}' has no time axis, so it cannot change within a stream"
            raise Error(message, "input")


def _with_extent(shape: tuple[int, ...], axis: int, extent: Any) -> tuple[Any, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])
