"""Offsets in a text, as the protocol's lines and code units, and back."""

import re
from bisect import bisect_left
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from attrs import frozen
from lsprotocol import types
from pygls.workspace import PositionCodec

from nnefkit.grammar.source import Source, Span

_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")


@frozen(slots=False)
class Ruler:
    """A converter between offsets and the protocol's positions.

    pygls would also end lines at form feeds and the like, which the protocol does not.
    """

    source: Source
    codec: PositionCodec

    def position(self, offset: int) -> types.Position:
        line, _ = self.source.position(offset)
        return types.Position(line - 1, self._units(offset) - self._units(self._start(line - 1)))

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self.position(start), self.position(end))

    def location(self, uri: str, span: Span) -> types.Location:
        """`uri` is that of this ruler's text; the span may lie in another file."""
        if span.source is self.source:
            return types.Location(uri, self.range(span.start, span.end))
        other = Ruler(span.source, self.codec)
        return other.location(Path(span.source.name).absolute().as_uri(), span)

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self.source.line_starts):
            return len(self.source.text)
        start = self._start(position.line)
        end = self.source.line_starts[position.line] + len(self.source.line(position.line + 1))
        wanted = self._units(start) + position.character
        return start + bisect_left(range(start, end), wanted, key=self._units)

    def _units(self, offset: int) -> int:
        """How many code units precede an offset, found without reading its line."""
        offsets, surplus = self._wide
        return offset + surplus[bisect_left(offsets, offset)]

    @cached_property
    def _wide(self) -> tuple[list[int], list[int]]:
        """Where the characters beyond ASCII are, and how many more units than them precede each."""
        found = list(_BEYOND_ASCII.finditer(self.source.text))
        extra = (self.codec.client_num_units(match[0]) - 1 for match in found)
        return [match.start() for match in found], list(accumulate(extra, initial=0))

    def _start(self, line: int) -> int:
        """A byte order mark that the editor sends is a character to it."""
        return self.source.line_starts[line] if line else 0
