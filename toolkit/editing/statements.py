"""Edits that add statements, take them out, or change what others read."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from attrs import evolve

from nnefkit.editing import weights
from nnefkit.editing.body import Definition
from nnefkit.editing.draft import Draft
from nnefkit.editing.names import checked_name
from nnefkit.editing.python_values import CallWriter, Reference, external_call
from nnefkit.grammar import edits, syntax
from nnefkit.grammar.edits import Edit, remove_statements
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import PLAIN_NAME, spell_name
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import SYMBOL_EXTENSION
from nnefkit.nnef.values import leaves


def insert(
    draft: Draft,
    after: str,
    name: str,
    callee: str,
    operands: Sequence[Any],
    keywords: Mapping[str, Any],
) -> None:
    body, definition = draft.body, draft.body.find(after)
    read = [definition, *_mentioned(draft, [*operands, *keywords.values()])]
    lines = _statements(draft, [name], callee, [Reference(after), *operands], keywords, read)
    place = body.statements[max(index for index, _ in read)]
    draft.edits.append(edits.insert_after(draft.source, place, lines))
    readers = [use for use in body.uses[definition] if use.start >= place.end]
    draft.replace([*readers, *(n for n in body.graph.outputs if n.name == after)], name)


def append(
    draft: Draft,
    names: list[str],
    callee: str,
    operands: Sequence[Any],
    keywords: Mapping[str, Any],
) -> None:
    read = _mentioned(draft, [*operands, *keywords.values()])
    lines = _statements(draft, names, callee, operands, keywords, read)
    draft.edits.append(edits.insert_after(draft.source, draft.body.statements[-1], lines))


def bypass(draft: Draft, names: Iterable[str]) -> None:
    body = draft.body
    gone = {body.find(name)[0] for name in names}
    doomed = [definition for definition in body.targets if definition[0] in gone]
    outputs = [body.latest.get(name.name, (-1, name.name)) for name in body.graph.outputs]
    wanted = {read for i, reads in enumerate(body.reads) if i not in gone for read in reads}
    wanted.update(outputs)
    stand_ins: dict[Definition, Definition | None] = {}
    for definition in doomed:
        operand = _stand_in(draft, definition[0])
        stand_ins[definition] = stand_ins.get(operand, operand) if operand else None
    for definition in filter(wanted.__contains__, doomed):
        name = _visible_name(draft, definition, stand_ins[definition], gone)
        uses = [use for use in body.uses[definition] if body.reader_of(use) not in gone]
        draft.replace(uses, spell_name(name))
    dropped = {name for index, name in body.inputs if index in gone}
    inputs = [n.name for n in body.graph.inputs if n.name not in dropped]
    results = [(stand_ins.get(output) or output)[1] for output in outputs]
    draft.edits += edits.set_interface(draft.source, body.graph, inputs, results)
    keep_only(draft, set(range(len(body.statements))) - gone)


def rename(draft: Draft, renames: Mapping[str, str]) -> None:
    body = draft.body
    taken = (draft.taken - renames.keys()) | body.loop_variables
    for old, new in renames.items():
        body.find(old)
        if checked_name(new) in taken and new != old:
            raise Error(f"the name '{new}' is taken", "duplicate")
        taken.add(new)
    mentions = [use for uses in body.uses.values() for use in uses]
    mentions += [*body.targets.values(), *body.graph.inputs, *body.graph.outputs]
    for mention in mentions:
        if mention.name in renames:
            draft.replace([mention], renames[mention.name])
    draft.renames.update(renames)


def set_outputs(draft: Draft, names: list[str]) -> None:
    graph = draft.body.graph
    inputs = [name.name for name in graph.inputs]
    _outputs(draft, names)
    draft.edits += edits.set_interface(draft.source, graph, inputs, names)


def extract(draft: Draft, inputs: list[str], outputs: list[str]) -> None:
    body = draft.body
    cut = [body.find(name) for name in dict.fromkeys(inputs)]
    live = needed(draft, [index for index, _ in _outputs(draft, outputs) - set(cut)], cut)
    _declare_inputs(draft, [each for each in cut if each not in body.inputs], live)
    keep_only(draft, live | {index for index, _ in cut})
    kept_inputs = [name for index, name in body.inputs if index in live]
    draft.edits += edits.set_interface(draft.source, body.graph, inputs + kept_inputs, outputs)


def _outputs(draft: Draft, names: list[str]) -> set[Definition]:
    if not names:
        raise Error("a graph needs at least one output", "usage")
    return set(map(draft.body.find, names))


def _statements(
    draft: Draft,
    names: list[str],
    callee: str,
    operands: Sequence[Any],
    keywords: Mapping[str, Any],
    read: list[Definition],
) -> list[str]:
    draft.enable(callee)
    declarations: list[str] = []
    writer = draft.writer(callee, names[0], read, declarations)
    call = writer.call(operands, keywords)
    return [*declarations, f"{writer.target(names)} = {call};"]


def _mentioned(draft: Draft, values: Iterable[Any]) -> list[Definition]:
    latest = draft.body.latest
    return [latest[value] for value in leaves(values) if isinstance(value, str) and value in latest]


def _stand_in(draft: Draft, index: int) -> Definition | None:
    """The first operand that the inputs reach: in `mul(scale, x)`, that is not the weight."""
    body = draft.body
    if len(syntax.names_in(body.statements[index].target)) > 1:
        return None
    return min(body.reads[index], key=lambda read: read[0] not in body.fed, default=None)


def _visible_name(
    draft: Draft, removed: Definition, stand_in: Definition | None, gone: set[int]
) -> str:
    body = draft.body
    span = draft.model.document.span(body.statements[removed[0]])
    if stand_in is None:
        raise Error(f"'{removed[1]}' is in use, and no operand can take its place", "usage", span)
    index, name = stand_in
    is_hidden = any(later > index and later not in gone for later in body.assignments[name])
    if is_hidden or name in body.loop_variables:
        raise Error(f"'{name}' is assigned again later; flatten the model first", "usage", span)
    return name


def _declare_inputs(draft: Draft, cut: list[Definition], live: set[int]) -> None:
    """Replace each statement that is cut by externals, or follow it with them if it has to stay."""
    body = draft.body
    lines: dict[int, list[str]] = {}
    for index, name in cut:
        fact, target = draft.fact((index, name)), body.targets[index, name]
        if fact is None:
            message = f"the shape of '{name}' is not known, so it cannot be an input"
            raise Error(message, "usage", draft.model.document.span(target))
        shape = [
            _spellable(draft, extent, f"{name}_{axis}") for axis, extent in enumerate(fact.shape)
        ]
        callee, keywords = external_call(evolve(fact, shape=tuple(shape)), draft.model.library)
        lines.setdefault(index, []).extend(_statements(draft, [name], callee, [], keywords, []))
        if index in live:
            draft.replace([target], draft.fresh_name(f"{name}_unused"))
    for index, externals in lines.items():
        statement = body.statements[index]
        if index in live:
            draft.edits.append(edits.insert_after(draft.source, statement, externals))
        else:
            draft.replace([statement], edits.separator(draft.source, statement).join(externals))


def _spellable(draft: Draft, extent: dims.Dim, stem: str) -> dims.Dim:
    """An extent that the data decided becomes a symbol of its own."""
    if extent is not dims.UNKNOWN and all(map(PLAIN_NAME.match, dims.symbols_in([extent]))):
        return extent
    symbol = draft.fresh_name(f"{stem}_extent")
    draft.add_extension(SYMBOL_EXTENSION, symbol)
    return dims.symbol(symbol)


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
        draft.edits += edits.append_arguments(draft.source, call, added)
    if declarations:
        statement = draft.body.statements[index]
        draft.edits.append(edits.insert_before(draft.source, statement, declarations))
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
    draft.edits += edits.remove_item(draft.source, call.arguments, position)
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
    """The parameter of each argument: its own name, or else empty, where no signature tells it."""
    names = [argument.name.name if argument.name else None for argument in call.arguments]
    matched = writer.signature.match(names) if writer.signature else [None] * len(names)
    return [p.name if p else name or "" for p, name in zip(matched, names, strict=True)]


def needed(draft: Draft, roots: Iterable[int], known: Collection[Definition] = ()) -> set[int]:
    """The statements that the roots depend on, and the updates of the variables among them."""
    updates = [(index, read[0]) for index, read in _updates(draft) if read not in known]
    live = draft.body.needed(roots, known)
    while more := {index for index, variable in updates if variable in live and index not in live}:
        live = draft.body.needed(live | more, known)
    return live


def _updates(draft: Draft) -> Iterator[tuple[int, Definition]]:
    """Each statement that may update a variable, with that variable."""
    body, updating = draft.body, draft.model.index.updaters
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
