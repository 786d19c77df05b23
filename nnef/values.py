"""Compile-time values: what an expression comes to, and how it is written back.

A value is an int, float, bool, str, `Symbolic` or `Tensor`, a list (an array) or a tuple.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from attrs import define

from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name, spell_scalar, spell_string
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Symbolic
from nnefkit.nnef.facts import FLOAT32, HIGHEST_RANK, INT32, INT64, Array, Fact

Value = Any
_KINDS = {int: "integer", Symbolic: "integer", float: "scalar", bool: "logical", str: "string"}


@define(eq=False)
class Tensor:
    """An edge of the graph. Unless `given` by the author, its name is ours to change."""

    name: str
    fact: Fact
    given: bool = False


def type_name(value: Value) -> str | None:
    """NNEF's name for the type of a single, plain value."""
    return _KINDS.get(type(value))


def leaves(values: Iterable[Value]) -> Iterator[Value]:
    """The items of arrays and tuples, however deeply nested."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from leaves(value)
        else:
            yield value


def describe(value: Value) -> str:
    if isinstance(value, Tensor):
        return f"a tensor<{value.fact.type_name}> ({value.fact})"
    if isinstance(value, list | tuple):
        kind = "an array" if isinstance(value, list) else "a tuple"
        return f"{kind} of {len(value)} item{'' if len(value) == 1 else 's'}"
    return f"the {type_name(value)} {repr(value)[:40] if type(value) is not bool else spell(value)}"


def spell(value: Value, name_of: Callable[[Tensor], str] = lambda t: spell_name(t.name)) -> str:
    """The NNEF text of a value."""
    if isinstance(value, Tensor):
        return name_of(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return spell_scalar(value)
    if isinstance(value, str):
        return spell_string(value)
    if isinstance(value, np.ndarray):
        return spell(list(value) if value.ndim else value[()])
    if isinstance(value, list | tuple):
        items = ", ".join([spell(item, name_of) for item in value])
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return str(value)


def literal_fact(value: Value, dialect: Dialect) -> Fact | None:
    """The tensor that a plain value or nested array stands for; None if it holds tensors."""
    if type(value) is float:
        with np.errstate(over="ignore"):
            return Fact(FLOAT32, (), None, False, True, np.array(value, FLOAT32))
    items = np.array(value, dtype=object)
    if items.ndim > HIGHEST_RANK:
        raise Error(f"an array used as a tensor has at most {HIGHEST_RANK} axes", "shape")
    kinds = {type(item) for item in items.flat}
    if Tensor in kinds:
        return None
    names = {_KINDS.get(kind) for kind in kinds}
    if None in names:
        raise Error("the rows of an array used as a tensor must have the same length", "shape")
    names = {"scalar"} if names <= {"scalar", "integer"} and names != {"integer"} else names
    name = names.pop()
    if name is None or names or name == "scalar" and Symbolic in kinds:
        raise Error("the items of an array used as a tensor must have one type", "type")
    if Symbolic in kinds:
        return Fact(INT64, items.shape, None, True, True, items)
    dtype = dialect.dtype(name)
    if name == "integer" and (items.ndim or not dialect.values_are_tensors):
        dtype = INT32 if _fits(items) else INT64
    with np.errstate(over="ignore"):
        array = items.astype(dtype)
    tdim = dialect.values_are_tensors and name == "integer" and not items.ndim
    return Fact(dtype, items.shape, None, tdim, True, array)


def plain(value: Value) -> Value:
    """A tensor's content as a plain value, where it is known; anything else as it is."""
    if isinstance(value, Tensor) and value.fact.value is not None and not value.fact.quantization:
        content = value.fact.value
        if content.dtype == FLOAT32:  # 0.1 stays 0.1, not 0.10000000149
            content = content.astype(str).astype(np.float64)
        return content.tolist()
    return value


def _fits(items: Array) -> bool:
    return all(-(2**31) <= item < 2**31 for item in items.flat)
