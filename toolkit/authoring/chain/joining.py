"""Puts the text of one model into that of another with which it has no name in common."""

import re

from nnefkit.authoring.chain.connections import Connection
from nnefkit.editing.draft import Draft
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import (
    INDENT,
    Edit,
    above_comments,
    apply_edits,
    line_end,
    removal,
    set_interface,
)
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name
from nnefkit.grammar.source import BYTE_ORDER_MARK, LINE_END
from nnefkit.nnef.dialect import REGISTRY_EXTENSION, TRACT_CORE
from nnefkit.nnef.files import GRAPH, QUANT
from nnefkit.nnef.index import assigned_names
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.tract_core.types import datum_type_name


def joined(first: TextModel, second: TextModel, links: list[Connection]) -> TextModel:
    draft, theirs = Draft(first), Draft(second)
    ours, graph = draft.body.graph, theirs.body.graph
    for line in second.document.extensions:
        draft.add_extension(line.name, line.rest)
    if first.library.dialect.has_tract_extensions:
        draft.add_extension(REGISTRY_EXTENSION, TRACT_CORE)
    fed, feeding = {link.input.name for link in links}, {link.output.name for link in links}
    inputs = [n.name for n in ours.inputs] + [n.name for n in graph.inputs if n.name not in fed]
    outputs = [n.name for n in ours.outputs if n.name not in feeding]
    draft.edits += set_interface(
        draft.source, ours, inputs, outputs + [n.name for n in graph.outputs]
    )
    if graph.name != ours.name:
        draft.replace([ours.name], spell_name(f"{ours.name.name}_{graph.name.name}"))
    for link in links:
        _connect(theirs, link)
    newline, top = draft.source.newline, above_comments(first.document, ours.start)
    definitions, body = (LINE_END.sub(newline, part) for part in _parts(theirs))
    draft.edits.append(Edit(top, top, definitions and definitions + 2 * newline))
    end = len(draft.source.text[: ours.body.end - 1].rstrip())
    draft.edits.append(Edit(end, ours.body.end - 1, 2 * newline + body + newline))
    files = {path: blob for path, blob in second.files.blobs.items() if path not in (GRAPH, QUANT)}
    text = apply_edits(draft.source.text, draft.edits)
    return first.changed({**files, GRAPH: text, QUANT: _entries(first, second)})


def _connect(draft: Draft, link: Connection) -> None:
    """Readers take the output's name, unless the input's own name still has a job."""
    body, name, source = draft.body, link.input.name, spell_name(link.output.name)
    first, *later = body.assignments[name]
    statement, entries = body.statements[first], draft.model.quantization
    named = [*body.graph.outputs, *(entry.name for entry in (entries.entries if entries else ()))]
    if link.input.fact.dtype != link.output.fact.dtype:
        cast = f"tract_core_cast({source}, to = '{datum_type_name(link.input.fact)}')"
        draft.replace([statement.value], cast)
    elif later or link.output.name in body.loop_variables or any(n.name == name for n in named):
        draft.replace([statement.value], f"copy({source})")
    else:
        draft.replace(body.uses[first, name], source)
        text, end = draft.source.text, statement.end
        comment = text.find("#", end, line_end(text, end))
        draft.edits.append(
            removal(text, statement.start, end)
            if comment < 0
            else Edit(statement.start, comment, "")
        )


def _parts(draft: Draft) -> tuple[str, str]:
    """The text above the graph without its heading lines, and the body with its comments."""
    document, graph = draft.model.document, draft.body.graph
    text, top = document.source.text, above_comments(document, graph.start)
    lines: list[syntax.Syntax] = [*filter(None, [document.version]), *document.extensions]
    above = apply_edits(text[:top], [removal(text, line.start, line.end) for line in lines])
    above = LINE_END.sub("\n", above.removeprefix(BYTE_ORDER_MARK)).strip()
    offset = graph.body.start + 1
    edits = [Edit(edit.start - offset, edit.end - offset, edit.text) for edit in draft.edits]
    inside = apply_edits(text[offset : graph.body.end - 1], edits)
    before = [INDENT + c.text for c in document.comments if top <= c.start < offset]
    after = [INDENT + c.text for c in document.comments if c.start >= graph.end]
    statements = INDENT + inside.strip()
    return re.sub(r"\n{3,}", "\n\n", above), "\n".join([*before, statements, *after])


def _entries(first: TextModel, second: TextModel) -> str | None:
    """An entry goes by name, also in the bodies of loops, where names have not been kept apart."""
    texts = []
    for model, other in ((first, second), (second, first)):
        if document := model.quantization:
            scopes = other.index.quantized_resolutions
            reached = {name.name for scope in scopes for name in assigned_names(scope)}
            theirs = other.quantization.entries if other.quantization else []
            for entry in document.entries:
                if entry.name.name in reached and entry not in theirs:
                    message = (
                        f"graph.quant would apply the entry '{entry.name.name}' to both models"
                    )
                    raise Error(f"{message}; rename that tensor in one of them", "duplicate")
            texts.append(document.source.text.removeprefix(BYTE_ORDER_MARK).rstrip() + "\n")
    return "".join(texts) or None
