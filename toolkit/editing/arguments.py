"""Sets and removes the arguments of a call that is written already."""

from collections.abc import Mapping
from typing import Any

from nnefkit.editing import splices, weights
from nnefkit.editing.calls import CallWriter
from nnefkit.editing.draft import Draft
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name


def assign(draft: Draft, name: str, values: Mapping[str, Any]) -> None:
    index, call = _call_of(draft, name)
    declarations: list[str] = []
    writer = draft.writer(call.callee.name, name, draft.body.reads[index], declarations)
    keys, added = _keys(call, writer), []
    for parameter, value in values.items():
        if parameter in keys:
            written = call.arguments[keys.index(parameter)].value
            draft.replace([written], writer.argument(parameter, value))
        else:
            writer.check_parameter(parameter)
            added.append(f"{spell_name(parameter)} = {writer.argument(parameter, value)}")
    if added:
        draft.edits += splices.append_arguments(draft.source, call, added)
    if declarations:
        statement = draft.body.statements[index]
        draft.edits.append(splices.insert_before(draft.source, statement, declarations))
    if isinstance(values.get("label"), str):
        weights.relabel(draft, index, values["label"])


def restore_default(draft: Draft, name: str, parameter: str) -> None:
    _, call = _call_of(draft, name)
    writer = draft.writer(call.callee.name, name, [], [])
    keys = _keys(call, writer)
    if parameter not in keys:
        writer.check_parameter(parameter)
        return
    position = keys.index(parameter)
    draft.edits += splices.remove_item(draft.source, call.arguments, position)
    for key, later in list(zip(keys, call.arguments, strict=True))[position + 1 :]:
        if later.name is None:
            draft.edits.append(Edit(later.start, later.start, f"{key} = "))


def _call_of(draft: Draft, name: str) -> tuple[int, syntax.Call]:
    index, _ = draft.body.find(name)
    call = draft.body.call_at(index)
    if call is None:
        span = draft.model.document.span(draft.body.statements[index])
        raise Error(f"'{name}' is not assigned by a call, so it has no arguments", "usage", span)
    return index, call


def _keys(call: syntax.Call, writer: CallWriter) -> list[str]:
    """The parameter of each argument; empty where no signature tells it."""
    by_position = dict(enumerate(writer.signature.by_name)) if writer.signature else {}
    return [
        argument.name.name if argument.name else by_position.get(position, "")
        for position, argument in enumerate(call.arguments)
    ]
