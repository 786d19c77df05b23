"""Reads extents and shapes as people type them: `12`, `S`, `2 * S + 1`."""

import operator
from collections.abc import Iterable
from typing import Any

from nnefkit.editing.names import checked_name
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.parser import parse
from nnefkit.grammar.source import Source
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": dims.truncating_divide}
_LONGEST_NUMBER = 18


def read_shape(shape: str | Iterable[Any]) -> Shape:
    """From a list of extents, or from text such as `1,3,H,W`, with or without brackets."""
    if isinstance(shape, str):
        shape = _items(shape)
    elif not isinstance(shape, Iterable):
        raise Error(f"a shape is a list of extents, such as ['N', 3], not {shape!r}", "usage")
    extents = tuple(map(read_extent, shape))
    if any(map(dims.negative, extents)):
        message = f"the shape {dims.show(extents)} has a negative extent"
        raise Error(f"{message}; for one that varies, give a symbol such as N", "usage")
    return extents


def read_extent(extent: Any) -> Dim:
    if isinstance(extent, dims.Symbolic):
        return extent
    if isinstance(extent, str):
        return _value(_expression(extent), extent)
    if isinstance(extent, bool) or not hasattr(extent, "__index__"):
        raise _not_an_extent(extent)
    return operator.index(extent)


def _items(text: str) -> list[str]:
    inner = text.strip()
    if inner[:1] + inner[-1:] == "[]" or inner[:1] + inner[-1:] == "()" and "," in inner:
        inner = inner[1:-1].strip()
    return inner.removesuffix(",").split(",") if inner else []


def _expression(text: str) -> syntax.Syntax:
    try:
        document = parse(Source("", f"version 1.0; graph g() -> () {{ extent = ({text}); }}"))
        (statement,) = document.statements
    except (Error, ValueError):
        raise _not_an_extent(text) from None
    assert isinstance(statement, syntax.Assignment)
    return statement.value


def _value(node: syntax.Syntax, text: str) -> Dim:
    match node:
        case syntax.Number(spelling=n) if n.isdigit() and len(n) <= _LONGEST_NUMBER:
            return int(n)
        case syntax.Name(name=name):
            return dims.symbol(checked_name(name, "symbol"))
        case syntax.Parenthesized(inner=inner):
            return _value(inner, text)
        case syntax.Unary(operator="-", operand=operand):
            return -_value(operand, text)
        case syntax.Chain(operands=[first, *rest]) if _OPERATORS.keys() >= set(node.operators):
            value = _value(first, text)
            for symbol, operand in zip(node.operators, rest, strict=True):
                value = _OPERATORS[symbol](value, _value(operand, text))
            return value
    raise _not_an_extent(text)


def _not_an_extent(extent: Any) -> Error:
    message = "an extent is a whole number, a symbol or an expression such as 2 * S + 1"
    return Error(f"{message}, and commas separate extents; found {extent!r}", "usage")
