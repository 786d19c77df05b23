"""Edits that add statements, take them out, or change what others read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve

from nnefkit.editing import pruning, splices
from nnefkit.editing.body import Definition
from nnefkit.editing.calls import Reference, checked_name, external_call
from nnefkit.editing.draft import Draft
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import PLAIN_NAME, spell_name
from nnefkit.nnef import dims
from nnefkit.nnef.text_model import SYMBOL_EXTENSION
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
    draft.edits.append(splices.insert_after(draft.source, place, lines))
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
    draft.edits.append(splices.insert_after(draft.source, draft.body.statements[-1], lines))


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
    draft.edits += splices.set_interface(draft.source, body.graph, inputs, results)
    pruning.keep_only(draft, set(range(len(body.statements))) - gone)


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
    draft.edits += splices.set_interface(draft.source, graph, inputs, names)


def extract(draft: Draft, inputs: list[str], outputs: list[str]) -> None:
    body = draft.body
    cut = [body.find(name) for name in dict.fromkeys(inputs)]
    live = pruning.needed(draft, [index for index, _ in _outputs(draft, outputs) - set(cut)], cut)
    _declare_inputs(draft, [each for each in cut if each not in body.inputs], live)
    pruning.keep_only(draft, live | {index for index, _ in cut})
    needed = [name for index, name in body.inputs if index in live]
    draft.edits += splices.set_interface(draft.source, body.graph, inputs + needed, outputs)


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
    call = writer.call(callee, operands, keywords)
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
        callee, keywords = external_call(
            evolve(fact, shape=tuple(shape)), draft.model.library.dialect
        )
        lines.setdefault(index, []).extend(_statements(draft, [name], callee, [], keywords, []))
        if index in live:
            draft.replace([target], draft.fresh_name(f"{name}_unused"))
    for index, externals in lines.items():
        statement = body.statements[index]
        if index in live:
            draft.edits.append(splices.insert_after(draft.source, statement, externals))
        else:
            draft.replace([statement], splices.separator(draft.source, statement).join(externals))


def _spellable(draft: Draft, extent: dims.Dim, stem: str) -> dims.Dim:
    """An extent that the data decided becomes a symbol of its own."""
    if extent is not dims.UNKNOWN and all(map(PLAIN_NAME.match, dims.symbols_in([extent]))):
        return extent
    symbol = draft.fresh_name(f"{stem}_extent")
    draft.add_extension(SYMBOL_EXTENSION, symbol)
    return dims.symbol(symbol)
