"""The variables that a graph declares with a label spelt out, and their files."""

from attrs import frozen

from nnefkit.editing.body import Body
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.files import Files, label_path
from nnefkit.registry.standard.sources import Variable


@frozen
class Declaration:
    path: str
    type_name: str
    shape: syntax.Syntax | None


class Variables:
    def __init__(self, body: Body, files: Files) -> None:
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
        if name not in self._known:
            message = f"no variable has the name or the label '{name}'"
            raise misspelt(message, "undefined-name", name, self._known)
        return self._known[name]
