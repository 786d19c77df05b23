"""The things that a text names, each with every place that names it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from attrs import Factory, define

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.lexer import tokenize
from nnefkit.lsp.buffer import Buffer
from nnefkit.nnef.dialect import ASSERT_EXTENSION, SYMBOL_EXTENSION
from nnefkit.nnef.index import Resolution
from nnefkit.nnef.signatures import Parameter, Type
from nnefkit.registry.tract_core.scan import position_of

Mention = syntax.Name | syntax.String


@define(eq=False)
class Entity:
    """Something that a text names.

    `mentions` starts with the definition. A "value" belongs to `scope`.
    """

    kind: Literal["value", "fragment", "symbol"]
    name: str
    scope: Resolution | None = None
    mentions: list[Mention] = Factory(list)


def entity_at(buffer: Buffer, offset: int) -> tuple[Entity, Mention] | None:
    for entity in entities(buffer):
        for mention in entity.mentions:
            if mention.start <= offset <= mention.end:
                return entity, mention
    return None


def entities(buffer: Buffer) -> list[Entity]:
    resolutions = buffer.analysis.resolutions
    symbols, fragments = _symbols(buffer), dict[str, Entity]()
    values: list[Entity] = []
    interfaces: dict[str, dict[str, Entity]] = {}
    for resolution in resolutions:
        owner = resolution.owner
        own, interface = _values(buffer, resolution, symbols)
        values += own
        if isinstance(owner, syntax.Fragment):
            name = owner.name.name
            fragments.setdefault(name, Entity("fragment", name)).mentions.append(owner.name)
            interfaces[name] = interface
    for call in (call for resolution in resolutions for call in resolution.calls):
        _note_call(call, fragments, interfaces)
    return [*values, *fragments.values(), *symbols.values()]


def _values(
    buffer: Buffer, resolution: Resolution, symbols: dict[str, Entity]
) -> tuple[list[Entity], dict[str, Entity]]:
    """A scope's values, and those of them that its callers can name."""
    owner, by_definition = resolution.owner, dict[int, Entity]()

    def entity_of(definition: syntax.Name) -> Entity:
        if id(definition) not in by_definition:
            written = [definition] if definition.end > definition.start else []
            by_definition[id(definition)] = Entity("value", definition.name, resolution, [*written])
        return by_definition[id(definition)]

    first = {name.name: entity_of(name) for name in reversed(resolution.definitions)}
    for use in (*resolution.uses, *resolution.results):
        entity = entity_of(use.definition) if use.definition else symbols.get(use.name.name)
        if entity and (use.definition or entity.kind == "symbol"):
            entity.mentions.append(use.name)
    loose = list(owner.inputs) if isinstance(owner, syntax.GraphDefinition) else []
    for statement in owner.body.statements if owner.body else ():
        if isinstance(statement, syntax.Broken):
            loose += _names(buffer, statement)
    for name in loose:
        if name.name in first:
            first[name.name].mentions.append(name)
    declared = owner.parameters if isinstance(owner, syntax.Fragment) else []
    interface = {parameter.name.name: entity_of(parameter.name) for parameter in declared}
    interface |= {u.name.name: entity_of(u.definition) for u in resolution.results if u.definition}
    return [entity for entity in by_definition.values() if entity.mentions], interface


def _symbols(buffer: Buffer) -> dict[str, Entity]:
    found: dict[str, Entity] = {}
    for kind in (SYMBOL_EXTENSION, ASSERT_EXTENSION):
        for line in (e for e in buffer.document.extensions if e.name == kind):
            for name in _names(buffer, line, skip=len("extension"))[1:]:
                if kind == SYMBOL_EXTENSION:
                    found.setdefault(name.name, Entity("symbol", name.name))
                if name.name in found:
                    found[name.name].mentions.append(name)
    return found


def _note_call(
    call: syntax.Call, fragments: dict[str, Entity], interfaces: dict[str, dict[str, Entity]]
) -> None:
    """A call names a fragment's parameters by keyword; a loop names its body's in strings."""
    callee = call.callee.name
    if callee in fragments:
        fragments[callee].mentions.append(call.callee)
        for keyword in filter(None, (argument.name for argument in call.arguments)):
            if keyword.name in interfaces[callee]:
                interfaces[callee][keyword.name].mentions.append(keyword)
    for argument in call.arguments:
        body = argument.value
        is_body = argument.name and argument.name.name == "body"
        if is_body and isinstance(body, syntax.String) and body.value in fragments:
            fragments[body.value].mentions.append(body)
            interface = list(interfaces[body.value].values())
            declared = [Parameter(entity.name, Type("tensor")) for entity in interface]
            for port in _ports(call):
                with suppress(Error):
                    interface[position_of(port.value, declared, "port")].mentions.append(port)


def _ports(call: syntax.Call) -> Iterator[syntax.String]:
    """In a loop's tuples, every string names a port, but for an output's mode, which is second."""
    for argument in call.arguments:
        for entry in argument.value.items if isinstance(argument.value, syntax.Array) else ():
            for index, item in enumerate(entry.children()):
                if isinstance(item, syntax.String) and index != 1:
                    yield item


def _names(buffer: Buffer, node: syntax.Syntax, skip: int = 0) -> list[syntax.Name]:
    """The names in text that has no tree."""
    start = node.start + skip
    return [
        syntax.Name(start + token.start_pos, start + token.end_pos, token.value)
        for token in tokenize(buffer.source.text[start : node.end], [])
        if token.type == "NAME"
    ]
