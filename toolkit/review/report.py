"""The wording of a diff, and its form for a terminal."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import Literal

import click
from attrs import frozen

from nnefkit.arrays.statistics import Distance
from nnefkit.grammar.errors import printable
from nnefkit.review.changes import Change, Difference, Findings, Place, Run, TensorDifference

MOST_CHANGES = 60
MOST_WEIGHTS_IN_FULL = 3
MOST_ROWS = 10
MOST_LISTED = 3
LONGEST_VALUE = 72
LONGEST_STATEMENT = 160
WEIGHT_COLUMNS = ("tensor", "changed", "largest", "relative", "also")
Sign = Literal["-", "+", "!", " "]
_COLOURS = {"-": "red", "+": "green", "!": "yellow", " ": None}


@frozen
class Line:
    """A line of a report. `sign` marks old text, new text, a heading, or anything else."""

    sign: Sign
    text: str


@frozen
class Layout:
    """The changes by how they are shown. `table` ranks retrained tensors, largest first."""

    listed: list[Change]
    unlisted: int
    table: list[tuple[str, ...]]
    untabled: int
    renames: str | None


def lay_out(findings: Findings, everything: bool) -> Layout:
    changes = [change for change in findings.changes if change.kind != "renamed"]
    retrained = [c for c in changes if c.kind == "weights" and not _reshapes(c)]
    if len(retrained) <= MOST_WEIGHTS_IN_FULL:
        retrained = []
    tabled = set(retrained)
    listed = [change for change in changes if change not in tabled]
    most_listed, most_rows = (None, None) if everything else (MOST_CHANGES, MOST_ROWS)
    shown, rows = listed[:most_listed], sorted(retrained, key=_gravity, reverse=True)[:most_rows]
    renames = [f"{c.old} -> {c.new}" for c in findings.changes if c.kind == "renamed"]
    return Layout(
        shown,
        len(listed) - len(shown),
        [_row(change) for change in rows],
        len(retrained) - len(rows),
        f"renamed {_some(renames, everything)}" if renames else None,
    )


def as_text(findings: Findings, everything: bool, colour: bool) -> str:
    def styled(text: str, tint: str | None = None, bold: bool = False) -> str:
        text = printable(text)
        return click.style(text, fg=tint, bold=bold or None) if colour and (tint or bold) else text

    layout = lay_out(findings, everything)
    blocks = [[styled(verdict(findings), bold=True), *map(styled, summary_lines(findings))]]
    for change in layout.listed:
        blocks.append(
            [
                styled(
                    (f"{line.sign} " if line.sign in "+-" else "") + line.text, _COLOURS[line.sign]
                )
                for line in change_lines(change, everything)
            ]
        )
    blocks.append([omission(layout.unlisted, "change")] if layout.unlisted else [])
    if layout.table:
        heading, *rows = _aligned([WEIGHT_COLUMNS, *layout.table])
        blocks.append([styled(heading, "yellow"), *map(styled, rows)])
        blocks[-1] += [omission(layout.untabled, "tensor")] if layout.untabled else []
    blocks.append([styled(layout.renames)] if layout.renames else [])
    blocks.append(list(map(styled, run_lines(findings.run))) if findings.run else [])
    blocks.append([styled(f"note: {note}") for note in findings.notes])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def verdict(findings: Findings) -> str:
    counts = ", ".join(f"{count:,} {kind}" for kind, count in findings.counts.items())
    return ("equivalent" if findings.equivalent else "different") + (
        f": {counts}" if counts else ""
    )


def summary_lines(findings: Findings) -> list[str]:
    summary = findings.summary
    lines = [f"input {_arrow(port)}" for port in summary.inputs]
    lines += [f"output {_arrow(port)}" for port in summary.outputs]
    if not findings.equivalent:
        counts = {"parameters": summary.parameters, "multiply-adds": summary.multiply_adds}
        lines += [
            f"{name} {_counts(*pair)}" for name, pair in counts.items() if pair != (None, None)
        ]
    return [f"  {line}" for line in lines]


def change_lines(change: Change, everything: bool, indent: str = "") -> Iterator[Line]:
    names = " -> ".join(dict.fromkeys(filter(None, (change.old, change.new))))
    what = f"{names} ({change.subject})" if names else change.subject
    what = names if change.subject == change.kind else what
    within = f" in submodel {change.submodel}" if change.submodel else ""
    places = " -> ".join(str(place) for place in (change.old_place, change.new_place) if place)
    yield Line("!", f"{indent}{change.kind} {what}{within}  {places}".rstrip())
    indent += "  "
    is_quoted = change.kind == "replaced" or not (
        change.arguments or change.changes or change.values
    )
    if is_quoted:
        yield from _quoted(change.old_place, change.new_place, indent, everything)
    for argument in () if is_quoted else change.arguments:
        name = f"{argument.name}: " if argument.name != change.subject else ""
        yield Line(" ", f"{indent}{name}{_arrow(argument, everything)}")
    if change.values:
        yield Line(" ", indent + _distance(change.values))
    for inner in change.changes[: None if everything else MOST_ROWS]:
        yield from change_lines(inner, everything, indent)
    if not everything and len(change.changes) > MOST_ROWS:
        yield Line(" ", indent + omission(len(change.changes) - MOST_ROWS, "change"))
    if change.readers:
        readers = [f"{reader.name}: {_arrow(reader, everything)}" for reader in change.readers]
        yield Line(" ", f"{indent}now {_some(readers, everything)}")
    for shape in change.shapes[: None if everything else 1]:
        more = 0 if everything else len(change.shapes) - 1
        others = f", and {_plural(more, 'more tensor')} after it" if more else ""
        yield Line(" ", f"{indent}so {shape.name}: {shape.old} -> {shape.new}{others}")


def run_lines(run: Run) -> list[str]:
    if run.failure:
        return [f"cannot run on {run.inputs}: {run.failure}"]
    lines = [
        f"run on {run.inputs}",
        *(f"  output {_tensor_difference(output)}" for output in run.outputs),
    ]
    if run.first:
        lines.append(
            f"  the first tensor that differs is {_tensor_difference(run.first)}  {run.first_place}"
        )
    return lines


def omission(count: int, noun: str) -> str:
    return f"... and {_plural(count, f'more {noun}')} (--all shows them)"


def _quoted(old: Place | None, new: Place | None, indent: str, everything: bool) -> Iterator[Line]:
    places: dict[Sign, Place | None] = {"-": old, "+": new}
    for sign, place in places.items():
        if place and place.text:
            text = place.text if everything else _cut(place.text, 0, LONGEST_STATEMENT)
            yield Line(sign, indent[2:] + text)


def _reshapes(change: Change) -> bool:
    return any(argument.name == "shape" for argument in change.arguments)


def _gravity(change: Change) -> tuple[bool, float]:
    values = change.values
    if values is None:
        return False, 0.0
    relative = float("inf") if values.relative is None else values.relative
    return bool(values.new_nan or values.new_infinite), relative


def _row(change: Change) -> tuple[str, ...]:
    name = "/".join(filter(None, (change.submodel, change.new or change.old)))
    values = change.values
    also = [f"{argument.name} {_arrow(argument)}" for argument in change.arguments]
    if values is None:
        return name, "", "", "", ", ".join(also)
    relative = "" if values.relative is None else f"{values.relative:.3g}"
    count = f"{values.changed:,} of {values.values:,}"
    return name, count, f"{values.largest:.3g}", relative, ", ".join(_alarms(values) + also)


def _distance(values: Distance) -> str:
    parts = [f"{values.changed:,} of {_plural(values.values, 'value')} changed"]
    parts.append(f"largest difference {values.largest:.3g}")
    if values.relative is not None:
        parts.append(f"relative {values.relative:.3g}")
    return ", ".join(parts + _alarms(values))


def _alarms(values: Distance) -> list[str]:
    counts = {"NaN": values.new_nan, "infinite": values.new_infinite}
    return [f"{count:,} new {what}" for what, count in counts.items() if count]


def _tensor_difference(difference: TensorDifference) -> str:
    name = (
        difference.new
        if difference.old == difference.new
        else f"{difference.old} -> {difference.new}"
    )
    parts = (
        [f"{difference.old_fact} -> {difference.new_fact}"]
        if difference.old_fact != difference.new_fact
        else []
    )
    if difference.distance:
        parts.append(_distance(difference.distance) if difference.differs else "the same values")
    return f"{name}: {', '.join(parts)}"


def _arrow(difference: Difference, everything: bool = True) -> str:
    """Long values are cut to where they begin to differ."""
    old, new = ("(none)" if side is None else side for side in (difference.old, difference.new))
    if not everything and max(len(old), len(new)) > LONGEST_VALUE:
        common = len(commonprefix([old, new]))
        start = 0 if common < LONGEST_VALUE // 2 else common - LONGEST_VALUE // 3
        old, new = (_cut(side, start, LONGEST_VALUE) for side in (old, new))
    return f"{old} -> {new}"


def _cut(text: str, start: int, length: int) -> str:
    return (
        ("..." if start > 0 else "")
        + text[start : start + length]
        + ("..." if start + length < len(text) else "")
    )


def _counts(old: int | str | None, new: int | str | None) -> str:
    before, after = (
        "?" if n is None else f"{n:,}" if isinstance(n, int) else n for n in (old, new)
    )
    if old == new:
        return f"{before} (unchanged)"
    if isinstance(old, int) and isinstance(new, int) and old:
        return f"{before} -> {after} ({100 * (new - old) / old:+.3g}%)"
    return f"{before} -> {after}"


def _some(items: Sequence[str], everything: bool) -> str:
    if everything or len(items) <= MOST_LISTED:
        return ", ".join(items)
    return f"{', '.join(items[:MOST_LISTED])} and {len(items) - MOST_LISTED:,} more"


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
