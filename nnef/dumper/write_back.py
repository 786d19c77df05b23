"""Writes a changed graph back into its model's text, touching as little of it as it can."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, above_comments, apply_edits, removal, separator
from nnefkit.grammar.limits import building_trees
from nnefkit.grammar.literals import spell_name
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.dumper.entries import assigned_names, dump_entries, with_unambiguous_entries
from nnefkit.nnef.dumper.extensions import extension_edits
from nnefkit.nnef.dumper.statements import BodyFragments, Dumper
from nnefkit.nnef.files import GRAPH, QUANT, label_path
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.index import Index
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor

MayKeep = Callable[[syntax.Assignment], bool]


def write(
    model: TextModel,
    old: Graph,
    new: Graph,
    may_keep: MayKeep = lambda statement: True,
    fragments: Mapping[str, str | None] | None = None,
    comments: bool = False,
) -> TextModel:
    """The model whose text says `new`, given `old`, the graph that its text says now.

    A statement keeps its text if its nodes print as before and `may_keep` agrees; any other is
    replaced by its nodes. `fragments` sets the text of whole fragments by name, or removes them.
    With `comments`, a fragment that goes leaves its comments behind.
    """
    with building_trees():
        new = with_unambiguous_entries(new)
        writer = _Writer(model, old, new, may_keep)
        if writer.is_captured():
            writer = _Writer(model, old, new, lambda statement: False)
        text = apply_edits(
            model.document.source.text, writer.edits(dict(fragments or {}), comments)
        )
        files = model.files.changed({GRAPH: text, **writer.weights(), **writer.quantization()})
        return TextModel.parse(files, new.library, new.dialect)


class _Writer:
    def __init__(self, model: TextModel, old: Graph, new: Graph, may_keep: MayKeep) -> None:
        self.model, self.old, self.new = model, old, new
        self.document = model.document
        self.text, self.newline = self.document.source.text, self.document.source.newline
        self.statements = [s for s in self.document.statements if isinstance(s, syntax.Assignment)]
        self.groups = _by_statement(new, len(self.statements))
        self.kept = self._keepable(may_keep)
        index, defined = model.index, model.index.fragments.keys()
        self.retained = defined & index.reachable(self.statements[i] for i in self.kept)
        self.used_before = defined & index.reachable(self.statements if self.kept else ())
        if for_entries := defined & model.fragments_for_entries():
            self.retained |= defined & model.fragments_for_entries(dump_entries(new))
            self.used_before |= for_entries
        self.scan_bodies = BodyFragments(new, self.retained, self.newline)
        self.bodies = self.scan_bodies.texts

    def is_captured(self) -> bool:
        """Whether a fragment that stays would hide an operation that is newly printed."""
        printed = [n for i, group in enumerate(self.groups) if i not in self.kept for n in group]
        printed += [n for o in printed if isinstance(o.op, Nested) for n in o.op.body.all_nodes()]
        return any(node.op.name in self.retained for node in printed)

    def edits(self, fragments: dict[str, str | None], comments: bool) -> list[Edit]:
        dumper, edits = Dumper(self.new, self.scan_bodies.name), []
        for index, group in enumerate(self.groups):
            if index in self.kept:
                dumper.statements(node for node in group if not node.outputs)
            else:
                edits.append(self._replacement(self.statements[index], dumper.statements(group)))
        edits += self._fragment_edits(fragments, comments) + self._interface_edits()
        return edits + extension_edits(self.document, self.old, self.new, self._mentioned())

    def weights(self) -> dict[str, Blob | None]:
        """Tensor files that the new graph no longer reads go; those it newly reads come."""
        files, changes = self.model.files, dict[str, Blob | None]()
        for graph in (self.old, self.new):
            for node in graph.own_nodes():
                for label, weight in graph.library.stored(node.op).items():
                    path = files.tensor_path(label) or label_path(label)
                    changes[path] = weight.blob if graph is self.new else None
        return changes

    def quantization(self) -> dict[str, str | None]:
        before, after = dump_entries(self.old), dump_entries(self.new)
        document = self.model.quantization
        if not after and not document:
            return {}
        text, edits = document.source.text if document else "", []
        newly_assigned = assigned_names(self.new) - assigned_names(self.old)
        # Of two entries for one name the last counts, so it is the one to keep.
        for entry in reversed(document.entries) if document else ():
            name = entry.name.name
            if before.get(name) == after.get(name) and (
                name in after or self.old.dialect == self.new.dialect and name not in newly_assigned
            ):
                after.pop(name, None)
            elif name in after:
                edits.append(Edit(entry.start, entry.end, after.pop(name)))
            else:
                edits.append(removal(text, entry.start, entry.end))
        text = apply_edits(text, edits)
        if after and text and not text.endswith(("\n", "\r")):
            text += self.newline
        text += "".join(line + self.newline for line in after.values())
        if document and text == document.source.text:
            return {}
        return {QUANT: text if text.strip() else None}

    def _keepable(self, may_keep: MayKeep) -> set[int]:
        wanted = [index for index, statement in enumerate(self.statements) if may_keep(statement)]
        if not wanted:
            return set()
        groups = _by_statement(self.old, len(self.statements))
        before, after = _fingerprints(self.old, groups), _fingerprints(self.new, self.groups)
        unchanged = [index for index in wanted if before[index] == after[index]]
        return _Keepable(self.model.index, self.statements, self.groups, self.new).among(unchanged)

    def _mentioned(self) -> set[str]:
        """The names and callees in all text that stays."""
        roots: list[syntax.Syntax] = [self.statements[index] for index in self.kept]
        roots += [fragment for fragment in self.document.fragments if self._stays(fragment)]
        return {
            node.name if isinstance(node, syntax.Name) else node.callee.name
            for root in roots
            for node in syntax.walk(root)
            if isinstance(node, syntax.Name | syntax.Call)
        }

    def _stays(self, fragment: syntax.Fragment) -> bool:
        name = fragment.name.name
        if self.old.library.is_metadata(fragment):
            return (
                self.new.dialect.has_tract_extensions or not self.old.dialect.has_tract_extensions
            )
        if name in self.retained:
            return True
        # A fragment that nothing used is the author's to remove, unless the whole text is redone.
        if not self.kept or self.old.dialect != self.new.dialect or self.new.library.find(name):
            return False
        return name not in self.used_before and name not in self.bodies

    def _comments_in(self, node: syntax.Syntax) -> list[str]:
        comments = self.document.comments
        first = bisect_left(comments, node.start, key=lambda comment: comment.start)
        last = bisect_left(comments, node.end, key=lambda comment: comment.start)
        return [comment.text for comment in comments[first:last]]

    def _replacement(self, statement: syntax.Syntax, lines: list[str]) -> Edit:
        lines = self._comments_in(statement) + lines
        if not lines:
            return removal(self.text, statement.start, statement.end)
        between = separator(self.document.source, statement)
        ending = between if lines[-1].startswith("#") else ""
        return Edit(statement.start, statement.end, between.join(lines) + ending)

    def _fragment_edits(self, given: dict[str, str | None], comments: bool) -> list[Edit]:
        edits, texts = [], {**given, **{n: given.get(n) or text for n, text in self.bodies.items()}}
        for fragment in self.document.fragments:
            name = fragment.name.name
            left = self._comments_in(fragment) if comments else []
            if name in texts and (text := texts.pop(name)):
                edits.append(Edit(fragment.start, fragment.end, self.newline.join([*left, text])))
            elif name not in given and name not in self.bodies and self._stays(fragment):
                continue
            elif left:
                edits.append(self._replacement(fragment, []))
            else:
                blank = re.compile(r"[ \t]*(?:(?:\r\n|\r|\n)[ \t]*(?=[\r\n]))*").match(
                    self.text, fragment.end
                )
                edits.append(
                    removal(self.text, fragment.start, blank.end() if blank else fragment.end)
                )
        assert self.document.graph is not None
        added = "".join(text + 2 * self.newline for text in texts.values() if text)
        start = above_comments(self.document, self.document.graph.start)
        return [*edits, Edit(start, start, added)]

    def _interface_edits(self) -> list[Edit]:
        definition = self.document.graph
        assert definition is not None
        inputs, outputs = _names(self.new.inputs), _names(self.new.outputs)
        written = [
            [name.name for name in names] for names in (definition.inputs, definition.outputs)
        ]
        as_before = [inputs, outputs] == [_names(self.old.inputs), _names(self.old.outputs)]
        fits = [inputs, outputs] == written or as_before and self.old.dialect is self.new.dialect
        if fits and self.new.name == self.old.name:
            return []
        inside = [
            c.text
            for c in self.document.comments
            if definition.start < c.start < definition.body.start
        ]
        lists = [", ".join(map(spell_name, names)) for names in (inputs, outputs)]
        heading = f"graph {spell_name(self.new.name)}({lists[0]}) -> ({lists[1]})"
        return [
            Edit(definition.start, definition.body.start, self.newline.join([*inside, heading, ""]))
        ]


def _names(tensors: Iterable[Tensor]) -> list[str]:
    return [tensor.name for tensor in tensors]


def _by_statement(graph: Graph, count: int) -> list[list[Node]]:
    """The nodes under the statements they came from, or a later one where the order needs it."""
    groups: list[list[Node]] = [[] for _ in range(count)]
    placed: dict[Tensor, int] = {}
    index = barrier = 0
    for node in graph.nodes:
        own = node.origin.statement
        index = max([index if own is None else own, barrier, *(placed[t] for t in node.inputs)])
        groups[index].append(node)
        placed.update(dict.fromkeys(node.outputs, index))
        if not node.outputs:
            barrier = index
    return groups


def _fingerprints(graph: Graph, groups: list[list[Node]]) -> list[list[str]]:
    def whole_text(body: Graph) -> str:
        return Dumper(body, whole_text).fragment(body.name, "\n")

    dumper = Dumper(graph, whole_text)
    return [dumper.statements(group) for group in groups]


# Giving up one statement can force others; after this many rounds, no name is assigned twice.
MOST_ROUNDS = 4


class _Keepable:
    """A search for the statements that can keep their text while others are printed anew.

    `groups` holds the nodes of `graph` under each statement.
    """

    def __init__(
        self,
        index: Index,
        statements: Sequence[syntax.Assignment],
        groups: list[list[Node]],
        graph: Graph,
    ) -> None:
        self.statements, self.groups, self.graph = statements, groups, graph
        places = {statement.start: place for place, statement in enumerate(statements)}
        assigning = index.graph_assignments.items()
        self.definers = {name: [places[s.start] for s in found] for name, found in assigning}

    def among(self, unchanged: Iterable[int]) -> set[int]:
        """Those of the unchanged statements in which every name still means what it did."""
        names = {i: {name.name for name in syntax.names_in(self.statements[i])} for i in unchanged}
        repeated = {name for name, indices in self.definers.items() if len(indices) > 1}
        rounds = 0 if self.graph.dialect.allows_reassignment else MOST_ROUNDS
        while True:
            kept = self._well_defined(names)
            # The values of a name that is assigned again are renamed as soon as one is printed.
            renamed = {
                n for n in repeated if rounds >= MOST_ROUNDS or not kept >= {*self.definers[n]}
            }
            lost = self._hiding(kept) | {index for index in kept if names[index] & renamed}
            if not lost:
                return kept
            names, rounds = {i: names[i] for i in names if i not in lost}, rounds + 1

    def _well_defined(self, names: dict[int, set[str]]) -> set[int]:
        """A name must be a tensor of the graph, or a value that a kept statement defines."""
        kept: set[int] = set()
        for index, mentioned in names.items():
            sources = {
                self.definers[n][0]
                for n in mentioned
                if n in self.definers and n not in self.graph.tensors
            }
            if all(source == index or source in kept for source in sources):
                kept.add(index)
        return kept

    def _hiding(self, kept: set[int]) -> set[int]:
        """The kept statements that give no lasting name to a tensor which a printed one reads."""
        nameless = {
            tensor: index
            for index in kept
            for node in self.groups[index]
            for tensor in node.outputs
            if tensor.name and self.definers.get(tensor.name, [-1])[-1] != index
        }
        printed = [node for i, group in enumerate(self.groups) if i not in kept for node in group]
        return {nameless[t] for node in printed for t in node.inputs if t in nameless}
