"""Operators and built-in functions on values that are known at compile time."""

import math
import operator
import re
from collections.abc import Callable

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Symbolic
from nnefkit.nnef.values import Tensor, Value, describe, plain, spell, type_name

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EQUALITY = {"==": operator.eq, "!=": operator.ne}
_LOGIC = {"&&": operator.and_, "||": operator.or_}
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?\Z")
Spend = Callable[[int], None]


def number(spelling: str) -> int | float:
    if not spelling.isdigit():
        return float(spelling)
    return int(_in_range(int(spelling) if len(spelling) < 30 else 2**64))


def unary(symbol: str, value: Value) -> Value:
    kind = type_name(value)
    if symbol == "!" and kind == "logical":
        return not value
    if symbol != "!" and kind in ("integer", "scalar"):
        return -value if symbol == "-" else value
    raise Error(f"'{symbol}' cannot be applied to {describe(value)}", "type")


def binary(symbol: str, a: Value, b: Value, dialect: Dialect, spend: Spend) -> Value:
    """`a symbol b`, or None where tract would compute it as an operation on tensors."""
    kinds = type_name(a), type_name(b)
    if symbol == "in":
        if not isinstance(b, list):
            raise Error(f"'in' needs an array on its right, but finds {describe(b)}", "type")
        spend(len(b))
        return a in b
    if kinds == ("integer", "integer"):
        if symbol not in _LOGIC:
            return _on_integers(symbol, a, b)
    elif (
        kinds == ("scalar", "scalar")
        or not dialect.checks_types
        and {type(a), type(b)} == {int, float}
    ):
        if symbol not in _LOGIC:
            return _on_scalars(symbol, float(a), float(b))
    elif kinds == ("logical", "logical") and symbol in _LOGIC:
        return _LOGIC[symbol](a, b)
    elif dialect.values_are_tensors and "string" not in kinds:
        return None
    elif type(a) is type(b) and symbol in _EQUALITY:
        return _EQUALITY[symbol](a, b)
    elif type(a) is type(b) and isinstance(a, list | str) and symbol == "+":
        spend(size(a, spend) + size(b, spend))
        return a + b
    elif isinstance(a, list | str) and type(b) is int and symbol == "*":
        spend(size(a, spend) * max(b, 0))
        return a * b if a else a
    hint = "; NNEF does not mix integers and scalars" if set(kinds) == {"integer", "scalar"} else ""
    raise Error(f"'{symbol}' cannot join {describe(a)} and {describe(b)}{hint}", "type")


def size(value: Value, spend: Spend) -> int:
    """How many items a value holds, nested ones included."""
    if isinstance(value, str):
        return len(value)
    if not isinstance(value, list | tuple):
        return 0
    nested = [item for item in value if isinstance(item, list | tuple)]
    spend(len(nested))
    return len(value) + sum([size(item, spend) for item in nested])


def built_in(name: str, value: Value, spend: Spend) -> Value:
    if name == "shape_of":
        return list(value.fact.shape) if isinstance(value, Tensor) else []
    value = plain(value)
    if name in ("length_of", "range_of"):
        if not isinstance(value, list | str):
            raise Error(f"{name} needs an array or a string, but gets {describe(value)}", "type")
        if name == "length_of":
            return len(value)
        spend(len(value))
        return list(range(len(value)))
    if type_name(value) is None or isinstance(value, Symbolic) and name != "integer":
        hint = f"; for a tensor, write cast<{name}>(...)" if isinstance(value, Tensor) else ""
        raise Error(f"{name}() cannot convert {describe(value)}{hint}", "type")
    if name == "string":
        return value if isinstance(value, str) else spell(value)
    if name == "logical":
        return bool(value)
    if isinstance(value, str):
        if not _NUMBER.match(value) or name == "integer" and not value.lstrip("-").isdigit():
            raise Error(f"{name}() cannot read a number in {describe(value)}", "value")
        value = number(value.lstrip("-")) * (-1 if value.startswith("-") else 1)
    if name == "scalar":
        return float(value)
    return value if isinstance(value, Symbolic) else int(_in_range(value))


def _in_range(value: Value) -> Value:
    if not isinstance(value, Symbolic) and not abs(value) <= dims.LARGEST_INTEGER:
        raise Error("this integer does not fit in 64 bits", "value")
    return value


def _on_integers(symbol: str, a: Value, b: Value) -> Value:
    if symbol in _ARITHMETIC:
        return _in_range(_ARITHMETIC[symbol](a, b))
    if symbol == "/":
        return dims.truncating_divide(a, b)
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        return None
    if symbol != "^":
        return (_ORDER | _EQUALITY)[symbol](a, b)
    if abs(a) > 1 and b > 64:
        return _in_range(math.inf)
    power = a ** (abs(b) if abs(b) <= 64 else 2 + b % 2)
    return _in_range(power) if b >= 0 else dims.truncating_divide(1, power)


def _on_scalars(symbol: str, a: float, b: float) -> Value:
    if symbol in ("/", "^"):
        with np.errstate(all="ignore"):
            return float((np.divide if symbol == "/" else np.power)(a, b))
    return (_ARITHMETIC | _ORDER | _EQUALITY)[symbol](a, b)
