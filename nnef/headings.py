"""The extension lines that a rewritten graph needs."""

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, line_end, removal
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.operation import Measure
from nnefkit.nnef.text_model import (
    ASSERT_EXTENSION,
    REGISTRY_EXTENSION,
    SYMBOL_EXTENSION,
    TRACT_PREFIX,
)

TRACT_MARKER = f"{TRACT_PREFIX}core"
"""The registry that generated text always names, so that it is read in tract's dialect."""


def extension_edits(
    document: syntax.Document, old: Graph, new: Graph, mentioned: set[str]
) -> list[Edit]:
    """Add the lines that `new` lacks and drop those that it makes stale.

    `mentioned` holds the names in the text that stays as it was.
    """
    needed, stale = _lines(new, mentioned), _lines(old, set()).keys()
    if new.dialect == "tract":
        needed = {(REGISTRY_EXTENSION, TRACT_MARKER): None} | needed
    assertions = {a.span.start: a for a in old.assertions if a.span}
    edits, text, present = [], document.source.text, set()
    for extension in document.extensions:
        name, rest = extension.name, extension.rest
        line = (name, str(assertions[extension.start]) if extension.start in assertions else rest)
        leaving = new.dialect != old.dialect == "tract" and name.startswith(TRACT_PREFIX)
        ours = name == REGISTRY_EXTENSION and not rest.startswith(TRACT_PREFIX)
        if name == SYMBOL_EXTENSION and rest in mentioned:
            needed[line] = None
        if line not in needed and (line in stale or leaving or ours and new.dialect != old.dialect):
            edits.append(removal(text, extension.start, extension.end))
        present.add(line)
    newline = document.source.newline
    added = "".join(
        f"{newline}extension {n} {rest};" for n, rest in needed if (n, rest) not in present
    )
    assert document.version is not None
    place = line_end(text, document.version.end)
    return [Edit(place, place, added), *edits]


def _lines(graph: Graph, mentioned: set[str]) -> dict[tuple[str, str], None]:
    nodes, library = list(graph.all_nodes()), graph.library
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
