"""Warnings about extension lines. nnefkit reads the text either way; Khronos's tools do not."""

import re
from collections.abc import Iterator

from attrs import evolve

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import extension_fix
from nnefkit.grammar.errors import Diagnostic, Fix
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.dialect import (
    ASSERT_EXTENSION,
    EXPRESSIONS_EXTENSION,
    FRAGMENTS_EXTENSION,
    REGISTRY_EXTENSION,
    SYMBOL_EXTENSION,
    registry_line,
)
from nnefkit.nnef.index import Resolution
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.catalogue import BUILT_IN

_KNOWN = (
    FRAGMENTS_EXTENSION,
    EXPRESSIONS_EXTENSION,
    REGISTRY_EXTENSION,
    SYMBOL_EXTENSION,
    ASSERT_EXTENSION,
    "tract_pulse_streaming_symbol",
)


def unknown(document: syntax.Document) -> Iterator[Diagnostic]:
    for extension in document.extensions:
        for name in _names(extension):
            if name in BUILT_IN and not extension.rest:
                line, span = registry_line(name), document.span(extension)
                message = f"a registry is enabled by '{line}'"
                fix = Fix(f"Write '{line}'", span, line)
                yield Diagnostic("unknown-extension", message, span, fix=fix, severity="warning")
            elif name not in _KNOWN:
                message = f"the extension '{name}' is unknown, and has no effect"
                error = misspelt(
                    message, "unknown-extension", name, _KNOWN, document.span(extension)
                )
                yield evolve(error.diagnostic, severity="warning")


def missing(document: syntax.Document, resolutions: list[Resolution]) -> Iterator[Diagnostic]:
    """The specification's own extensions, where the text uses them without saying so."""
    if document.broken:
        return
    named = {name for extension in document.extensions for name in _names(extension)}
    operators = (node for found in resolutions for node in found.operators)
    first_uses = {
        FRAGMENTS_EXTENSION: (
            "fragments",
            next((fragment.name for fragment in document.fragments), None),
        ),
        EXPRESSIONS_EXTENSION: ("operators", next(filter(_is_expression, operators), None)),
    }
    for name, (feature, place) in first_uses.items():
        if place and name not in named:
            line = f"extension {name};"
            message = f"the specification allows {feature} only after the line '{line}'"
            fix = extension_fix(document, line)
            yield Diagnostic(
                "missing-extension", message, document.span(place), fix=fix, severity="warning"
            )


def libraries(model: TextModel, target: str) -> Iterator[Diagnostic]:
    """No target knows where a library's file is."""
    for line in model.document.extensions:
        if line.name == REGISTRY_EXTENSION and line.rest in model.library.fragment_libraries():
            message = f"only nnefkit reads libraries; 'nnefkit convert --to {target}' fixes that"
            yield Diagnostic("portability", message, model.document.span(line), severity="warning")


def _names(extension: syntax.Extension) -> list[str]:
    """Khronos's extensions may share a line; after any other comes free text."""
    shares = extension.name.startswith("KHR_")
    return [extension.name, *(re.findall(r"\w+", extension.rest) if shares else ())]


def _is_expression(node: syntax.Syntax) -> bool:
    return not (isinstance(node, syntax.Unary) and isinstance(node.operand, syntax.Number))
