"""Changes to a text that leave the rest of it as it was."""

import re
from collections.abc import Iterable

from attrs import frozen

from nnefkit.grammar.errors import Fix
from nnefkit.grammar.source import Source, Span
from nnefkit.grammar.syntax import Document

_REST_OF_LINE = re.compile(r"[ \t]*(?:\r\n|\r|\n)")
_TRAILING_COMMENT = re.compile(r"[ \t]*#[^\r\n]*")
_LONGEST_INDENT = 200


@frozen
class Edit:
    start: int
    end: int
    text: str


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Insertions at one place keep their order; what two edits both remove is removed once."""
    parts, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        parts += [text[done : edit.start], edit.text]
        done = max(done, edit.end)
    return "".join([*parts, text[done:]])


def removal(text: str, start: int, end: int) -> Edit:
    """Removes a stretch of text, and its line if nothing else stands on it."""
    first = start
    while first and text[first - 1] in " \t":
        first -= 1
    rest = _REST_OF_LINE.match(text, end)
    if rest and text[first - 1 : first] in ("", "\r", "\n"):
        return Edit(first, rest.end(), "")
    return Edit(start, end + (text[end : end + 1] == " "), "")


def indent_at(source: Source, offset: int) -> str | None:
    """The blanks before an offset, or None if anything else precedes it on its line."""
    start = source.line_starts[source.position(offset)[0] - 1]
    if offset - start > _LONGEST_INDENT:
        return None
    before = source.text[start:offset]
    return None if before.strip() else before


def line_end(text: str, offset: int) -> int:
    """The offset itself, or the end of a comment that follows it on its line."""
    comment = _TRAILING_COMMENT.match(text, offset)
    return comment.end() if comment else offset


def extension_fix(document: Document, line: str) -> Fix | None:
    """Adds an extension line below the others."""
    above = document.extensions[-1] if document.extensions else document.version
    if above is None:
        return None
    source, end = document.source, line_end(document.source.text, above.end)
    return Fix(f"Add '{line}'", Span(source, end, end), source.newline + line)
