"""Definitions, references, renaming, and the outline."""

from pathlib import Path

from lsprotocol import types
from pygls.uris import from_fs_path

from nnefkit.editing import draft
from nnefkit.editing.names import checked_name
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Span
from nnefkit.lsp.buffer import Buffer
from nnefkit.lsp.entities import Entity, Mention, entities, entity_at
from nnefkit.lsp.positions import Ruler
from nnefkit.nnef.dialect import TRACT_PREFIX
from nnefkit.nnef.index import assigned_names
from nnefkit.nnef.linking import mentions, respelt


def locations(buffer: Buffer, offset: int) -> list[types.Location]:
    """Every mention of what is at an offset, its definition first."""
    found = entity_at(buffer, offset)
    return [
        types.Location(buffer.uri, buffer.ruler.range(mention.start, mention.end))
        for mention in (found[0].mentions if found else [])
    ]


def in_library(buffer: Buffer, offset: int) -> list[types.Location]:
    """Where a library defines the fragment or the parameter that is named at an offset."""
    index, document = buffer.index, buffer.document
    scope = buffer.scope_at(offset)
    targets: list[tuple[syntax.Syntax, Span]] = [
        (line, Span(linked.document.source, 0, 0))
        for linked in index.links.libraries
        for line in document.extensions
        if line.rest == linked.name
    ]
    for mention, name in mentions(scope.owner) if scope else ():
        if fragment := index.fragments.get(name):
            targets.append((mention, document.span(fragment.name)))
    for call in scope.calls if scope else ():
        if fragment := index.fragments.get(call.callee.name):
            declared = {parameter.name.name: parameter.name for parameter in fragment.parameters}
            keywords = [a.name for a in call.arguments if a.name and a.name.name in declared]
            targets += [(word, document.span(declared[word.name])) for word in keywords]
    return [
        buffer.ruler.location(buffer.uri, span)
        for mention, span in targets
        if mention.start <= offset <= mention.end
    ][:1]


def renamable(buffer: Buffer, offset: int) -> types.Range | None:
    found = entity_at(buffer, offset)
    if found is None:
        return None
    quotes = int(isinstance(found[1], syntax.String))
    return buffer.ruler.range(found[1].start + quotes, found[1].end - quotes)


def rename(buffer: Buffer, offset: int, name: str) -> types.WorkspaceEdit | None:
    """Raises if the new name could change what any other refers to."""
    found = entity_at(buffer, offset)
    if found is None or found[0].name == name:
        return None
    entity = found[0]
    if checked_name(name) in _taken(buffer, entity):
        raise Error(f"the name '{name}' is taken", "duplicate")
    if entity.kind == "fragment" and name.startswith(TRACT_PREFIX) != entity.name.startswith(
        TRACT_PREFIX
    ):
        raise Error(f"renaming this to '{name}' could change the model's dialect", "usage")
    changes = {buffer.uri: [_respelt(buffer.ruler, mention, name) for mention in entity.mentions]}
    quantization = buffer.analysis.model.quantization
    if quantization and (edits := _entry_edits(buffer, quantization, entity, name)):
        uri = from_fs_path(str(Path(quantization.source.name).absolute()))
        changes |= {uri: edits} if uri else {}
    return types.WorkspaceEdit(changes)


def outline(buffer: Buffer) -> list[types.DocumentSymbol]:
    def symbol(
        name: syntax.Name, whole: syntax.Syntax, kind: types.SymbolKind
    ) -> types.DocumentSymbol:
        ranges = (buffer.ruler.range(node.start, node.end) for node in (whole, name))
        detail = " or ".join(map(str, buffer.facts_at(name.start)[:2])) or None
        return types.DocumentSymbol(name.name or '""', kind, next(ranges), next(ranges), detail)

    symbols = []
    for owner in (resolution.owner for resolution in buffer.analysis.resolutions):
        is_graph = owner is buffer.document.graph
        kind = types.SymbolKind.Module if is_graph else types.SymbolKind.Function
        symbols.append(symbol(owner.name, owner, kind))
        symbols[-1].children = [
            symbol(name, statement, types.SymbolKind.Variable)
            for statement in (owner.body.statements if owner.body else ())
            if isinstance(statement, syntax.Assignment)
            for name in syntax.names_in(statement.target)
        ]
    return symbols


def _entry_edits(
    buffer: Buffer, quantization: syntax.QuantDocument, entity: Entity, name: str
) -> list[types.TextEdit]:
    scopes = buffer.index.quantized_resolutions
    assigned = [definition for scope in scopes for definition in assigned_names(scope)]
    staying = [each.name for each in assigned if each is not entity.mentions[0]]
    if len(staying) == len(assigned):
        return []
    ruler = Ruler(quantization.source, buffer.ruler.codec)
    edits = draft.following(quantization, {entity.name: name}, set(staying))
    return [types.TextEdit(ruler.range(edit.start, edit.end), edit.text) for edit in edits]


def _taken(buffer: Buffer, entity: Entity) -> set[str]:
    if entity.kind == "fragment":
        return {*buffer.index.declared, *buffer.analysis.model.library.names()}
    rivals = [other for other in entities(buffer) if other.kind != "fragment"]
    taken = {o.name for o in rivals if not entity.scope or not o.scope or o.scope is entity.scope}
    return taken | {use.name.name for use in entity.scope.uses} if entity.scope else taken


def _respelt(ruler: Ruler, mention: Mention, name: str) -> types.TextEdit:
    return types.TextEdit(ruler.range(mention.start, mention.end), respelt(mention, name))
