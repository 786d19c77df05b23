"""The variables that a model declares, and their files."""

from collections.abc import Callable

from attrs import frozen

from nnefkit.editing.body import Body
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.files import label_path
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.sources import Variable


@frozen
class Declaration:
    path: str
    type_name: str
    shape: syntax.Syntax | None
    """What to edit for another shape, if the text spells it out."""
    is_in_fragment: bool = False


class Variables:
    """A directory of variables. Those of fragments are found by evaluating, on demand."""

    def __init__(self, body: Body, model: TextModel, evaluated: Callable[[], Graph]) -> None:
        files, self._model, self._evaluated = model.files, model, evaluated
        self._is_complete = False
        self.at: dict[int, Declaration] = {}
        self.by_path: dict[str, list[Declaration]] = {}
        self._known: dict[str, Declaration] = {}
        for index in range(len(body.statements)):
            call = body.call_at(index)
            if call is None or call.callee.name != Variable.name:
                continue
            arguments = {key: a.value for key, a in Variable.signature.arguments_in(call).items()}
            if isinstance(label := arguments.get("label"), syntax.String):
                try:
                    path = files.tensor_path(label.value) or label_path(label.value)
                except Error:  # an edit may be about to fix it
                    continue
                found = Declaration(path, call.generic or "scalar", arguments.get("shape"))
                self.at[index] = self._known[label.value] = found
                self.by_path.setdefault(path, []).append(found)
        self._known |= {name: self.at[i] for i, name in body.latest.values() if i in self.at}

    def find(self, name: str) -> Declaration:
        """By a tensor's name, or else by a label."""
        if name not in self._known and not self._is_complete:
            self._add_evaluated()
        if name not in self._known:
            message = f"no variable has the name or the label '{name}'"
            raise misspelt(message, "undefined-name", name, self._known)
        return self._known[name]

    def _add_evaluated(self) -> None:
        self._is_complete, model = True, self._model
        calls = model.index.calls
        for node in self._evaluated().own_nodes():
            op, span = unwrapped(node.op), node.origin.span
            if not isinstance(op, Variable) or op.label in self._known:
                continue
            call = calls.get(span.start) if span and span.source is model.document.source else None
            shape = Variable.signature.arguments_in(call)["shape"].value if call else None
            path = model.files.tensor_path(op.label) or label_path(op.label)
            is_spelt_out = shape is not None and not syntax.names_in(shape)
            found = Declaration(path, op.generic, shape if is_spelt_out else None, True)
            self._known[op.label] = found
            self._known.setdefault(node.output.name, found)
            self.by_path.setdefault(path, []).append(found)
