"""Diagnostics and their fixes, in the protocol's terms."""

from collections.abc import Sequence
from pathlib import Path

from lsprotocol import types

from nnefkit.grammar.errors import Diagnostic
from nnefkit.lsp.positions import Ruler
from nnefkit.nnef.graph import CallNote

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


def published(error: Diagnostic, uri: str, ruler: Ruler) -> types.Diagnostic:
    """An error in another of the model's files is shown at the top, with its place.

    One in a library is shown at the call that leads there.
    """
    lines, related = [error.message], []
    if error.span and error.span.source is ruler.source:
        place = ruler.range(error.span.start, error.span.end)
    else:
        calls = (note.span for note in error.notes if isinstance(note, CallNote) and note.span)
        call = next((span for span in calls if span.source is ruler.source), None)
        place = ruler.range(call.start, call.end) if call else ruler.range(0, 0)
        if error.span:
            location = ruler.location(uri, error.span)
            related.append(types.DiagnosticRelatedInformation(location, error.message))
        if error.file and error.file != ruler.source.name:
            line = f":{error.line}" if error.line else ""
            lines[0] = f"{Path(error.file).name}{line}: {lines[0]}"
    for note in error.notes:
        lines.append(f"note: {note.message}")
        if note.span:
            location = ruler.location(uri, note.span)
            related.append(types.DiagnosticRelatedInformation(location, note.message))
    return types.Diagnostic(
        place,
        "\n".join(lines),
        _SEVERITIES[error.severity],
        code=error.code,
        source="nnefkit",
        tags=[types.DiagnosticTag.Unnecessary] if error.code.startswith("unused-") else None,
        related_information=related or None,
    )


def quick_fixes(
    errors: Sequence[Diagnostic], uri: str, ruler: Ruler, lines: range
) -> list[types.CodeAction]:
    actions = []
    for error in errors:
        fix, shown = error.fix, published(error, uri, ruler)
        touches = shown.range.start.line < lines.stop and shown.range.end.line >= lines.start
        if fix and fix.span.source is ruler.source and touches:
            edit = types.TextEdit(ruler.range(fix.span.start, fix.span.end), fix.text)
            actions.append(
                types.CodeAction(
                    fix.title,
                    types.CodeActionKind.QuickFix,
                    [shown],
                    is_preferred=True,
                    edit=types.WorkspaceEdit({uri: [edit]}),
                )
            )
    return actions
