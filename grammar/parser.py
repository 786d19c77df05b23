"""Parses text, and carries on after a syntax error at the next statement."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lark.exceptions import UnexpectedToken

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error, Fix
from nnefkit.grammar.lexer import END, Token, grammar, tokenize
from nnefkit.grammar.limits import current_limits, make_room_for_recursion, past_limit
from nnefkit.grammar.source import Source, Span
from nnefkit.grammar.syntax_errors import CLOSERS, missing_semicolon, unexpected

MOST_ERRORS = 100
_STATEMENT_START = re.compile(r"\w+\s*=[^=]")
_ASSIGNED = re.compile(r"(?:^|[\r\n])([^=\r\n]*)")


def parse(source: Source) -> syntax.Document:
    """Parse a `graph.nnef`, or raise its first syntax error."""
    document, faults = parse_leniently(source)
    if faults:
        raise Error(faults[0])
    return document


def parse_leniently(source: Source) -> tuple[syntax.Document, list[Diagnostic]]:
    """Parse as much as can be parsed. Only a limit raises."""
    parser = _Parser(source, "document")
    items = parser.parse()

    def of_kind(kind: type) -> list[Any]:
        return [item for item in items if isinstance(item, kind)]

    document = syntax.Document(
        source,
        next(iter(of_kind(syntax.Version)), None),
        of_kind(syntax.Extension),
        of_kind(syntax.Fragment),
        next(iter(of_kind(syntax.GraphDefinition)), None),
        parser.comments,
        of_kind(syntax.Broken),
        frozenset(parser.callees),
    )
    if foreign := _foreign_version(document):
        return document, [foreign]
    faults = parser.faults + list(_misplaced(document, items, complete=not parser.faults))
    return document, sorted(faults, key=lambda fault: fault.span.start if fault.span else 0)


def parse_quantization(source: Source) -> syntax.QuantDocument:
    """Parse a `graph.quant`, or raise its first syntax error."""
    document, faults = parse_quantization_leniently(source)
    if faults:
        raise Error(faults[0])
    return document


def parse_quantization_leniently(source: Source) -> tuple[syntax.QuantDocument, list[Diagnostic]]:
    parser = _Parser(source, "quantization")
    entries = [entry for entry in parser.parse() if isinstance(entry, syntax.QuantEntry)]
    return syntax.QuantDocument(source, entries, parser.comments), parser.faults


@contextmanager
def collector_paused() -> Iterator[None]:
    """Trees hold no cycles, and searching them for some doubles the time to build one."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Parser:
    """Feeds Lark's LALR parser token by token."""

    def __init__(self, source: Source, start: str) -> None:
        self.source = source
        self.comments: list[syntax.Comment] = []
        self.faults: list[Diagnostic] = []
        self.callees: set[str] = set()
        self.tokens = tokenize(source.text, self.comments)
        self.state: Any = grammar().lark.parse_interactive(start=start).parser_state
        self.actions = self.state.parse_conf.states

    def parse(self) -> list[Any]:
        allowed = current_limits()
        if len(self.source.text) > allowed.text_bytes:
            raise past_limit("text_bytes", "the text is too long", path=self.source.name)
        make_room_for_recursion()
        with collector_paused():
            items = self._feed_all(allowed.nesting)
        self._check_nesting(items, allowed.nesting)
        return items

    def _feed_all(self, nesting: int) -> list[Any]:
        keywords, stack, feed = grammar().keywords, self.state.state_stack, self.state.feed_token
        deepest_stack = 10 * nesting + 50
        previous, token = Token(END, "", 0, 0), next(self.tokens)
        while True:
            kind = token.type
            if kind == "NAME":
                if keywords.get(token.value) in self.actions[stack[-1]]:
                    token.type = keywords[token.value]
            elif previous.type == "NAME" and kind in ("LPAR", "GENERIC"):
                self.callees.add(previous.value)
            elif len(stack) > deepest_stack:
                raise self._too_deep(token.start_pos, token.end_pos)
            try:
                items: list[Any] = feed(token, kind == END)
            except UnexpectedToken:
                token = self._recover(previous, token)
                continue
            if kind == END:
                return items
            previous, token = token, next(self.tokens)

    def _recover(self, previous: Token, found: Token) -> Token:
        """Report `found`, mend the parser's state, and return the token to go on with."""
        accepted = [kind for kind in self.actions[self.state.position] if self._accepts(kind)]
        opened = self._open_brackets()
        opener = opened[-1] if opened else None
        in_body = any(bracket.value == "{" for bracket in opened)
        if "SEMICOLON" in accepted and self._starts_anew(previous, found):
            self._report(missing_semicolon(self.source, previous, found))
            self.state.feed_token(Token("SEMICOLON", "", previous.end_pos, previous.end_pos))
            return found
        self._report(unexpected(self.source, previous, found, accepted, opener))
        start = found.start_pos
        while not self._accepts("BROKEN"):
            self.state.state_stack.pop()
            start = min(start, _start_of(self.state.value_stack.pop(), start))
        end, token = self._skip(found, in_body)
        self.state.feed_token(Token("BROKEN", self._names_defined(start, end, in_body), start, end))
        if token.type == END and in_body:
            self.state.feed_token(Token("RBRACE", "", token.start_pos, token.start_pos))
        return token

    def _skip(self, token: Token, in_body: bool) -> tuple[int, Token]:
        """Pass the rest of a statement or heading; return where it ends, and the next token."""
        text, end = self.source.text, token.start_pos
        if text.startswith("//", end):
            line = self.source.position(end)[0]
            while token.type != END and self.source.position(token.start_pos)[0] == line:
                token = next(self.tokens)
            return end, token
        giving_up = len(self.faults) >= MOST_ERRORS
        stop = "RBRACE" if in_body else "LBRACE" if self._reads_document() else END
        while token.type != END and (giving_up or token.type != stop):
            ended, end, token = token.type == "SEMICOLON", token.end_pos, next(self.tokens)
            starts_definition = not in_body and token.value in ("fragment", "graph")
            if (ended or starts_definition) and not giving_up:
                break
        return end, token

    def _reads_document(self) -> bool:
        return bool(self.state.parse_conf.start == "document")

    def _names_defined(self, start: int, end: int, in_body: bool) -> str:
        text = self.source.text[start:end]
        if in_body:
            return " ".join(re.findall(r"\w+", " ".join(_ASSIGNED.findall(text))))
        return " ".join(re.findall(r"\w+", text)[1:2])

    def _starts_anew(self, previous: Token, found: Token) -> bool:
        if found.type in (END, "RBRACE", "EXTENSION") or found.value in ("fragment", "graph"):
            return True
        between = self.source.text[previous.end_pos : found.start_pos]
        if found.type == "NAME" and ("\n" in between or "\r" in between):
            return True
        return bool(_STATEMENT_START.match(self.source.text, found.start_pos))

    def _accepts(self, terminal: str) -> bool:
        """Whether the terminal could come next. LALR's table alone also lists some that cannot."""
        stack = list(self.state.state_stack)
        while terminal.isupper() and (entry := self.actions[stack[-1]].get(terminal)):
            rule = entry[1]
            if isinstance(rule, int):
                return True
            del stack[len(stack) - len(rule.expansion) :]
            stack.append(self.actions[stack[-1]][rule.origin.name][1])
        return False

    def _open_brackets(self) -> list[Token]:
        opened: list[Token] = []
        for value in self.state.value_stack:
            if self._is(value, *CLOSERS):
                opened.append(value)
            elif self._is(value, *CLOSERS.values()):
                opened.pop()
        return opened

    @staticmethod
    def _is(value: object, *spellings: str) -> bool:
        return isinstance(value, Token) and value.value in spellings

    def _report(self, fault: Diagnostic) -> None:
        if len(self.faults) < MOST_ERRORS:
            self.faults.append(fault)

    def _check_nesting(self, items: list[syntax.Syntax], nesting: int) -> None:
        pending = [(item, 0) for item in items]
        while pending:
            node, depth = pending.pop()
            if depth > nesting:
                raise self._too_deep(node.start, node.end)
            # Every level takes a character, so short text needs no look inside.
            if depth + node.end - node.start > nesting:
                depth += not isinstance(node, syntax.Argument | syntax.Body | syntax.Assignment)
                pending += [(child, depth) for child in node.children()]

    def _too_deep(self, start: int, end: int) -> Error:
        span = Span(self.source, start, end)
        return past_limit("nesting", "this expression is nested too deeply", span)


