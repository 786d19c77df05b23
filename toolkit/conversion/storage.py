"""Labels and tensor files, in the forms that a target finds and reads."""

import re
from typing import Any

from attrs import evolve

from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.dialect import KHRONOS, TRACT, Dialect
from nnefkit.nnef.facts import BOOL, FLOAT32, INT32, Array, DType
from nnefkit.nnef.files import GRAPH, QUANT, inner_path, label_path, loose_name, tensor_file
from nnefkit.nnef.files.archives import MODEL_SUFFIXES
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.tract_core.submodel import Submodel

_UNFINDABLE = {TRACT: re.compile(r"(\A|/)\."), KHRONOS: re.compile(r"""['"]""")}
_MINOR_VERSION_OFFSET = 3


def _is_found(label: str, weight: Weight, target: Dialect) -> bool:
    path, actual = label_path(label), weight.blob.name
    if path != f"{label.removeprefix('/')}.dat" or _UNFINDABLE[target].search(label):
        return False
    return actual.endswith(path) or not loose_name(actual).endswith(loose_name(path))


@rule("label", Variable, Quantized, purpose="the target would not find the file of this label")
def label(g: Converter, op: Any, *_: Any) -> Tensor | None:
    plain = unwrapped(op)
    if not isinstance(plain, Variable) or not plain.weight:
        return None
    if _is_found(plain.label, plain.weight, g.target):
        return None
    renamed = plain.changed(label=g.fresh_label(plain.label))
    moved = Blob(label_path(renamed.label), bytes(plain.weight.blob.read()))
    renamed = renamed.changed(weight=evolve(plain.weight, blob=moved))
    return g.apply(renamed if plain is op else op.changed(op=renamed))


def tract_reads(weight: Weight) -> bool:
    """Whether tract takes a tensor file's items for what they are."""
    if weight.block_format or weight.dtype == BOOL:
        return True
    is_signed_by_flag = weight.item_type == tensor_file.UNSIGNED and weight.dtype.kind == "i"
    return weight.bits == 8 * weight.dtype.itemsize and not is_signed_by_flag


def _khronos_reads(weight: Weight) -> bool:
    forms = {
        (tensor_file.FLOAT, 32),
        (tensor_file.FLOAT, 64),
        (tensor_file.SIGNED, 32),
        (tensor_file.LOGICAL, 1),
    }
    is_first_version = weight.blob.head(tensor_file.HEADER_SIZE)[_MINOR_VERSION_OFFSET] == 0
    return (weight.item_type, weight.bits) in forms and is_first_version and not weight.block_format


def _stored_again(g: Converter, op: Variable, items: Array) -> Tensor:
    """The variable under the same label, with a file of these items."""
    fresh = Variable.holding(op.label, Weight.of(items, label_path(op.label)), g.dialect)
    return g.apply(fresh.changed(may_change=op.may_change))


@rule("tensor-file", Variable, purpose="tract would take another type from the tensor file")
def file_for_tract(g: Converter, op: Variable) -> Tensor | None:
    if not op.weight or tract_reads(op.weight) and op.weight.dtype == g.node.output.fact.dtype:
        return None
    return _stored_again(g, op, op.run())


@rule("codes-file", Quantized, purpose="tract needs a file of codes for a quantized variable")
def codes_for_tract(g: Converter, op: Quantized, *_: Any) -> Tensor | None:
    plain = op.op
    if not isinstance(plain, Variable) or not plain.weight:
        return None
    if tract_reads(plain.weight) and plain.weight.dtype == g.node.output.fact.dtype:
        return None
    codes = g.content(g.node.output)
    assert codes is not None
    return g.apply(op.changed(op=plain.changed(weight=Weight.of(codes, label_path(plain.label)))))


def khronos_type(g: Converter, items: Array) -> DType:
    """The type in which the specification's dialect holds these items."""
    if items.dtype.kind in "iu":
        if items.size and not (int(items.min()) >= -(2**31) and int(items.max()) < 2**31):
            raise g.refusal("it holds an integer that does not fit in 32 bits")
        return INT32
    if items.dtype not in (FLOAT32, BOOL):
        kind = "strings" if items.dtype.kind == "U" else f"{items.dtype} items"
        raise g.refusal(f"it holds {kind}, and there are only float32 scalars")
    return items.dtype


@rule("tensor-file", Variable, purpose="Khronos's tools misread the item type of this tensor file")
def file_for_khronos(g: Converter, op: Variable) -> Tensor | None:
    fact = g.node.output.fact
    if not op.weight:
        return None
    if _khronos_reads(op.weight) and fact.dtype.itemsize <= 4 and fact.type_name == op.generic:
        return None
    items = op.run()
    return _stored_again(g, op, items.astype(khronos_type(g, items)))


def submodel_labels(graph: Graph) -> set[str]:
    return {node.op.label for node in graph.own_nodes() if isinstance(node.op, Submodel)}


def inlined_files(model: TextModel, old: Graph, new: Graph) -> list[str]:
    """The files of the submodels that a conversion has inlined. tract would still load them."""
    before, after = (
        {inner_path(label, "submodel") for label in submodel_labels(graph)} for graph in (old, new)
    )
    going, staying = (
        tuple(f"{folder}{end}" for folder in folders for end in ("/", *MODEL_SUFFIXES))
        for folders in (before - after, after)
    )
    used = used_files(model, new) if going else set()
    return [
        path
        for path in model.files.blobs
        if path.startswith(going) and not path.startswith(staying) and path not in used
        if path.endswith((GRAPH, QUANT, ".dat", *MODEL_SUFFIXES))
    ]


def used_files(model: TextModel, graph: Graph) -> set[str]:
    """The tensor files that the model's own text reads."""
    labels = [label for node in graph.own_nodes() for label in graph.library.stored(node.op)]
    return set(filter(None, map(model.files.tensor_path, labels)))
