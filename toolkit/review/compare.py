"""`diff`, and the result that it gives."""

import json
from collections.abc import Mapping
from math import inf
from numbers import Real
from typing import Any

from nnefkit.draw.page import Record, as_html
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import building_trees, deep_recursion
from nnefkit.model import Model, load
from nnefkit.nnef.files.folders import StrPath
from nnefkit.outline.tensors import Inferred
from nnefkit.review import markdown, report
from nnefkit.review.changes import Findings
from nnefkit.review.compare_models import Models
from nnefkit.review.groups import find_groups
from nnefkit.review.html import diff_view
from nnefkit.review.picture import changed_neighbourhood
from nnefkit.review.run_both import run_both
from nnefkit.review.shape_changes import blame_shapes, error_change, error_notes, summary


class Diff(Findings):
    """What changed between two models. `str` gives the report as plain text."""

    def __init__(self, old: Model, new: Model) -> None:
        with building_trees():
            self._models = models = Models(old.text, new.text)
            self._graphs = graphs = models.graphs
            self._sides = sides = Inferred(old, graphs.old), Inferred(new, graphs.new)
            changes = sorted(models.changes, key=lambda change: change.kind != "interface")
            super().__init__(changes, summary(graphs, *sides), models.notes + error_notes(*sides))
            if self.equivalent and (error := error_change(*sides)):
                self.changes.insert(0, error)
            blame_shapes(graphs, *sides)
            self.groups = find_groups(self.changes, models, sides)

    @deep_recursion
    def run_both(
        self,
        inputs: Mapping[str, Any] | None = None,
        seed: int = 0,
        symbols: Mapping[str, int] | None = None,
        tolerance: float | None = None,
    ) -> "Diff":
        """Feed both models the same inputs, seeded random ones by default, and fill in `run`.

        `run.agree` says whether each output's relative difference is at most `tolerance`, or 1e-4.
        """
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < inf):
            raise Error(f"a tolerance is a finite number, 0 or more, not {tolerance!r}", "usage")
        old, new = (side.model for side in self._sides)
        self.run = run_both(self._models, old, new, inputs, seed, symbols or {}, tolerance)
        return self

    @deep_recursion
    def to_text(self, everything: bool = False, colour: bool = False) -> str:
        return report.as_text(self, everything, colour)

    @deep_recursion
    def to_markdown(self, everything: bool = False, room: int = markdown.LONGEST_MARKDOWN) -> str:
        """A report for a pull request, of at most `room` characters."""
        picture = changed_neighbourhood(self._graphs, *self._sides)
        return markdown.as_markdown(self, picture, everything, room)

    def to_html(self) -> str:
        """A page that works offline."""
        return as_html([self.html_view()])

    @deep_recursion
    def html_view(self) -> Record:
        """This diff's part of a page, which may show several."""
        return diff_view(self, self._graphs, *self._sides)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<nnefkit.Diff: {report.verdict(self)}>"


def diff(old: Model | StrPath, new: Model | StrPath, dialect: str | None = None) -> Diff:
    """Compare two models. `dialect` applies to those given as paths."""
    with building_trees():
        return Diff(*(m if isinstance(m, Model) else load(m, dialect) for m in (old, new)))
