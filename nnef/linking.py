"""Makes the fragments of the libraries that a text enables part of that text's index.

Syntax nodes are told apart by their offsets, so each library is copied to offsets of its own,
past the end of any text. `Document.span` leads from those back to the library's file.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
from attrs import Factory, define, evolve

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name, spell_string
from nnefkit.grammar.source import Span
from nnefkit.nnef.builder import Names
from nnefkit.nnef.dialect import REGISTRY_EXTENSION, TRACT, Dialect, dialect_of
from nnefkit.nnef.library import Library


@define
class Linked:
    """A library as one text sees it.

    A fragment whose name the text or another library has taken gets a new one. `renames` holds
    the new name of each mention, by the offset that the mention has in the library's own file.
    """

    name: str
    document: syntax.Document
    renames: dict[int, str]
    fragments: list[syntax.Fragment]
    extensions: list[syntax.Extension]


@define
class Links:
    """The libraries of a text, each after those that it enables itself.

    Each of the `conflicts` is an error if the fragment of that name is used, or in any case.
    """

    libraries: list[Linked] = Factory(list)
    conflicts: list[tuple[str | None, Error]] = Factory(list)


def dialect_with_libraries(document: syntax.Document, library: Library) -> Dialect:
    """The dialect that a text would have if its libraries were written out in it."""
    needs_tract = any(dialect_of(each) is TRACT for each in _needed(document, library).values())
    return TRACT if needs_tract else dialect_of(document)


def link(document: syntax.Document, library: Library) -> Links:
    """Also tells the document where its libraries are."""
    needed, links = _needed(document, library), Links()
    document.libraries = [each.source for each in needed.values()]
    if not needed:
        return links
    own, enabled = _defined(document), _enabled(document, needed)
    names = Names([*own, *(name for each in needed.values() for name in _defined(each))])
    owners: dict[str, str | None] = dict.fromkeys(own)
    new_names: dict[str, dict[str, str]] = {}
    for registry in dict.fromkeys([*enabled, *needed]):
        new_names[registry] = {}
        for name in _defined(needed[registry]):
            owner = owners.setdefault(name, registry)
            is_first = owner == registry
            new_names[registry][name] = name if is_first else names.fresh(f"{registry}_{name}")
            if not is_first and owner and registry in enabled and name in document.callees:
                message = f"the libraries {owner} and {registry} both define '{name}'"
                error = Error(message, "duplicate", document.span(enabled[registry]))
                links.conflicts.append((None, error))
    for place, (registry, text) in enumerate(needed.items(), 1):
        visible: dict[str, str] = {}
        for source in (*_enabled(text, needed), registry):
            visible |= new_names[source]
        renames = {}
        for fragment in text.fragments:
            for mention, name in mentions(fragment) if fragment.body else ():
                if visible.get(name, name) != name:
                    renames[mention.start] = visible[name]
                elif name not in visible and name in owners:
                    error = _hidden(name, owners[name], text.span(mention))
                    links.conflicts.append((visible[fragment.name.name], error))
        offset = place * syntax.LIBRARY_OFFSET
        fragments = _moved([f for f in text.fragments if f.body], offset, renames)
        extensions = _moved(text.extensions, offset, {})
        links.libraries.append(Linked(registry, text, renames, fragments, extensions))
    return links


def mentions(root: syntax.Syntax) -> Iterator[tuple[syntax.Name | syntax.String, str]]:
    """Where some text names a fragment or an operation: in a heading, a call or a scan."""
    for node in syntax.walk(root):
        match node:
            case syntax.Fragment(name=name) | syntax.Call(callee=name):
                yield name, name.name
            case syntax.Argument(name=syntax.Name(name="body"), value=syntax.String() as body):
                yield body, body.value


def respelt(mention: syntax.Name | syntax.String, name: str) -> str:
    if isinstance(mention, syntax.String):
        return spell_string(name, mention.spelling[0])
    return spell_name(name)


def _hidden(name: str, owner: str | None, span: Span) -> Error:
    where = f"the library {owner}" if owner else "the model"
    message = f"the fragment '{name}' of {where} would hide what this library calls; rename it"
    return Error(message, "duplicate", span)


def _defined(document: syntax.Document) -> list[str]:
    return list(dict.fromkeys(f.name.name for f in document.fragments if f.body))


def _enabled(
    document: syntax.Document, needed: Mapping[str, syntax.Document]
) -> dict[str, syntax.Extension]:
    lines = [line for line in document.extensions if line.name == REGISTRY_EXTENSION]
    return {line.rest: line for line in lines if line.rest in needed}


def _needed(document: syntax.Document, library: Library) -> dict[str, syntax.Document]:
    known, found, seen = library.fragment_libraries(), dict[str, syntax.Document](), set()

    def visit(text: syntax.Document) -> None:
        for name in _enabled(text, known):
            if name not in seen:
                seen.add(name)
                visit(known[name])
                found[name] = known[name]

    visit(document)
    return found


def _moved(node: Any, offset: int, renames: Mapping[int, str]) -> Any:
    if isinstance(node, list):
        return [_moved(item, offset, renames) for item in node]
    if not isinstance(node, syntax.Syntax):
        return node
    fields = {
        f.name: _moved(getattr(node, f.name), offset, renames) for f in attrs.fields(type(node))
    }
    if node.start in renames and isinstance(node, syntax.Name):
        fields["name"] = renames[node.start]
    elif node.start in renames and isinstance(node, syntax.String):
        fields["spelling"] = spell_string(renames[node.start])
    return evolve(node, **fields | {"start": node.start + offset, "end": node.end + offset})
