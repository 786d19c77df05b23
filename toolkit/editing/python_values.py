"""Writes the NNEF call that a Python call stands for."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.editing.extents import read_extent
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name, spell_string
from nnefkit.grammar.suggestions import misspelt
from nnefkit.interpreter.inputs import typed
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Symbolic, show
from nnefkit.nnef.dumper.calls import format_call, format_target, format_value
from nnefkit.nnef.facts import FLOAT32, Array, DType, Fact
from nnefkit.nnef.library import Library
from nnefkit.nnef.signatures import Signature, Type
from nnefkit.nnef.values import spell

_UNKNOWN = Type("?")
_EXPRESSION = re.compile(r"[-+*/ ]|^[0-9]")


@frozen(eq=False)
class Reference:
    """A tensor of the graph, by name."""

    name: str


@frozen
class CallWriter:
    """A printer of Python values as the arguments of one callee.

    `store` declares an array given for a parameter as a weight, and returns its name.

    Floats and Python's integers follow `neighbours`: the types of the call's other tensors.
    """

    signature: Signature | None
    store: Callable[[Array, str], str]
    neighbours: Callable[[], Sequence[DType]]
    dialect: Dialect

    def call(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> str:
        """The keyword `generic` gives the type between `<` and `>`; `None` means the default."""
        named = {key.removesuffix("_"): value for key, value in keywords.items()}
        generic, signature = named.pop("generic", None), self.signature
        assert signature is not None
        for name in named:
            self.check_parameter(name)
        if len(operands) > (most := len(signature.parameters)):
            raise Error(f"{signature.name} takes at most {most} arguments", "argument")
        given = [*zip(signature.by_name, operands, strict=False), *named.items()]
        arguments = [(key, self.argument(key, value)) for key, value in given if value is not None]
        return format_call(signature, generic, arguments)

    def target(self, names: Sequence[str]) -> str:
        assert self.signature is not None
        return format_target(self.signature, list(map(spell_name, names)), self.dialect)

    def check_parameter(self, name: str) -> None:
        """tract's dialect would ignore an unknown argument, so it must not be written."""
        signature = self.signature
        if signature and name not in signature.by_name:
            message = f"{signature.name} has no parameter '{name}'"
            raise misspelt(message, "unknown-argument", name, signature.by_name)

    def argument(self, name: str, value: Any) -> str:
        parameter = self.signature.by_name.get(name) if self.signature else None
        return self._spell(value, parameter.type if parameter else _UNKNOWN, name)

    def _spell(self, value: Any, wanted: Type, parameter: str) -> str:
        is_tensor = wanted.kind == "tensor"
        if isinstance(value, Reference):
            return spell_name(value.name)
        if isinstance(value, str) and wanted.kind == "dim" and _EXPRESSION.search(value):
            return str(read_extent(value))
        if isinstance(value, str):
            return spell_name(value) if wanted.kind in ("tensor", "dim") else spell_string(value)
        if is_tensor and isinstance(value, np.ndarray | list | tuple):
            array = as_array(value, parameter)
            is_untyped = array.dtype.kind == "i" and not isinstance(value, np.ndarray)
            if array.dtype.kind == "f" or is_untyped and self._takes_floats(wanted):
                array = as_weight(array, self._float_type() or FLOAT32, parameter)
            return spell_name(self.store(array, parameter))
        if isinstance(value, np.ndarray | list | tuple | range) and np.iterable(value):
            if wanted.kind == "tuple" and len(value) == len(wanted.items):
                pairs = zip(value, wanted.items, strict=True)
                return f"({', '.join(self._spell(v, t, parameter) for v, t in pairs)})"
            item = wanted.items[0] if wanted.kind == "array" else _UNKNOWN
            items = ", ".join(self._spell(each, item, parameter) for each in value)
            return f"({items})" if wanted is _UNKNOWN and type(value) is tuple else f"[{items}]"
        if not isinstance(value, int | float | np.number | np.bool_ | np.ndarray | Symbolic):
            message = f"'{parameter}' cannot be a {type(value).__name__}"
            raise Error(f"{message}; give numbers, strings, tensors or lists of them", "type")
        if not isinstance(value, int | np.integer) or isinstance(value, bool):
            return format_value(value, self.dialect)
        is_scalar = wanted.kind == "scalar" or is_tensor and self._takes_floats(wanted)
        return spell(float(value) if is_scalar else value)

    def _float_type(self) -> DType | None:
        return next((dtype for dtype in self.neighbours() if dtype.kind == "f"), None)

    def _takes_floats(self, wanted: Type) -> bool:
        """tract's dialect also passes integers as tensors of scalars."""
        if wanted.holds("integer") or wanted.holds("logical"):
            return False
        numbers = [dtype.kind for dtype in self.neighbours() if dtype.kind != "b"]
        return "f" in numbers or not numbers and wanted.holds("scalar")


def as_weight(array: Array, dtype: DType, name: str) -> Array:
    """Floats may be rounded; no other item may change."""
    try:
        return typed(name, Fact(dtype, array.shape), array, "weight")
    except Error as error:
        raise Error(error.message, "weights") from None


def as_array(value: Any, name: str) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"'{name}' is not an array: {error}", "type") from None
    if array.dtype.kind not in "fiub":
        raise Error(f"'{name}' must hold numbers or logicals, not {array.dtype} items", "type")
    return array


def variable_statement(name: str, array: Array, label: str) -> str:
    type_name = Fact(array.dtype, ()).type_name
    arguments = f"shape = {show(array.shape)}, label = {spell_string(label)}"
    return f"{name} = variable<{type_name}>({arguments});"


def external_call(fact: Fact, library: Library) -> tuple[str, dict[str, Any]]:
    """The operation and the arguments that declare an input."""
    dumped = library.dump(library.input(fact), ())
    return dumped.signature.name, {"generic": dumped.generic, **dumped.arguments}
