"""Removes the statements that an edit leaves without a use."""

from collections.abc import Collection, Iterable, Iterator

from nnefkit.editing.body import Definition
from nnefkit.editing.draft import Draft
from nnefkit.editing.splices import remove_statements
from nnefkit.grammar import syntax
from nnefkit.nnef.scopes import updaters


def needed(draft: Draft, roots: Iterable[int], known: Collection[Definition] = ()) -> set[int]:
    """The statements that the roots depend on, and the updates of the variables among them."""
    updates = [(index, read[0]) for index, read in _updates(draft) if read not in known]
    live = draft.body.needed(roots, known)
    while more := {index for index, variable in updates if variable in live and index not in live}:
        live = draft.body.needed(live | more, known)
    return live


def _updates(draft: Draft) -> Iterator[tuple[int, Definition]]:
    """Each statement that may update a variable, with that variable."""
    body, updating = draft.body, updaters(draft.resolutions, draft.model.library)
    for index, statement in enumerate(body.statements if updating else ()):
        if not updating.isdisjoint(syntax.callees_in(statement.value)):
            yield from ((index, read) for read in body.reads[index] if read[0] not in body.fed)


def keep_only(draft: Draft, kept: Collection[int]) -> None:
    body = draft.body
    doomed = {index for index in range(len(body.statements)) if index not in kept}
    draft.edits += remove_statements(draft.source, body.graph.body, doomed)
    names = {name for index, name in body.targets if index in kept}
    draft.renames |= {name: None for _, name in body.targets if name not in names}


def sweep(draft: Draft, spared: Collection[str]) -> None:
    """Keep the interface, the tensors named in `spared`, and whatever those need."""
    body = draft.body
    roots = body.defining(body.graph.outputs) | set(body.inputs)
    roots.update(definition for definition in body.targets if definition[1] in spared)
    keep_only(draft, needed(draft, [index for index, _ in roots]))


def unused_names(draft: Draft) -> set[str]:
    """What had no use before an edit is the author's to remove."""
    unused = draft.body.unused()
    return {name for index, name in draft.body.targets if index in unused}
