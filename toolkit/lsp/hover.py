"""What an editor shows beside the text: hovers, signatures and shapes."""

import re

from lsprotocol import types

from nnefkit.grammar import syntax
from nnefkit.grammar.lexer import tokenize
from nnefkit.grammar.literals import spell_name
from nnefkit.lsp.buffer import Buffer
from nnefkit.lsp.completion import parameter_at
from nnefkit.lsp.cursor import cursor_at
from nnefkit.lsp.entities import Entity, entity_at
from nnefkit.operation_docs import declaration, explanation

MOST_FACTS_SHOWN = 4


def hover(buffer: Buffer, offset: int) -> types.Hover | None:
    found = entity_at(buffer, offset)
    if found and found[0].kind != "fragment":
        return _hover(buffer, found[1].start, found[1].end, [_code(_describe(buffer, found[0]))])
    text = buffer.source.text
    token = next((t for t in tokenize(text, []) if offset < t.end_pos + (t.type == "NAME")), None)
    if token is None or token.start_pos > offset or token.type != "NAME" and not found:
        return None
    call = cursor_at(text, token.start_pos).call
    if call and re.compile(r"\s*=(?!=)").match(text, token.end_pos):
        signature = buffer.signature(call.callee)
        parameter = signature.by_name.get(token.value) if signature else None
        paragraphs = [_code(str(parameter))] if parameter else []
    else:
        signature = buffer.signature(found[0].name if found else token.value)
        paragraphs = [_code(declaration(signature)), *explanation(signature)] if signature else []
    return _hover(buffer, token.start_pos, token.end_pos, paragraphs) if paragraphs else None


def signature_help(buffer: Buffer, offset: int) -> types.SignatureHelp | None:
    cursor = cursor_at(buffer.source.text, offset)
    call = cursor.call
    signature = buffer.signature(call.callee) if call and cursor.is_in_value else None
    if call is None or signature is None:
        return None
    parameters, active = signature.parameters, parameter_at(buffer, call)
    information = types.SignatureInformation(
        str(signature).removeprefix("fragment "),
        signature.doc or None,
        [types.ParameterInformation(str(parameter)) for parameter in parameters],
    )
    index = parameters.index(active) if active else len(parameters)
    return types.SignatureHelp([information], 0, index)


def inlay_hints(buffer: Buffer, start: int, end: int) -> list[types.InlayHint]:
    """The fact after each assigned name, unless the statement spells out a shape itself."""
    hints = []
    for resolution in buffer.analysis.resolutions:
        for statement in resolution.owner.body.statements if resolution.owner.body else ():
            if not isinstance(statement, syntax.Assignment) or _is_declaration(buffer, statement):
                continue
            for name in syntax.names_in(statement.target):
                facts = buffer.facts_at(name.start)
                if len(facts) == 1 and start <= name.end <= end:
                    position = buffer.ruler.position(name.end)
                    hints.append(
                        types.InlayHint(position, f": {facts[0]}", types.InlayHintKind.Type)
                    )
    return hints


def _is_declaration(buffer: Buffer, statement: syntax.Assignment) -> bool:
    call = statement.value
    signature = buffer.signature(call.callee.name) if isinstance(call, syntax.Call) else None
    return bool(signature and "shape" in signature.by_name and not signature.operands)


def _describe(buffer: Buffer, entity: Entity) -> str:
    name, owner = spell_name(entity.name), entity.scope.owner if entity.scope else None
    if owner is None:
        return f"{name}  # a symbolic dimension"
    if facts := buffer.facts_at(entity.mentions[0].start):
        return "\n".join(f"{name}: {fact}" for fact in facts[:MOST_FACTS_SHOWN])
    ports = owner.parameters + owner.results if isinstance(owner, syntax.Fragment) else []
    declared = [buffer.document.span(port).text for port in ports if port.name.name == entity.name]
    return declared[0] if declared else f"{name}  # no shape is known"


def _code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}nnef\n{text}\n{fence}"


def _hover(buffer: Buffer, start: int, end: int, paragraphs: list[str]) -> types.Hover:
    content = types.MarkupContent(types.MarkupKind.Markdown, "\n\n".join(paragraphs))
    return types.Hover(content, buffer.ruler.range(start, end))
