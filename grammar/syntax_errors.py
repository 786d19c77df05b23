"""Words for a syntax error: what was expected, and what was found."""

import unicodedata
from collections.abc import Collection

from nnefkit.grammar.common_mistakes import common_mistake
from nnefkit.grammar.errors import Diagnostic, Fix, Note
from nnefkit.grammar.lalr import END
from nnefkit.grammar.lexer import STRAY, Token, grammar
from nnefkit.grammar.source import Source, Span
from nnefkit.grammar.suggestions import nearest, suggesting

CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DEFINITIONS = ("version", "extension", "fragment", "graph")
_PURPOSES = {";": " to end the statement", "{": " to start the body", "}": " to end the body"}
_VALUES = ("NAME", "NUMBER", "STRING")
# After a value, what would only prolong it is no help.
_PROLONGING = ("+", "-", "(", "[", "if", "in", "=")


def missing(
    source: Source, lacking: str, previous: Token, found: Token, opener: Token | None = None
) -> Diagnostic:
    """Punctuation that belongs right after `previous`, which may be lines above `found`."""
    span = Span(source, previous.end_pos, previous.end_pos)
    message = f"expected '{lacking}'{_PURPOSES.get(lacking, '')}, found {_describe(found)}"
    fix = Fix(f"Add '{lacking}'", span, lacking)
    return Diagnostic("syntax", message, span, notes=_still_open(source, opener), fix=fix)


def unexpected(
    source: Source, previous: Token, found: Token, accepted: Collection[str], opener: Token | None
) -> Diagnostic:
    """`accepted` holds the terminals that could have come; `opener` is the last open bracket."""
    span = Span(source, found.start_pos, found.end_pos)
    if mistake := common_mistake(source, previous.start_pos, found.start_pos, accepted):
        return mistake
    if found.type == STRAY and found.value in "'\"":
        return Diagnostic("syntax", f"this string has no closing {found.value}", span)
    if found.type == END and opener:
        return missing(source, CLOSERS[opener.value], previous, found, opener)
    expected = _expectation(previous, accepted, opener)
    message = f"expected {expected}, found {_describe(found)}"
    if "GRAPH" in accepted:
        keyword = nearest(found.value, _DEFINITIONS)
        return suggesting(message, "syntax", found.value, keyword, span).diagnostic
    in_list = opener and opener.value != "{" and "COMMA" in accepted
    if in_list and found.type in _VALUES and previous.end_pos < found.start_pos:
        place = Span(source, previous.end_pos, previous.end_pos)
        return Diagnostic("syntax", message, span, fix=Fix("Add ','", place, ","))
    unclosed = opener and found.value in (";", ")", "]") and CLOSERS[opener.value] in expected
    notes = _still_open(source, opener if unclosed and "BROKEN" not in accepted else None)
    return Diagnostic("syntax", message + _hint(previous, found, accepted), span, notes=notes)


def _still_open(source: Source, opener: Token | None) -> tuple[Note, ...]:
    if opener is None:
        return ()
    span = Span(source, opener.start_pos, opener.end_pos)
    return (Note(f"this '{opener.value}' is still open", span),)


def _hint(previous: Token, found: Token, accepted: Collection[str]) -> str:
    if previous.value == "->":
        return "; results are listed in parentheses, even a single one"
    if previous.value.lower() == "tensor" or previous.type == "NAME" and set(accepted) == {"COLON"}:
        return "; a parameter is declared as in x: tensor<scalar>"
    if found.value == ":" and set(accepted) == {"COMMA", "RPAR"}:
        return "; a graph lists only names, and an input gets its type from external"
    if found.value == "," and "COLON" in accepted and "RSQB" in accepted:
        return "; only arrays take an index, one at a time; for a tensor, use slice"
    if "ELSE" in accepted and found.value == ";":
        return "; a choice needs both branches: a if c else b"
    return ""


def _describe(token: Token) -> str:
    if token.type == END:
        return "the end of the file"
    if token.type == STRAY and not token.value.isascii():
        return f"'{token.value}' ({unicodedata.name(token.value, 'not a character').lower()})"
    word = token.value.split()[0] if token.type == "EXTENSION" else token.value[:40]
    return f"the string {word}" if token.type == "STRING" else f"'{word}'"


def _expectation(previous: Token, accepted: Collection[str], opener: Token | None) -> str:
    if "GRAPH" in accepted:
        return "'version'" if previous.type == END else "'extension', 'fragment' or 'graph'"
    if "BROKEN" in accepted:
        return "a statement or '}'" if opener else 'an entry such as "name": algorithm(...);'
    if "NUMBER" in accepted:
        return "a value" if "NAME" in accepted else "a number, as in 'version 1.0;'"
    if "TENSOR" in accepted:
        return "a type"
    if "NAME" in accepted:
        return "a name"
    fixed = grammar().punctuation | grammar().keywords
    words = [text for text, terminal in fixed.items() if terminal in accepted]
    if "OPERATOR" in accepted:
        words = [word for word in words if word not in _PROLONGING]
    if opener and opener.value == "{":  # a bare tuple is rarely what was meant
        words = [word for word in words if word != ","]
    words.sort(key=lambda word: word != ",")
    return " or ".join(f"'{word}'" for word in words) or "a type such as <scalar>"
