"""Words for an argument of the wrong type, and the right spelling where that is evident."""

import re

from nnefkit.grammar.errors import Error, Fix
from nnefkit.grammar.source import Span
from nnefkit.grammar.suggestions import nearest, suggesting
from nnefkit.grammar.syntax import TYPE_NAMES
from nnefkit.nnef.signatures import Type
from nnefkit.nnef.values import Value, describe, spell, type_name

_FOREIGN_TYPES = {
    r"(?i)b?float\d*|f\d+|double|real|half": "scalar",
    r"(?i)u?int\d*|[iu]\d+|long": "integer",
    r"(?i)bool(ean)?": "logical",
}
_LITERAL_ARGUMENT = re.compile(r"(?:\w+\s*=\s*)?([-\d\[(][-\d\s.,\[\]()]*)")
_LONGEST_SHOWN = 60


def not_a_type(name: str, span: Span | None = None) -> Error:
    foreign = (ours for pattern, ours in _FOREIGN_TYPES.items() if re.fullmatch(pattern, name))
    message = f"'{name}' is not a type; the types are {', '.join(TYPE_NAMES)}"
    return suggesting(message, "type", name, next(foreign, nearest(name, TYPE_NAMES)), span)


def wrong_type(
    subject: str, wanted: Type, generic: str | None, value: Value, part: Value, span: Span | None
) -> Error:
    """`part` is what in `value` does not fit; `subject` is what the message calls the argument."""
    verb = "is" if part is value else "holds"
    message = f"{subject} must be {_phrase(wanted, generic)}, but {verb} {describe(part)}"
    written = _LITERAL_ARGUMENT.fullmatch(span.text) if span else None
    mended = _mended(value, wanted, generic)
    if mended is None or len(text := spell(mended)) > _LONGEST_SHOWN or not (span and written):
        hint = f"; write {part}.0" * (type(part) is int and "scalar" in _phrase(wanted, generic))
        if wanted.kind == "tensor" and type(value) is list:
            hint = "; an array is a tensor only with --dialect tract"
        return Error(message + hint, "type", span)
    fix = Fix(f"Change to {text}", Span(span.source, span.start + written.start(1), span.end), text)
    return Error(f"{message}; write {text}", "type", span, fix=fix)


def _phrase(wanted: Type, generic: str | None) -> str:
    text = str(wanted).replace("?", generic or "?")
    if wanted.kind == "array":
        pairs = ", as in [(0, 0), (1, 1)]" * (text == "(integer, integer)[]")
        return f"an array of type {text}{pairs}"
    return "a single value" if text == "?" else f"{'an' if text == 'integer' else 'a'} {text}"


def _mended(value: Value, wanted: Type, generic: str | None) -> Value:
    """The same numbers in the wanted type, or None."""
    kind = {"?": generic, "dim": "integer"}.get(wanted.kind, wanted.kind)
    if kind == "tensor":
        return _mended(value, wanted.items[0], generic) if wanted.items else None
    if kind in ("array", "tuple"):
        is_sequence = isinstance(value, list | tuple)
        holds_tuples = kind == "array" and wanted.items[0].kind == "tuple"
        parts = value if is_sequence and not (holds_tuples and type(value) is tuple) else [value]
        types = wanted.items * len(parts) if kind == "array" else wanted.items
        items = [_mended(part, item, generic) for part, item in zip(parts, types, strict=False)]
        if len(parts) != len(types) or any(item is None for item in items):
            return None
        return items if kind == "array" else tuple(items)
    if type(value) not in (int, float) or not abs(value) < 2**53:
        return None
    converted = {"scalar": float, "integer": int, "logical": bool}.get(kind or "", str)(value)
    return converted if converted == value and type_name(converted) == kind else None
