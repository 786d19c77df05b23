"""Changes what is stored for a variable, and where."""

from nnefkit.editing.draft import Draft
from nnefkit.editing.python_values import as_weight
from nnefkit.grammar.errors import Error
from nnefkit.nnef.dims import show
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files import label_path
from nnefkit.nnef.files.tensor_file import Weight


def replace_weight(draft: Draft, name: str, array: Array) -> None:
    """The items take the type that the weight has; every variable of its label follows."""
    variable = draft.variables.find(name)
    blob = draft.model.files.blobs.get(variable.path)
    old = Weight.open(blob) if blob else None
    if old and old.is_quantized and array.dtype.kind == "f":
        raise Error(f"'{name}' is stored as {old.dtype} codes; give integers", "weights")
    dtype = old.dtype if old else draft.model.library.dialect.dtype(variable.type_name)
    array = as_weight(array, dtype, name)
    draft.store(variable.path, array, quantized=bool(old and old.is_quantized))
    if old and old.shape == array.shape:
        return
    shape = show(array.shape)
    for written in filter(None, (each.shape for each in draft.variables.by_path[variable.path])):
        if "".join(draft.model.document.span(written).text.split()) != shape.replace(" ", ""):
            draft.replace([written], shape)


def relabel(draft: Draft, index: int, label: str) -> None:
    """A variable takes its values along, unless the new label has a file already."""
    files, variable = draft.model.files, draft.variables.at.get(index)
    if variable and variable.path in files.blobs and files.tensor_path(label) is None:
        draft.files.append((label_path(label), files.blobs[variable.path]))
