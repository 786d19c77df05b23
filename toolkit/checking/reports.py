"""Diagnostics as text for people, as JSON, and as GitHub's annotations."""

import json
from collections.abc import Sequence

import click

from nnefkit.grammar.errors import Diagnostic, printable
from nnefkit.grammar.limits import MOST_ERRORS

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def as_text(diagnostics: Sequence[Diagnostic]) -> str:
    """With colours, which `click.echo` drops unless it writes to a terminal."""
    return "\n\n".join(diagnostic.render(_painted) for diagnostic in diagnostics)


def as_json(diagnostics: Sequence[Diagnostic]) -> str:
    records = [
        {
            "severity": d.severity,
            "code": d.code,
            "message": "\n".join(_paragraphs(d)),
            "file": d.file,
            "line": d.line,
            "column": d.column,
        }
        for d in diagnostics
    ]
    return json.dumps(records, indent=2)


def as_github(diagnostics: Sequence[Diagnostic]) -> str:
    return "\n".join(map(_annotation, diagnostics))


def summary(diagnostics: Sequence[Diagnostic]) -> str:
    counts = {kind: sum(d.severity == kind for d in diagnostics) for kind in ("error", "warning")}
    parts = [
        f"{count} {kind}{'' if count == 1 else 's'}" for kind, count in counts.items() if count
    ]
    parts += ["and there may be more"] if counts["error"] >= MOST_ERRORS else []
    return ", ".join(parts) or "no errors, no warnings"


def _painted(text: str, kind: str) -> str:
    return click.style(text, fg=_COLOURS[kind], bold=True)


def _paragraphs(diagnostic: Diagnostic) -> list[str]:
    return [diagnostic.message, *(f"note: {note}" for note in diagnostic.notes)]


def _annotation(diagnostic: Diagnostic) -> str:
    fields: dict[str, object] = {"file": diagnostic.file}
    if span := diagnostic.span:
        end_line, end_column = span.source.position(max(span.end - 1, span.start))
        fields |= {"line": span.line, "endLine": end_line}
        if end_line == span.line:  # GitHub takes columns only within one line
            fields |= {"col": span.column, "endColumn": end_column}
    fields["title"] = diagnostic.code
    listed = ",".join(
        f"{key}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in fields.items()
    )
    return f"::{diagnostic.severity} {listed}::" + "%0A".join(
        map(_escaped, _paragraphs(diagnostic))
    )


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25")
