"""Prints the nodes of a flat graph as statements, through their dumpers."""

import re
from collections.abc import Callable, Iterable

from attrs import define, field

from nnefkit.grammar.edits import INDENT
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name, spell_string
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Names
from nnefkit.nnef.dumper.calls import format_call, format_target, format_value
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Literal, Measure, Nested
from nnefkit.nnef.values import Tensor, spell

MISREAD_BY_TRACT = re.compile("inf|true|false")
"""tract takes a name that starts so for a literal, unless it is quoted."""
_QUOTED_NAME = re.compile(r'i"(?:[^"\\]|\\.)*"')


@define
class Dumper:
    """A printer of one graph's nodes. `name_body` says what a scan body's fragment is called."""

    graph: Graph
    name_body: Callable[[Graph], str]
    omits_defaults: bool = False
    _measured: dict[str, str] = field(factory=dict)

    def statements(self, nodes: Iterable[Node]) -> list[str]:
        lines = []
        for node in nodes:
            try:
                if isinstance(node.op, Measure):
                    index = "".join(f"[{item}]" for item in node.op.index)
                    spelling = str(dims.symbol(node.op.symbol))
                    self._measured[spelling] = self.name(node.inputs[0]) + index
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
        op, names, dialect = node.op, list(map(self.name, node.outputs)), self.graph.dialect
        if isinstance(op, Literal):
            target, value = names[0], self._literal(op)
        else:
            if isinstance(op, Nested) and op.body_is_fragment:
                op = op.with_body(op.body.renamed(self.name_body(op.body)))
            dumped = self.graph.library.dump(op, node.operands)
            signature, arguments = dumped.signature, []
            is_standard = self.graph.library.registry_of(signature.name) is None
            for parameter in signature.parameters:
                given = dumped.arguments.get(parameter.name)
                # tract aborts on an empty stride, and its own operations have no such defaults.
                if given is None or is_standard and parameter.default == [] == given:
                    continue
                text = format_value(given, dialect, self.name)
                if not (self.omits_defaults and is_standard and text == spell(parameter.default)):
                    arguments.append((parameter.name, text))
            target = format_target(signature, names, dialect)
            value = format_call(signature, dumped.generic, arguments)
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
        return format_value(value, self.graph.dialect)

    def name(self, tensor: Tensor) -> str:
        """What stands for a tensor in the text: its name, or else the literal that it is."""
        if self.graph.dialect.quotes_names and MISREAD_BY_TRACT.match(tensor.name):
            return "i" + spell_string(tensor.name, '"')
        if tensor.name:
            return spell_name(tensor.name)
        op = self.graph.producers[tensor].op
        assert isinstance(op, Literal)
        return self._literal(op)


class BodyFragments:
    """The scan bodies that dumpers meet, as fragments by name. Equal bodies share one."""

    def __init__(
        self,
        graph: Graph,
        taken: Iterable[str] = (),
        newline: str = "\n",
        omits_defaults: bool = False,
    ) -> None:
        self._omits_defaults = omits_defaults
        self.texts: dict[str, str] = {}
        self._newline = newline
        self._names = Names([*taken, *(node.op.name for node in graph.all_nodes())])
        self._known: dict[str, str] = {}

    def name(self, body: Graph) -> str:
        dumper = Dumper(body, self.name, self._omits_defaults)
        key = dumper.fragment(body.name, self._newline)
        if key not in self._known:
            name = self._known[key] = self._names.fresh(body.name)
            self.texts[name] = dumper.fragment(name, self._newline)
        return self._known[key]
