"""Declares a model's inputs, with a symbol for each dynamic axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from nnefkit.authoring.constants import fitted
from nnefkit.authoring.shapes import by_input
from nnefkit.editing.extents import read_shape
from nnefkit.editing.python_values import as_array
from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Names
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.naming import identifier
from nnefkit.onnx.importer.reading import OnnxFile, dtype_of

Declared = list[int | str | None]
"""A shape as the file has it: for each axis an extent, a name, or neither."""


def declare_inputs(
    g: FromOnnx,
    file: OnnxFile,
    shapes: Mapping[str, Any],
    constants: Mapping[str, Any],
) -> dict[str, Tensor]:
    """The tensor of each input. One with an initializer counts only if `constants` replaces it."""
    graph = file.model.graph
    defaults = {tensor.name for tensor in graph.initializer} - by_input(constants).keys()
    ports = {port.name: port for port in graph.input if port.name not in defaults}
    for name in (*by_input(shapes), *by_input(constants)):
        if name not in ports:
            message = f"the model has no input '{name}'; its inputs are {', '.join(ports)}"
            raise misspelt(message, "input", str(name), ports)
    given = {name: read_shape(shape) for name, shape in shapes.items()}
    values = {n: _constant(g, ports[n], value, given.get(n)) for n, value in constants.items()}
    given |= {name: tensor.fact.shape for name, tensor in values.items()}
    chosen = dims.symbols_in(dim for shape in given.values() for dim in shape)
    g.shared.symbols = Names([*chosen, *(port.name for port in (*graph.input, *graph.output))])
    named = _named_extents(ports, given)
    for name, port in ports.items():
        if name not in values:
            shape = given[name] if name in given else _symbolic_shape(g, port, named, chosen)
            values[name] = tensor = g.apply(g.library.input(Fact(_dtype(port), shape)))
            tensor.name, tensor.given = name, True
            g.shared.inputs.append(tensor)
    return values


def _dtype(port: onnx.ValueInfoProto) -> Any:
    kind = port.type.WhichOneof("value")
    if kind != "tensor_type":
        what = (kind or "no_type").removesuffix("_type")
        raise Error(f"the input '{port.name}' is not a tensor, but of kind {what}", "unsupported")
    try:
        return dtype_of(port.type.tensor_type.elem_type)
    except Error as error:
        raise Error(f"the input '{port.name}': {error.message}", error.code) from None


def _declared(port: onnx.ValueInfoProto) -> Declared | None:
    """None if not even the rank is known."""
    if not port.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if dim.dim_param in ("", "?", "-1", "None") else dim.dim_param)
        for dim in port.type.tensor_type.shape.dim
    ]


def _constant(g: FromOnnx, port: onnx.ValueInfoProto, value: Any, shape: Shape | None) -> Tensor:
    """A single number fills the input, if its shape is known."""
    declared = shape or _declared(port)
    if declared is None:
        declared = list(as_array(value, port.name).shape)
    extents = tuple(dim if isinstance(dim, int) else dims.UNKNOWN for dim in declared)
    array = fitted(port.name, Fact(_dtype(port), extents), value)
    if array.ndim:
        return g.constant(array.copy())
    if dims.UNKNOWN in extents:
        message = f"the input '{port.name}' has the shape {_shown(declared)}"
        raise Error(f"{message}; give the whole array, or a shape for it", "symbol")
    return g.broadcast_to(g.constant(array), extents)


def _named_extents(
    ports: Mapping[str, onnx.ValueInfoProto], given: Mapping[str, Shape]
) -> dict[str, Dim]:
    """What the caller's shapes say of the named axes, which other inputs may have too."""
    named: dict[str, Dim] = {}
    for name, shape in given.items():
        declared = _declared(ports[name])
        if declared is not None and len(declared) != len(shape):
            message = f"the input '{name}' has the shape {_shown(declared)}"
            raise Error(f"{message}, so it cannot have {len(shape)} axes", "shape")
        pairs = zip(declared or (), shape, strict=False)
        named |= {axis: extent for axis, extent in pairs if isinstance(axis, str)}
    return named


def _symbolic_shape(
    g: FromOnnx, port: onnx.ValueInfoProto, named: dict[str, Dim], chosen: set[str]
) -> Shape:
    _dtype(port)
    declared = _declared(port)
    if declared is None:
        message = f"the file gives the input '{port.name}' no shape; give --shape {port.name}=..."
        raise Error(f"{message} (in Python, shapes=)", "symbol")
    shape: list[Dim] = []
    for axis, dim in enumerate(declared):
        if isinstance(dim, int):
            shape.append(dim)
        elif dim is None:
            shape.append(dims.symbol(g.shared.symbols.fresh(identifier(f"{port.name}_dim{axis}"))))
        else:
            if dim not in named:
                name = dim if dim in chosen else g.shared.symbols.fresh(identifier(dim))
                named[dim] = dims.symbol(name)
            shape.append(named[dim])
    return tuple(shape)


def _shown(declared: Sequence[object]) -> str:
    return dims.show("?" if dim is None else dim for dim in declared)
