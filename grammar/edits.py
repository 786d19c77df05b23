"""Changes to a text that leave the rest of it as it was."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence

from attrs import frozen

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Fix
from nnefkit.grammar.literals import spell_name
from nnefkit.grammar.source import Source, Span
from nnefkit.grammar.syntax import Document

_REST_OF_LINE = re.compile(r"[ \t]*(?:\r\n|\r|\n)")
_TRAILING_COMMENT = re.compile(r"[ \t]*#[^\r\n]*")
_LONGEST_INDENT = 200
INDENT = "    "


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


def above_comments(document: Document, offset: int) -> int:
    """The start of the comment lines that stand directly above an offset."""
    comments = document.comments
    for index in reversed(range(bisect_right(comments, offset, key=lambda c: c.end))):
        comment = comments[index]
        between = document.source.text[comment.end : offset].replace("\r\n", "\n")
        if between.strip() or len(between.strip(" \t")) != 1:
            break
        if indent_at(document.source, comment.start) is None:
            break
        offset = comment.start
    return offset


def add_extensions(
    document: Document, lines: Sequence[str], below: syntax.Syntax | None = None
) -> Edit:
    """Inserts extension lines below a given line, or else below the last of the heading."""
    below = below or [document.version, *document.extensions][-1]
    assert below is not None
    place = line_end(document.source.text, below.end)
    return Edit(place, place, "".join(document.source.newline + line for line in lines))


def extension_fix(document: Document, line: str) -> Fix | None:
    if document.version is None and not document.extensions:
        return None
    edit = add_extensions(document, [line])
    return Fix(f"Add '{line}'", Span(document.source, edit.start, edit.end), edit.text)


_BLANKS_AND_COMMENTS = r"(?:\s|#[^\r\n]*)*+"
_COMMA = re.compile(f"{_BLANKS_AND_COMMENTS}(,)")
_HEADING = re.compile(r"\(|\)|#[^\r\n]*|i\"(?:[^\"\\]|\\.)*\"|i'(?:[^'\\]|\\.)*'")
_PARAGRAPH_BREAK = re.compile(r"(?:\r\n|\r(?!\n)|\n)[ \t]*[\r\n#]")


def separator(source: Source, neighbour: syntax.Syntax) -> str:
    """What leads from one statement to the next, near a given one."""
    indent = indent_at(source, neighbour.start)
    return source.newline + (INDENT if indent is None else indent)


def insert_before(source: Source, statement: syntax.Syntax, lines: Sequence[str]) -> Edit:
    text = "".join(line + separator(source, statement) for line in lines)
    return Edit(statement.start, statement.start, text)


def insert_after(source: Source, statement: syntax.Syntax, lines: Sequence[str]) -> Edit:
    place = line_end(source.text, statement.end)
    return Edit(place, place, "".join(separator(source, statement) + line for line in lines))


def remove_statements(source: Source, body: syntax.Body, doomed: Collection[int]) -> list[Edit]:
    """A comment goes with its line, and the comments above a paragraph go with all of it."""
    text, statements, edits = source.text, body.statements, []
    ends = [line_end(text, offset) for offset in (body.start + 1, *(s.end for s in statements))]
    starts = [
        index
        for index, statement in enumerate(statements)
        if not index or _PARAGRAPH_BREAK.search(text, ends[index], statement.start)
    ]
    for first, last in zip(starts, [*starts[1:], len(statements)], strict=True):
        gone = [index for index in range(first, last) if index in doomed]
        if len(gone) == last - first > 1:
            edits.append(Edit(ends[first], ends[last], ""))
        else:
            edits += [removal(text, statements[i].start, ends[i + 1]) for i in gone]
    return edits


def append_arguments(source: Source, call: syntax.Call, items: Sequence[str]) -> list[Edit]:
    """Each on a line of its own, if the last argument has one."""
    if not call.arguments:
        return [Edit(call.end - 1, call.end - 1, ", ".join(items))]
    last = call.arguments[-1]
    indent = indent_at(source, last.start)
    if indent is None:
        return [Edit(last.end, last.end, "".join(f", {item}" for item in items))]
    place = line_end(source.text, last.end)
    lines = ",".join(source.newline + indent + item for item in items)
    return [Edit(last.end, last.end, ","), Edit(place, place, lines)]


def remove_item(source: Source, items: Sequence[syntax.Syntax], position: int) -> list[Edit]:
    text, item = source.text, items[position]
    if len(items) == 1:
        return [Edit(item.start, item.end, "")]
    is_last = position == len(items) - 1
    comma = _COMMA.match(text, items[position - is_last].end)
    assert comma is not None
    if is_last and not text[comma.end() : item.start].strip(" \t"):
        return [Edit(comma.start(1), item.end, "")]
    if comma.start(1) == item.end:
        return [removal(text, item.start, comma.end())]
    return [Edit(*comma.span(1), ""), removal(text, item.start, item.end)]


def set_interface(
    source: Source, graph: syntax.GraphDefinition, inputs: Sequence[str], outputs: Sequence[str]
) -> list[Edit]:
    """Rewrite whichever of the heading's two lists has to change."""
    found = _HEADING.finditer(source.text, graph.name.end, graph.body.start)
    brackets = [match for match in found if match[0] in "()"]
    edits = []
    for old, new, opening, closing in zip(
        (graph.inputs, graph.outputs), (inputs, outputs), brackets[::2], brackets[1::2], strict=True
    ):
        if [name.name for name in old] != list(new):
            listed = ", ".join(map(spell_name, dict.fromkeys(new)))
            start, end = (old[0].start, old[-1].end) if old else (opening.end(), closing.start())
            edits.append(Edit(start, end, listed))
    return edits
