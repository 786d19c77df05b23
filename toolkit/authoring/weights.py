"""Fills a model's variables by label, and reads them back."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import frozen

from nnefkit.arrays.checkpoints import read_checkpoint
from nnefkit.editing.python_values import as_array
from nnefkit.editing.weights import encoded
from nnefkit.grammar.errors import Error, Note
from nnefkit.grammar.suggestions import nearest
from nnefkit.nnef import dims
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.deserializer.model import Elaboration, elaborate
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files import GRAPH, inner_path, label_path
from nnefkit.nnef.files.folders import StrPath
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.sources import Variable

# PyTorch counts a batch norm's training steps in its state_dict. No inference needs that.
_BOOKKEEPING = "num_batches_tracked"
MOST_SPELLINGS_SOUGHT = 200


@frozen
class Declared:
    """A variable, with the graph that holds it. In a submodel, `folder` ends in a slash."""

    op: Variable
    node: Node
    graph: Graph
    folder: str

    @property
    def label(self) -> str:
        return self.folder + self.op.label


def variables_in(graph: Graph, folder: str = "") -> Iterator[Declared]:
    for node in graph.nodes:
        op = unwrapped(node.op)
        if isinstance(op, Variable):
            yield Declared(op, node, graph, folder)
        elif isinstance(op, Nested):
            inner = "" if op.folder is None else f"{inner_path(op.folder, 'submodel')}/"
            yield from variables_in(op.body, folder + inner)


class Weights(Mapping[str, Array]):
    """The stored tensors of a graph by label. Each is read when it is asked for."""

    def __init__(self, graph: Graph) -> None:
        self._stored = {v.label: v.op for v in variables_in(graph) if v.op.weight}

    def __getitem__(self, label: str) -> Array:
        op = self._stored[label]
        assert op.weight is not None
        return op.weight.read().reshape(op.shape)

    def __contains__(self, label: object) -> bool:
        return label in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return f"<{len(self)} weights>"


def declared_variables(model: TextModel, elaboration: Elaboration) -> dict[str, Declared]:
    """By label. The tensor files that are there may be what is wrong with the model."""
    if any(diagnostic.severity == "error" for diagnostic in elaboration.diagnostics):
        elaboration = elaborate(model, "ignored")
    return {variable.label: variable for variable in variables_in(elaboration.valid_graph())}


def with_weights(
    model: TextModel, elaboration: Elaboration, source: Mapping[str, Any] | StrPath, strict: bool
) -> TextModel:
    """A variable that has values already need not be given any."""
    path = source if isinstance(source, str | os.PathLike) else None
    arrays = source if path is None else read_checkpoint(path)
    if not isinstance(arrays, Mapping):
        raise Error("weights come as a dictionary of arrays by label, or as a file's path", "usage")
    variables = declared_variables(model, elaboration)
    keys = {key.lstrip("/"): key for key in arrays if isinstance(key, str)}
    given = {label: keys[label.lstrip("/")] for label in variables if label.lstrip("/") in keys}
    used, problems, changes = set(given.values()), list[Note](), dict[str, Blob]()
    unused = [str(k) for k in arrays if k not in used and not str(k).endswith(_BOOKKEEPING)]
    for label, key in given.items():
        try:
            blob = filled(model, variables[label], as_array(_widened(arrays[key]), key))
            changes[file_of(model, variables[label])] = blob
        except Error as error:
            problems.append(Note(error.message, variables[label].node.origin.span))
    left = [label for label in variables if label not in given]
    filled_files = {file_of(model, variables[label]) for label in given}
    missing = [
        label
        for label in left
        if not stored(model, variables[label])
        if file_of(model, variables[label]) not in filled_files
    ]
    counts = {"missing": len(missing), "unused": len(unused) if strict else 0}
    counts["unfit"] = len(problems)
    problems += _listed("missing", missing, unused, "the weights have")
    problems += _listed("unused", unused if strict else [], left, "the model has")
    if problems:
        summary = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        message = f"the weights do not match the model's variables: {summary}"
        raise Error(message, "weights", path=path, notes=problems)
    return TextModel(model.document, model.files.changed(changes), model.library)


def file_of(model: TextModel, variable: Declared) -> str:
    return model.files.tensor_path(variable.label) or label_path(variable.label)


def stored(model: TextModel, variable: Declared) -> Weight | None:
    """What the variable holds now. A file that is damaged or of another shape does not count."""
    blob = model.files.blobs.get(file_of(model, variable))
    try:
        weight = variable.op.weight or (Weight.open(blob) if blob else None)
    except Error:
        return None
    fits = weight and dims.volume(weight.shape) == dims.volume(variable.op.shape)
    return weight if fits else None


def filled(model: TextModel, variable: Declared, array: Array) -> Blob:
    """The variable's tensor file. Only axes of extent 1 are added or dropped."""
    label, shape = variable.label, variable.op.shape
    if variable.folder and variable.folder + GRAPH not in model.files.blobs:
        raise Error(f"'{label}' lies in the archive of a submodel; unpack that first", "weights")
    given, wanted = ([n for n in each if n != 1] for each in (array.shape, shape))
    if given != wanted:
        message = f"'{label}' is declared as {dims.show(shape)}, but is {dims.show(array.shape)}"
        raise Error(message + ("; is it transposed?" if given[::-1] == wanted else ""), "weights")
    has_entry = any(model.library.quantizations(variable.node.op))
    dtype = model.library.dialect.dtype(variable.op.generic)
    content = encoded(array.reshape(shape), label, stored(model, variable), dtype, has_entry)
    return Blob(model.files.display(file_of(model, variable)), content)


def _widened(value: Any) -> Any:
    """numpy has no bfloat16, and takes no tensor of PyTorch's that records gradients."""
    is_bfloat16 = "bfloat16" in str(getattr(value, "dtype", ""))
    if hasattr(value, "detach"):
        return (value.float() if is_bfloat16 else value).detach().cpu()
    return value.astype("float32") if is_bfloat16 else value


def _listed(kind: str, names: list[str], others: list[str], whose: str) -> Iterator[Note]:
    for count, name in enumerate(names):
        near = _nearest_label(name, others) if count < MOST_SPELLINGS_SOUGHT else None
        yield Note(f"{kind}: '{name}'" + (f"; {whose} '{near}'" if near else ""))


def _nearest_label(name: str, others: list[str]) -> str | None:
    """Checkpoints often differ from labels by a prefix, such as `module.`, or by the separator."""
    dotted = "." + name.replace("/", ".")
    for other in others:
        theirs = "." + other.replace("/", ".")
        if theirs.endswith(dotted) or dotted.endswith(theirs):
            return other
    return nearest(name, others)
