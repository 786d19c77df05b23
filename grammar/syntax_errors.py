"""Words for a syntax error: what was expected, what was found, and the likely slip."""

import re
import unicodedata
from collections.abc import Collection

from nnefkit.grammar.errors import Diagnostic, Fix, Note
from nnefkit.grammar.lexer import END, STRAY, Token, grammar
from nnefkit.grammar.source import Source, Span
from nnefkit.grammar.suggestions import nearest

CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00b4`"
_CURLY_STRING = re.compile(rf"[{_CURLY_QUOTES}]([^\r\n]*?)[{_CURLY_QUOTES}'\"]")
_LOOKALIKES = {"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2192": "->", "\u00a0": " "}
_DEFINITIONS = ("version", "extension", "fragment", "graph")


def missing_semicolon(source: Source, previous: Token, found: Token) -> Diagnostic:
    span = Span(source, previous.end_pos, previous.end_pos)
    message = f"expected ';' to end the statement, found {_describe(found)}"
    return Diagnostic("syntax", message, span, fix=Fix("Add ';'", span, ";"))


def unexpected(
    source: Source, previous: Token, found: Token, accepted: Collection[str], opener: Token | None
) -> Diagnostic:
    """`accepted` holds the terminals that could have come; `opener` is the last open bracket."""
    span = Span(source, found.start_pos, found.end_pos)
    if slip := _known_slip(source, previous, found):
        return slip
    message = f"expected {_expectation(accepted, opener)}, found {_describe(found)}"
    notes, fix = [], None
    if found.type == END and opener:
        message = f"expected '{CLOSERS[opener.value]}', found the end of the file"
    if opener and f"'{CLOSERS[opener.value]}'" in message:
        where = Span(source, opener.start_pos, opener.end_pos)
        notes.append(Note(f"this '{opener.value}' is still open", where))
    if "GRAPH" in accepted and (keyword := nearest(found.value, _DEFINITIONS)):
        message += f"; did you mean '{keyword}'?"
        fix = Fix(f"Change to '{keyword}'", span, keyword)
    elif found.value in "/.-:" and previous.type == "NAME" and previous.end_pos == span.start:
        message, notes = message + "; a name holds only letters, digits and '_'", []
    return Diagnostic("syntax", message, span, notes=tuple(notes), fix=fix)


def _known_slip(source: Source, previous: Token, found: Token) -> Diagnostic | None:
    text, at = source.text, found.start_pos

    def fixable(message: str, start: int, end: int, replacement: str) -> Diagnostic:
        span = Span(source, start, end)
        title = f"Change to {replacement!r}" if replacement else "Remove it"
        return Diagnostic("syntax", message, span, fix=Fix(title, span, replacement))

    for start in (at, previous.start_pos):
        if text.startswith("//", start):
            return fixable("a comment starts with '#', not '//'", start, start + 2, "#")
        if text.startswith("/*", start):
            message = "NNEF has no '/*' comments; start each line of a comment with '#'"
            return Diagnostic("syntax", message, Span(source, start, start + 2))
    if previous.value == "," and found.value in (")", "]"):
        message = f"NNEF allows no ',' before '{found.value}'; remove it"
        return fixable(message, previous.start_pos, previous.end_pos, "")
    if found.type != STRAY:
        return None
    if quoted := _CURLY_STRING.match(text, at):
        message = f"a string needs straight quotes, not curly ones: write '{quoted[1]}'"
        return fixable(message, at, quoted.end(), f"'{quoted[1]}'")
    if found.value in "'\"":
        message = f"this string has no closing {found.value}"
        return Diagnostic("syntax", message, Span(source, at, at + 1))
    if plain := _LOOKALIKES.get(found.value):
        return fixable(f"found {_describe(found)}; write '{plain}'", at, at + 1, plain)
    if found.value == "." and text[at + 1 : at + 2].isdigit():
        return fixable("a number needs a digit before its '.': write '0.'", at, at + 1, "0.")
    return None


def _describe(token: Token) -> str:
    if token.type == END:
        return "the end of the file"
    if token.type == STRAY and not token.value.isascii():
        return f"'{token.value}' ({unicodedata.name(token.value, 'not a character').lower()})"
    word = token.value.split()[0] if token.type == "EXTENSION" else token.value[:40]
    return f"the string {word}" if token.type == "STRING" else f"'{word}'"


def _expectation(accepted: Collection[str], opener: Token | None) -> str:
    if "GRAPH" in accepted:
        return "'extension', 'fragment' or 'graph'"
    if "BROKEN" in accepted:
        return "a statement or '}'" if opener else 'an entry such as "name": algorithm(...);'
    if "NUMBER" in accepted:
        return "a value" if "NAME" in accepted else "a number"
    if "TENSOR" in accepted:
        return "a type"
    if "NAME" in accepted:
        return "a name"
    fixed = grammar().punctuation | grammar().keywords
    words = [text for text, terminal in fixed.items() if terminal in accepted]
    if "OPERATOR" in accepted:  # after a value, what would only prolong it is no help
        words = [word for word in words if word not in ("+", "-", "(", "[", "if", "in", "=")]
    return " or ".join(f"'{word}'" for word in words) or "a type such as <scalar>"
