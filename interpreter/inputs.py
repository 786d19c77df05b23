"""Checks the caller's arrays against a graph's inputs, and reads the symbols off their shapes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Symbolic
from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.values import Tensor


def checked_inputs(inputs: Sequence[Tensor], given: Mapping[str, Any]) -> list[Array]:
    """The arrays in the inputs' order and types. They may be the caller's own."""
    names = {tensor.name: None for tensor in inputs}
    if not isinstance(given, Mapping):
        raise Error(f"inputs come as a dictionary with the keys {list(names)}", "input")
    for name in given:
        if name not in names:
            message = (
                f"the model has no input '{name}'; its inputs are {', '.join(names) or 'none'}"
            )
            raise misspelt(message, "input", str(name), [n for n in names if n not in given])
    for tensor in inputs:
        if tensor.name not in given:
            raise Error(f"the input '{tensor.name}' ({tensor.fact}) is missing", "input")
    return [typed(tensor.name, tensor.fact, given[tensor.name]) for tensor in inputs]


def typed(name: str, fact: Fact, value: Any, role: str = "input") -> Array:
    """A value in a fact's type. Floats may be rounded; no other item may change."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"the {role} '{name}' is not an array: {error}", "input") from None
    dtype = fact.dtype
    if array.dtype == object and all(isinstance(item, str) for item in array.flat):
        array = array.astype(str)  # as pandas and ONNX hold strings
    if array.dtype == dtype or array.dtype.kind == dtype.kind == "U":
        return array
    if array.dtype.kind not in "fiub" or dtype.kind not in "fiub":
        raise Error(f"the {role} '{name}' must be {fact}, but holds {array.dtype} items", "input")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        changed = (
            np.isinf(converted) != np.isinf(array) if dtype.kind == "f" else converted != array
        )
    if changed.any():
        message = f"the {role} '{name}' must be {fact}, but holds {array[changed].flat[0]}"
        raise Error(f"{message} ({array.dtype}), which {dtype} cannot hold", "input")
    return converted


def read_symbols(
    inputs: Sequence[Tensor],
    shapes: Sequence[tuple[int, ...]],
    known: Iterable[tuple[str, int]] = (),
) -> dict[str, int]:
    """The symbols' values. Raises if a shape does not fit, or two contradict each other."""
    values = dict(known)
    sources: dict[str, str] = {}

    def misfit(tensor: Tensor, shape: tuple[int, ...], dim: dims.Dim = 0) -> Error:
        message = f"the input '{tensor.name}' must have the shape {dims.show(tensor.fact.shape)}"
        message += f", but has {dims.show(shape)}"
        for symbol in sorted(dims.symbols_in([dim]) & sources.keys()):
            message += f"; {symbol} is {values[symbol]}, from the input '{sources[symbol]}'"
        return Error(message, "input")

    pending = []
    for tensor, shape in zip(inputs, shapes, strict=True):
        if len(shape) != tensor.fact.rank:
            raise misfit(tensor, shape)
        pending += [(tensor, shape, *pair) for pair in zip(tensor.fact.shape, shape, strict=True)]
    while pending:
        unsolved = []
        for tensor, shape, dim, extent in pending:
            rest = extent if dim is dims.UNKNOWN else dims.substitute(dim, values)
            if not isinstance(rest, Symbolic):
                if rest != extent:
                    raise misfit(tensor, shape, dim)
            elif solution := dims.solve(rest, extent):
                if solution[1] is None:
                    raise misfit(tensor, shape, dim)
                values[solution[0]], sources[solution[0]] = solution[1], tensor.name
            else:
                unsolved.append((tensor, shape, dim, extent))
        if len(unsolved) == len(pending):
            symbol = min(dims.symbols_in(row[2] for row in unsolved) - values.keys())
            raise unknown_symbol(symbol)
        pending = unsolved
    return values


def unknown_symbol(symbol: str) -> Error:
    message = (
        f"the inputs do not tell the value of {symbol}; give it with --set {symbol}=N or bind()"
    )
    return Error(message, "symbol")
