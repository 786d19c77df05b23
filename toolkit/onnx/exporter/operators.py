"""The operations of a graph that has been lowered to ONNX."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import frozen

from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Literal, Operation
from nnefkit.nnef.values import Tensor

OPSET = 20
"""The first with Gelu. A later one would only shut out older runtimes."""
IR_VERSION = 9


@frozen(eq=False)
class Subgraph:
    """The body of a loop. Its nodes may read tensors of the graphs around it."""

    name: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    nodes: Sequence[Node]

    def captured(self) -> list[Tensor]:
        own = {*self.inputs, *(tensor for node in self.nodes for tensor in node.outputs)}
        read = [*(tensor for node in self.nodes for tensor in node.inputs), *self.outputs]
        return [tensor for tensor in dict.fromkeys(read) if tensor not in own]


@frozen(eq=False)
class Operator(Operation):
    """An operator of ONNX. An operand that is a list holds what its subgraph captures."""

    op_type: str
    attributes: Mapping[str, Any]
    results: tuple[Fact, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op_type.lower()

    def infer(self, *operands: Any) -> tuple[Fact, ...]:
        return self.results

    def symbols(self) -> set[str]:
        bodies = [value for value in self.attributes.values() if isinstance(value, Subgraph)]
        return {name for body in bodies for node in body.nodes for name in node.op.symbols()}


@frozen(eq=False)
class Initializer(Literal):
    """A constant that comes from the variable with this label."""

    label: str
