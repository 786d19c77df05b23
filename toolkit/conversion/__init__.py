"""Conversion between the dialects: the same numbers in the target's own tools, or an error.

Rules fit the flat graph to the target. A statement whose nodes they leave alone keeps its text,
unless the target's parser would refuse or misread it.
"""

from collections.abc import Mapping

from attrs import evolve

from nnefkit.conversion.portability import file_changes, fitting_submodels
from nnefkit.conversion.storage import inlined_files
from nnefkit.conversion.targets import READERS, converted
from nnefkit.conversion.tract.broadcasts import anchored
from nnefkit.grammar.edits import apply_edits
from nnefkit.grammar.errors import Error
from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dumper.standalone import standalone
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.files import GRAPH
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel


def convert_graph(graph: Graph, dialect: Dialect) -> Graph:
    """A graph in the dialect that its own tool computes alike. Raises where there is none.

    Submodels are inlined, since only their files tell whether the tool would read them alike.
    """
    return converted(graph, dialect)[0]


def to_dialect(text: TextModel, graph: Graph, dialect: Dialect) -> TextModel:
    """The model as the dialect's own tool reads it, given its text and the graph that this says."""
    if text.index.links.libraries:
        text = standalone(text)
        graph = elaborate(text).valid_graph()
    new, _ = converted(graph, dialect, submodels=fitting_submodels(text, graph, dialect))
    written = write_for_target(text, graph, new)
    elaborate(written).valid_graph()  # a text that does not load must never be saved
    return written


def flattened(text: TextModel, graph: Graph) -> TextModel:
    """The model with every statement printed anew, such that tract still loads it if it did."""
    return write(text, graph, anchored(graph), lambda statement: False)


def write_for_target(
    text: TextModel, old: Graph, new: Graph, fragments: Mapping[str, str | None] | None = None
) -> TextModel:
    """`writing.write`, keeping only text that the target of the new graph's dialect reads alike."""
    dialect = new.dialect
    reader = READERS[dialect](text, old)
    fragments = {**dict.fromkeys(reader.fragment_incompatibilities), **(fragments or {})}
    written = write(
        text, old, new, lambda s: not reader.incompatibility(s), fragments, comments=True
    )
    if gone := inlined_files(written, old, new):
        written = evolve(written, files=written.files.changed(dict.fromkeys(gone)))
    changes = {}
    if edits := [fix.edit for fix in READERS[dialect](written, new).fixes()]:
        changes[GRAPH] = apply_edits(written.document.source.text, edits)
    for path, reason, content in file_changes(written, new, dialect):
        if content is None:
            raise Error(reason, "conversion", path=written.files.display(path))
        changes[path] = content
    if not changes:
        return written
    return written.changed(changes)
