"""Warnings for what is valid, but seldom meant."""

from collections.abc import Iterator

from attrs import evolve

from nnefkit.grammar.errors import Diagnostic, Error, Note
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer.model import Elaboration
from nnefkit.nnef.deserializer.variables import storage_of
from nnefkit.nnef.dims import Shape, show
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.pinned import pins
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.binary import Binary, Select


def warnings(model: TextModel, elaboration: Elaboration) -> list[Diagnostic]:
    """A statement in a fragment is reported for the first call that deserves it."""
    graph, found = elaboration.graph, dict[object, Diagnostic]()
    for warning in (*_broadcasts(graph), *_labels(model, graph), *_pinned(graph)):
        found.setdefault((warning.code, warning.span), warning)
    return list(found.values())


def _broadcasts(graph: Graph) -> Iterator[Diagnostic]:
    """An operand of lower rank that makes the result larger, though it would fit other axes."""
    for node in graph.own_nodes():
        if not isinstance(unwrapped(node.op), Binary | Select):
            continue
        shapes = [tensor.fact.shape for tensor in node.inputs]
        short, long, result = min(shapes, key=len), max(shapes, key=len), node.output.fact.shape
        if len(short) == len(long) or _fits(short, long):
            continue
        offsets = [k for k in range(len(long) - len(short), 0, -1) if _fits(short, long[k:])]
        if offsets and result != long:
            axes = show(range(offsets[0]))
            message = (
                f"{show(short)} broadcasts from the left, unlike in numpy, so {show(long)} becomes "
                f"{show(result)}; to keep that shape, write unsqueeze(..., axes = {axes})"
            )
            yield _warning(node, "broadcast", message)


def _fits(short: Shape, long: Shape) -> bool:
    return all(extent in (1, other) for extent, other in zip(short, long, strict=False))


def _labels(model: TextModel, graph: Graph) -> Iterator[Diagnostic]:
    """A fragment that is called twice with one label shares its weight on purpose."""
    names = {
        statement.value.start: model.document.span(statement.target).text
        for found in model.index.resolutions
        for statement in (found.owner.body.assignments if found.owner.body else ())
    }
    first: dict[object, tuple[Node, str]] = {}
    for node in graph.own_nodes():
        span, key = node.origin.span, storage_of(node.op, graph.library)
        is_own = span is not None and span.source is model.document.source
        if key is not None and span and is_own and (name := names.get(span.start)):
            other, its_name = first.setdefault(key, (node, name))
            if its_name != name:
                label = graph.library.label_of(node.op)
                message = f"'{name}' has the label '{label}' too, so it is the same as '{its_name}'"
                note = Note(f"'{its_name}' is declared here", other.origin.span)
                yield _warning(node, "shared-label", message, note)


def _pinned(graph: Graph) -> Iterator[Diagnostic]:
    """Each symbol once, where it is first pinned."""
    reported: set[str] = set()
    for pin in pins(graph):
        if not pin.symbols <= reported:
            reported |= pin.symbols
            shapes = " and ".join(dims.show(tensor.fact.shape) for tensor in pin.node.inputs[:3])
            yield _warning(pin.node, "pinned-symbol", f"{pin}, since it gets {shapes}")


def _warning(node: Node, code: str, message: str, *notes: Note) -> Diagnostic:
    error = node.origin.locate(Error(message, code, notes=notes))
    return evolve(error.diagnostic, severity="warning")
