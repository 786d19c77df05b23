"""Errors that take several statements to make: labels that are shared, and updates."""

from collections.abc import Iterator

from nnefkit.grammar.errors import Error, Note
from nnefkit.nnef.facts import shapes_differ
from nnefkit.nnef.files import label_path
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor


def variable_errors(graph: Graph) -> Iterator[Error]:
    by_file: dict[object, list[Node]] = {}
    variables, updated = dict[Tensor, list[Node]](), set[Tensor]()
    for node in graph.own_nodes():
        if (key := storage_of(node.op, graph.library)) is not None:
            namesakes = variables[node.output] = by_file.setdefault(key, [])
            namesakes.append(node)
            first, this = namesakes[0].output.fact, node.output.fact
            # A tensor file checks the shapes itself, and tract's block formats take several.
            if not graph.library.stored(node.op) and shapes_differ(first.shape, this.shape):
                message = f"variables with one label must have one shape, but this is {this}"
                note = Note(f"the first is {first}", namesakes[0].origin.span)
                yield node.origin.locate(Error(message, "shape", notes=[note]))
    for node in graph.own_nodes():
        if node.op.assigns:
            target = node.inputs[0]
            if reason := _reason_against_update(target, variables.get(target), updated):
                yield node.origin.locate(Error(f"update {reason}", "argument"))
            updated.add(target)


def storage_of(op: Operation, library: Library) -> object:
    """What is equal for variables that share their values; None for another operation."""
    label = library.label_of(op)
    if label is None:
        return None
    weight = library.stored(op).get(label)
    return weight.blob if weight else label_path(label)


def _reason_against_update(
    target: Tensor, namesakes: list[Node] | None, updated: set[Tensor]
) -> str | None:
    if namesakes is None:
        return f"needs a variable as its first operand, and '{target.name}' is none"
    if target in updated:
        return f"needs a variable that nothing else updates, but '{target.name}' is updated twice"
    if target.fact.quantization:
        return f"cannot change '{target.name}', which holds quantized codes"
    if len(namesakes) > 1:
        return (
            f"cannot reach the other variables with the label of '{target.name}'; declare it once"
        )
    return None
