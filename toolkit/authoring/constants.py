"""Turns inputs into constants."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnefkit.authoring.shapes import by_input, input_fact, with_shapes
from nnefkit.editing.draft import Draft
from nnefkit.editing.python_values import as_array
from nnefkit.grammar.edits import set_interface
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_string
from nnefkit.interpreter.inputs import typed
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer.model import Elaboration, elaborate
from nnefkit.nnef.dumper.calls import format_value
from nnefkit.nnef.facts import FLOAT32, Array, Fact, require_room, shapes_differ
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.standard.sources import LARGEST_READ_EARLY
from nnefkit.registry.tract_core.types import datum_type_name


def with_constants(
    model: TextModel, before: Elaboration, constants: Mapping[str, Any]
) -> TextModel:
    """A single number fills its input. An array gives the input's symbols their values."""
    graph = before.valid_graph()
    facts = {name: input_fact(graph, name) for name in by_input(constants)}
    arrays = {name: fitted(name, facts[name], value) for name, value in constants.items()}
    if shapes := {n: a.shape for n, a in arrays.items() if a.ndim and a.shape != facts[n].shape}:
        model = with_shapes(model, before, shapes)
        graph = elaborate(model).valid_graph()
    draft = Draft(model)
    body = draft.body
    remaining = [tensor for tensor in graph.inputs if tensor.name not in arrays]
    told = dims.symbols_in(dim for tensor in remaining for dim in tensor.fact.shape)
    for name, array in arrays.items():
        fact = input_fact(graph, name)
        if untold := sorted(dims.symbols_in(fact.shape) - told):
            message = f"'{name}' is {fact}, and no other input tells {untold[0]}"
            raise Error(f"{message}; give the whole array, or a shape for it", "symbol")
        statement = body.statements[body.assignments[name][0]]
        draft.replace([statement.value], _expression(draft, name, fact, array))
    inputs = [name.name for name in body.graph.inputs if name.name not in arrays]
    outputs = [name.name for name in body.graph.outputs]
    draft.edits += set_interface(draft.source, body.graph, inputs, outputs)
    result = draft.result()
    elaborate(result).valid_graph()
    return result


def fitted(name: str, fact: Fact, value: Any) -> Array:
    array = typed(name, fact, as_array(value, name), "constant")
    if array.ndim == 1 and fact.rank != 1 and array.size == dims.known_volume(fact.shape):
        return array.reshape(dims.known(fact.shape))
    if array.ndim == 1 and sum(extent != 1 for extent in fact.shape) == 1:
        array = array.reshape([1 if extent == 1 else -1 for extent in fact.shape])
    if array.ndim and shapes_differ(array.shape, fact.shape):
        message = f"the constant '{name}' must be {fact}, or a single number"
        raise Error(f"{message}, but has the shape {dims.show(array.shape)}", "input")
    return array


def _expression(draft: Draft, name: str, fact: Fact, array: Array) -> str:
    """A few items are written out if text holds them exactly; others go into a tensor file."""
    dialect, shape = draft.model.library.dialect, dims.show(fact.shape)
    is_exact = array.dtype.kind != "f" or array.itemsize <= 4 and not np.isnan(array).any()
    is_written = is_exact and 0 < array.size <= LARGEST_READ_EARLY and not fact.quantization
    if is_written and not dialect.has_tract_extensions:
        items = format_value(array.ravel(), dialect)
        return f"constant<{fact.type_name}>(shape = {shape}, value = {items})"
    is_filled = not array.ndim and dims.volume(fact.shape) != 1
    if not array.ndim:
        array = array.reshape((1,) * fact.rank)
    if is_filled and not dialect.has_tract_extensions:
        require_room(dims.known(fact.shape), array.dtype)
        array, is_filled = np.broadcast_to(array, dims.known(fact.shape)), False
    if is_written:
        text = format_value(array, dialect)
        if array.dtype != FLOAT32:
            draft.enable("tract_core_cast")
            text = f"tract_core_cast({text}, to = '{datum_type_name(fact)}')"
    else:
        label = spell_string(draft.store_anew(name, array, quantized=bool(fact.quantization)))
        text = f"variable<{fact.type_name}>(shape = {dims.show(array.shape)}, label = {label})"
    return f"tile({text}, repeats = {shape})" if is_filled else text
