"""A diff's report as lines, and its form for a terminal."""

from collections.abc import Iterator
from typing import Literal

import click
from attrs import frozen

from nnefkit.grammar.errors import printable
from nnefkit.review.changes import Change, Findings, Group, Place
from nnefkit.review.run_report import run_lines as run_lines
from nnefkit.review.run_report import run_verdict
from nnefkit.review.wording import (
    MOST_LISTED,
    aligned,
    arrow,
    cut,
    measured,
    omission,
    plural,
    shortened,
    some,
)

MOST_LINES, WIDEST = 30, 160
MOST_ROWS = 10
MOST_NOTES = 3
LONGEST_CELL = 64
TENSOR_COLUMNS = ("tensor", "changed", "largest", "relative")
Sign = Literal["-", "+", "!", " "]
Table = list[tuple[str, ...]]
_COLOURS = {"-": "red", "+": "green", "!": "yellow", " ": None}


@frozen
class Line:
    """A line of a report. `sign` marks old text, new text, a heading, or anything else."""

    sign: Sign
    text: str


@frozen
class Section:
    """How a group is shown. `untabled` counts the rows that are cut from `table`."""

    lines: list[Line]
    table: Table
    untabled: int = 0

    def __len__(self) -> int:
        return len(self.lines) + len(self.table) + bool(self.untabled)


@frozen
class Layout:
    """The parts of a report. Without room to spare, no blank lines part the sections."""

    heading: list[str]
    sections: list[Section]
    has_room: bool
    renames: list[str]
    run: list[str]
    notes: list[str]


def lay_out(findings: Findings, everything: bool) -> Layout:
    heading = [verdict(findings)]
    heading += [f"  the models are {_text_verdict(findings)}"] if findings.run else []
    heading += summary_lines(findings, everything)
    names = [f"{c.old} -> {c.new}" for c in findings.changes if c.kind == "renamed"]
    most = None if everything else MOST_LISTED if len(some(names)) < WIDEST - 10 else 1
    renames = [f"renamed {some(names, most)}"] if names else []
    run = run_lines(findings.run, everything) if findings.run else []
    notes = _first([f"note: {note}" for note in findings.notes], MOST_NOTES, "note", everything)
    sections = [_section(findings, group, everything) for group in findings.groups]
    room = MOST_LINES - len(heading) - sum(len(part) + 1 for part in (renames, run, notes) if part)
    has_room = everything or sum(len(section) + 1 for section in sections) <= room
    if not has_room:
        sections = _squeezed(findings.groups, room - 1)
    return Layout(heading, sections, has_room, renames, run, notes)


def as_text(findings: Findings, everything: bool, colour: bool) -> str:
    def styled(text: str, tint: str | None = None, bold: bool = False) -> str:
        text = printable(text) if everything else shortened(printable(text), WIDEST)
        return click.style(text, fg=tint, bold=bold or None) if colour and (tint or bold) else text

    layout, sections = lay_out(findings, everything), []
    for section in layout.sections:
        lines = [
            styled((f"{x.sign} " if x.sign in "+-" else "") + x.text, _COLOURS[x.sign])
            for x in section.lines
        ]
        lines += [styled(f"  {row}") for row in aligned(section.table)]
        lines += [f"  {omission(section.untabled, 'row')}"] if section.untabled else []
        sections.append("\n".join(lines))
    blocks = [
        "\n".join([styled(layout.heading[0], bold=True), *map(styled, layout.heading[1:])]),
        ("\n\n" if layout.has_room else "\n").join(sections),
        *("\n".join(map(styled, part)) for part in (layout.renames, layout.run, layout.notes)),
    ]
    return "\n\n".join(filter(None, blocks))


def verdict(findings: Findings) -> str:
    """The first line: on the numbers if the models were run. It holds no text of a model's."""
    return run_verdict(findings.run) if findings.run else _text_verdict(findings)


def _text_verdict(findings: Findings) -> str:
    counts = ", ".join(f"{count:,} {kind}" for kind, count in findings.counts.items())
    word = "equivalent" if findings.equivalent else "different"
    return f"{word}: {counts}" if counts else word


def summary_lines(findings: Findings, everything: bool = False) -> list[str]:
    """A port that was itself edited is left to its group."""
    summary = findings.summary
    edited = {(c.subject, c.new or c.old) for c in findings.changes if c.kind == "interface"}
    ports = [
        f"{role} {arrow(port, everything)}"
        for role, found in (("input", summary.inputs), ("output", summary.outputs))
        for port in found
        if (role, port.name) not in edited
    ]
    lines = _first(ports, MOST_LISTED, "port", everything)
    if not findings.equivalent:
        counts = {"parameters": summary.parameters, "multiply-adds": summary.multiply_adds}
        lines += [
            f"{name} {_counts(*pair)}" for name, pair in counts.items() if pair != (None, None)
        ]
    return [f"  {line}" for line in lines]


