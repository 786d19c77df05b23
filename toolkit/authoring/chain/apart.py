"""Renames whatever two models both have, so that one text can hold them."""

from collections.abc import Iterator, Mapping

from attrs import evolve

from nnefkit.authoring.chain.connections import Connection
from nnefkit.editing import statements
from nnefkit.editing.draft import Draft
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, apply_edits, removal
from nnefkit.grammar.literals import spell_string
from nnefkit.grammar.syntax import plain_name
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.builder import Names
from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.files import GRAPH, QUANT, inner_path, label_path, loose_name
from nnefkit.nnef.files.archives import MODEL_SUFFIXES
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.linking import mentions, respelt
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.text_model import TextModel


def words(model: TextModel) -> set[str]:
    """Every name in a model, those within fragments too."""
    inner = {name.name for found in model.index.resolutions for name in found.definitions}
    return inner | Draft(model).taken


def tensors(
    first: TextModel, second: TextModel, links: list[Connection], names: Names, symbols: set[str]
) -> tuple[TextModel, TextModel, list[Connection]]:
    """The joined model's inputs and outputs keep their names where they can."""
    drafts = Draft(first), Draft(second)
    ours, theirs = (set(draft.body.assignments) for draft in drafts)
    graphs = [draft.body.graph for draft in drafts]
    outputs, inputs = {link.output.name for link in links}, {link.input.name for link in links}
    shown = {n.name for n in graphs[0].inputs} | {n.name for n in graphs[0].outputs} - outputs
    wanted = {n.name for n in graphs[1].inputs} - inputs | {n.name for n in graphs[1].outputs}
    giving_way = ours & wanted - shown | ours & symbols
    renames = [
        {name: names.fresh(plain_name(name)) for name in sorted(clashing)}
        for clashing in (giving_way, theirs & (ours - giving_way | symbols))
    ]
    for draft, new_names in zip(drafts, renames, strict=True):
        statements.rename(draft, new_names)
    links = [
        evolve(
            link,
            output=evolve(link.output, name=renames[0].get(link.output.name, link.output.name)),
            input=evolve(link.input, name=renames[1].get(link.input.name, link.input.name)),
        )
        for link in links
    ]
    return drafts[0].result(), drafts[1].result(), links


def fragments(first: TextModel, second: TextModel) -> tuple[TextModel, TextModel]:
    """What both define alike stays once. Properties describe one model, so they go unless equal."""
    ours, theirs = first.index.declared, second.index.declared
    shared = {name for name in ours.keys() & theirs.keys() if ours[name] == theirs[name]}
    defined = ours.keys() | theirs.keys()
    while unlike := {
        name
        for name in shared
        if any(callee in defined and callee not in shared for _, callee in mentions(ours[name]))
    }:
        shared -= unlike
    names = Names([*defined, *first.document.callees, *second.document.callees])
    # A fragment would also hide an operation of its name that the other model calls.
    hiding = first.index.fragments.keys() & _called(second) - theirs.keys()
    clashing = second.index.fragments.keys() & (ours.keys() | _called(first)) - shared
    metadata = {n for n, f in (ours | theirs).items() if first.library.is_metadata(f)} - shared
    bare = theirs.keys() & ours.keys() - second.index.fragments.keys()
    return (
        _with_fragments(first, {n: names.fresh(n) for n in sorted(hiding)}, metadata),
        _with_fragments(
            second,
            {n: names.fresh(n) for n in sorted(clashing - metadata)},
            shared | metadata | bare,
        ),
    )


def _called(model: TextModel) -> set[str]:
    entries = model.quantization.entries if model.quantization else []
    return {*model.document.callees, *(entry.algorithm.callee.name for entry in entries)}


def _with_fragments(model: TextModel, renames: Mapping[str, str], dropped: set[str]) -> TextModel:
    def renaming(roots: list[syntax.Syntax]) -> list[Edit]:
        found = (mention for root in roots for mention in mentions(root))
        return [Edit(m.start, m.end, respelt(m, renames[n])) for m, n in found if n in renames]

    document, text = model.document, model.document.source.text
    staying = [f for f in document.fragments if f.name.name not in dropped]
    edits = renaming([*staying, *document.statements])
    edits += [removal(text, f.start, f.end) for f in document.fragments if f.name.name in dropped]
    changes = {GRAPH: apply_edits(text, edits)}
    if entries := model.quantization:
        changes[QUANT] = apply_edits(entries.source.text, renaming([*entries.entries]))
    return model.changed(changes)


def labels(first: TextModel, second: TextModel) -> TextModel:
    """The second model with only the files that it reads; those that clash move into a folder."""
    taken = {loose_name(path) for path in first.files.blobs}
    for _, label, paths in _labelled(first, elaborate(first).graph):
        taken.update(map(loose_name, paths or [label_path(label)]))

    def clashing(
        model: TextModel, graph: Graph
    ) -> Iterator[tuple[Node, str, syntax.String | None]]:
        for node, label, paths in _labelled(model, graph):
            if not taken.isdisjoint(map(loose_name, paths or [label_path(label)])):
                assert node.origin.span is not None
                values = [a.value for a in model.index.calls[node.origin.span.start].arguments]
                written = [v for v in values if isinstance(v, syntax.String) and v.value == label]
                yield node, label, next(iter(written), None)

    graph = elaborate(second).graph
    if computed := {node.origin.statement for node, _, at in clashing(second, graph) if not at}:
        starts = {second.document.statements[i].start for i in computed if i is not None}
        second = write(second, graph, graph, lambda s: s.start not in starts, comments=True)
        graph = elaborate(second).graph
    used = [*taken, *map(loose_name, second.files.blobs)]
    folder = Names(path.partition("/")[0] for path in used).fresh(plain_name(graph.name).lower())
    moved = {label for _, label, _ in clashing(second, graph)}
    edits = {
        Edit(
            at.start, at.end, spell_string(f"{folder}/{inner_path(label, 'label')}", at.spelling[0])
        )
        for _, label, at in clashing(second, graph)
        if at
    }
    files: dict[str, Blob | str | None] = {p: None for p in second.files.blobs if p != QUANT}
    for _, label, paths in _labelled(second, graph):
        files |= {f"{folder}/{p}" if label in moved else p: second.files.blobs[p] for p in paths}
    return second.changed(files | {GRAPH: apply_edits(second.document.source.text, edits)})


def _labelled(model: TextModel, graph: Graph) -> Iterator[tuple[Node, str, list[str]]]:
    """Each variable and submodel, with its label and the files that it has."""
    blobs = model.files.blobs
    for node in graph.own_nodes():
        if (label := graph.library.label_of(node.op)) is not None:
            yield node, label, list(filter(None, [model.files.tensor_path(label)]))
        elif isinstance(node.op, Nested) and node.op.folder is not None:
            stem = inner_path(node.op.folder, "submodel")
            archives = {stem + suffix for suffix in MODEL_SUFFIXES}
            yield (
                node,
                node.op.folder,
                [p for p in blobs if p.startswith(f"{stem}/") or p in archives],
            )
