"""The report on all the models that differ between two revisions."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import click
from attrs import define, field

from nnefkit.costs import costs, spell_count
from nnefkit.draw import page
from nnefkit.git.ranges import ChangedModel
from nnefkit.grammar.errors import printable
from nnefkit.model import Model
from nnefkit.outline.model import Outline
from nnefkit.outline.tensors import Inferred
from nnefkit.review.markdown import LONGEST_MARKDOWN, fenced, length_of, table_cell
from nnefkit.review.wording import plural

MOST_PORTS = 12
_LONGEST_TABLE = LONGEST_MARKDOWN // 4
_LEAST_ROOM, _HEADING_ROOM = 2_000, 200
Status = Literal["changed", "added", "removed"]


@define
class Section:
    """One model's part, already in the report's format, so that its weights need not stay open."""

    model: ChangedModel
    verdict: str = ""
    body: Any = None
    is_equivalent: bool = False
    error: str | None = None
    facts: list[str] = field(factory=list)

    @property
    def status(self) -> Status:
        return "added" if not self.model.old else "changed" if self.model.new else "removed"


def describe(model: Model) -> list[str]:
    """The inputs, outputs and size of a model that only one revision has."""
    side, lines = Inferred(model, Outline(model.text).graph), []
    for role in ("input", "output"):
        ports = side.body.ports(role)
        for index in ports[:MOST_PORTS]:
            tensor = next(iter(side.results(index)), None)
            name = side.body.steps[index].name
            lines.append(f"{role} {name}: {tensor.fact}" if tensor else f"{role} {name}")
        if len(ports) > MOST_PORTS:
            lines.append(f"and {len(ports) - MOST_PORTS:,} more {role}s")
    if side.errors:
        return [*lines, f"has an error: {side.errors[0].message}"]
    if not side.is_partial:
        size = costs(side.elaboration.graph)
        lines += [f"parameters {size.parameters:,}"]
        lines += [f"multiply-adds {spell_count(size.multiply_adds)}"]
    return lines


def headline(sections: Sequence[Section]) -> str:
    statuses = [section.status for section in sections]
    counts = {status: statuses.count(status) for status in ("changed", "added", "removed")}
    parts = [f"{count:,} {status}" for status, count in counts.items() if count]
    models = plural(len(sections), "model")
    return f"{models}: {', '.join(parts)}" if parts else "no model changed"


def as_text(sections: Sequence[Section], colour: bool) -> str:
    blocks = [headline(sections)]
    for section in sections:
        title = printable(f"== {section.status} {section.model.path}")
        lines = [click.style(title, bold=True) if colour else title, section.error or section.body]
        blocks.append("\n".join(filter(None, lines + [f"  {printable(x)}" for x in section.facts])))
    return "\n\n".join(blocks)


def as_json(sections: Sequence[Section]) -> str:
    models = [
        {
            "path": section.model.path,
            "status": section.status,
            "old": section.model.old,
            "new": section.model.new,
            "diff": section.body,
            "error": section.error,
        }
        for section in sections
    ]
    equivalent = all(section.is_equivalent for section in sections)
    return json.dumps({"equivalent": equivalent, "models": models}, indent=2)


def as_html(sections: Sequence[Section]) -> str:
    """A model that cannot be drawn has a view with only a note."""
    views = []
    for section in sections:
        title = f"{section.model.path}: {section.status}"
        notes = section.error.splitlines() if section.error else [title]
        views.append((section.body or page.View("", [], notes=notes).to_dict()) | {"title": title})
    return page.as_html(views or [page.View(headline(sections), []).to_dict()])


def markdown_room(models: int) -> int:
    """The characters that each model's own report may take."""
    return max((LONGEST_MARKDOWN - _LONGEST_TABLE) // models - _HEADING_ROOM, _LEAST_ROOM)


def as_markdown(sections: Sequence[Section]) -> str:
    """A table of all models, and as many of their reports as fit a comment on GitHub."""
    blocks = [f"## {headline(sections).capitalize()}"]
    if not sections:
        return blocks[0]
    rows, length = ["| model | status | verdict |", "| --- | --- | --- |"], 0
    for count, section in enumerate(sections):
        verdict = "cannot be read" if section.error else section.verdict
        row = f"| {table_cell(section.model.path)} | {section.status} | {table_cell(verdict)} |"
        if (length := length + length_of(row) + 1) > _LONGEST_TABLE:
            rows.append(f"| and {len(sections) - count:,} more | | |")
            break
        rows.append(row)
    blocks.append("\n".join(rows))
    omission = "{:,} of these reports did not fit; run `nnefkit diff` to read them."
    room, omitted = LONGEST_MARKDOWN - sum(map(length_of, blocks)) - 2 * len(omission), 0
    for section in sections:
        lines = section.error.splitlines() if section.error else section.facts
        parts = [f"## {table_cell(section.model.path)} {section.status}", fenced("text", lines)]
        block = "\n\n".join(filter(None, [*parts, section.body]))
        if length_of(block) + 2 <= room:
            blocks.append(block)
            room -= length_of(block) + 2
        else:
            omitted += 1
    return "\n\n".join([*blocks, omission.format(omitted)] if omitted else blocks)
