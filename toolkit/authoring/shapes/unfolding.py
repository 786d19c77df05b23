"""Undoes an exporter's constant folding, where the export still holds the computation.

torch-to-nnef stores a result that does not depend on the inputs, such as the position embeddings
of the traced length. It may also write the statement that gives it, later and under the same name.
"""

import numpy as np

from nnefkit.editing.draft import Draft
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import remove_statements, separator
from nnefkit.interpreter.constants import constant_value
from nnefkit.nnef.deserializer.model import Elaboration
from nnefkit.nnef.text_model import TextModel


def unfolded(model: TextModel, elaboration: Elaboration) -> TextModel | None:
    """The model with such statements in place of their variables; None if there are none."""
    draft, graph, moved = Draft(model), elaboration.graph, set[int]()
    body = draft.body

    def content(index: int, name: str) -> np.ndarray | None:
        tensors = elaboration.tensors_at(body.targets[index, name].start)
        return constant_value(tensors[0], graph.producers, graph.library) if tensors else None

    for name, (stored, *later) in body.assignments.items():
        if stored not in draft.variables.at or len(later) != 1 or later[0] in body.fed:
            continue
        needed = body.needed(later)
        late = sorted(index for index in needed - moved if index > stored)
        names = {n.name for i in late for n in syntax.names_in(body.statements[i])} - {name}
        if stored in needed or any(len(body.assignments.get(n, ())) > 1 for n in names):
            continue
        folded, computed = content(stored, name), content(later[0], name)
        if folded is None or computed is None or folded.dtype != computed.dtype:
            continue
        if np.array_equal(folded, computed):
            lines = [model.document.span(body.statements[index]).text for index in late]
            place = body.statements[stored]
            draft.replace([place], separator(draft.source, place).join(lines))
            moved.update(late)
    draft.edits += remove_statements(draft.source, body.graph.body, moved)
    return draft.result() if moved else None
