"""Removes the statements that an edit leaves without a use."""

from collections.abc import Collection, Iterable

from nnefkit.editing.body import Definition
from nnefkit.editing.draft import Draft
from nnefkit.editing.splices import remove_statements


def needed(draft: Draft, roots: Iterable[int], known: Collection[Definition] = ()) -> set[int]:
    """The statements that the roots depend on, and the updates of the variables among them."""
    body, updates = draft.body, {}
    for index, reads in enumerate(body.reads):
        call = body.call_at(index)
        found = draft.model.library.find(call.callee.name) if call else None
        if reads and getattr(found, "assigns", False) and reads[0] not in known:
            updates[index] = reads[0][0]
    live = body.needed(roots, known)
    while more := {i for i, variable in updates.items() if variable in live and i not in live}:
        live = body.needed(live | more, known)
    return live


def keep_only(draft: Draft, kept: Collection[int]) -> None:
    body = draft.body
    doomed = {index for index in range(len(body.statements)) if index not in kept}
    draft.edits += remove_statements(draft.source, body.graph.body, doomed)
    names = {name for index, name in body.targets if index in kept}
    draft.entries |= {name: None for _, name in body.targets if name not in names}


def sweep(draft: Draft, spared: Collection[str]) -> None:
    """Keep the interface, the tensors named in `spared`, and whatever those need."""
    body = draft.body
    roots = body.defining([*body.graph.inputs, *body.graph.outputs])
    roots.update(definition for definition in body.targets if definition[1] in spared)
    keep_only(draft, needed(draft, [index for index, _ in roots]))


def unused_names(draft: Draft) -> set[str]:
    """What had no use before an edit is the author's to remove."""
    unused = draft.body.unused()
    return {name for index, name in draft.body.targets if index in unused}
