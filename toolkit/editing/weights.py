"""Replaces the content of a variable."""

from nnefkit.editing.draft import Draft
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.interpreter.inputs import typed
from nnefkit.nnef.dims import show
from nnefkit.nnef.facts import Array, Fact, dtype_named
from nnefkit.nnef.files import label_path
from nnefkit.nnef.weights import Weight
from nnefkit.registry.standard.sources import Variable


def replace_weight(draft: Draft, name: str, array: Array) -> None:
    """The items take the type that the weight has; every variable of its label follows."""
    body, files = draft.body, draft.model.files
    calls = {index: body.call_at(index) for index in range(len(body.statements))}
    variables = {i: _arguments(c) for i, c in calls.items() if c and c.callee.name == Variable.name}
    labels = {
        index: string.value
        for index, arguments in variables.items()
        if isinstance(string := arguments.get("label"), syntax.String)
    }
    named = {tensor: index for tensor, (index, _) in body.latest.items() if index in labels}
    known = {label: index for index, label in labels.items()} | named
    if name not in known:
        message = f"no variable has the name or the label '{name}'"
        raise misspelt(message, "undefined-name", name, known)
    label, call = labels[known[name]], calls[known[name]]
    assert call is not None
    path = files.tensor_path(label) or label_path(label)
    dtype = dtype_named(call.generic or "scalar", draft.model.library.dialect)
    old = Weight.open(files.blobs[path]) if path in files.blobs else None
    if old and old.is_quantized and array.dtype.kind == "f":
        raise Error(f"'{name}' is stored as {old.dtype} codes; give integers", "weights")
    try:
        array = typed(name, Fact(old.dtype if old else dtype, array.shape), array)
    except Error as error:
        raise Error(error.message.replace("input", "weight", 1), "weights") from None
    draft.store(path, array, quantized=bool(old and old.is_quantized))
    is_reshaped = old is None or old.shape != array.shape
    for index, other in labels.items():
        shape = variables[index].get("shape")
        if shape and is_reshaped and (files.tensor_path(other) or label_path(other)) == path:
            draft.replace([shape], show(array.shape))


def _arguments(call: syntax.Call) -> dict[str, syntax.Syntax]:
    positional = [argument.value for argument in call.arguments if not argument.name]
    named = {argument.name.name: argument.value for argument in call.arguments if argument.name}
    return dict(zip(Variable.signature.by_name, positional, strict=False)) | named
