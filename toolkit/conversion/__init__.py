"""Conversion between the dialects: the same numbers in the target's own tools, or an error.

Rules fit the flat graph to the peer. A statement whose nodes they leave alone keeps its text,
unless the peer's parser would refuse or misread it.
"""

from nnefkit.conversion.peers import READERS, converted
from nnefkit.conversion.storage import file_mends
from nnefkit.grammar.edits import apply_edits
from nnefkit.grammar.errors import Error
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.files import GRAPH
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.writing import write


def convert_graph(graph: Graph, dialect: Dialect) -> Graph:
    """A graph in the dialect that its peer computes alike. Raises where there is none."""
    return converted(graph, dialect)[0]


def to_dialect(text: TextModel, graph: Graph, dialect: Dialect) -> TextModel:
    """The model as the dialect's peer reads it, given its text and the graph that this says."""
    new, reader = convert_graph(graph, dialect), READERS[dialect](text, graph)
    refused = dict[str, str | None].fromkeys(reader.fragment_objections)
    written = write(
        text, graph, new, lambda statement: not reader.objection(statement), refused, comments=True
    )
    changes: dict[str, str] = {}
    if edits := [mend.edit for mend in READERS[dialect](written, new).mends()]:
        changes[GRAPH] = apply_edits(written.document.source.text, edits)
    for path, reason, content in file_mends(written, new, dialect):
        if content is None:
            raise Error(reason, "conversion", path=written.files.display(path))
        changes[path] = content
    if not changes:
        return written
    return TextModel.parse(written.files.changed(changes), written.library, dialect)
