"""Prints the nodes of a flat graph as statements, through their dumpers."""

import re
from collections.abc import Callable, Iterable

from attrs import define, field

from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name, spell_string
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.library import Quantization
from nnefkit.nnef.operation import Literal, Measure, Nested
from nnefkit.nnef.values import Tensor, spell

INDENT = "    "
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
        op, target = node.op, ", ".join([spell_name(tensor.name) for tensor in node.outputs])
        if isinstance(op, Literal):
            value = self._literal(op)
        else:
            if isinstance(op, Nested) and op.body_is_fragment:
                op = op.with_body(op.body.renamed(self.name_body(op.body)))
            dumped = self.graph.library.dump(op, node.operands)
            signature, arguments, by_position = dumped.signature, [], True
            for parameter in signature.parameters:
                given = dumped.arguments.get(parameter.name)
                by_position = by_position and parameter.is_operand and given is not None
                if given is not None:
                    keyword = "" if by_position else f"{parameter.name} = "
                    arguments.append(keyword + spell(given, self._tensor))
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
        return spell(value)

    def _tensor(self, tensor: Tensor) -> str:
        if tensor.name:
            return spell_name(tensor.name)
        op = self.graph.producers[tensor].op
        assert isinstance(op, Literal)
        return self._literal(op)


def dump_entry(name: str, entry: Quantization) -> str:
    arguments = ", ".join(f"{key} = {spell(value)}" for key, value in entry.arguments.items())
    return f"{spell_string(name, chr(34))}: {entry.algorithm}({arguments});"
