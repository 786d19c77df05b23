"""Prints the nodes of a flat graph as statements, through their dumpers."""

import math
import re
from collections import UserString
from collections.abc import Callable, Iterable

import numpy as np
from attrs import define, field

from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name, spell_string
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.library import Quantization
from nnefkit.nnef.operation import Literal, Measure, Nested
from nnefkit.nnef.values import Tensor, Value, spell

INDENT = "    "
MISREAD_BY_TRACT = re.compile("inf|true|false")
"""tract takes a name that starts so for a literal, unless it is quoted."""
_QUOTED_NAME = re.compile(r'i"(?:[^"\\]|\\.)*"')


@define
class Dumper:
    """`name_body` gets the graph of each scan body, and says what its fragment is called."""

    graph: Graph
    name_body: Callable[[Graph], str]
    _measured: dict[str, str] = field(factory=dict)

    def statements(self, nodes: Iterable[Node]) -> list[str]:
        lines = []
        for node in nodes:
            try:
                if isinstance(node.op, Measure):
                    index = "".join(f"[{item}]" for item in node.op.index)
                    spelling = str(dims.symbol(node.op.symbol))
                    self._measured[spelling] = self._tensor(node.inputs[0]) + index
                elif node.output.name:
                    lines.append(self._statement(node))
            except Error as error:
                raise node.origin.locate(error) from None
        return lines

    def fragment(self, name: str, newline: str) -> str:
        """The whole graph as a fragment."""
        parameters, results = (
            ", ".join(f"{spell_name(t.name)}: tensor<{t.fact.type_name}>" for t in tensors)
            for tensors in (self.graph.inputs, self.graph.outputs)
        )
        body = [INDENT + line for line in self.statements(self.graph.nodes)]
        heading = f"fragment {spell_name(name)}({parameters}) -> ({results})"
        return newline.join([heading, "{", *body, "}"])

    def _statement(self, node: Node) -> str:
        op, target = node.op, ", ".join(map(self._tensor, node.outputs))
        if isinstance(op, Literal):
            value = self._literal(op)
        else:
            if isinstance(op, Nested) and op.body_is_fragment:
                op = op.with_body(op.body.renamed(self.name_body(op.body)))
            dumped = self.graph.library.dump(op, node.operands)
            signature, arguments, by_position = dumped.signature, [], True
            is_standard = self.graph.library.registry_of(signature.name) is None
            for parameter in signature.parameters:
                given = dumped.arguments.get(parameter.name)
                # tract aborts on an empty stride, and its own operations have no such defaults.
                if is_standard and parameter.default == [] and given == []:
                    given = None
                by_position = by_position and parameter.is_operand and given is not None
                if given is not None:
                    keyword = "" if by_position else f"{parameter.name} = "
                    arguments.append(keyword + self._spell(given))
            generic = f"<{dumped.generic}>" if dumped.generic else ""
            value = f"{spell_name(signature.name)}{generic}({', '.join(arguments)})"
            if len(signature.results) > 1 and len(node.outputs) > 1:
                target = f"({target})"
            elif signature.results[0].type.kind == "array":
                target = (
                    f"[{target}]" if self.graph.dialect == "khronos" or "," in target else target
                )
        if self._measured:
            value = _QUOTED_NAME.sub(lambda name: self._measured.get(name[0], name[0]), value)
        return f"{target} = {value};"

    def _literal(self, op: Literal) -> str:
        value = op.fact.value
        assert value is not None
        if value.dtype.kind == "f" and (value != value).any():
            if value.ndim:
                raise Error("NaN cannot be written in an array", "unwritable")
            return "(0.0 / 0.0)"
        return self._spell(value)

    def _spell(self, value: Value) -> str:
        # Khronos's parser has no `inf`, but reads a number that is too large as that.
        return spell(
            _without_inf(value) if self.graph.dialect == "khronos" else value, self._tensor
        )

    def _tensor(self, tensor: Tensor) -> str:
        if self.graph.dialect == "tract" and MISREAD_BY_TRACT.match(tensor.name):
            return "i" + spell_string(tensor.name, '"')
        if tensor.name:
            return spell_name(tensor.name)
        op = self.graph.producers[tensor].op
        assert isinstance(op, Literal)
        return self._literal(op)


def _without_inf(value: Value) -> Value:
    if isinstance(value, np.ndarray):
        return _without_inf(list(value) if value.ndim else value[()])
    if isinstance(value, list):
        return [_without_inf(item) for item in value]
    if isinstance(value, float | np.floating) and math.isinf(value):
        return UserString("1e999" if value > 0 else "-1e999")  # printed as it is, without quotes
    return value


def dump_entry(name: str, entry: Quantization) -> str:
    arguments = ", ".join(f"{key} = {spell(value)}" for key, value in entry.arguments.items())
    return f"{spell_string(name, chr(34))}: {entry.algorithm}({arguments});"
