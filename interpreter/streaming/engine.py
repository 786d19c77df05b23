"""Runs a pulsed graph. One engine serves any number of streams, since it holds no state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve, frozen

from nnefkit.interpreter.reference import State
from nnefkit.interpreter.runner import Runner
from nnefkit.interpreter.streaming.pulsing import Pulsed
from nnefkit.nnef.facts import INT64, Array, Fact
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_pulse.padding import Progress, PulsePad

_STILL_OPEN = np.array(-1, INT64)


@frozen
class _Ending(Stateful[Progress]):
    """A padding that learns the stream's length from an operand, so the end needs no new plan."""

    name = PulsePad.name
    padding: PulsePad
    symbol: str

    def infer(self, input: Fact, length: Fact) -> Fact:
        return self.padding.infer(input)

    def start(self, input: Array, length: Array) -> Progress:
        return self.padding.start(input)

    def step(self, carry: Progress, input: Array, length: Array) -> tuple[Progress, Any]:
        value = length.item()
        padding = self.padding if value < 0 else self.padding.bound({self.symbol: value})
        return padding.step(carry, input)


class Engine:
    def __init__(self, pulsed: Pulsed) -> None:
        self.pulsed = pulsed
        graph, length = pulsed.graph, Tensor("length of the stream", Fact(INT64, ()), given=True)

        def ending(node: Node) -> Node:
            if not isinstance(node.op, PulsePad):
                return node
            op = _Ending(node.op, pulsed.time.symbol)
            return evolve(node, op=op, operands=(*node.operands, length))

        nodes = list(map(ending, graph.nodes))
        self._runner = Runner(evolve(graph, inputs=(*graph.inputs, length), nodes=nodes))

    def run(self, inputs: list[Array], state: State, length: int | None) -> Sequence[Array]:
        """Some pulses' outputs. `length` is the symbol's value, once the stream has ended."""
        told = _STILL_OPEN if length is None else np.array(length, INT64)
        return self._runner.run_arrays([*inputs, told], state)
