"""A model as it was written: its parsed text, its files, and the dialect to read them in."""

from functools import cached_property

from attrs import define

from nnefkit.grammar import syntax
from nnefkit.grammar.parser import parse, parse_quantization
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.files import GRAPH, QUANT, Files, decode
from nnefkit.nnef.library import Library

TRACT_PREFIX = "tract_"
REGISTRY_EXTENSION = "tract_registry"
SYMBOL_EXTENSION = "tract_symbol"
ASSERT_EXTENSION = "tract_assert"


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
    def quantization(self) -> syntax.QuantDocument | None:
        source = self.files.source(QUANT)
        return parse_quantization(source) if source else None


def registry_line(registry: str | None) -> str:
    """The line that enables a registry."""
    return f"extension {REGISTRY_EXTENSION} {registry};"


def dialect_of(document: syntax.Document) -> Dialect:
    """`tract` if an extension, a fragment or an operation starts with `tract_`."""
    names = [e.rest if e.name == REGISTRY_EXTENSION else e.name for e in document.extensions]
    names += [fragment.name.name for fragment in document.fragments] + list(document.callees)
    return "tract" if any(name.startswith(TRACT_PREFIX) for name in names) else "khronos"
