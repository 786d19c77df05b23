"""What a rule is, and what it sees of the ONNX node that it translates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import onnx
from attrs import define, frozen
from onnx import AttributeProto, helper

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.reading import OnnxFile

OnnxValue = Tensor | list[Tensor] | None
"""A tensor, a sequence of them, or an input that is left out."""


class Subgraph(Protocol):
    """Adds the nodes of a branch or a body to a builder, and returns its outputs."""

    def __call__(
        self, g: FromOnnx, graph: onnx.GraphProto, inputs: Sequence[OnnxValue]
    ) -> list[Any]: ...


@define
class OnnxNode:
    """A node's attributes by name, with the defaults of its operator's version."""

    proto: onnx.NodeProto
    attributes: Mapping[str, AttributeProto]
    schema: onnx.defs.OpSchema | None
    opset: int
    file: OnnxFile
    subgraph: Subgraph

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    def wants(self, output: int) -> bool:
        """Whether the node has an output, which may be optional."""
        return any(self.proto.output[output : output + 1])

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.attributes.get(name)
        if attribute is None and self.schema and name in (declared := self.schema.attributes):
            attribute = declared[name].default_value
        if attribute is None or attribute.type == AttributeProto.UNDEFINED:
            return default
        value = helper.get_attribute_value(attribute)
        return list(map(self._plain, value)) if isinstance(value, list) else self._plain(value)

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        require(value is not None, f"the attribute '{name}' is missing", "missing-argument")
        return value

    def choice(self, name: str, choices: Mapping[Any, Any], default: Any = None) -> Any:
        """What an attribute's value stands for."""
        value = self.get(name, default)
        if value not in choices:
            raise unsupported(f"{name} = {value!r} is not supported")
        return choices[value]

    def axis(self, rank: int, name: str = "axis") -> int:
        return positive_axis(self[name], rank)

    def integers(self, g: FromOnnx, name: str, input: Tensor | None) -> list[int] | None:
        """Integers that older opsets take as an attribute, and newer ones as an input."""
        items = self.get(name) if input is None else g.value(input, f"'{name}'")
        return None if items is None else list(map(int, np.ravel(items)))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, float):
            return shortest(value)
        if isinstance(value, onnx.TensorProto):
            return self.file.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


Build = Callable[..., Any]


@frozen
class Rule:
    """The translation of an operator.

    `build(g, node, *inputs)` returns the node's outputs, or None to use its function body instead.
    `becomes` is the operator's entry in the table of `docs/onnx.md`.
    """

    op_type: str
    becomes: str
    build: Build
    domain: str = ""


class Rules(list[Rule]):
    """The rules of one module."""

    def add(self, op_types: str, becomes: str, domain: str = "") -> Callable[[Build], Build]:
        """A decorator, for one operator or for several with spaces between them."""

        def register(build: Build) -> Build:
            self.extend(Rule(op_type, becomes, build, domain) for op_type in op_types.split())
            return build

        return register


def unsupported(reason: str) -> Error:
    return Error(reason, "unsupported")


def positive_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def positive_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    return tuple(positive_axis(axis, rank) for axis in axes)


def shortest(number: Any) -> float:
    """The float with the fewest digits that is the same float32: 0.1, not 0.10000000149."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(number)))
