"""Diagnostics, and the exception that carries one."""

from collections.abc import Callable, Iterable
from typing import Literal, Self

from attrs import evolve, frozen

from nnefkit.grammar.source import Span

EXCERPT_WIDTH = 120
Paint = Callable[[str, str], str]
"""Colours a piece of text that belongs to an "error", a "warning" or a "note"."""


@frozen
class Note:
    """Something that explains a diagnostic, with its own place if it has one."""

    message: str
    span: Span | None = None

    def __str__(self) -> str:
        return f"{self.message} ({self.span})" if self.span else self.message


@frozen
class Fix:
    """A replacement of text that an editor can apply."""

    title: str
    span: Span
    text: str


@frozen
class Diagnostic:
    """One error or warning. `code` is stable; `path` stands in where there is no span."""

    code: str
    message: str
    span: Span | None = None
    path: str | None = None
    notes: tuple[Note, ...] = ()
    fix: Fix | None = None
    severity: Literal["error", "warning"] = "error"

    @property
    def file(self) -> str | None:
        return self.span.source.name if self.span else self.path

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    def render(self, paint: Paint) -> str:
        """The message and its notes, each over its line of the text."""
        place = self.span or self.path
        label = paint(f"{self.severity}[{self.code}]", self.severity)
        lines = [(printable(f"{place}: ") if place else "") + f"{label}: {printable(self.message)}"]
        lines += excerpt(self.span, lambda marks: paint(marks, self.severity))
        for note in self.notes:
            lines += [f"  {paint('note', 'note')}: {printable(str(note))}"]
            lines += excerpt(note.span, lambda marks: paint(marks, "note"))
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.render(lambda text, kind: text)


class Error(Exception):
    """Any error that input can cause. Whoever knows the place adds it with `at`."""

    def __init__(
        self,
        message: str | Diagnostic,
        code: str = "invalid",
        span: Span | None = None,
        *,
        path: object = None,
        notes: Iterable[Note] = (),
        fix: Fix | None = None,
    ) -> None:
        if isinstance(message, str):
            name = None if path is None else str(path)
            message = Diagnostic(code, message, span, name, tuple(notes), fix)
        super().__init__(message)
        self.diagnostic = message

    def at(self, span: Span | None, notes: Iterable[Note] = ()) -> Self:
        """Add notes, and the place unless a more exact one is known."""
        old = self.diagnostic
        self.diagnostic = evolve(old, span=old.span or span, notes=(*old.notes, *notes))
        return self

    @property
    def message(self) -> str:
        return self.diagnostic.message

    @property
    def code(self) -> str:
        return self.diagnostic.code

    @property
    def file(self) -> str | None:
        return self.diagnostic.file

    @property
    def line(self) -> int | None:
        return self.diagnostic.line

    @property
    def column(self) -> int | None:
        return self.diagnostic.column

    def __str__(self) -> str:
        return str(self.diagnostic)


def require(condition: object, message: str, code: str = "shape") -> None:
    if not condition:
        raise Error(message, code)


def printable(text: str) -> str:
    """Spell out control characters, so that a model's text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def excerpt(span: Span | None, paint: Callable[[str], str] = str) -> list[str]:
    """The line on which a span starts, and under it a line that marks the span."""
    if span is None:
        return []
    number, column = span.source.position(span.start)
    line, start = span.source.line(number), column - 1
    left = max(0, start - EXCERPT_WIDTH // 2) if len(line) > EXCERPT_WIDTH else 0
    right = left + EXCERPT_WIDTH
    end = min(start + span.end - span.start, right)
    before, marked, after = (
        printable(part.replace("\t", "    "))
        for part in (line[left:start], line[start:end], line[end:right])
    )
    before, after = (
        ("..." if left > 0 else "") + before,
        after + ("..." if right < len(line) else ""),
    )
    return [
        f"{number:>5} | {before}{marked}{after}",
        f"{'':>5} | {' ' * len(before)}{paint('^' * max(len(marked), 1))}",
    ]
