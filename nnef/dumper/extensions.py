"""The extension lines that a rewritten graph needs."""

from collections.abc import Iterable

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, add_extensions, removal
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import (
    ASSERT_EXTENSION,
    REGISTRY_EXTENSION,
    SYMBOL_EXTENSION,
    TRACT,
    TRACT_CORE,
    TRACT_PREFIX,
)
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.operation import Measure


def extension_edits(
    document: syntax.Document, old: Graph, new: Graph, mentioned: set[str]
) -> list[Edit]:
    """Add the lines that `new` lacks and drop those that it makes stale.

    `mentioned` holds the names in the text that stays as it was.
    """
    needed, stale = needed_extensions(new, mentioned), _lines(old, ()).keys()
    assertions = {a.span.start: a for a in old.assertions if a.span}
    staying, going, present = list[syntax.Extension](), list[syntax.Extension](), set()
    for extension in document.extensions:
        name, rest = extension.name, extension.rest
        line = (name, str(assertions[extension.start]) if extension.start in assertions else rest)
        leaving = new.dialect is not old.dialect is TRACT and name.startswith(TRACT_PREFIX)
        ours = name == REGISTRY_EXTENSION and not rest.startswith(TRACT_PREFIX)
        if name == SYMBOL_EXTENSION and rest in mentioned:
            needed[line] = None
        goes = line in stale or leaving or ours and new.dialect != old.dialect
        (going if goes and line not in needed else staying).append(extension)
        present.add(line)
    added = [f"extension {name} {rest};" for name, rest in needed if (name, rest) not in present]
    return _edits(document, staying, going, added)


def _edits(
    document: syntax.Document,
    staying: list[syntax.Extension],
    going: list[syntax.Extension],
    added: list[str],
) -> list[Edit]:
    """New lines follow those that stay, or take the place of those that go."""
    text, newline = document.source.text, document.source.newline
    edits = [removal(text, line.start, line.end) for line in going]
    if added and going and not staying:
        edits[0] = Edit(going[0].start, going[0].end, newline.join(added))
    elif added:
        edits.append(add_extensions(document, added, staying[-1] if staying else document.version))
    elif going and not staying and text.startswith(newline, end := edits[-1].end):
        is_spaced = text.endswith(2 * newline, 0, edits[0].start)
        edits.append(Edit(end, end + len(newline) * is_spaced, ""))
    return edits


def needed_extensions(graph: Graph, mentioned: Iterable[str] = ()) -> dict[tuple[str, str], None]:
    """The first word and the rest of each line that a graph's text needs, in order."""
    marker = {(REGISTRY_EXTENSION, TRACT_CORE): None} if graph.dialect.has_tract_extensions else {}
    return marker | _lines(graph, mentioned)


def _lines(graph: Graph, mentioned: Iterable[str]) -> dict[tuple[str, str], None]:
    nodes, library = graph.own_nodes(), graph.library
    operations = {node.op.name for node in nodes} | {
        n for n in mentioned if n.startswith(TRACT_PREFIX)
    }
    registries = {library.registry_of(name) for name in operations}
    symbols = dims.symbols_in(d for node in nodes for t in node.outputs for d in t.fact.shape)
    symbols = symbols.union(
        *(n.op.symbols() for n in nodes), *(a.symbols for a in graph.assertions)
    )
    symbols -= {node.op.symbol for node in nodes if isinstance(node.op, Measure)}
    return dict.fromkeys(
        [(REGISTRY_EXTENSION, name) for name in sorted(filter(None, registries))]
        + [(SYMBOL_EXTENSION, name) for name in sorted(symbols)]
        + [(ASSERT_EXTENSION, str(assertion)) for assertion in graph.assertions]
    )