def _first(lines: list[str], most: int, noun: str, everything: bool = False) -> list[str]:
    """At most so many lines, the last of which may count the rest."""
    if everything or len(lines) <= most:
        return lines
    return [*lines[: most - 1], omission(len(lines) - most + 1, noun)] if most > 1 else []


def _section(findings: Findings, group: Group, everything: bool) -> Section:
    changes = [findings.changes[index] for index in group.changes]
    if group.is_plain:
        lines = list(change_lines(changes[0], everything, layer=group.layer))
        if everything or len(lines[0].text) <= WIDEST:
            return Section(lines, [])
    if not everything:
        section = _brief(group, MOST_ROWS + 2 if group.table else MOST_LISTED + 1)
        cause = next((change for change in changes if change.shapes), None)
        section.lines.extend(_shape_lines(cause, False, "  ") if cause and group.place else ())
        return section
    lines = [Line("!", group.summary), *(Line(" ", f"  {x}") for x in group.details)]
    if group.table:
        lines += [Line(" ", f"  {row}") for row in aligned(group.table)]
        changes.sort(key=lambda change: -change.values.difference_norm if change.values else 0)
        return Section(lines, [TENSOR_COLUMNS, *map(_row, changes)])
    return Section(lines + [x for change in changes for x in change_lines(change, True, "  ")], [])


def _brief(group: Group, spare: int) -> Section:
    """A group's summary, and up to `spare` more lines."""
    heading = f"{group.summary}  {group.place}" if group.place else group.summary
    lines = [Line("!", heading if len(heading) <= WIDEST else group.summary)]
    lines += [Line(" ", f"  {text}") for text in _first(group.details, spare, "line")]
    table = [tuple(shortened(cell, LONGEST_CELL) for cell in row) for row in group.table[:spare]]
    if len(group.table) <= spare:
        return Section(lines, table)
    return (
        Section(lines, table[:-1], len(group.table) - spare + 1)
        if spare > 2
        else Section(lines, [])
    )


def _squeezed(groups: list[Group], room: int) -> list[Section]:
    """A line for each group while there is room. What is left over goes to their details."""
    shown = groups
    if len(groups) > room:
        ranked = sorted(range(len(groups)), key=lambda index: not groups[index].is_kept)
        shown = [groups[index] for index in sorted(ranked[: room - 1])]
    spare, sections = room - len(shown) - (shown is not groups), []
    for group in shown:
        sections.append(_brief(group, min(spare, MOST_ROWS + 2 if group.table else MOST_LISTED)))
        spare -= len(sections[-1]) - 1
    if shown is not groups:
        sections.append(Section([Line(" ", omission(len(groups) - len(shown), "group"))], []))
    return sections


def change_lines(
    change: Change, everything: bool, indent: str = "", layer: str = ""
) -> Iterator[Line]:
    names = " -> ".join(dict.fromkeys(filter(None, (change.old, change.new))))
    what = f"{names} ({change.subject})" if names else change.subject
    what = names if change.subject == change.kind else what
    within = f" in submodel {change.submodel}" if change.submodel else layer and f" in {layer}"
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
        yield Line(" ", f"{indent}{name}{arrow(argument, everything)}")
    if change.values:
        yield Line(" ", indent + measured(change.values))
    for inner in change.changes:
        yield from change_lines(inner, everything, indent)
    if change.readers:
        readers = [f"{reader.name}: {arrow(reader, everything)}" for reader in change.readers]
        yield Line(" ", f"{indent}now {some(readers, None if everything else MOST_LISTED)}")
    yield from _shape_lines(change, everything, indent)


def _shape_lines(change: Change, everything: bool, indent: str) -> Iterator[Line]:
    for shape in change.shapes[: None if everything else 1]:
        more = 0 if everything else len(change.shapes) - 1
        others = f", and {plural(more, 'more tensor')} after it" if more else ""
        yield Line(" ", f"{indent}so {shape.name}: {shape.old} -> {shape.new}{others}")


def _quoted(old: Place | None, new: Place | None, indent: str, everything: bool) -> Iterator[Line]:
    places: dict[Sign, Place | None] = {"-": old, "+": new}
    for sign, place in places.items():
        if place and place.text:
            text = place.text if everything else cut(place.text, 0, WIDEST - len(indent) - 3)
            yield Line(sign, indent[2:] + text)


def _row(change: Change) -> tuple[str, ...]:
    name, values = "/".join(filter(None, (change.submodel, change.new))), change.values
    assert values is not None
    relative = "" if values.relative is None else f"{values.relative:.3g}"
    return name, f"{values.changed:,} of {values.values:,}", f"{values.largest:.3g}", relative


def _counts(old: int | str | None, new: int | str | None) -> str:
    before, after = (
        "?" if n is None else f"{n:,}" if isinstance(n, int) else n for n in (old, new)
    )
    if old == new:
        return f"{before} (unchanged)"
    if isinstance(old, int) and isinstance(new, int) and old:
        return f"{before} -> {after} ({100 * (new - old) / old:+.3g}%)"
    return f"{before} -> {after}"
