"""Offsets in a text, as the protocol's lines and code units, and back."""

from bisect import bisect_left
from itertools import accumulate

from attrs import frozen
from lsprotocol import types
from pygls.workspace import PositionCodec

from nnefkit.grammar.source import Source


@frozen
class Ruler:
    """pygls would also end lines at form feeds and the like, which the protocol does not."""

    source: Source
    codec: PositionCodec

    def position(self, offset: int) -> types.Position:
        line, _ = self.source.position(offset)
        before = self.source.text[self._start(line - 1) : offset]
        units = len(before) if before.isascii() else self.codec.client_num_units(before)
        return types.Position(line - 1, units)

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self.position(start), self.position(end))

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self.source.line_starts):
            return len(self.source.text)
        start = self._start(position.line)
        end = self.source.line_starts[position.line] + len(self.source.line(position.line + 1))
        line = self.source.text[start:end]
        if line.isascii():
            return start + min(position.character, len(line))
        units = list(accumulate(map(self.codec.client_num_units, line), initial=0))
        return start + min(bisect_left(units, position.character), len(line))

    def _start(self, line: int) -> int:
        """A byte order mark that the editor sends is a character to it."""
        return self.source.line_starts[line] if line else 0
