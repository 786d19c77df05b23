"""One version of an open `graph.nnef`, and what is known of it."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from attrs import define, evolve

from nnefkit.checking import Analysis, analyse
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Source
from nnefkit.lsp.positions import Ruler
from nnefkit.nnef.deserializer.callees import signature_of
from nnefkit.nnef.facts import Dialect, Fact
from nnefkit.nnef.files import Files
from nnefkit.nnef.files.folders import files_beside
from nnefkit.nnef.index import Resolution
from nnefkit.nnef.signatures import Signature


@define(slots=False)
class Buffer:
    uri: str
    path: Path | None
    ruler: Ruler
    dialect: Dialect | None = None
    target: Dialect | None = None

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
            analysis.diagnostics += [evolve(fault, severity="warning") for fault in missing]
        return analysis

    @cached_property
    def facts(self) -> dict[int, list[Fact]]:
        """By the offset of an assigned name. In a fragment, each call may give another."""
        found: dict[int, dict[Fact, None]] = {}
        for tensor, name in self.analysis.elaboration.definitions.items():
            found.setdefault(name.start, {})[tensor.fact] = None
        return {offset: list(facts) for offset, facts in found.items()}

    def scope_at(self, offset: int) -> Resolution | None:
        """A body whose brace is not closed yet reaches to the end of the text."""
        for resolution in reversed(self.analysis.resolutions):
            owner = resolution.owner
            is_closed = self.source.text[owner.end - 1 : owner.end] in ("}", ";")
            if owner.start <= offset and (offset < owner.end or not is_closed):
                return resolution
        return None

    @cached_property
    def fragments(self) -> dict[str, syntax.Fragment]:
        """The first of each name; one with a body goes before a declaration."""
        backwards = self.document.fragments[::-1]
        return {f.name.name: f for f in sorted(backwards, key=lambda f: bool(f.body))}

    def signature(self, callee: str) -> Signature | None:
        fragment = self.fragments.get(callee)
        with suppress(Error):
            found = None if fragment and fragment.body else self.analysis.model.library.find(callee)
            if found:
                return found.signature
            if fragment:
                return signature_of(fragment, self.document, self._default)
        return None

    def _default(self, expression: syntax.Syntax) -> object:
        return _Verbatim(self.document.span(expression).text)

    def _analyse(self, files: Files, weights: bool) -> Analysis:
        return analyse(
            self.source, files, dialect=self.dialect, weights=weights, target=self.target
        )

    def _files(self) -> Files:
        with suppress(OSError, Error):
            if self.path:
                return files_beside(self.path, self.source.text)
        return Files("", {})


@define
class _Verbatim:
    """A default that prints as it was written."""

    text: str

    def __str__(self) -> str:
        return self.text
