"""Checks the statements that a `GraphBuilder` writes."""

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.parser import parse
from nnefkit.grammar.source import Source
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.expressions import Scope
from nnefkit.nnef.deserializer.statements import Evaluator
from nnefkit.nnef.files import label_path
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import flat
from nnefkit.nnef.index import Index
from nnefkit.nnef.signatures import Signature
from nnefkit.registry.catalogue import Catalogue


class LineEvaluator(Evaluator):
    """An evaluator that takes one statement after another, as loading their text will."""

    def __init__(self, fragments: str, library: Catalogue) -> None:
        document = parse(
            Source("<fragments>", f"version 1.0; {fragments}\ngraph g() -> (y) {{ y = 0; }}")
        )
        super().__init__(Index(document, library))
        self.callees = frozenset(["update"])  # it may yet be called, so no variable is constant
        self.names = Scope({})
        self.blobs: dict[str, Blob] = {}
        self.paths: dict[str, None] = {}

    def signature_of_callee(self, name: str) -> Signature:
        table = self.callee_table
        return table.fragment(name) if name in self.fragments else table.operation(name).signature

    def run(self, line: str) -> None:
        self.assign(self._parsed(line), self.names, naming=True)
        self._raise_warning()

    def count_results(self, call: str) -> int:
        value = self.evaluate(self._parsed(f"y = {call};").value, self.names)
        return len(flat(value)) if isinstance(value, list | tuple) else 1

    def weight(self, label: str) -> Weight | None:
        blob = self.blobs.get(label_path(label))
        return Weight.open(blob) if blob else None

    def _parsed(self, line: str) -> syntax.Assignment:
        self.budget = Budget(line)
        self.diagnostics.clear()
        (statement,) = parse(
            Source("<call>", f"version 1.0; graph g() -> (y) {{ {line} }}")
        ).statements
        assert isinstance(statement, syntax.Assignment)
        return statement

    def _raise_warning(self) -> None:
        """An argument that tract would ignore is a mistake here; a missing extension is not."""
        for diagnostic in self.diagnostics:
            if diagnostic.code != "missing-extension":
                raise Error(diagnostic)
