"""Reads the edits off a pairing of two bodies.

Every property of every pair is compared here, so a poor pairing can lengthen a report, but cannot
hide a change.
"""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, Protocol

from nnefkit.arrays.statistics import Distance, Stored, distance
from nnefkit.nnef.dims import show
from nnefkit.outline.steps import GENERIC, Argument, Body, Entry, Ref, Step
from nnefkit.review.changes import Change, Difference, Kind, Place
from nnefkit.review.match import match
from nnefkit.review.match.cost import NONE, Pair


class Callees(Protocol):
    def same_callee(self, old: Body, new: Body) -> bool:
        """Whether one body took the other's place, in which case its changes get reported."""

    def change_of(self, old: Body, new: Body) -> Change | None:
        """A change, at any depth, that sets two such bodies apart."""


# An array with more tensors than this is not quoted anew for each one that is added or removed.
_MOST_QUOTED = 8


class Comparison:
    """The differences between two bodies.

    `at` holds, for steps of the new body, the changes made to them or to what they read. `sites`
    gives the old step and the new one of each change. `weight_changes` is shared by all bodies of
    two models, so that a pair of files is reported once however many variables read it.
    """

    def __init__(
        self,
        old: Body,
        new: Body,
        callees: Callees,
        weight_changes: dict[tuple[Stored, Stored], Change],
    ) -> None:
        self._weight_changes = weight_changes
        self.old, self.new, self._callees = old, new, callees
        pairing = match(old, new)
        self.forward, self.backward = pairing.forward, pairing.backward
        self.changes: list[Change] = []
        self.at: dict[int, list[Change]] = {}
        self.sites: dict[Change, Pair] = {}
        self.unseen: set[str] = set()
        """The files that both models lack."""
        self.gone: dict[int, Change] = {}
        """The change of each removed step."""
        self._ties: tuple[dict[str, str], dict[str, str]] = {}, {}
        for a, b in self._in_order():
            if a == NONE or b == NONE:
                self._unpaired(a, b)
            else:
                self._paired(a, b)

    def _in_order(self) -> list[tuple[int, int]]:
        """As the new body has them, each removed step before the first that used to read it."""
        places = [len(self.backward)] * len(self.forward)
        for a in reversed(range(len(places))):
            readers = (places[reader] for reader in self.old.readers[a])
            places[a] = (
                min(readers, default=places[a]) if self.forward[a] == NONE else self.forward[a]
            )
        order = [(b, 1, a, b) for b, a in enumerate(self.backward)]
        order += [(places[a], 0, a, NONE) for a, b in enumerate(self.forward) if b == NONE]
        return [(a, b) for _, _, a, b in sorted(order)]

    def _report(self, kind: Kind, a: int, b: int, **details: Any) -> Change:
        mine = None if a == NONE else self.old.steps[a]
        theirs = None if b == NONE else self.new.steps[b]
        step = theirs or mine
        assert step is not None
        is_port = step.role in ("input", "output") and self.new.kind == "graph"
        fields: dict[str, Any] = {
            "old": mine and mine.name,
            "new": theirs and theirs.name,
            "subject": step.role if is_port else step.op,
            "old_place": mine and Place.of(self.old.span(mine)),
            "new_place": theirs and Place.of(self.new.span(theirs)),
        }
        is_interface = is_port and kind not in ("quantization", "renamed")
        change = Change("interface" if is_interface else kind, **fields | details)
        self.changes.append(change)
        self.sites[change] = a, b
        if theirs and kind != "renamed":
            self.at.setdefault(b, []).append(change)
        return change

    def _unpaired(self, a: int, b: int) -> None:
        change = self._report("added" if a == NONE else "removed", a, b)
        if b == NONE:
            self.gone[a] = change

    def _paired(self, a: int, b: int) -> None:
        mine, theirs = self.old.steps[a], self.new.steps[b]
        if not self._same_operation(mine, theirs):
            self._replaced(a, b)
        elif mine.stored and theirs.stored:
            self._variables(a, b, mine.stored, theirs.stored)
        else:
            self._arguments(a, b)
            inner = mine.body and theirs.body and self._callees.change_of(mine.body, theirs.body)
            if inner:
                self.at.setdefault(b, []).append(inner)
        for result, entries in enumerate(zip_longest(mine.entries, theirs.entries)):
            if entries[0] != entries[1]:
                self._requantized(a, b, result, *entries)
        if mine.role != "input" and self.new.kind in ("graph", "submodel"):
            for before, after in zip(mine.targets, theirs.targets, strict=False):
                if before.name != after.name:
                    self._report("renamed", a, b, old=before.name, new=after.name)

    def _same_operation(self, mine: Step, theirs: Step) -> bool:
        old, new = mine.body, theirs.body
        if mine.role != theirs.role or (old and old.kind) != (new and new.kind):
            return False
        if old and new:
            return self._callees.same_callee(old, new)
        return mine.operation == theirs.operation or mine.role == "input"

    def _replaced(self, a: int, b: int) -> None:
        mine, theirs = self.old.steps[a], self.new.steps[b]
        operation = Difference("operation", _operation(mine), _operation(theirs))
        self._report("replaced", a, b, arguments=[operation])
        names = [argument.name for argument in theirs.arguments.values() for _ in argument.refs]
        rewired = [
            Difference(name, self.old.name_of(before), self.new.name_of(after))
            for name, before, after in zip(names, mine.refs, theirs.refs, strict=False)
            if self._is_rewired(before, after, b, name)
        ]
        if rewired:
            self._report("rewired", a, b, arguments=rewired)

    def _arguments(self, a: int, b: int) -> None:
        mine, theirs = self.old.steps[a], self.new.steps[b]
        found: dict[Kind, list[Difference]] = {}
        for key in mine.arguments | theirs.arguments:
            before, after = mine.arguments.get(key), theirs.arguments.get(key)
            if before and after and before.text == after.text and not (before.refs or after.refs):
                continue
            is_left_to_fragment = (
                mine.calls_fragment
                and key != GENERIC
                and not any(argument and argument.given for argument in (before, after))
            )
            kind = None if is_left_to_fragment else self._argument_change(before, after, b)
            if kind:
                found.setdefault(kind, []).append(self._difference(before, after))
        for difference in _own_differences(mine, theirs):
            found.setdefault("attribute", []).append(difference)
        for kind, differences in found.items():
            self._report(kind, a, b, arguments=differences)

    def _argument_change(
        self, before: Argument | None, after: Argument | None, reader: int
    ) -> Kind | None:
        argument = after or before
        assert argument is not None
        olds, news = (x.refs if x else () for x in (before, after))
        same_text = before is not None and after is not None and before.text == after.text
        if len(olds) == len(news):
            pairs = zip(olds, news, strict=True)
            # A list, since each call also tells an added or removed step of its reader.
            if any([self._is_rewired(x, y, reader, argument.name) for x, y in pairs]):  # noqa: C419
                return "rewired"
            return None if same_text else "attribute"
        kept = [Ref(self.forward[r.step], r.result) for r in olds if self.forward[r.step] != NONE]
        taken = [ref for ref in news if self.backward[ref.step] != NONE]
        spare = max(len(olds) - len(kept), len(news) - len(taken))
        if not spare or not _differ_by_at_most(kept, taken, spare):
            return "rewired"
        whole = self._difference(before, after) if len(olds + news) <= 2 * _MOST_QUOTED else None
        for ref in olds:
            item = whole or Difference(argument.name, self.old.name_of(ref), None)
            self._tell(self.gone.get(ref.step), reader, item)
        for ref in news:
            item = whole or Difference(argument.name, None, self.new.name_of(ref))
            self._tell(self._addition(ref), reader, item)
        return None if argument.is_operand else "attribute"

    def _is_rewired(self, before: Ref, after: Ref, reader: int, name: str) -> bool:
        """Reading an added step, or no longer a removed one, belongs to that step's change."""
        if self.forward[before.step] == after.step:
            return before.result != after.result
        owner = self._addition(after) or self.gone.get(before.step)
        difference = Difference(name, self.old.name_of(before), self.new.name_of(after))
        self._tell(owner, reader, difference)
        return owner is None

    def _addition(self, ref: Ref) -> Change | None:
        return self.at[ref.step][0] if self.backward[ref.step] == NONE else None

    def _tell(self, change: Change | None, reader: int, operand: Difference) -> None:
        if change:
            step = self.new.steps[reader]
            name = (
                f"output {step.name}" if step.role == "output" else f"{step.name}({operand.name})"
            )
            change.readers.append(Difference(name, operand.old, operand.new))
            self.at.setdefault(reader, []).append(change)

    def _difference(self, before: Argument | None, after: Argument | None) -> Difference:
        argument = after or before
        assert argument is not None
        return Difference(
            argument.name,
            self.old.spell(before.value) if before else None,
            self.new.spell(after.value) if after else None,
        )

    def _variables(self, a: int, b: int, mine: Stored, theirs: Stored) -> None:
        declared = self.old.steps[a].arguments, self.new.steps[b].arguments
        arguments = [
            self._difference(*pair)
            for key in declared[0] | declared[1]
            for pair in [(declared[0].get(key), declared[1].get(key))]
            if self._argument_change(*pair, b)
        ]
        values, is_unseen = None, mine.weight is None and theirs.weight is None
        if is_unseen or self.new.assigns:
            # It then matters if two variables share a file on one side only.
            tied = self._ties[0].setdefault(mine.path, theirs.path), mine.path
            if tied != (theirs.path, self._ties[1].setdefault(theirs.path, mine.path)):
                arguments.append(Difference("file", mine.path, theirs.path))
        if is_unseen:
            self.unseen.add(theirs.path)
        elif earlier := self._weight_changes.get((mine, theirs)):
            self.at.setdefault(b, []).append(earlier)
            arguments = [d for d in arguments if d not in earlier.arguments]
        elif not mine.holds_the_same(theirs):
            differences, values = stored_change(mine, theirs)
            arguments += [d for d in differences if d not in arguments]
        if arguments or values:
            change = self._report("weights", a, b, arguments=arguments, values=values)
            self._weight_changes.setdefault((mine, theirs), change)

    def _requantized(
        self, a: int, b: int, result: int, before: Entry | None, after: Entry | None
    ) -> None:
        places = [Place.of(entry.span) if entry else None for entry in (before, after)]
        texts = [place.text.rpartition(":")[2].strip(" ;") if place else None for place in places]
        targets = self.new.steps[b].targets[result:] or self.old.steps[a].targets[result:]
        arguments = [Difference(targets[0].name, *texts)]
        self._report(
            "quantization", a, b, old_place=places[0], new_place=places[1], arguments=arguments
        )


