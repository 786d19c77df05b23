"""Parses text, and carries on after a syntax error at the next statement."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from nnefkit.grammar import syntax
from nnefkit.grammar.conflicts import conflicts
from nnefkit.grammar.edits import Edit, apply_edits
from nnefkit.grammar.errors import Diagnostic, Error, Fix
from nnefkit.grammar.lalr import END, Automaton
from nnefkit.grammar.lexer import Token, grammar, tokenize
from nnefkit.grammar.limits import MOST_ERRORS, building_trees, current_limits, past_limit
from nnefkit.grammar.recovery import Recovery
from nnefkit.grammar.source import Source, Span

GRAPH_FILE = "graph.nnef"


def parse(source: Source) -> syntax.Document:
    """Parse a model's text, or raise its first syntax error."""
    document = parse_model_or_library(source)
    if document.is_library:
        message = "this is a library of fragments, with no graph; give it to a model with --library"
        raise Error(message, "syntax", Span(source, *[document.fragments[-1].end] * 2))
    return document


def parse_model_or_library(source: Source) -> syntax.Document:
    document, errors = parse_leniently(source)
    if errors:
        raise Error(errors[0])
    return document


def parse_leniently(source: Source) -> tuple[syntax.Document, list[Diagnostic]]:
    """Parse as much as can be parsed. Only a limit raises."""
    parser = _Parser(source, "document")
    items = parser.parse()
    if parser.errors and (markers := conflicts(source)):
        # With both sides in the text, any other error would mislead.
        return syntax.Document(source, None, [], [], None, [], [], frozenset()), markers
    for item in items:
        if isinstance(item, syntax.Fragment | syntax.GraphDefinition) and item.body:
            item.body.heading = parser.broken_headings.get(item.start)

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
    # A graph.nnef without a graph has been cut short.
    may_be_library = document.graph is None and PurePath(source.name).name != GRAPH_FILE
    document.is_library = may_be_library and bool(document.fragments)
    if foreign := _foreign_version(document):
        return document, [foreign]
    if provisional := _provisional(document, parser.errors):
        return document, [provisional]
    errors = parser.errors + list(_misplaced(document, items, complete=not parser.errors))
    errors.sort(key=lambda error: error.span.start if error.span else 0)
    return document, errors[:MOST_ERRORS]


def parse_quantization(source: Source) -> syntax.QuantDocument:
    """Parse a `graph.quant`, or raise its first syntax error."""
    document, errors = parse_quantization_leniently(source)
    if errors:
        raise Error(errors[0])
    return document


def parse_quantization_leniently(source: Source) -> tuple[syntax.QuantDocument, list[Diagnostic]]:
    parser = _Parser(source, "quantization")
    entries = [entry for entry in parser.parse() if isinstance(entry, syntax.QuantEntry)]
    if parser.errors and (markers := conflicts(source)):
        return syntax.QuantDocument(source, [], []), markers
    return syntax.QuantDocument(source, entries, parser.comments), parser.errors


class _Parser(Recovery):
    """A parser that feeds the automaton token by token."""

    def __init__(self, source: Source, start: str) -> None:
        self.comments: list[syntax.Comment] = []
        self.callees: set[str] = set()
        super().__init__(source, Automaton(start), tokenize(source.text, self.comments))

    def parse(self) -> list[Any]:
        allowed = current_limits()
        if len(self.source.text) > allowed.text_bytes:
            raise past_limit("text_bytes", "the text is too long", path=self.source.name)
        with building_trees():
            items = self._feed_all(allowed.nesting)
        self._check_nesting(items, allowed.nesting)
        return items

    def _feed_all(self, nesting: int) -> list[Any]:
        keywords, stack, feed = grammar().keywords, self.state.states, self.state.feed
        deepest_stack = 10 * nesting + 50
        before_previous = previous = Token(END, "", 0, 0)
        token = next(self.tokens)
        while True:
            kind = token.type
            if kind == "NAME":
                if keywords.get(token.value) in self.state.actions[stack[-1]]:
                    token.type = keywords[token.value]
            elif previous.type == "NAME" and kind in ("LPAR", "GENERIC"):
                if before_previous.type not in ("FRAGMENT", "GRAPH"):  # a heading calls nothing
                    self.callees.add(previous.value)
            elif len(stack) > deepest_stack:
                raise self._too_deep(token.start_pos, token.end_pos)
            elif token.value == "/" and (resumed := self.after_foreign_comment(token)):
                token = resumed
                continue
            if not feed(token.type, token):
                token = self.recover(previous, token)
            elif kind == END:
                items: list[Any] = self.state.values[-1]
                return items
            else:
                before_previous, previous, token = previous, token, next(self.tokens)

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


def _foreign_version(document: syntax.Document) -> Diagnostic | None:
    version = document.version
    if version is None or version.spelling.partition(".")[0] == "1":
        return None
    message = f"this file declares NNEF {version.spelling}; nnefkit reads NNEF 1.0"
    return Diagnostic("unsupported-version", message, document.span(version))


def _provisional(document: syntax.Document, errors: list[Diagnostic]) -> Diagnostic | None:
    """The drafts of NNEF 1.0 had no semicolons. One error says so, and not one for each line."""
    fixes = [error.fix for error in errors if error.fix and error.fix.text == ";"]
    if len(fixes) < 2:
        return None
    source = document.source
    tokens = [
        token.value for token in takewhile(lambda t: t.type != END, tokenize(source.text, []))
    ]
    if "{" not in tokens or ";" in tokens[tokens.index("{") :]:
        return None
    lines = [*filter(None, [document.version]), *document.extensions]
    bodies = [owner.body for owner in (*document.fragments, document.graph) if owner and owner.body]
    ends = [part.end for part in (*lines, *(s for body in bodies for s in body.assignments))]
    edits = [Edit(end, end, ";") for end in ends if source.text[end - 1] != ";"]
    whole = Span(source, 0, len(source.text))
    fix = Fix("Add the semicolons", whole, apply_edits(source.text, edits))
    message = "this is NNEF's provisional syntax, without semicolons; end each statement with ';'"
    return Diagnostic("syntax", message, fixes[0].span, fix=fix)


def _misplaced(
    document: syntax.Document, items: list[syntax.Syntax], complete: bool
) -> Iterator[Diagnostic]:
    """The grammar takes definitions in any order, so that these errors get plain words."""
    source = document.source
    needs_version = not document.is_library or document.version
    if needs_version and not (items and isinstance(items[0], syntax.Version | syntax.Broken)):
        span = Span(source, source.line_starts[0], source.line_starts[0])
        fix = Fix("Add the version line", span, f"version 1.0;{source.newline}")
        yield Diagnostic("syntax", "the file must start with 'version 1.0;'", span, fix=fix)
    if items and document.graph is None and complete and not document.is_library:
        span = Span(source, items[-1].end, items[-1].end)
        yield Diagnostic("syntax", "expected 'graph', found the end of the file", span)
    for item in items:
        if isinstance(item, syntax.Version) and item is not document.version:
            yield Diagnostic("syntax", "the version is given twice", document.span(item))
        elif isinstance(item, syntax.GraphDefinition) and item is not document.graph:
            message = "a file holds one graph; to reuse this one, make it a fragment"
            yield Diagnostic("syntax", message, document.span(item.name))
        elif isinstance(item, syntax.Broken):
            continue
        elif document.graph and item.start > document.graph.start:
            message = "the graph must be the last definition in the file; move this above it"
            yield Diagnostic("syntax", message, document.span(item))
