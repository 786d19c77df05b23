"""The text of one call, of its values, and of the names that receive its results."""

import math
from collections import UserString
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nnefkit.grammar.edits import INDENT
from nnefkit.grammar.literals import spell_name
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.values import Tensor, Value, spell


def format_call(
    signature: Signature, generic: str | None, arguments: Iterable[tuple[str, str]]
) -> str:
    """`arguments` pairs parameter names with text. Leading operands are written by position."""
    written, operands = [], [p.name if p.is_operand else None for p in signature.parameters]
    by_position = True
    for position, (name, text) in enumerate(arguments):
        by_position = by_position and operands[position : position + 1] == [name]
        written.append(text if by_position else f"{spell_name(name)} = {text}")
    angles = f"<{spell_name(generic)}>" if generic else ""
    return f"{spell_name(signature.name)}{angles}({', '.join(written)})"


def format_target(signature: Signature, names: Sequence[str], dialect: Dialect) -> str:
    """The left side of a statement, from names that are spelled already."""
    listed = ", ".join(names)
    if len(signature.results) == 1 and signature.results[0].type.kind == "array":
        return f"[{listed}]" if len(names) > 1 or dialect.checks_types else listed
    return f"({listed})" if len(names) > 1 else listed


def format_value(
    value: Value, dialect: Dialect, name_of: Callable[[Tensor], str] = lambda t: spell_name(t.name)
) -> str:
    return spell(value if dialect.spells_inf else _without_inf(value), name_of)


def format_model(
    extensions: Iterable[str],
    fragments: Iterable[str],
    graph_name: str,
    inputs: Iterable[str],
    outputs: Iterable[str],
    body: Iterable[str],
) -> str:
    """A whole `graph.nnef`, from the text of its parts."""
    heading = f"graph {spell_name(graph_name)}({', '.join(inputs)}) -> ({', '.join(outputs)})"
    graph = "\n".join([heading, "{", *(line and INDENT + line for line in body), "}\n"])
    lines = "\n".join(f"extension {extension};" for extension in extensions)
    return "\n\n".join(filter(None, ["version 1.0;", lines, *fragments, graph]))


def _without_inf(value: Value) -> Value:
    """Khronos's parser has no `inf`, but reads a number that is too large as that."""
    if isinstance(value, np.ndarray):
        return _without_inf(list(value) if value.ndim else value[()])
    if isinstance(value, list):
        return [_without_inf(item) for item in value]
    if isinstance(value, float | np.floating) and math.isinf(value):
        return UserString("1e999" if value > 0 else "-1e999")  # printed as it is, without quotes
    return value
