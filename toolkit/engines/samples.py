"""The inputs on which a conversion is verified, and how a pulsed model takes them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from attrs import evolve, frozen

from nnefkit.arrays.random import DEFAULT_EXTENT, random_inputs
from nnefkit.grammar.errors import Error, Note
from nnefkit.interpreter.inputs import read_symbols
from nnefkit.nnef import dims
from nnefkit.nnef.assertions import Assertion
from nnefkit.nnef.deserializer.model import properties
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, needed_nodes
from nnefkit.nnef.rewriting.symbols import bind
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor

Arrays = dict[str, Array]
STEADY_RUNS = 4
"""How many runs of a model with state are compared, once its delay has passed."""
_EXTENTS = (DEFAULT_EXTENT, 1, 2, 4, 8, 24, 32, 60, 64, 128, 256, 512, 1024, 4096, 16384)


def made_up(graph: Graph, seed: int, least: Mapping[str, int] | None = None) -> Arrays:
    """Random inputs, in shapes that suit the model's assertions and operations."""
    names = sorted(graph.input_symbols())
    needed = evolve(graph, nodes=needed_nodes(graph.nodes, graph.inputs + graph.outputs))
    # tract runs a model that lists scenarios only within one of them.
    scenarios = dict.fromkeys(claim.scenario for claim in graph.assertions if claim.scenario)
    for scenario in (*reversed(scenarios), ""):
        claims = [evolve(c, scenario="") for c in graph.assertions if c.scenario in ("", scenario)]
        fixed = dict(filter(None, map(_solution, claims)))
        for symbols in _choices(names, least or {}):
            with suppress(Error):
                bind(evolve(needed, assertions=tuple(claims)), symbols | fixed)
                return random_inputs(graph, seed, symbols | fixed)
    message = f"no usual value of {', '.join(names)} suits the model, so inputs cannot be made up"
    raise Error(message, "symbol", notes=[Note("give inputs with --inputs")])


def _solution(claim: Assertion) -> tuple[str, int] | None:
    """The symbol and its value, for a claim that allows just one."""
    difference = claim.left - claim.right
    if claim.relation != "==" or not isinstance(difference, dims.Symbolic):
        return None
    solution = dims.solve(difference, 0)
    return (solution[0], solution[1]) if solution and solution[1] is not None else None


def _choices(names: Sequence[str], least: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Unequal values come first, since equal ones would hide two axes that changed places."""
    for extent in _EXTENTS if names else (0,):
        for step in (1, -1, extent, 0):
            values = {name: max(extent + step * index, 1) for index, name in enumerate(names)}
            # A multiple of the least value keeps whatever divides it.
            yield values | {name: low * -(-values[name] // low) for name, low in least.items()}


@frozen
class Pulses:
    """Where the frames of a pulsed model lie, as its properties tell tract's users."""

    graph: Graph
    input_axes: list[int]
    """-1 for an input without a time axis."""
    output_axes: list[int]
    """-1 for an output that is right at the end. Its delay and its length count runs."""
    delays: list[int]

    @staticmethod
    def of(text: TextModel, graph: Graph) -> "Pulses | None":
        listed = properties(text)
        keys = ("pulse.input_axes", "pulse.output_axes", "pulse.delay")
        if not listed.keys() >= set(keys):
            return None
        inputs, outputs, delays = (np.ravel(listed[key]).tolist() for key in keys)
        fits = len(inputs) == len(graph.inputs) and len(outputs) == len(delays) == len(
            graph.outputs
        )
        return Pulses(graph, inputs, outputs, delays) if fits else None

    def runs_for(self, lengths: Sequence[int] | None = None) -> int:
        """The runs until each output has given so many frames; by default, until its delay ends."""
        rows = zip(self.graph.outputs, self.output_axes, self.delays, strict=True)
        runs = [
            -(-(delay + (lengths[index] if lengths else 0)) // _frames_of(tensor, axis))
            for index, (tensor, axis, delay) in enumerate(rows)
        ]
        return max(runs, default=0)

    def require_frames(self, inputs: Arrays) -> None:
        """Raises unless each input has the shape of a pulse, but for its number of frames."""
        for tensor, axis in zip(self.graph.inputs, self.input_axes, strict=True):
            length = dims.symbol("frames")
            fact = tensor.fact if axis < 0 else tensor.fact.with_extent(axis, length)
            read_symbols([Tensor(tensor.name, fact)], [inputs[tensor.name].shape])

    def whole_runs(self, inputs: Arrays) -> int:
        """The runs that take no frame from past the end of the inputs."""
        return min(
            int(inputs[tensor.name].shape[axis]) // _frames_of(tensor, axis)
            for tensor, axis in zip(self.graph.inputs, self.input_axes, strict=True)
            if axis >= 0
        )

    def split(self, inputs: Arrays, runs: int) -> list[Arrays]:
        """The inputs of each run. Zeros follow the last frame."""
        calls = [dict(inputs) for _ in range(runs)]
        for tensor, axis in zip(self.graph.inputs, self.input_axes, strict=True):
            if axis >= 0:
                length = runs * _frames_of(tensor, axis)
                frames = np.moveaxis(inputs[tensor.name], axis, 0)[:length]
                frames = np.pad(frames, [(0, length - len(frames))] + [(0, 0)] * (frames.ndim - 1))
                for call, part in zip(calls, np.split(frames, runs), strict=True):
                    call[tensor.name] = np.moveaxis(part, 0, axis)
        return calls

    def lengths(self, outputs: Arrays, inputs: Arrays) -> list[int]:
        pairs = zip(self.graph.outputs, self.output_axes, strict=True)
        runs = self.whole_runs(inputs) + 1
        return [runs if axis < 0 else outputs[tensor.name].shape[axis] for tensor, axis in pairs]

    def joined(self, results: Sequence[Arrays], lengths: Sequence[int]) -> Arrays:
        """So many frames of each output, from the end of its delay."""
        rows = zip(self.graph.outputs, self.output_axes, self.delays, lengths, strict=True)
        return results[-1] | {
            tensor.name: np.concatenate([result[tensor.name] for result in results], axis)[
                (slice(None),) * axis + (slice(delay, delay + length),)
            ]
            for tensor, axis, delay, length in rows
            if axis >= 0
        }


def _frames_of(tensor: Tensor, axis: int) -> int:
    extent = tensor.fact.shape[axis] if axis >= 0 else 1
    return max(extent, 1) if isinstance(extent, int) else 1
