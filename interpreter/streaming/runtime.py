"""Runs a pulsed graph. One engine serves any number of streams, since it holds no state."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.inputs import read_symbols
from nnefkit.interpreter.reference import State
from nnefkit.interpreter.runner import Runner
from nnefkit.interpreter.streaming.ending import Ending
from nnefkit.interpreter.streaming.intake import Intake, Position
from nnefkit.interpreter.streaming.translate import Pulsed
from nnefkit.nnef import dims
from nnefkit.nnef.facts import INT64, Array, Fact
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.rewriting.symbols import bind
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_pulse.delay import frames_of
from nnefkit.registry.tract_pulse.padding import PulsePad

_STILL_OPEN = np.array(-1, INT64)


class Engine:
    def __init__(self, pulsed: Pulsed) -> None:
        self.pulsed = pulsed
        graph, length = pulsed.graph, Tensor("length of the stream", Fact(INT64, ()), given=True)

        def ending(node: Node) -> Node:
            if not isinstance(node.op, PulsePad):
                return node
            op = Ending(node.op, pulsed.time.symbol)
            return evolve(node, op=op, operands=(*node.operands, length))

        nodes = list(map(ending, graph.nodes))
        self._runner = Runner(
            evolve(graph, inputs=(*graph.inputs, length), nodes=nodes), specialize=True
        )

    def run(self, inputs: list[Array], state: State, length: int | None) -> Sequence[Array]:
        """Some pulses' outputs. `length` is the symbol's value, once the stream has ended."""
        told = _STILL_OPEN if length is None else np.array(length, INT64)
        return self._runner.run_arrays([*inputs, told], state)


_LONGEST_RUN = 1024
Chunks = dict[str, Array]


class Feeder:
    """A driver of one pulsed graph.

    It advances a `Position`, by multiples of `batch` of the engine's pulses. `whole` is the graph
    from which the engine's was derived.
    """

    def __init__(self, whole: Graph, engine: Engine, batch: int) -> None:
        self.whole, self.engine, self.batch = whole, engine, batch
        pulsed = engine.pulsed
        self.time, self.inputs, self.outputs = pulsed.time, pulsed.inputs, pulsed.outputs
        self.intake = Intake(whole.inputs, {name: f.axis for name, f in self.inputs.items()})
        self._frames = {t.name: 0 for t in whole.inputs} | {
            name: flow.frames for name, flow in self.inputs.items()
        }
        self._slots = {tensor.name: slot for slot, tensor in enumerate(whole.outputs)}
        self._awaited = [*self.outputs.values(), *chain.from_iterable(pulsed.finals.values())]
        self._first_run = -(-(pulsed.shortest + self.time.lead) // self.time.pulse)
        self._settled = max([1, *(-(-f.delay // f.frames) for f in self.outputs.values())])
        """After so many pulses, every frame of a run is one of the outputs'."""
        # Every run copies the delay lines, so passing a long one in short runs would be quadratic.
        self._longest_run = max([_LONGEST_RUN, *(f.delay // f.frames for f in self._awaited)])

    def push(self, at: Position, given: Mapping[str, Any]) -> Chunks:
        if at.has_ended:
            raise Error("the stream has been flushed; call reset() to begin another", "usage")
        if (arrays := self._one_batch(at, given)) is not None:
            return self._run_batch(at, arrays)
        self.intake.receive(at, given)
        ready = min([at.received.get(name, 0) // f.frames for name, f in self.inputs.items()])
        ready -= ready % self.batch
        if ready == at.pulses or ready < self._first_run:
            return self._no_frames(at)
        if not at.pulses:
            self.intake.require_all(at)
        return self._run(at, ready, None)

    def flush(self, at: Position) -> Chunks:
        had_ended, at.has_ended = at.has_ended, True
        if had_ended or not any(at.received.values()) and not self._can_be_empty(at):
            return self._no_frames(at)
        self.intake.require_all(at)
        symbols = read_symbols(self.whole.inputs, self.intake.whole_shapes(at))
        length = symbols[self.time.symbol]
        last = self.engine.pulsed.runs_for(self._awaited, length)
        try:
            if length < self.engine.pulsed.shortest:
                arrays = {n: self.intake.take(at, n, at.received.get(n, 0)) for n in self._frames}
                return Runner(self.whole).run(arrays)
            bind(self.whole, symbols)  # raises where a whole run of this length would
        except Error:
            if length and any(self.time.at(flow.length, length) > 0 for flow in self._awaited):
                raise
            return self._no_frames(at)  # too short for a single window
        if self.engine.pulsed.finals:  # one more run hands them out, and cannot change them
            last = max(last, at.pulses + 1)
        return self._run(at, last, length) if last > at.pulses else self._no_frames(at)

    def _one_batch(self, at: Position, given: Mapping[str, Any]) -> list[Array] | None:
        """The inputs, if they are just what the next run takes: the usual push of a live stream."""
        if type(given) is not dict or given.keys() != self.inputs.keys():
            return None
        if at.pulses < self._settled or any(at.waiting.values()):
            return None
        arrays = []
        for name, frames in self._frames.items():
            array = like = at.first[name]
            if frames:
                array, axis, shape = given[name], self.inputs[name].axis, list(like.shape)
                shape[axis] = frames * self.batch
                if type(array) is not np.ndarray or array.dtype != like.dtype:
                    return None
                if list(array.shape) != shape:
                    return None
                array = array.copy()  # a carry may keep it
            arrays.append(array)
        return arrays

    def _run_batch(self, at: Position, arrays: list[Array]) -> Chunks:
        with np.errstate(all="ignore"):
            results = self.engine.run(arrays, at.state, None)
        at.pulses += self.batch
        for name, flow in self.inputs.items():
            at.received[name] += flow.frames * self.batch
        return {name: results[self._slots[name]].copy() for name in self.outputs}

    def _can_be_empty(self, at: Position) -> bool:
        """Give the inputs that never came no frames, if that fits and their shapes are known."""
        if any(self.time.at(flow.length, 0) for flow in self.inputs.values()):
            return False
        for name in self.inputs.keys() - at.first.keys():
            fact = self.intake.facts[name].with_extent(self.inputs[name].axis, 0)
            if (shape := dims.concrete(fact.shape)) is not None:
                self.intake.receive(at, {name: np.empty(shape, fact.dtype)})
        return len(at.first) == len(self._frames)

    def _run(self, at: Position, until: int, length: int | None) -> Chunks:
        parts: dict[str, list[Array]] = {name: [] for name in self.outputs}
        take, batch, count = self.intake.take, self.batch, 0
        with np.errstate(all="ignore"):
            while (left := until - at.pulses) > 0:
                if length is None or not count:  # running past the end spares plans
                    count = left if left == batch else _run_size(left, batch, self._longest_run)
                arrays = [take(at, name, count * frames) for name, frames in self._frames.items()]
                results = self.engine.run(arrays, at.state, length)
                for name, flow in self.outputs.items():
                    result, early = results[self._slots[name]], flow.delay - at.pulses * flow.frames
                    if early > 0 or length is not None:
                        end = None if length is None else early + self.time.at(flow.length, length)
                        result = frames_of(result, flow.axis, max(early, 0), end and max(end, 0))
                    parts[name].append(result)
                at.pulses += count
        finals = () if length is None else self.engine.pulsed.finals
        frames = {name: _joined(chunks, self.outputs[name].axis) for name, chunks in parts.items()}
        return frames | {name: results[self._slots[name]].copy() for name in finals}

    def _no_frames(self, at: Position) -> Chunks:
        """Every output, with no frame. An extent that no input has told yet is 0."""
        facts = {name: f.tensor.fact.with_extent(f.axis, 0) for name, f in self.outputs.items()}
        if any(dims.concrete(fact.shape) is None for fact in facts.values()):
            symbols = self.intake.other_symbols(at.first)
            facts = {name: fact.bound(symbols) for name, fact in facts.items()}
        return {
            name: np.empty([n if isinstance(n, int) else 0 for n in fact.shape], fact.dtype)
            for name, fact in facts.items()
        }


def _run_size(left: int, batch: int, most_batches: int) -> int:
    """Each size of run needs a plan, so it is a power of 4 times the batch."""
    unit = batch if left >= batch else 1  # less is left only at the end of a stream
    batches = min(left // unit, most_batches)
    return unit << (batches.bit_length() - 1) // 2 * 2


def _joined(chunks: list[Array], axis: int) -> Array:
    """An array that is the caller's own."""
    if len(chunks) == 1:
        return chunks[0].copy()
    return np.ascontiguousarray(np.concatenate(chunks, axis))
