"""A diff as Markdown for a pull request. Text from a model only ever stands in code."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial

from attrs import frozen

from nnefkit.draw.formats import Picture, as_mermaid
from nnefkit.grammar.errors import printable
from nnefkit.review import report
from nnefkit.review.changes import Findings
from nnefkit.review.wording import omission, plural, shortened

LONGEST_MARKDOWN = 65_536
"""What GitHub takes in a comment."""
_LONGEST_LINE = 1000
_GAP = "\n\n"


@frozen
class _Block:
    """Lines, and how to write any number of them. A picture is of no use unless it is whole."""

    lines: list[str]
    write: Callable[[list[str]], str]
    is_whole: bool = False

    def within(self, room: int) -> str:
        def first(count: int) -> str:
            rest = f"{plural(len(self.lines) - count, 'more line')} did not fit."
            parts = self.write(self.lines[:count]) if count else "", rest
            return _GAP.join(filter(None, parts if count < len(self.lines) else parts[:1]))

        if length_of(whole := first(len(self.lines))) <= room:
            return whole
        counts = range(0 if self.is_whole else min(len(self.lines), room))
        fitting = bisect_right(counts, room, key=lambda count: length_of(first(count)))
        return first(fitting - 1) if fitting else ""


def as_markdown(findings: Findings, picture: Picture, everything: bool, room: int) -> str:
    layout = report.lay_out(findings, everything)
    title, *summary = layout.heading
    listed: list[str] = []
    tables: list[_Block] = []
    for section in layout.sections:
        listed += [""] if listed and layout.has_room else []
        listed += [f"{line.sign} {line.text}" for line in section.lines]
        if section.table:
            heading, *rows = section.table
            lines = [
                _row([table_cell(shortened(cell, _LONGEST_LINE)) for cell in row]) for row in rows
            ]
            lines += [_row([omission(section.untabled, "row")])] if section.untabled else []
            tables.append(_Block(lines, partial(_table, heading)))
    drawn = as_mermaid(picture).splitlines() if picture.boxes else []
    blocks = [
        _code("text", [line.strip() for line in summary]),
        _code("diff", listed),
        *tables,
        _code("text", layout.run),
        _Block(drawn, partial(fenced, "mermaid"), is_whole=True),
        _code("text", layout.renames + layout.notes),
    ]
    title = f"### Model {title}"[: max(room - 1, 0)]
    # One character is left for the newline that ends the output.
    return _GAP.join(filter(None, [title, *_fitted(blocks, room - length_of(title) - 1)]))


def _fitted(blocks: list[_Block], room: int) -> list[str]:
    """Each block gets an equal share, and what the short ones leave goes to the long ones."""
    texts = [""] * len(blocks)
    order = sorted(range(len(blocks)), key=lambda index: sum(map(len, blocks[index].lines)))
    for done, index in enumerate(order):
        texts[index] = blocks[index].within(room // (len(order) - done) - len(_GAP))
        room -= length_of(texts[index]) + len(_GAP) if texts[index] else 0
    return texts


def length_of(text: str) -> int:
    """As a browser counts, for which an emoji is two characters."""
    return len(text.encode("utf-16-le", "replace")) // 2


def _code(language: str, lines: list[str]) -> _Block:
    return _Block([shortened(line, _LONGEST_LINE) for line in lines], partial(fenced, language))


def _table(heading: tuple[str, ...], rows: list[str]) -> str:
    return "\n".join([_row(heading), _row(["---"] * len(heading)), *rows])


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def fenced(language: str, lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}" if text else ""


def table_cell(text: str) -> str:
    """A bar ends a cell even within code, unless a backslash stands before it."""
    text = printable(text).replace("\\", "\\\\").replace("|", "\\|")
    ticks, gap = _backticks(text, 1), (" " if "`" in text else "")
    return f"{ticks}{gap}{text}{gap}{ticks}" if text else ""


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
