"""Compares two whole models: their headings, graphs, and the fragments and submodels called."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain

from nnefkit.arrays.statistics import Stored
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Source, Span
from nnefkit.nnef.assertions import parse_assertion
from nnefkit.nnef.deserializer.model import properties
from nnefkit.nnef.dialect import ASSERT_EXTENSION, REGISTRY_EXTENSION, SYMBOL_EXTENSION
from nnefkit.nnef.files import GRAPH, QUANT, Files, loose_name
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.text_model import TextModel
from nnefkit.outline.model import Outline
from nnefkit.outline.steps import Body
from nnefkit.registry.catalogue import BUILT_IN
from nnefkit.review.changes import Change, Difference, Place
from nnefkit.review.compare_bodies import Comparison, stored_change
from nnefkit.review.match.cost import NONE

# A caller needs these to line a stream's outputs up. Other properties only describe the export.
_BINDING_PROPERTIES = "pulse."
_MOST_NAMES_IN_A_NOTE = 6


class Models:
    """The differences between two models.

    `graphs` compares the two graphs themselves, and `comparisons` every pair of bodies, those
    included. `changes` has the changes of all of them.
    """

    def __init__(self, old: TextModel, new: TextModel) -> None:
        regrown = _regrown_fragments(old.document, new.document)
        self.old, self.new = Outline(old, regrown), Outline(new, regrown)
        self.changes: list[Change] = []
        self.notes: list[str] = []
        self._inner: dict[tuple[Body, Body], Change | None] = {}
        self.comparisons: dict[tuple[Body, Body], Comparison] = {}
        self._weight_changes: dict[tuple[Stored, Stored], Change] = {}
        self._fragment_changes: dict[tuple[Source, int, int], Change] = {}
        self._counted: set[str] = set()
        self._unseen = 0
        self._outlines = {
            outline.graph: outline for top in (self.old, self.new) for outline in _nested(top)
        }
        self._known = [
            {
                key
                for outline in _nested(top)
                for body in outline.bodies.values()
                for key in (body.name, body.digest)
            }
            for top in (self.old, self.new)
        ]
        if old.library.dialect != new.library.dialect:
            self._heading("dialect", old.library.dialect.name, new.library.dialect.name)
        self.graphs = self._compare_models(self.old, self.new)
        self._order_of_ports()
        self._properties()
        self._note_what_is_left()

    def same_callee(self, old: Body, new: Body) -> bool:
        if old.kind != "fragment" or old.digest == new.digest or old.name == new.name:
            return True
        in_old, in_new = self._known
        is_gone = in_new.isdisjoint((old.name, old.digest))
        return is_gone and in_old.isdisjoint((new.name, new.digest))

    def change_of(self, old: Body, new: Body) -> Change | None:
        if (old, new) not in self._inner:
            first = len(self.changes)
            if old.kind == "submodel":
                comparison = self._compare_models(self._outlines[old], self._outlines[new])
                for change in self.changes[first:]:
                    change.submodel = "/".join(filter(None, (new.name, change.submodel)))
            else:
                comparison = self._compare_fragments(old, new)
            found = chain(self.changes[first:], *comparison.at.values())
            self._inner.setdefault(
                (old, new), next((c for c in found if c.kind != "renamed"), None)
            )
        return self._inner[old, new]

    def _compare(self, old: Body, new: Body) -> Comparison:
        comparison = self.comparisons[old, new] = Comparison(old, new, self, self._weight_changes)
        self._unseen += len(comparison.unseen)
        return comparison

    def _compare_models(self, old: Outline, new: Outline) -> Comparison:
        self._extensions(old.document, new.document)
        comparison = self._compare(old.graph, new.graph)
        self.changes += comparison.changes
        if old.is_indirect or new.is_indirect:
            self._fragments_by_name(old, new, old.fragments | new.fragments)
            self.changes += _changed_files(
                old.model.files, new.model.files, self._reported_files(old, new)
            )
        else:
            self._fragments_by_name(old, new, _capturing_fragments(old, new))
        return comparison

    def _compare_fragments(self, old: Body, new: Body) -> Comparison:
        comparison = self._compare(old, new)
        # A fragment may be compared both as it is called and as the body of a scan.
        key = new.source, old.heading.start, new.heading.start
        if comparison.changes and (earlier := self._fragment_changes.get(key)):
            known = {(c.kind, c.old_place, c.new_place) for c in earlier.changes}
            earlier.changes += [
                c for c in comparison.changes if (c.kind, c.old_place, c.new_place) not in known
            ]
            self._inner[old, new] = earlier
        elif comparison.changes:
            places = [Place.of(Span(b.source, b.heading.start, b.heading.end)) for b in (old, new)]
            change = Change("fragment", old.name, new.name, new.kind, places[0], places[1])
            change.changes = list(comparison.changes)
            self._fragment_changes[key] = change
            self.changes.append(change)
        return comparison

    def _heading(
        self,
        subject: str,
        old: str | None,
        new: str | None,
        old_place: Place | None = None,
        new_place: Place | None = None,
    ) -> None:
        change = Change("interface", None, None, subject, old_place, new_place)
        change.arguments = [Difference(subject, old, new)]
        self.changes.append(change)

    def _extensions(self, old: syntax.Document, new: syntax.Document) -> None:
        before, after = _binding_extensions(old), _binding_extensions(new)
        for line in [line for line in before | after if (line in before) != (line in after)]:
            texts = [line if line in side else None for side in (before, after)]
            self._heading("extension", texts[0], texts[1], before.get(line), after.get(line))
        # Of two registries that define one name, the later wins.
        orders = [[x for x in side if x.startswith(REGISTRY_EXTENSION)] for side in (before, after)]
        if orders[0] != orders[1] and set(orders[0]) == set(orders[1]):
            self._heading("order of registries", "; ".join(orders[0]), "; ".join(orders[1]))

    def _order_of_ports(self) -> None:
        old, new, forward = self.old.graph, self.new.graph, self.graphs.forward
        for role, olds, news in (
            ("inputs", self.old.inputs_in_order(old), self.new.inputs_in_order(new)),
            ("outputs", old.ports("output"), new.ports("output")),
        ):
            kept = [forward[a] for a in olds if forward[a] != NONE]
            if kept != [b for b in news if self.graphs.backward[b] != NONE]:
                self._heading(
                    f"order of {role}",
                    ", ".join(old.steps[a].name for a in olds),
                    ", ".join(new.steps[b].name for b in news),
                    *(
                        Place(x.source.name, x.source.position(x.heading.start)[0])
                        for x in (old, new)
                    ),
                )

    def _properties(self) -> None:
        before, after = _properties_of(self.old.model), _properties_of(self.new.model)
        names = [name for name in before | after if before.get(name) != after.get(name)]
        for name in names:
            if name.startswith(_BINDING_PROPERTIES):
                self._heading(f"property {name}", before.get(name), after.get(name))
        self._note("Properties differ", [n for n in names if not n.startswith(_BINDING_PROPERTIES)])

    def _reported_files(self, old: Outline, new: Outline) -> set[str]:
        """The files whose change is known already: through a variable, or as a submodel's."""
        mine, theirs = old.stored, new.stored
        paths = {p for p in mine if (mine[p], theirs.get(p)) in self._weight_changes}
        for comparison in self.comparisons.values():
            for change, (a, b) in comparison.sites.items():
                if change.kind in ("added", "removed"):
                    own, other = (mine, new) if b == NONE else (theirs, old)
                    stored = (
                        comparison.old.steps[a] if b == NONE else comparison.new.steps[b]
                    ).stored
                    if (
                        stored
                        and own.get(stored.path) is stored
                        and stored.path not in other.model.files.blobs
                    ):
                        paths.add(stored.path)
        for label in old.submodels.keys() & new.submodels.keys():
            if self._inner.get((old.submodels[label].graph, new.submodels[label].graph)):
                inside = f"{loose_name(label)}/", f"{loose_name(label)}.nnef."
                files = (*old.model.files.blobs, *new.model.files.blobs)
                paths.update(path for path in files if path.startswith(inside))
        return paths

    def _fragments_by_name(self, old: Outline, new: Outline, names: Iterable[str]) -> None:
        """Where calls do not show which fragments they reach, all count, and so do their names."""
        for name in names:
            before, after = old.fragments.get(name), new.fragments.get(name)
            self._counted.add(name)
            if new.library.is_metadata(after or old.fragments[name]):
                continue
            if before and after:
                bodies = (outline.fragment(name, is_loop=True) for outline in (old, new))
                if self.change_of(*bodies) or _heading_of(before) == _heading_of(after):
                    continue
            change = Change(
                "fragment", name if before else None, name if after else None, "fragment"
            )
            change.old_place = Place.of(old.document.span(before)) if before else None
            change.new_place = Place.of(new.document.span(after)) if after else None
            self.changes.append(change)

    def _note_what_is_left(self) -> None:
        old, new = self.old, self.new
        if self._unseen:
            files = f"{self._unseen:,} tensor file{'s are' if self._unseen > 1 else ' is'}"
            self.notes.append(f"{files} absent on both sides: the values were not compared.")
        absent = [{n for o in _nested(top) for n in o.absent_submodels} for top in (old, new)]
        self._note(
            "Submodels absent on both sides were not compared", sorted(absent[0] & absent[1])
        )
        if old.graph.name != new.graph.name:
            self.notes.append(f"The graph {old.graph.name} is now named {new.graph.name}.")
        externals = [self.graphs.forward[a] for a in old.graph.ports("input")]
        kept = [b for b in externals if b != NONE]
        if not new.dialect.checks_declarations and kept != sorted(kept):
            self.notes.append(
                "The external statements are in another order, which tract's inputs follow."
            )
        called = {name for outline in (old, new) for _, name in outline.bodies} | self._counted
        unused = [
            name
            for name, fragment in (old.fragments | new.fragments).items()
            if name not in called and not new.library.is_metadata(fragment)
            if old.fragments.get(name) != new.fragments.get(name)
        ]
        self._note("Fragments that nothing calls differ", unused)

    def _note(self, what: str, names: list[str]) -> None:
        if names:
            more = len(names) - _MOST_NAMES_IN_A_NOTE
            shown = ", ".join(names[:_MOST_NAMES_IN_A_NOTE]) + (
                f" and {more:,} more" if more > 0 else ""
            )
            self.notes.append(f"{what}: {shown}.")


