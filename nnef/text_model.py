"""A model as it was written: its parsed text, its files, and the dialect to read them in."""

from collections.abc import Container, Mapping
from functools import cached_property

from attrs import define

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.parser import parse, parse_quantization
from nnefkit.grammar.source import BYTE_ORDER_MARK
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.dialect import Dialect, dialect_named
from nnefkit.nnef.files import DIALECT_FILE, GRAPH, QUANT, Files, decode
from nnefkit.nnef.index import Index
from nnefkit.nnef.library import Library
from nnefkit.nnef.linking import dialect_with_libraries


@define(eq=False, slots=False)
class TextModel:
    document: syntax.Document
    files: Files
    library: Library

    @staticmethod
    def parse(files: Files, library: Library, dialect: Dialect | None) -> "TextModel":
        document = parse(decode(files.blobs[GRAPH]))
        return TextModel(
            document, files, library.in_dialect(dialect or detect_dialect(document, files, library))
        )

    @cached_property
    def index(self) -> Index:
        return Index(self.document, self.library)

    def changed(self, changes: Mapping[str, Blob | str | None]) -> "TextModel":
        """The model with some files replaced, or removed by None."""
        return TextModel.parse(self.files.changed(changes), self.library, self.library.dialect)

    def fragments_for_entries(self, tensors: Container[str] | None = None) -> set[str]:
        """The fragments that the entries of `graph.quant` need: all, or those of some tensors."""
        entries = self.quantization.entries if self.quantization else []
        return self.index.reachable(e for e in entries if tensors is None or e.name.name in tensors)

    def files_to_save(self) -> Files:
        """With a file that names the dialect, if and only if the text does not tell it."""
        dialect = self.library.dialect
        is_told = dialect_with_libraries(self.document, self.library) is dialect
        if not is_told and _named_dialect(self.files) is dialect:
            return self.files
        return self.files.changed({DIALECT_FILE: None if is_told else f"{dialect}\n"})

    @cached_property
    def quantization(self) -> syntax.QuantDocument | None:
        source = self.files.source(QUANT)
        return parse_quantization(source) if source else None


def detect_dialect(document: syntax.Document, files: Files | None, library: Library) -> Dialect:
    return files and _named_dialect(files) or dialect_with_libraries(document, library)


def _named_dialect(files: Files) -> Dialect | None:
    source = files.source(DIALECT_FILE)
    try:
        return dialect_named(source.text.removeprefix(BYTE_ORDER_MARK).strip()) if source else None
    except Error as error:
        raise Error(error.message, "file", path=files.display(DIALECT_FILE)) from None
