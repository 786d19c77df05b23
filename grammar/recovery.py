"""Repairs the state of the parser after a syntax error, to go on at the next statement."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from nnefkit.grammar import syntax
from nnefkit.grammar.common_mistakes import FOREIGN_COMMENT, foreign_comment
from nnefkit.grammar.errors import Diagnostic
from nnefkit.grammar.lalr import END, Automaton
from nnefkit.grammar.lexer import Token, grammar, tokenize
from nnefkit.grammar.limits import MOST_ERRORS
from nnefkit.grammar.source import Source
from nnefkit.grammar.suggestions import nearest
from nnefkit.grammar.syntax_errors import CLOSERS, missing, unexpected

_DEFINITIONS = ("fragment", "graph")
_STATEMENT_START = re.compile(r"\w+\s*=[^=]")
_WORD = re.compile(r"[A-Za-z_]\w*")
_ASSIGNED = re.compile(r"(?:^|[\r\n;{])([^=\r\n;{]*)")


class Recovery:
    """The part of the parser that goes on after a syntax error.

    `tokens` may be replaced, to put one back.
    """

    def __init__(self, source: Source, state: Automaton, tokens: Iterator[Token]) -> None:
        self.source = source
        self.state = state
        self.tokens = tokens
        self.errors: list[Diagnostic] = []
        self.broken_headings: dict[int, syntax.Broken] = {}
        """By where each starts, the names that it may have meant to declare."""

    def after_foreign_comment(self, slash: Token) -> Token | None:
        """If a comment in C's style starts here, report it and return the token after it."""
        comment = FOREIGN_COMMENT.match(self.source.text, slash.start_pos)
        if not comment or comment[0].rstrip().endswith(";") and self.state.accepts("SEMICOLON"):
            return None  # that is Python's division
        self._report(foreign_comment(self.source, *comment.span()))
        token = slash
        while token.type != END and token.start_pos < comment.end():
            token = next(self.tokens)
        return token

    def recover(self, previous: Token, found: Token) -> Token:
        """Report `found`, and return the token to go on with."""
        listed = self.state.actions[self.state.states[-1]]
        accepted = [kind for kind in listed if self.state.accepts(kind)]
        opened = self._open_brackets()
        opener = opened[-1] if opened else None
        in_body = bool(opened) and opened[0].value == "{"
        awaits_body = "LBRACE" in accepted and "GRAPH" not in accepted
        if awaits_body and _STATEMENT_START.match(self.source.text, found.start_pos):
            return self._supply("{", "LBRACE", previous, found)
        if "SEMICOLON" in accepted and self._starts_anew(previous, found):
            return self._supply(";", "SEMICOLON", previous, found)
        start = self._unwind(found.start_pos)
        starts_definition = previous.value in _DEFINITIONS and found.type == "NAME"
        if in_body and starts_definition and previous.start_pos == start and not self._gave_up:
            self.tokens = chain([found], self.tokens)
            return self._supply("}", "RBRACE", Token("", "", start, start), previous, opened[0])
        if opener and opener.value != "{" and self._starts_statement(previous, found, start):
            closers = "".join(CLOSERS[b.value] for b in reversed(opened) if b.value != "{")
            self._report(missing(self.source, closers + ";", previous, found, opener))
        else:
            self._report(unexpected(self.source, previous, found, accepted, opener))
        end, token = self._skip(previous, found, start, in_body)
        self._feed(Token("BROKEN", self._names_defined(start, end, in_body), start, end))
        if token.type == "LBRACE" and self.state.accepts("GRAPH") and not self._gave_up:
            self._supply_heading(start, end)
        if token.type == END and in_body:
            self._feed(Token("RBRACE", "", token.start_pos, token.start_pos))
        return token

    def _supply(
        self, text: str, terminal: str, previous: Token, found: Token, opener: Token | None = None
    ) -> Token:
        self._report(missing(self.source, text, previous, found, opener))
        self._feed(Token(terminal, text, previous.end_pos, previous.end_pos))
        return found

    def _supply_heading(self, start: int, end: int) -> None:
        """Put an empty heading in place of a broken one, so that its body is still checked."""
        words = list(islice(_WORD.finditer(self.source.text, start, end), 2))
        if len(words) < 2:
            return
        keyword = words[0][0] if words[0][0] in _DEFINITIONS else nearest(words[0][0], _DEFINITIONS)
        if keyword is None:
            return
        self._feed(Token(grammar().keywords[keyword], keyword, start, start))
        self._feed(Token("NAME", words[1][0], *words[1].span()))
        for token in islice(tokenize("()->()", []), 5):
            self._feed(Token(token.type, token.value, end, end))
        self.broken_headings[start] = syntax.Broken(
            end, end, _WORD.findall(self.source.text, words[0].end(), end)
        )

    def _unwind(self, start: int) -> int:
        """Forget the unfinished statement or heading, and return where it starts."""
        while not self.state.accepts("BROKEN"):
            self.state.states.pop()
            start = min(start, _start_of(self.state.values.pop(), start))
        return start

    def _skip(self, previous: Token, token: Token, start: int, in_body: bool) -> tuple[int, Token]:
        """Pass the rest of a statement or heading; return where it ends, and the next token."""
        in_heading = not in_body and self.state.start == "document"
        end, braces = token.start_pos, 0
        while token.type != END:
            if not braces and not self._gave_up:
                if token.type == ("LBRACE" if in_heading else "RBRACE" if in_body else END):
                    break
                passed_one = end > start and previous.end_pos == end
                if passed_one and previous.value == ";":
                    break
                if passed_one and in_heading and token.value in _DEFINITIONS:
                    break
                if in_body and self._starts_statement(previous, token, start):
                    break
            braces = max(braces + (token.value == "{") - (token.value == "}"), 0) * in_body
            previous, end, token = token, token.end_pos, next(self.tokens)
        return end, token

    def _names_defined(self, start: int, end: int, in_body: bool) -> str:
        text = self.source.text[start:end]
        if in_body:
            return " ".join(re.findall(r"\w+", " ".join(_ASSIGNED.findall(text))))
        return " ".join(re.findall(r"\w+", text)[1:2])

    def _starts_anew(self, previous: Token, found: Token) -> bool:
        if found.type in (END, "RBRACE", "EXTENSION") or found.value in _DEFINITIONS:
            return True
        if found.type in ("NAME", "STRING") and self._on_later_line(previous, found):
            return True
        return bool(_STATEMENT_START.match(self.source.text, found.start_pos))

    def _starts_statement(self, previous: Token, token: Token, start: int) -> bool:
        """Unlike a named argument, it follows no comma, and is indented no more than the last."""
        return (
            token.type == "NAME"
            and token.start_pos > start
            and previous.value not in (",", "(")
            and self._on_later_line(previous, token)
            and self.source.position(token.start_pos)[1] <= self.source.position(start)[1]
            and bool(_STATEMENT_START.match(self.source.text, token.start_pos))
        )

    def _on_later_line(self, previous: Token, token: Token) -> bool:
        return self.source.position(token.start_pos)[0] > self.source.position(previous.end_pos)[0]

    def _feed(self, token: Token) -> None:
        self.state.feed(token.type, token)

    def _open_brackets(self) -> list[Token]:
        opened: list[Token] = []
        for value in self.state.values:
            if isinstance(value, Token) and value.value in CLOSERS:
                opened.append(value)
            elif isinstance(value, Token) and value.value in CLOSERS.values():
                opened.pop()
        return opened

    @property
    def _gave_up(self) -> bool:
        return len(self.errors) >= MOST_ERRORS

    def _report(self, error: Diagnostic) -> None:
        if not self._gave_up:
            self.errors.append(error)


def _start_of(value: object, default: int) -> int:
    while isinstance(value, list | tuple) and value:
        value = value[0] or value[-1]
    if isinstance(value, Token):
        return value.start_pos
    return value.start if isinstance(value, syntax.Syntax) else default
