"""`diff`, and the result that it gives."""

import json
from collections.abc import Mapping
from typing import Any

from nnefkit.draw.select import changed_neighbourhood
from nnefkit.grammar.parser import collector_paused
from nnefkit.model import Model, load
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.files.folders import StrPath
from nnefkit.outline.tensors import Inferred
from nnefkit.review import markdown, report
from nnefkit.review.changes import Findings
from nnefkit.review.compare_models import Models
from nnefkit.review.run_both import run_both
from nnefkit.review.shape_changes import blame_shapes, fault_change, fault_notes, summary


class Diff(Findings):
    """What changed between two models. `str` gives the report as plain text."""

    def __init__(self, old: Model, new: Model) -> None:
        with collector_paused():
            models = Models(old.text, new.text)
            self._graphs = graphs = models.graphs
            self._sides = sides = Inferred(old, graphs.old), Inferred(new, graphs.new)
            changes = sorted(models.changes, key=lambda change: change.kind != "interface")
            super().__init__(changes, summary(graphs, *sides), models.notes + fault_notes(*sides))
            if self.equivalent and (fault := fault_change(*sides)):
                self.changes.insert(0, fault)
            blame_shapes(graphs, *sides)

    def run_both(
        self,
        inputs: Mapping[str, Any] | None = None,
        seed: int = 0,
        symbols: Mapping[str, int] | None = None,
    ) -> "Diff":
        """Feed both models the same inputs, seeded random ones by default, and fill in `run`."""
        self.run = run_both(self._graphs, *self._sides, inputs, seed, symbols or {})
        return self

    def to_text(self, everything: bool = False, colour: bool = False) -> str:
        return report.as_text(self, everything, colour)

    def to_markdown(self, everything: bool = False) -> str:
        picture = changed_neighbourhood(self._graphs, *self._sides)
        return markdown.as_markdown(self, picture, everything)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<nnefkit.Diff: {report.verdict(self)}>"


def diff(old: Model | StrPath, new: Model | StrPath, dialect: Dialect | None = None) -> Diff:
    """Compare two models. `dialect` applies to those given as paths."""
    with collector_paused():
        return Diff(*(m if isinstance(m, Model) else load(m, dialect) for m in (old, new)))
