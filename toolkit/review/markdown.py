"""A diff as Markdown for a pull request. Text from a model only ever stands in code."""

import re
from collections.abc import Iterable

from nnefkit.draw.formats import Picture, as_mermaid
from nnefkit.grammar.errors import printable
from nnefkit.review import report
from nnefkit.review.changes import Findings


def as_markdown(findings: Findings, picture: Picture, everything: bool) -> str:
    layout = report.lay_out(findings, everything)
    blocks = [f"### Model {report.verdict(findings)}"]
    blocks.append(_fenced("text", [line.strip() for line in report.summary_lines(findings)]))
    if picture.boxes:
        blocks.append(_fenced("mermaid", as_mermaid(picture).splitlines()))
    lines = []
    for change in layout.listed:
        lines += [f"{x.sign} {x.text}" for x in report.change_lines(change, everything)] + [""]
    blocks.append(_fenced("diff", lines[:-1]))
    if layout.unlisted:
        blocks.append(report.omission(layout.unlisted, "change"))
    if layout.table:
        rows: list[tuple[str, ...]] = [report.WEIGHT_COLUMNS, ("---", "--:", "--:", "--:", "---")]
        rows += [(_cell(name), *numbers, _cell(also)) for name, *numbers, also in layout.table]
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    if layout.untabled:
        blocks.append(report.omission(layout.untabled, "tensor"))
    blocks.append(_fenced("text", report.run_lines(findings.run) if findings.run else []))
    remarks = filter(None, [layout.renames, *(f"note: {note}" for note in findings.notes)])
    blocks.append(_fenced("text", remarks))
    return "\n\n".join(filter(None, blocks))


def _fenced(language: str, lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}" if text else ""


def _cell(text: str) -> str:
    """A bar ends a cell even within code, unless a backslash stands before it."""
    text = printable(text).replace("\\", "\\\\").replace("|", "\\|")
    ticks, gap = _backticks(text, 1), (" " if "`" in text else "")
    return f"{ticks}{gap}{text}{gap}{ticks}" if text else ""


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
