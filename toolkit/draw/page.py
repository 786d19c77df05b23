"""One HTML page that shows models and needs nothing else. Its script and style are in `web/`."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Any

import numpy as np
from attrs import asdict

from nnefkit.arrays.statistics import Stored, statistics
from nnefkit.costs import spell_count
from nnefkit.draw.select import Drawing
from nnefkit.draw.tree import Item, nest
from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.source import Span
from nnefkit.model import Model
from nnefkit.nnef.facts import Array

Record = dict[str, Any]
LONGEST_TEXT = 4_000
MOST_SHARED_CONSTANTS = 24
HISTOGRAM_BINS, HISTOGRAM_SAMPLE = 32, 1 << 16
_SCRIPTS = ("dom", "model", "layout", "canvas", "panel", "plot", "search", "main")


class View:
    """What the page holds of one model. `records` and `constants` may be added to."""

    def __init__(
        self, title: str, items: Sequence[Item], depth: int | None = None, notes: Sequence[str] = ()
    ) -> None:
        self.title, self.depth, self.root = title, depth, nest(items)
        self.numbers = {item: number for number, item in enumerate(self.root.walk())}
        self.records = {item: self._record(item) for item in self.numbers}
        self.constants: dict[tuple[Drawing, int], Record] = {}
        self.notes = list(notes)

    def add_constants(self, drawing: Drawing, items: dict[int, Item]) -> None:
        """List with each item the statements that fold into it, and some that it shares."""
        hosted: dict[int, list[int]] = {}
        for index in drawing.folded:
            hosted.setdefault(drawing.hosts[index], []).append(index)
        for host, item in items.items():
            for index in sorted({*hosted.get(host, ()), *_constants_of(drawing, host)}):
                self.records[item].setdefault("constants", []).append(
                    self.constant(drawing, index)["number"]
                )

    def constant(self, drawing: Drawing, index: int) -> Record:
        if (drawing, index) not in self.constants:
            step = drawing.steps[index]
            self.constants[drawing, index] = {
                "number": len(self.constants),
                "name": step.label or step.name,
                "type": ", ".join(fact for _, fact in drawing.results(index)),
                **quote(drawing.body.span(step)),
                "weight": step.stored and _weight(step.stored),
            }
        return self.constants[drawing, index]

    def to_dict(self) -> Record:
        return {
            "title": self.title,
            "depth": self.depth,
            "items": [
                {k: v for k, v in record.items() if v or k == "error"}
                for record in self.records.values()
            ],
            "constants": list(self.constants.values()),
            "notes": self.notes,
        }

    def _record(self, item: Item) -> Record:
        return {
            "kind": item.kind,
            "title": item.title,
            "caption": item.caption,
            "name": item.name,
            "details": [detail[:LONGEST_TEXT] for detail in item.details],
            "children": [self.numbers[child] for child in item.children],
            "reads": [[self.numbers[e.source], e.tensor, e.label, e.status] for e in item.reads],
            "results": item.results,
            "operations": item.operations,
            "parameters": item.parameters,
            "multiplyAdds": item.multiply_adds and spell_count(item.multiply_adds),
            **(quote(item.span) if item.span else {}),
        }


def model_view(
    model: Model, around: Iterable[str] = (), distance: int = 2, depth: int | None = None
) -> Record:
    drawing = Drawing.of(model)
    items = drawing.items(drawing.around(around, distance), open_calls=True)
    view = View(model.text.files.place or drawing.body.name, list(items.values()), depth)
    view.add_constants(drawing, items)
    if drawing.side.is_partial:
        view.notes.append("Some shapes and counts are unknown; nnefkit check says why.")
    return view.to_dict()


def as_html(views: Sequence[Record]) -> str:
    """The page's policy lets no other script run, and lets nothing be fetched."""
    web = files("nnefkit.draw") / "web"
    script = "\n".join((web / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    parts = {
        "style": (web / "page.css").read_text("utf-8"),
        # In ASCII, the script still has its hash after a redirection in any locale.
        "script": script.encode("ascii", "backslashreplace").decode(),
    }
    parts |= {
        f"{name}_hash": b64encode(sha256(text.encode()).digest()).decode()
        for name, text in parts.items()
    }
    # Without a '<', nothing in the data can end its element.
    parts["views"] = json.dumps(_plain(views), separators=(",", ":")).replace("<", "\\u003c")
    return re.sub(r"\{\{(\w+)\}\}", lambda m: parts[m[1]], (web / "page.html").read_text("utf-8"))


def quote(span: Span) -> Record:
    end = min(span.end, span.start + LONGEST_TEXT)
    text = span.source.text[span.start : end] + (" ..." if end < span.end else "")
    return {"text": text.expandtabs(4).splitlines(), "place": f"{span.source.name}:{span.line}"}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, and a control character could disguise a name."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return printable(value) if isinstance(value, str) else value


def _constants_of(drawing: Drawing, host: int) -> list[int]:
    found, pending = dict[int, None](), [host]
    while pending and len(found) < MOST_SHARED_CONSTANTS:
        for ref in drawing.steps[pending.pop(0)].refs[:MOST_SHARED_CONSTANTS]:
            if ref.step in drawing.folded and ref.step not in found:
                found[ref.step] = None
                pending.append(ref.step)
    return list(found)


def _weight(stored: Stored) -> Record:
    if stored.weight is None:
        return {"note": "Its file is absent."}
    try:
        array = stored.weight.read()
    except Error as error:
        return {"note": error.message}
    record: Record = {"storedAs": stored.type_name, "values": array.size}
    if array.dtype.kind not in "fiub":
        return record
    found = statistics(array)
    if found.least is not None and found.greatest is not None and found.least < found.greatest:
        record["histogram"] = _histogram(array, found.least, found.greatest)
    return record | asdict(found)


def _histogram(array: Array, least: float, greatest: float) -> list[int]:
    items = array.reshape(-1)
    if items.size > HISTOGRAM_SAMPLE:
        items = items[np.random.default_rng(0).integers(items.size, size=HISTOGRAM_SAMPLE)]
    halves = items[np.isfinite(items)].astype(np.float64) / 2  # whose differences cannot overflow
    shares = (halves - least / 2) / (greatest / 2 - least / 2 or 1)
    return [int(count) for count in np.histogram(shares, HISTOGRAM_BINS, (0, 1))[0]]
