"""Evaluates single statements in the other dialect, to see whether they still say the same."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.budget import Budget
from nnefkit.nnef.expressions import POISON, Poisoned, Scope
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Literal, Measure
from nnefkit.nnef.rewriting import symbols_of
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.statements import Statements
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor


class Rereading(Statements):
    """Each statement is evaluated on the tensors that the graph has for the names in it."""

    def __init__(self, model: TextModel, graph: Graph, dialect: Dialect) -> None:
        document = model.document
        super().__init__(document, model.library.in_dialect(dialect), Budget(document.source.text))
        self.surroundings, self.callees = self, document.callees
        self.graph = graph
        self.symbols = {name: dims.symbol(name) for name in symbols_of(graph)}
        self._indices = {statement.start: i for i, statement in enumerate(document.statements)}
        self._nodes: dict[int | None, list[Node]] = {}
        for node in graph.nodes:
            self._nodes.setdefault(node.origin.statement, []).append(node)

    def difference(self, statement: syntax.Assignment) -> str | None:
        """None if the statement says the same, else how it does not; '' if that cannot be told."""
        before = self._nodes.get(self._indices[statement.start], [])
        own = {tensor for node in before for tensor in node.outputs}
        scope = Scope({})
        for name in {name.name for name in syntax.names_in(statement.value)} - self.symbols.keys():
            tensor = self.graph.tensors.get(name)
            if tensor and tensor.given and tensor not in own:
                scope.values[name] = Tensor(name, evolve(tensor.fact, grid=None), given=True)
            elif name != "inf":
                scope.values[name] = POISON
        self.builder.nodes.clear()
        try:
            self.budget.start_statement()
            self.assign(statement, scope, naming=True)
        except Poisoned:
            return ""
        except Error as error:
            return f"in the {self.builder.dialect} dialect, {error.message}"
        nodes = self.builder.nodes
        after = needed_nodes(nodes, [t for node in nodes for t in node.outputs if t.given])
        if _outline(before, self.graph.library) == _outline(after, self.library):
            return None
        if all(isinstance(node.op, Literal) for node in (*before, *after)):
            return ""  # a named value: whether that matters depends on its readers
        return f"this statement means something else in the {self.builder.dialect} dialect"

    def weight(self, label: str) -> None:
        return None

    def fragment(self, name: str) -> Signature:
        return self.signature(name)

    def submodel(self, label: str) -> Graph:
        raise Error("there are no submodels", "unsupported")


def _outline(nodes: Sequence[Node], library: Library) -> list[Any]:
    """What the nodes compute, whatever their results are called."""
    places: dict[Tensor, int] = {}

    def neutral(value: Any) -> Any:
        if isinstance(value, Tensor):
            return ("tensor", places.get(value, value.name))
        return [neutral(item) for item in value] if isinstance(value, list | tuple) else value

    rows: list[Any] = []
    for node in nodes:
        if isinstance(node.op, Literal | Measure):
            value = node.op.fact.value if isinstance(node.op, Literal) else None
            rows.append(repr(None if value is None else value.tolist()))
        else:
            dumped = library.dump(node.op, node.operands)
            arguments = {name: neutral(value) for name, value in dumped.arguments.items()}
            rows.append((dumped.signature.name, dumped.generic, arguments))
        places.update({tensor: len(places) + i for i, tensor in enumerate(node.outputs)})
    return rows
