"""Boxes and arrows, written as Mermaid or DOT. No label can be taken for markup."""

import re
from typing import Literal

from attrs import define, field, frozen

from nnefkit.grammar.errors import printable

Style = Literal["plain", "port", "added", "removed", "changed", "more"]
LONGEST_LINE = 56
# Fill and outline. The text is always dark, so a page's dark theme cannot hide it.
_COLOURS: dict[Style, tuple[str, str]] = {
    "plain": ("#f6f8fa", "#8c959f"),
    "port": ("#ddf4ff", "#0969da"),
    "added": ("#dafbe1", "#1a7f37"),
    "removed": ("#ffebe9", "#cf222e"),
    "changed": ("#fff8c5", "#9a6700"),
    "more": ("#ffffff", "#d0d7de"),
}
_INK = "#1f2328"


@frozen
class Box:
    """The first line is the title."""

    lines: list[str]
    style: Style = "plain"
    is_round: bool = False


@frozen
class Arrow:
    source: str
    target: str
    label: str = ""
    is_gone: bool = False


@define
class Picture:
    """The keys of `boxes` are ours, never a model's names."""

    boxes: dict[str, Box] = field(factory=dict)
    arrows: list[Arrow] = field(factory=list)
    lacks_shapes: bool = False


def as_mermaid(picture: Picture) -> str:
    lines = ["flowchart TD"]
    for key, box in picture.boxes.items():
        title, *rest = map(_mermaid_text, box.lines)
        label = "<br/>".join([f"<b>{title}</b>", *rest])
        shape = f'(["{label}"])' if box.is_round else f'["{label}"]'
        lines.append(f"  {key}{shape}:::{box.style}")
    for arrow in picture.arrows:
        label = f'|"{_mermaid_text(arrow.label)}"|' if arrow.label else ""
        lines.append(f"  {arrow.source} {'-.->' if arrow.is_gone else '-->'}{label} {arrow.target}")
    for style in dict.fromkeys(box.style for box in picture.boxes.values()):
        fill, stroke = _COLOURS[style]
        lines.append(f"  classDef {style} fill:{fill},stroke:{stroke},color:{_INK}")
    return "\n".join(lines)


def as_dot(picture: Picture) -> str:
    lines = [
        "digraph model {",
        f'  node [shape=box, style=filled, fontname=Helvetica, fontsize=11, fontcolor="{_INK}"];',
        '  edge [fontname=Helvetica, fontsize=10, color="#57606a"];',
    ]
    for key, box in picture.boxes.items():
        title, *rest = map(_dot_text, box.lines)
        label, (fill, stroke) = "<br/>".join([f"<b>{title} </b>", *rest]), _COLOURS[box.style]
        corners = ', style="filled,rounded"' if box.is_round else ""
        lines.append(f'  {key} [label=<{label}>, fillcolor="{fill}", color="{stroke}"{corners}];')
    for arrow in picture.arrows:
        settings = [f"label=< {_dot_text(arrow.label)}>"] if arrow.label else []
        settings += ["style=dashed"] if arrow.is_gone else []
        lines.append(f"  {arrow.source} -> {arrow.target} [{', '.join(settings)}];")
    return "\n".join([*lines, "}"])


def _shortened(text: str) -> str:
    """Exporters' names differ most at their ends, and arguments at their start."""
    text, head = printable(text), LONGEST_LINE // 3
    if len(text) <= LONGEST_LINE:
        return text
    return f"{text[:head]}...{text[head + 3 - LONGEST_LINE :]}"


def _mermaid_text(text: str) -> str:
    # Mermaid also reads labels as Markdown, where an underscore at a word's edge is emphasis.
    risky = r"[^\w ,.=\[\]()→-]|(?<=\])\(|(?<!\w)_+|(?<!_)_+(?!\w)"
    return re.sub(risky, lambda run: "".join(f"#{ord(c)};" for c in run[0]), _shortened(text))


def _dot_text(text: str) -> str:
    # Graphviz expands \N and its like even in these labels.
    text = _shortened(text).replace("\\", "\\\\")
    return re.sub(r"""[&<>"']""", lambda match: f"&#{ord(match[0])};", text)