def stored_change(old: Stored, new: Stored) -> tuple[list[Difference], Distance | None]:
    """How the types and shapes of two files differ; how their values do, or None."""
    differences, values = [], None
    if old.type_name != new.type_name:
        differences.append(Difference("stored as", old.type_name, new.type_name))
    if old.weight and new.weight and old.weight.shape != new.weight.shape:
        differences.append(Difference("shape", show(old.weight.shape), show(new.weight.shape)))
    elif old.weight and new.weight:
        values = distance(old.weight.read(), new.weight.read())
    return differences, values if values and values.changed else None


def _own_differences(mine: Step, theirs: Step) -> Iterator[Difference]:
    """What sets two steps of one operation apart, beside their arguments."""
    if mine.role == "input" and mine.operation != theirs.operation:
        yield Difference("operation", mine.op, theirs.op)
    if mine.port != theirs.port:
        yield Difference("name", mine.port, theirs.port)
    if mine.is_tensor and theirs.is_tensor:
        return
    if mine.form != theirs.form or bool(mine.targets) != bool(theirs.targets):
        yield Difference("form", mine.exact_form or mine.form, theirs.exact_form or theirs.form)


def _operation(step: Step) -> str:
    return f"{step.op} of {step.body.name}" if step.body and not step.calls_fragment else step.op


def _differ_by_at_most(old: list[Ref], new: list[Ref], spare: int) -> bool:
    """Whether the longer list is the shorter one with up to `spare` more items."""
    short, long = sorted((old, new), key=len)
    items = iter(long)
    return len(long) - len(short) <= spare and all(ref in items for ref in short)