def _start_of(value: object, default: int) -> int:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if isinstance(value, Token):
        return value.start_pos
    return value.start if isinstance(value, syntax.Syntax) else default


def _foreign_version(document: syntax.Document) -> Diagnostic | None:
    version = document.version
    if version is None or version.spelling.partition(".")[0] == "1":
        return None
    message = f"this file declares NNEF {version.spelling}; nnefkit reads NNEF 1.0"
    return Diagnostic("unsupported-version", message, document.span(version))


def _misplaced(
    document: syntax.Document, items: list[syntax.Syntax], complete: bool
) -> Iterator[Diagnostic]:
    """The grammar takes definitions in any order, so that these faults get plain words."""
    source = document.source
    if not items or not isinstance(items[0], syntax.Version | syntax.Broken):
        span = Span(source, source.line_starts[0], source.line_starts[0])
        fix = Fix("Add the version line", span, f"version 1.0;{source.newline}")
        yield Diagnostic("syntax", "the file must start with 'version 1.0;'", span, fix=fix)
    elif document.graph is None and complete:
        span = Span(source, items[-1].end, items[-1].end)
        yield Diagnostic("syntax", "expected 'graph', found the end of the file", span)
    for item in items:
        if isinstance(item, syntax.Version) and item is not document.version:
            yield Diagnostic("syntax", "the version is given twice", document.span(item))
        elif document.graph and item.start > document.graph.start and item not in document.broken:
            message = "the graph must be the last definition in the file; move this above it"
            yield Diagnostic("syntax", message, document.span(item))
