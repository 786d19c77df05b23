"""The padding of a stream whose length is not known until it ends."""

from typing import Any

from attrs import frozen

from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.operation import Stateful
from nnefkit.registry.tract_pulse.padding import Progress, PulsePad


@frozen
class Ending(Stateful[Progress]):
    """A padding that learns the stream's length from an operand, so the end needs no new plan.

    The length is negative while the stream is open.
    """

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
