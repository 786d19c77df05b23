"""Boxes and arrows, written as Mermaid, DOT or SVG. No label can be taken for markup."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from attrs import define, field, frozen

from nnefkit.extras import import_extra
from nnefkit.grammar.errors import Error, printable

Style = Literal["plain", "port", "layer", "added", "removed", "changed", "more"]
LONGEST_LINE = 56
MOST_DETAILS = 6
MERMAID_EDGES, MERMAID_CHARACTERS = 500, 50_000
SVG_ROWS_SPANNED = 8_000
# Fill and outline. The text is always dark, so a page's dark theme cannot hide it.
_COLOURS: dict[Style, tuple[str, str]] = {
    "plain": ("#f6f8fa", "#8c959f"),
    "port": ("#ddf4ff", "#0969da"),
    "layer": ("#e8e6f8", "#6e64b8"),
    "added": ("#dafbe1", "#1a7f37"),
    "removed": ("#ffebe9", "#cf222e"),
    "changed": ("#fff8c5", "#9a6700"),
    "more": ("#ffffff", "#d0d7de"),
}
_INK = "#1f2328"
_FRAME_FILL, _FRAME_STROKE = "#6e64b80d", "#b4aede"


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
class Frame:
    """An open layer or call, around boxes, by their keys, and further frames."""

    key: str = ""
    title: str = ""
    inside: "list[str | Frame]" = field(factory=list)


@define
class Picture:
    """Boxes and arrows. The keys of `boxes` are ours, never a model's names.

    `frame` may be empty. `depth` is set if the layers below it were folded to make it fit.
    """

    boxes: dict[str, Box] = field(factory=dict)
    arrows: list[Arrow] = field(factory=list)
    lacks_shapes: bool = False
    frame: Frame = field(factory=Frame)
    depth: int | None = None


def first_few(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_DETAILS
    return lines if more <= 1 else [*lines[:MOST_DETAILS], f"and {more:,} more"]


def merged(arrows: Iterable[Arrow]) -> list[Arrow]:
    """One arrow in place of those between the same two boxes."""
    parallel: dict[tuple[str, str, bool], list[str]] = {}
    for arrow in arrows:
        parallel.setdefault((arrow.source, arrow.target, arrow.is_gone), []).append(arrow.label)
    return [
        Arrow(source, target, f"{len(labels):,} tensors" if labels[1:] else labels[0], is_gone)
        for (source, target, is_gone), labels in parallel.items()
    ]


def fits_mermaid(picture: Picture) -> bool:
    """Bytes are counted, since a browser takes some characters for two."""
    if len(picture.arrows) > MERMAID_EDGES:
        return False
    return len(as_mermaid(picture).encode()) < MERMAID_CHARACTERS


def fits_svg(picture: Picture) -> bool:
    return fits_mermaid(picture) and _rows_spanned(picture) <= SVG_ROWS_SPANNED


def as_mermaid(picture: Picture) -> str:
    def contents(inside: Iterable[str | Frame]) -> Iterator[str]:
        for key in inside:
            if isinstance(key, Frame):
                yield f'  subgraph {key.key}["{_mermaid_text(key.title)}"]'
                yield from contents(key.inside)
                yield f"  end\n  class {key.key} frame"
                continue
            box = picture.boxes[key]
            title, *rest = map(_mermaid_text, box.lines)
            label = "<br/>".join([f"<b>{title}</b>", *rest])
            shape = f'(["{label}"])' if box.is_round else f'["{label}"]'
            yield f"  {key}{shape}:::{box.style}"

    lines = ["flowchart TD", *contents(picture.frame.inside or picture.boxes)]
    for arrow in picture.arrows:
        label = f'|"{_mermaid_text(arrow.label)}"|' if arrow.label else ""
        lines.append(f"  {arrow.source} {'-.->' if arrow.is_gone else '-->'}{label} {arrow.target}")
    for style in dict.fromkeys(box.style for box in picture.boxes.values()):
        fill, stroke = _COLOURS[style]
        lines.append(f"  classDef {style} fill:{fill},stroke:{stroke},color:{_INK}")
    if any(isinstance(key, Frame) for key in picture.frame.inside):
        lines.append(f"  classDef frame fill:{_FRAME_FILL},stroke:{_FRAME_STROKE}")
    return "\n".join(lines)


def as_dot(picture: Picture) -> str:
    # An arrow cannot end at a cluster, so it goes to a box in there and is cut off at the frame.
    boxes_of: dict[str, tuple[str, str]] = {}

    def contents(inside: Iterable[str | Frame]) -> Iterator[str]:
        for key in inside:
            if isinstance(key, Frame):
                yield f"  subgraph cluster_{key.key} {{ label=<<b>{_dot_text(key.title)} </b>>;"
                yield from contents(key.inside)
                yield "  }"
                ends = [end.key if isinstance(end, Frame) else end for end in key.inside]
                boxes_of[key.key] = boxes_of[ends[0]][0], boxes_of[ends[-1]][1]
                continue
            box, boxes_of[key] = picture.boxes[key], (key, key)
            title, *rest = map(_dot_text, box.lines)
            label, (fill, stroke) = "<br/>".join([f"<b>{title} </b>", *rest]), _COLOURS[box.style]
            corners = ', style="filled,rounded"' if box.is_round else ""
            yield f'  {key} [label=<{label}>, fillcolor="{fill}", color="{stroke}"{corners}];'

    lines = [
        "digraph model {",
        '  graph [compound=true, newrank=true, ranksep=0.3, style="filled,rounded", labeljust=l,',
        "    fontname=Helvetica, fontsize=11,",
        f'    fillcolor="{_FRAME_FILL}", color="{_FRAME_STROKE}"];',
        f'  node [shape=box, style=filled, fontname=Helvetica, fontsize=11, fontcolor="{_INK}"];',
        '  edge [fontname=Helvetica, fontsize=10, color="#57606a"];',
        *contents(picture.frame.inside or picture.boxes),
    ]
    for arrow in picture.arrows:
        source, target = boxes_of[arrow.source][1], boxes_of[arrow.target][0]
        settings = [f"label=< {_dot_text(arrow.label)}>"] if arrow.label else []
        settings += ["style=dashed"] if arrow.is_gone else []
        settings += [f"ltail=cluster_{arrow.source}"] if source != arrow.source else []
        settings += [f"lhead=cluster_{arrow.target}"] if target != arrow.target else []
        lines.append(f"  {source} -> {target} [{', '.join(settings)}];")
    return "\n".join([*lines, "}"])


def as_svg(picture: Picture) -> str:
    if _rows_spanned(picture) > SVG_ROWS_SPANNED:
        advice = "try a smaller --depth, --around, or --format html"
        raise Error(f"this picture is too large to lay out as SVG; {advice}", "usage")
    graphviz = import_extra("pygraphviz", "draw", "SVG")
    svg: bytes = graphviz.AGraph(string=as_dot(picture)).draw(format="svg", prog="dot")
    return svg.decode().encode("ascii", "xmlcharrefreplace").decode().rstrip()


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


def _rows_spanned(picture: Picture) -> int:
    """Graphviz places a hidden node wherever an arrow passes a row, and those take its time."""
    places = {key: place for place, key in enumerate(picture.boxes)}
    rows: Counter[str] = Counter()
    for arrow in sorted(picture.arrows, key=lambda arrow: places.get(arrow.target, 0)):
        rows[arrow.target] = max(rows[arrow.target], rows[arrow.source] + 1)
    return sum(abs(rows[arrow.target] - rows[arrow.source]) for arrow in picture.arrows)
