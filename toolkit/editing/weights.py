"""Changes what is stored for a variable, and where."""

from nnefkit.editing.draft import Draft
from nnefkit.editing.python_values import as_weight
from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.dims import show
from nnefkit.nnef.facts import Array, DType
from nnefkit.nnef.files import label_path
from nnefkit.nnef.files.tensor_file import Weight, encode


def replace_weight(draft: Draft, name: str, array: Array) -> None:
    """The items take the type that the weight has; every variable of its label follows."""
    variable = draft.variables.find(name)
    blob = draft.model.files.blobs.get(variable.path)
    old = Weight.open(blob) if blob else None
    content = encoded(array, name, old, draft.model.library.dialect.dtype(variable.type_name))
    draft.files.append((variable.path, Blob(draft.model.files.display(variable.path), content)))
    if old and old.shape == array.shape:
        return
    shape = show(array.shape)
    for written in filter(None, (each.shape for each in draft.variables.by_path[variable.path])):
        spelling = "".join(draft.model.document.span(written).text.split())
        # A fragment's statement may declare several labels, and each may be replaced.
        is_edited = variable.is_in_fragment and any(e.start == written.start for e in draft.edits)
        if spelling != shape.replace(" ", "") and not is_edited:
            draft.replace([written], shape)


def encoded(
    array: Array, name: str, old: Weight | None, declared: DType, has_entry: bool = False
) -> bytes:
    """A tensor file of the `old` one's type. Integers are codes if `graph.quant` has an entry."""
    if old and old.is_quantized and array.dtype.kind == "f":
        raise Error(f"'{name}' is stored as {old.dtype} codes; give integers", "weights")
    if not old and has_entry and array.dtype.kind in "iu":
        return encode(array, quantized=True)
    items = as_weight(array, old.dtype if old else declared, name)
    return encode(items, quantized=bool(old and old.is_quantized))


def relabel(draft: Draft, index: int, label: str) -> None:
    """A variable takes its values along, unless the new label has a file already."""
    files, variable = draft.model.files, draft.variables.at.get(index)
    if variable and variable.path in files.blobs and files.tensor_path(label) is None:
        draft.files.append((label_path(label), files.blobs[variable.path]))
