"""One version of an open `graph.nnef`, and what is known of it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from attrs import define, evolve

from nnefkit.checking import Analysis, analyse
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Source
from nnefkit.lsp.positions import Ruler
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.files import Files
from nnefkit.nnef.files.folders import files_beside
from nnefkit.nnef.index import Index, Resolution
from nnefkit.nnef.signatures import Signature
from nnefkit.registry.catalogue import Catalogue
from nnefkit.registry.registry import Registry


@define(slots=False)
class Buffer:
    uri: str
    path: Path | None
    ruler: Ruler
    dialect: str | None = None
    target: str | None = None
    libraries: Callable[[], list[Registry]] = list

    @property
    def source(self) -> Source:
        return self.ruler.source

    @property
    def document(self) -> syntax.Document:
        return self.analysis.document

    @cached_property
    def analysis(self) -> Analysis:
        """A weight that is not there yet is only a warning, so that shapes still flow from it."""
        files = self._files()
        has_weights = any(path.endswith(".dat") for path in files.blobs)
        analysis = self._analyse(files, has_weights)
        if missing := [d for d in analysis.diagnostics if d.code == "missing-weights"]:
            analysis = self._analyse(files, weights=False)
            analysis.diagnostics += [evolve(error, severity="warning") for error in missing]
        return analysis

    def facts_at(self, offset: int) -> list[Fact]:
        """Of the name assigned at an offset. In a fragment, each call may give another."""
        return list(dict.fromkeys(t.fact for t in self.analysis.elaboration.tensors_at(offset)))

    def scope_at(self, offset: int) -> Resolution | None:
        """A body whose brace is not closed yet reaches to the end of the text."""
        for resolution in reversed(self.analysis.resolutions):
            owner = resolution.owner
            is_closed = self.source.text[owner.end - 1 : owner.end] in ("}", ";")
            if owner.start <= offset and (offset < owner.end or not is_closed):
                return resolution
        return None

    @property
    def index(self) -> Index:
        return self.analysis.model.index

    def signature(self, callee: str) -> Signature | None:
        with suppress(Error):  # an installed registry may fail to load
            return self.index.signature(callee)
        return None

    def _analyse(self, files: Files, weights: bool) -> Analysis:
        """A library that cannot be read is reported in the texts that may need it."""
        try:
            registries, errors = Catalogue(registries=self.libraries()).own, []
        except Error as error:
            registries, errors = (), [error.diagnostic]
        analysis = analyse(
            self.source,
            files,
            dialect=self.dialect,
            weights=weights,
            target=self.target,
            registries=registries,
        )
        if any(d.code == "unknown-registry" for d in analysis.diagnostics):
            analysis.diagnostics += errors
        return analysis

    def _files(self) -> Files:
        with suppress(OSError, Error):
            if self.path:
                return files_beside(self.path, self.source.text)
        return Files("", {})
