"""What can be typed at the cursor."""

from collections.abc import Iterable, Iterator

from lsprotocol import types
from lsprotocol.types import CompletionItem as Item
from lsprotocol.types import CompletionItemKind as Kind

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import extension_fix
from nnefkit.grammar.literals import spell_name
from nnefkit.lsp.buffer import Buffer
from nnefkit.lsp.cursor import Cursor, OpenCall, cursor_at
from nnefkit.nnef.dialect import (
    ASSERT_EXTENSION,
    EXPRESSIONS_EXTENSION,
    FRAGMENTS_EXTENSION,
    REGISTRY_EXTENSION,
    SYMBOL_EXTENSION,
    registry_line,
)
from nnefkit.nnef.index import Resolution
from nnefkit.nnef.signatures import Parameter
from nnefkit.registry.catalogue import BUILT_IN

_EXTENSIONS = (
    FRAGMENTS_EXTENSION,
    EXPRESSIONS_EXTENSION,
    REGISTRY_EXTENSION,
    SYMBOL_EXTENSION,
    ASSERT_EXTENSION,
)


def completions(buffer: Buffer, offset: int) -> list[Item]:
    """The likeliest kind first. The editor filters them by what is typed."""
    cursor = cursor_at(buffer.source.text, offset)
    items = [] if cursor.in_comment else list(_items(buffer, cursor, offset))
    for rank, item in enumerate(items):
        item.sort_text = f"{rank:07}"
    return items


def _items(buffer: Buffer, cursor: Cursor, offset: int) -> Iterator[Item]:
    scope, call = buffer.scope_at(offset), cursor.call
    keyword, *words = "".join(token.value for token in cursor.tokens[:1]).split() or [""]
    if keyword == "extension":
        is_registry = REGISTRY_EXTENSION in words and (
            len(words) > 1 or buffer.source.text[offset - 1].isspace()
        )
        registries = [*buffer.index.library.fragment_libraries(), *BUILT_IN]
        yield from _words(registries if is_registry else _EXTENSIONS, Kind.Module)
    elif keyword == "fragment":
        yield from _words(("tensor", *syntax.TYPE_NAMES), Kind.TypeParameter)
    elif not cursor.is_in_value:
        if scope is None and not cursor.tokens:
            yield from _words(("version", "extension", "fragment", "graph"), Kind.Keyword)
    else:
        parameter = parameter_at(buffer, call) if call else None
        yield from _choices(parameter, cursor.in_string) if parameter else ()
        if cursor.in_string:
            return
        keywords = _keywords(buffer, call) if call and cursor.starts_argument else []
        if keywords and call and (call.keywords or parameter and not parameter.is_operand):
            yield from keywords
            return
        yield from _values(buffer, scope, cursor.tokens[0].start_pos) if scope else ()
        yield from keywords
        yield from _operations(buffer)


def parameter_at(buffer: Buffer, call: OpenCall) -> Parameter | None:
    """The parameter that the argument being written is for."""
    signature = buffer.signature(call.callee)
    if signature is None or call.keywords and not call.keyword:
        return None
    if call.keyword:
        return signature.by_name.get(call.keyword)
    return next(iter(signature.parameters[call.position :]), None)


def _words(words: Iterable[str], kind: Kind) -> list[Item]:
    return [Item(word, kind=kind) for word in words]


def _choices(parameter: Parameter, in_string: bool) -> list[Item]:
    choices = [choice for part in parameter.type.walk() for choice in part.choices]
    if parameter.type.kind == "logical" and not in_string:
        return _words(("true", "false"), Kind.Keyword)
    return [
        Item(choice, kind=Kind.EnumMember, insert_text=choice if in_string else f"'{choice}'")
        for choice in choices
    ]


def _keywords(buffer: Buffer, call: OpenCall) -> list[Item]:
    signature = buffer.signature(call.callee)
    rest = signature.parameters[call.position - len(call.keywords) :] if signature else ()
    return [
        Item(p.name, kind=Kind.Field, detail=str(p), insert_text=f"{spell_name(p.name)} = ")
        for p in rest
        if p.name not in call.keywords
    ]


def _values(buffer: Buffer, scope: Resolution, statement_start: int) -> Iterator[Item]:
    """The latest first: a layer most often reads the one before it."""
    earlier = {name.name: name for name in scope.definitions if name.start < statement_start}
    for name in reversed(earlier.values()):
        detail = next(map(str, buffer.facts_at(name.start)), None)
        yield Item(spell_name(name.name), kind=Kind.Variable, detail=detail)
    yield from _words(buffer.analysis.elaboration.symbols, Kind.Constant)


def _operations(buffer: Buffer) -> Iterator[Item]:
    """tract's operations are not offered where taking one would change the dialect."""
    document, library = buffer.document, buffer.analysis.model.library
    fragments = buffer.index.declared
    enabled = {None, *buffer.index.registries}
    for name in dict.fromkeys([*fragments, *library.names()]):
        signature = buffer.signature(name)
        if signature is None or library.dialect.lacks(name):
            continue
        detail = str(signature).removeprefix("fragment ")
        item = Item(spell_name(name), kind=Kind.Function, detail=detail)
        item.documentation = signature.doc or None
        registry = None if name in fragments else library.registry_of(name)
        line = registry_line(registry)
        if registry not in enabled and (fix := extension_fix(document, line)):
            place = buffer.ruler.range(fix.span.start, fix.span.end)
            item.additional_text_edits = [types.TextEdit(place, fix.text)]
        yield item
