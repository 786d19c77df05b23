"""A model, run on frames as they come."""

from collections.abc import Mapping
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from nnefkit.grammar.limits import deep_recursion
from nnefkit.interpreter.streaming.intake import Position
from nnefkit.interpreter.streaming.runtime import Engine, Feeder
from nnefkit.interpreter.streaming.translate import any_pulses
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph
from nnefkit.streaming.preparation import checked_pulse, with_scans


class Streamable(Protocol):
    """What a stream needs of `nnefkit.Model`, which itself depends on this module."""

    @property
    def graph(self) -> Graph: ...


# The streams of a model share its plans, and the weights that those have packed.
_ENGINES: WeakKeyDictionary[Graph, dict[str, Engine]] = WeakKeyDictionary()


class Stream:
    """A model that runs on frames as they come.

    The chunks that `push` and `flush` return, joined along time, are a whole run's outputs.

    A call that raises leaves the stream as it was.
    """

    @deep_recursion
    def __init__(self, model: Streamable, symbol: str = "S", pulse: int = 1) -> None:
        pulse, graph = checked_pulse(symbol, pulse), model.graph
        engines = _ENGINES.setdefault(graph, {})
        if symbol not in engines:
            engines[symbol] = Engine(any_pulses(with_scans(graph), symbol))
        least = engines[symbol].pulsed.time.pulse
        self.model, self.symbol = model, symbol
        self.pulse = pulse + -pulse % least
        """The frames gathered for a run: the pulse asked for, rounded up to the strides."""
        self._feeder = Feeder(graph, engines[symbol], self.pulse // least)
        self._position = Position()

    @property
    def input_axes(self) -> dict[str, int]:
        """The time axis of each input that has one."""
        return {name: flow.axis for name, flow in self._feeder.inputs.items()}

    @property
    def output_axes(self) -> dict[str, int]:
        return {name: flow.axis for name, flow in self._feeder.outputs.items()}

    @property
    def delay(self) -> dict[str, int]:
        """By how many of its own frames each output lags behind the pulses that have been run."""
        return {name: flow.delay for name, flow in self._feeder.outputs.items()}

    def push(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Add any number of frames to any inputs. Gives every output's new frames, possibly none.

        An input without a time axis comes once, no later than the first pulse.
        """
        position = self._position.copy()
        chunks = self._feeder.push(position, inputs)
        self._position = position
        return chunks

    def flush(self) -> dict[str, Array]:
        """End the stream. Gives the frames that remain, and the outputs without a time axis."""
        position = self._position.copy()
        chunks = self._feeder.flush(position)
        self._position = position
        return chunks

    def reset(self) -> None:
        """Begin a new stream."""
        self._position = Position()

    def copy(self) -> "Stream":
        """An independent stream that goes on from here."""
        return _resumed(self.model, self.symbol, self.pulse, self._position)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stream":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _resumed, (self.model, self.symbol, self.pulse, self._position)

    def __repr__(self) -> str:
        return f"<nnefkit.Stream over {self.symbol}, pulse {self.pulse}, delay {self.delay}>"


def _resumed(model: Streamable, symbol: str, pulse: int, position: Position) -> Stream:
    stream = Stream(model, symbol, pulse)
    stream._position = position
    return stream
