"""A diff as a view for the HTML page: the new graph, with what is gone put back where it was."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import isfinite
from os.path import commonprefix

from attrs import evolve

from nnefkit.draw.page import Record, View, quote
from nnefkit.draw.select import Drawing
from nnefkit.draw.tree import Edge, Item
from nnefkit.grammar.limits import building_trees
from nnefkit.layers import Layer, common_layer
from nnefkit.outline.tensors import Inferred
from nnefkit.review import report
from nnefkit.review.changes import Change, Findings, Run
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.match.cost import NONE
from nnefkit.review.run_report import run_lines

MOST_LINES, MOST_DETAILS = 60, 4


def diff_view(findings: Findings, comparison: Comparison, old: Inferred, new: Inferred) -> Record:
    with building_trees():
        return _DiffView(findings, comparison, old, new).to_dict()


class _DiffView:
    def __init__(
        self, findings: Findings, comparison: Comparison, old: Inferred, new: Inferred
    ) -> None:
        self.findings, self.comparison = findings, comparison
        self.before, self.after = Drawing(old), Drawing(new)
        self.items = self.after.items(self.after.drawn(), open_calls=True)
        removed = [a for a in self.before.drawn() if comparison.forward[a] == NONE]
        self.gone = {a: evolve(item, reads=[]) for a, item in self.before.items(removed).items()}
        self._place_removed()
        self._compare_edges()
        self.view = View(_title(old, new), self._in_order(), notes=findings.notes)
        self.view.add_constants(self.after, self.items)
        self.view.add_constants(self.before, self.gone)
        self._marked: dict[Change, list[Item]] = {}
        self._mark_statements()
        self._mark_removed()
        self._mark_inside_calls()

    def to_dict(self) -> Record:
        findings, run = self.findings, self.findings.run
        diff = {
            "verdict": report.verdict(findings),
            "summary": [line.strip() for line in report.summary_lines(findings)],
            "groups": list(self._groups()),
            "run": [line.strip() for line in run_lines(run)] if run else [],
            "errors": list(self._errors(run)) if run else [],
            "tolerance": run and run.tolerance,
        }
        return self.view.to_dict() | {"diff": diff}

    def _item_for(self, a: int) -> Item:
        """Where a step of the old graph shows."""
        forward = self.comparison.forward
        a = a if forward[a] != NONE else self.before.hosts[a]
        return self.gone[a] if forward[a] == NONE else self.items[self.after.hosts[forward[a]]]

    def _in_order(self) -> list[Item]:
        """A removed step comes after the last that was before it and is still there."""
        order, last = [(b, -1, item) for b, item in self.items.items()], -1
        for a, b in enumerate(self.comparison.forward):
            if a in self.gone:
                order.append((last, a, self.gone[a]))
            elif b in self.items:
                last = b
        return [item for *_, item in sorted(order, key=lambda entry: entry[:2])]

    def _place_removed(self) -> None:
        """Layers may have been renamed or renumbered, so they go by the steps that they kept."""
        kept: dict[Layer, set[Layer]] = {}
        for a in self.before.drawn():
            if (item := self.items.get(self.comparison.forward[a])) and item.kind == "operation":
                for layer in _around(self.before.layers[a]):
                    kept.setdefault(layer, set()).add(item.layer)
        taken = {layer for item in self.items.values() for layer in _around(item.layer)}
        for item in self.gone.values():
            outer = next((layer for layer in _around(item.layer) if layer in kept), ())
            home = common_layer(kept.get(outer, ()))
            home = outer if home[: len(outer)] == outer else home
            rest = item.layer[len(outer) :]
            if rest and (*home, rest[0]) in taken:
                rest = (f"{rest[0]} (old)", *rest[1:])
            item.layer = home + rest
            item.operations = item.parameters = item.multiply_adds = 0

    def _compare_edges(self) -> None:
        old, new, backward = self.before, self.after, self.comparison.backward
        was = {
            (self._item_for(ref.step), self._item_for(a)): ref
            for a in old.drawn()
            for ref in old.reads(a)
        }
        now = {(self.items[r.step], item) for b, item in self.items.items() for r in new.reads(b)}
        owners = {inner: item for item in self.items.values() for inner in item.walk()}
        for b, item in self.items.items():
            for inner in item.walk():
                for index, edge in enumerate(inner.reads):
                    ends = owners[edge.source], item
                    if ends not in was and (ends[0] is not item or backward[b] == NONE):
                        inner.reads[index] = evolve(edge, status="added")
        for (source, target), ref in was.items():
            if (source, target) not in now and source is not target:
                target.reads.append(Edge(source, old.body.name_of(ref), old.shape(ref), "removed"))

    def _mark(self, item: Item, status: str, changes: Iterable[Change]) -> None:
        """A statement that was edited and also retrained shows as edited."""
        record = self.view.records[item]
        if record.get("status", "retrained") == "retrained":
            record["status"] = status
        for change in changes:
            self._marked.setdefault(change, []).append(item)
            lines = record.setdefault("changes", [])
            if len(lines) < MOST_LINES and change.kind != record["status"]:
                lines += _lines(change)

    def _mark_statements(self) -> None:
        for b, a in enumerate(self.comparison.backward):
            host = self.after.hosts[b]
            changes = self.comparison.at.get(b, [])
            changes = [c for c in changes if a == NONE or c.kind not in ("added", "removed")]
            if not changes:
                continue
            is_retrained = all(c.kind == "weights" and not c.arguments for c in changes)
            status = "added" if a == NONE else "retrained" if is_retrained else "changed"
            is_host_new = self.comparison.backward[host] == NONE
            own = "added" if is_host_new else "changed" if status == "added" else status
            self._mark(self.items[host], own, changes)
            if host != b:
                self.view.constant(self.after, b)["status"] = status
            elif a != NONE:
                was = quote(self.before.body.span(self.before.steps[a]))
                if was["text"] != self.view.records[self.items[b]]["text"]:
                    self.view.records[self.items[b]]["old"] = was
        for b, item in self.items.items():
            if (a := self.comparison.backward[b]) != NONE and item.results:
                facts = [fact for _, fact in self.before.results(a)]
                if facts and facts != [fact for _, fact in item.results]:
                    self.view.records[item]["oldResults"] = facts

    def _mark_removed(self) -> None:
        for a, change in self.comparison.gone.items():
            item = self._item_for(a)
            is_gone = self.gone.get(self.before.hosts[a]) is item
            self._mark(item, "removed" if is_gone else "changed", [change])

    def _mark_inside_calls(self) -> None:
        """A change in a fragment or a submodel shows at each call, on its own line's operation."""
        by_line: dict[tuple[str, int | None], list[Change]] = {}
        for change in self.findings.changes:
            for edit in change.changes or ([change] if change.submodel else []):
                if (place := edit.new_place) and edit.kind != "renamed":
                    by_line.setdefault((place.file, place.line), []).append(edit)
        for item in self.items.values() if by_line else ():
            for inner in list(item.walk())[1:]:
                if inner.span and (found := by_line.get((inner.span.source.name, inner.span.line))):
                    is_added = all(change.kind == "added" for change in found)
                    self._mark(inner, "added" if is_added else "changed", found)

    def _groups(self) -> Iterator[Record]:
        for group in self.findings.groups:
            changes = [self.findings.changes[index] for index in group.changes]
            items = {item: None for change in changes for item in self._marked.get(change, ())}
            yield {
                "summary": group.summary,
                "details": group.details[:MOST_DETAILS],
                "items": [self.view.numbers[item] for item in items],
            }

    def _errors(self, run: Run) -> Iterator[Record]:
        """A tensor inside a call is named by a path, and points to the call."""
        named = {
            target.name: self.items[self.after.hosts[b]]
            for b, step in enumerate(self.after.steps)
            for target in step.targets
        }
        for tensor in run.tensors:
            name = tensor.new
            while name and name not in named:
                name = name.rpartition("/")[0]
            item = named.get(name)
            if item and name == tensor.new and tensor.distance:
                self.view.records[item]["error"] = tensor.error
            shapes = f"{tensor.old_fact} -> {tensor.new_fact}"
            text = f"relative {tensor.error:.3g}" if tensor.distance else shapes
            text += f", cosine {tensor.cosine:.6f}" if tensor.cosine is not None else ""
            yield {
                "item": item and self.view.numbers[item],
                "name": tensor.new,
                "relative": tensor.error if isfinite(tensor.error) else None,
                "isReshaped": tensor.distance is None,
                "text": text,
            }


def _title(old: Inferred, new: Inferred) -> str:
    """Without the folder that both lie in."""
    places = [side.model.text.files.place or side.body.name for side in (old, new)]
    shared = commonprefix(places).rfind("/") + 1
    return " → ".join(place[shared:] for place in places)


def _around(layer: Layer) -> list[Layer]:
    """A layer and those that hold it, innermost first."""
    return [layer[:depth] for depth in range(len(layer), -1, -1)]


def _lines(change: Change) -> list[tuple[str, str]]:
    """Without the places, which the panel gives beside the statement."""
    lines = islice(report.change_lines(change, everything=False), MOST_LINES)
    places = " -> ".join(str(place) for place in (change.old_place, change.new_place) if place)
    return [(line.sign, line.text.removesuffix(places).rstrip()) for line in lines]