def _nested(outline: Outline) -> list[Outline]:
    outlines = [outline]
    for each in outlines:
        outlines += each.submodels.values()
    return outlines


def _regrown_fragments(old: syntax.Document, new: syntax.Document) -> set[str]:
    """Those that gained or lost a parameter, so that positions no longer line up."""
    counts = {fragment.name.name: len(fragment.parameters) for fragment in old.fragments}
    return {
        f.name.name
        for f in new.fragments
        if counts.get(f.name.name, len(f.parameters)) != len(f.parameters)
    }


def _capturing_fragments(old: Outline, new: Outline) -> list[str]:
    """Those that only tract's standard fragments call, as its `relu` does a model's own `max`."""
    called = {name for outline in (old, new) for _, name in outline.bodies}
    names = [n for n in old.fragments | new.fragments if n not in called and new.library.find(n)]
    if not names or not new.dialect.has_tract_extensions:
        return []
    from nnefkit.conversion.tract.syntax_checks import FRAGMENT_PARTS  # slow to import

    return [name for name in names if name in FRAGMENT_PARTS]


def _heading_of(fragment: syntax.Fragment) -> list[str | None]:
    return [fragment.generic, *(port.name.name for port in fragment.parameters + fragment.results)]


def _changed_files(old: Files, new: Files, reported: set[str]) -> Iterator[Change]:
    """Where calls do not show which files they read, all count."""
    for path in sorted({*old.blobs, *new.blobs} - {GRAPH, QUANT} - reported):
        before, after = blobs = old.blobs.get(path), new.blobs.get(path)
        digests = [sha256(blob.read()).hexdigest() if blob else None for blob in blobs]
        if digests[0] == digests[1]:
            continue
        change = Change("weights", path if before else None, path if after else None, "file")
        change.old_place, change.new_place = (Place(blob.name) if blob else None for blob in blobs)
        if path.endswith(".dat"):
            stored = (Stored(path, Weight.open(blob) if blob else None) for blob in blobs)
            change.arguments, change.values = stored_change(*stored)
        else:
            change.arguments = [Difference("sha256", *digests)]
        yield change


def _binding_extensions(document: syntax.Document) -> dict[str, Place]:
    """The lines that may do more than allow what the text uses."""
    lines = {}
    for extension in document.extensions:
        name, span = extension.name, document.span(extension)
        rest = " ".join(extension.rest.split())
        if name == ASSERT_EXTENSION:
            try:
                rest = str(parse_assertion(rest, span))
            except Error:
                rest = rest.replace(" ", "")
        words = f"{name} {rest}".replace(",", " ").split()
        if all(word.startswith("KHR_enable_") for word in words) or name == SYMBOL_EXTENSION:
            continue
        if name != REGISTRY_EXTENSION or rest not in BUILT_IN:
            lines[f"{name} {rest}".strip()] = Place.of(span)
    return lines


def _properties_of(model: TextModel) -> dict[str, str]:
    """Where they cannot be evaluated, their text stands in."""
    try:
        return {name: str(value) for name, value in properties(model).items()}
    except Error:
        fragments = filter(model.library.is_metadata, model.document.fragments)
        text = "".join("".join(model.document.span(f).text.split()) for f in fragments)
        return {f"{_BINDING_PROPERTIES}*" if _BINDING_PROPERTIES in text else "*": text}
