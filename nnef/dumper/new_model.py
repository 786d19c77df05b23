"""Writes the files of a model for a graph that has no text."""

from collections.abc import Iterable, Mapping
from functools import partial

from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.formatter import format_graph
from nnefkit.grammar.source import Source
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dumper.calls import format_model
from nnefkit.nnef.dumper.entries import dump_entries, with_unambiguous_entries
from nnefkit.nnef.dumper.extensions import needed_extensions
from nnefkit.nnef.dumper.statements import BodyFragments, Dumper
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files import GRAPH, QUANT, inner_path, label_path
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.operation import Literal, Nested
from nnefkit.nnef.rewriting.copier import Copier
from nnefkit.nnef.values import literal_fact


def files_for(
    graph: Graph,
    comments: Mapping[str, str] | None = None,
    fragments: Iterable[str] = (),
    omits_defaults: bool = False,
) -> dict[str, Blob | str]:
    """The files by path.

    `comments` holds text to go above the statements of some tensors, and `fragments` the
    definitions of those operations that no registry has.
    """
    graph, files = with_unambiguous_entries(_writable(graph)), dict[str, Blob | str]()
    bodies, lines = BodyFragments(graph, omits_defaults=omits_defaults), list[str]()
    dumper = Dumper(graph, bodies.name, omits_defaults)
    for node in graph.nodes:
        if comments and node.outputs and (comment := comments.get(node.output.name)):
            lines += ["", *(f"# {printable(line)}" for line in comment.splitlines())]
        lines += dumper.statements([node])
    for node in graph.own_nodes():
        for label, weight in graph.library.stored(node.op).items():
            if files.setdefault(label_path(label), weight.blob) is not weight.blob:
                _require_same_content(label, files[label_path(label)], weight.blob)
        if isinstance(node.op, Nested) and node.op.folder is not None:
            folder = inner_path(node.op.folder, "submodel")
            files |= {f"{folder}/{path}": file for path, file in files_for(node.op.body).items()}
    if entries := dump_entries(graph):
        files[QUANT] = "".join(f"{line}\n" for line in entries.values())
    extensions = [" ".join(line) for line in needed_extensions(graph)]
    inputs, outputs = (map(dumper.name, tensors) for tensors in (graph.inputs, graph.outputs))
    fragments = [*fragments, *bodies.texts.values()]
    text = format_model(extensions, fragments, graph.name or "network", inputs, outputs, lines)
    return files | {GRAPH: format_graph(Source(GRAPH, text))}


def _writable(graph: Graph) -> Graph:
    """The graph with a statement for each input, a name for each output, and exact literals."""
    copier = Copier(graph)
    for tensor in graph.inputs:
        if tensor not in graph.producers:
            copier.copies[tensor] = declared = copier.apply(graph.library.input(tensor.fact))
            declared.name, declared.given = tensor.name, True
    for node in graph.nodes:
        value = node.op.fact.value if isinstance(node.op, Literal) else None
        if value is not None and not _reads_back(value, graph.dialect):
            copier.visit(node, partial(copier.variable, value))
        else:
            copier.copy(node)
    for tensor in graph.outputs:
        copier.copies[tensor].name = copier.copies[tensor].name or "output"
    return copier.result()


def _reads_back(value: Array, dialect: Dialect) -> bool:
    """Whether an array keeps its type and shape when it is written as a literal."""
    if value.dtype.kind in "OU":
        return True
    fact = None if value.ndim and (value != value).any() else literal_fact(value.tolist(), dialect)
    return fact is not None and (fact.dtype, fact.shape) == (value.dtype, value.shape)


def _require_same_content(label: str, first: Blob | str, second: Blob) -> None:
    if not isinstance(first, Blob) or not first.holds_the_same(second):
        raise Error(f"two variables have the label '{label}', but different values", "path")
