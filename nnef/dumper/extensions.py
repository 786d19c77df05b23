"""The extension lines that a rewritten graph needs."""

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, line_end, removal
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Measure, Nested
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
    staying, going, present = list[syntax.Extension](), list[syntax.Extension](), set()
    for extension in document.extensions:
        name, rest = extension.name, extension.rest
        line = (name, str(assertions[extension.start]) if extension.start in assertions else rest)
        leaving = new.dialect != old.dialect == "tract" and name.startswith(TRACT_PREFIX)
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
        above = staying[-1] if staying else document.version
        assert above is not None
        place = line_end(text, above.end)
        edits.append(Edit(place, place, "".join(newline + line for line in added)))
    elif going and not staying and text.startswith(newline, end := edits[-1].end):
        is_spaced = text.endswith(2 * newline, 0, edits[0].start)
        edits.append(Edit(end, end + len(newline) * is_spaced, ""))
    return edits


def own_nodes(graph: Graph) -> list[Node]:
    """The nodes that the model's own text holds, unlike those of its submodels."""
    nodes = list(graph.nodes)
    for node in graph.nodes:
        if isinstance(node.op, Nested) and node.op.body_is_fragment:
            nodes += own_nodes(node.op.body)
    return nodes


def _lines(graph: Graph, mentioned: set[str]) -> dict[tuple[str, str], None]:
    nodes, library = own_nodes(graph), graph.library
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
