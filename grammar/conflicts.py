"""The markers that a merge leaves in a text."""

import re

from nnefkit.grammar.errors import Diagnostic
from nnefkit.grammar.limits import MOST_ERRORS
from nnefkit.grammar.source import Source, Span

_MARKER = re.compile(r"(?:^|(?<=[\r\ufeff]))([<|=>])\1{6,}(?=\s|\Z)[^\r\n]*", re.MULTILINE)


def conflicts(source: Source) -> list[Diagnostic]:
    """An error for each conflict, and for each marker left over from one."""
    starts, is_open = [], False
    for marker in _MARKER.finditer(source.text):
        if marker[1] == "<" or not is_open:
            starts.append(marker.span())
        is_open = marker[1] != ">"
    message = (
        "this is a merge conflict marker; keep the lines that you want, and delete the markers"
    )
    return [Diagnostic("syntax", message, Span(source, *s)) for s in starts[:MOST_ERRORS]]
