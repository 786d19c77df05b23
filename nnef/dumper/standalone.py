"""Writes the fragments that a model takes from libraries into its own text."""

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, above_comments, apply_edits, removal
from nnefkit.grammar.source import LINE_END
from nnefkit.nnef.dialect import REGISTRY_EXTENSION
from nnefkit.nnef.files import GRAPH
from nnefkit.nnef.linking import Linked, mentions, respelt
from nnefkit.nnef.text_model import TextModel


def standalone(model: TextModel) -> TextModel:
    """The model with the fragments that it needs, in place of the lines that enable libraries."""
    document, index = model.document, model.index
    libraries = {library.name: library for library in index.links.libraries}
    if not libraries:
        return model
    assert document.graph is not None
    text, newline = document.source.text, document.source.newline

    def is_library(line: syntax.Extension) -> bool:
        return line.name == REGISTRY_EXTENSION and line.rest in libraries

    lines = [
        f"extension {line.name} {line.rest}".rstrip() + ";"
        for position, line in enumerate(index.extensions)
        if position >= len(document.extensions)
        if line not in index.extensions[:position] and not is_library(line)
    ]
    first, *others = filter(is_library, document.extensions)
    edits = [
        removal(text, line.start, line.end) for line in (others if lines else [first, *others])
    ]
    if lines:
        edits.append(Edit(first.start, first.end, newline.join(lines)))
    used = index.reachable([*document.statements, *document.fragments])
    fragments = [
        LINE_END.sub(newline, _text(library, fragment)) + 2 * newline
        for library in libraries.values()
        for fragment in library.document.fragments
        if fragment.body and library.renames.get(fragment.name.start, fragment.name.name) in used
    ]
    start = above_comments(document, [*document.fragments, document.graph][0].start)
    edits.append(Edit(start, start, "".join(fragments)))
    return model.changed({GRAPH: apply_edits(text, edits)})


def _text(library: Linked, fragment: syntax.Fragment) -> str:
    start = above_comments(library.document, fragment.start)
    edits = [
        Edit(m.start - start, m.end - start, respelt(m, library.renames[m.start]))
        for m, _ in mentions(fragment)
        if m.start in library.renames
    ]
    return apply_edits(library.document.source.text[start : fragment.end], edits)
