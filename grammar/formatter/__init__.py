"""One canonical layout for `graph.nnef` and `graph.quant`."""

from collections.abc import Callable

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.formatter.line_breaks import Page
from nnefkit.grammar.formatter.words import Phrase, Word, phrases
from nnefkit.grammar.limits import building_trees
from nnefkit.grammar.parser import parse_model_or_library, parse_quantization
from nnefkit.grammar.source import BYTE_ORDER_MARK, Source

Parsed = syntax.Document | syntax.QuantDocument


def format_graph(source: Source) -> str:
    """The text of a model or a library, laid out. Raises its first syntax error."""
    return _formatted(source, parse_model_or_library)


def format_quantization(source: Source) -> str:
    return _formatted(source, parse_quantization)


def _formatted(source: Source, read: Callable[[Source], Parsed]) -> str:
    with building_trees():
        before = read(source)
        mark = BYTE_ORDER_MARK if source.text.startswith(BYTE_ORDER_MARK) else ""
        text = mark + "".join(line + source.newline for line in _lines(source.text))
        if text != source.text and not _says_the_same(before, Source(source.name, text), read):
            message = "formatting would change what this file says, so it is left as it is"
            raise Error(f"{message}; this is an error in nnefkit", "format", path=source.name)
        return text


def _lines(text: str) -> list[str]:
    page, depth, previous = Page(), 0, ""
    for phrase in phrases(text):
        kind = _kind(phrase)
        page.add(phrase, depth - (kind == "}"), _gap(previous, kind, depth), depth)
        depth += (kind == "{") - (kind == "}")
        previous = kind
    return page.lines


def _kind(phrase: Phrase) -> str:
    first = phrase[0]
    return first.text.split(maxsplit=1)[0] if isinstance(first, Word) and first.text else "other"


def _gap(previous: str, kind: str, depth: int) -> bool | None:
    """Whether a blank line goes above a phrase; None leaves that to the author."""
    if "{" in (previous, kind):
        return False
    return True if depth == 0 and kind in ("fragment", "graph") else None


def _says_the_same(before: Parsed, source: Source, read: Callable[[Source], Parsed]) -> bool:
    try:
        after = read(source)
    except Error as error:
        if error.code == "limit":
            raise
        return False
    return after == before and _comments(after) == _comments(before)


def _comments(document: Parsed) -> list[str]:
    return [comment.text.rstrip(" \t") for comment in document.comments]
