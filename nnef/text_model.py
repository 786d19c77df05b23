"""A model as it was written: its parsed text, its files, and the dialect to read them in."""

from collections.abc import Mapping
from functools import cached_property

from attrs import define

from nnefkit.grammar import syntax
from nnefkit.grammar.parser import parse, parse_quantization
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.dialect import Dialect, dialect_of
from nnefkit.nnef.files import GRAPH, QUANT, Files, decode
from nnefkit.nnef.index import Index
from nnefkit.nnef.library import Library


@define(eq=False, slots=False)
class TextModel:
    document: syntax.Document
    files: Files
    library: Library

    @staticmethod
    def parse(files: Files, library: Library, dialect: Dialect | None) -> "TextModel":
        document = parse(decode(files.blobs[GRAPH]))
        return TextModel(document, files, library.in_dialect(dialect or dialect_of(document)))

    @cached_property
    def index(self) -> Index:
        return Index(self.document, self.library)

    def changed(self, changes: Mapping[str, Blob | str | None]) -> "TextModel":
        """The model with some files replaced, or removed by None."""
        return TextModel.parse(self.files.changed(changes), self.library, self.library.dialect)

    @cached_property
    def quantization(self) -> syntax.QuantDocument | None:
        source = self.files.source(QUANT)
        return parse_quantization(source) if source else None
