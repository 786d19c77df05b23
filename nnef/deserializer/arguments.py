"""Matches a call's arguments to a signature, and checks their types.

Khronos's dialect is as strict as the specification; tract's converts what tract converts.
"""

import re
from collections.abc import Callable, Sequence
from itertools import product, takewhile

from attrs import define, evolve

from nnefkit.grammar.edits import Edit, apply_edits
from nnefkit.grammar.errors import Diagnostic, Error, Fix
from nnefkit.grammar.limits import MOST_ERRORS
from nnefkit.grammar.source import Span
from nnefkit.grammar.suggestions import misspelt, nearest, suggesting
from nnefkit.grammar.syntax import TYPE_NAMES, Call, Name
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Symbolic
from nnefkit.nnef.graph import flat
from nnefkit.nnef.signatures import Parameter, Signature, Type
from nnefkit.nnef.values import Tensor, Value, describe, plain, spell, type_name


@define
class Argument:
    """An argument of a call. `role` is what messages call it, if not by its parameter's name."""

    name: str | None
    value: Value
    span: Span | None = None
    role: str | None = None


def match_arguments(
    signature: Signature,
    arguments: Sequence[Argument],
    dialect: Dialect,
    report: Callable[[Diagnostic], None],
) -> dict[str, Argument]:
    """The arguments by parameter name. What tract ignores is a warning in its dialect.

    The first problem is raised; any other goes to `report`, as warnings do.
    """
    errors: list[Error] = []

    def refuse(error: Error) -> None:
        if dialect.checks_types:
            errors.append(error)
            return
        message = f"{error.message} (tract ignores the argument)"
        report(evolve(error.diagnostic, message=message, severity="warning"))

    callee, parameters = signature.name, signature.parameters
    if len(arguments) > 1 and parameters and parameters[0].type.kind == "array":
        _refuse_loose_tensors(signature, arguments)
    matched: dict[str, Argument] = {}
    after_named = False
    for position, parameter in enumerate(signature.match([a.name for a in arguments])):
        argument = arguments[position]
        name, span = argument.name, argument.span
        if name is not None:
            after_named = True
            if parameter:
                matched[name] = argument
            elif name in signature.by_name:
                refuse(Error(f"'{name}' is given twice", "argument", span))
            else:
                refuse(_unknown_argument(signature, name, span))
        elif after_named:
            errors.append(
                Error("a positional argument cannot follow a named one", "argument", span)
            )
            break
        elif position > len(parameters):
            continue
        elif position == len(parameters):
            count = f"{len(parameters)} argument{'' if len(parameters) == 1 else 's'}"
            refuse(Error(f"{callee} takes {count}, but gets {len(arguments)}", "argument", span))
        elif dialect.checks_types and not parameters[position].is_operand:
            errors.append(_unnamed_attribute(signature, position, arguments))
            break
        else:
            matched[parameters[position].name] = argument
        if len(errors) >= MOST_ERRORS:
            break
    if errors:
        for problem in errors[1:]:
            report(problem.diagnostic)
        raise errors[0]
    if len(matched) < len(parameters):
        missing = [p for p in parameters if p.required and p.name not in matched]
        if missing:
            listed = " and ".join(f"'{p.name}' ({p.type})" for p in missing)
            raise Error(f"{callee} needs {listed}", "missing-argument")
    return matched


def _refuse_loose_tensors(signature: Signature, arguments: Sequence[Argument]) -> None:
    """`concat(a, b, axis = 1)`. Where only the text is checked, the values are its syntax."""
    first, *rest = signature.parameters
    loose = list(
        takewhile(lambda a: not a.name and isinstance(a.value, Tensor | Name | Call), arguments)
    )
    if len(loose) < 2 or not first.is_operand or rest and rest[0].is_operand:
        return
    is_data = isinstance(loose[1].value, Tensor) and not loose[1].value.fact.constant
    if not (is_data or not rest or any(argument.name == rest[0].name for argument in arguments)):
        return  # the second may be the name of an attribute's value
    start, end = loose[0].span, loose[-1].span
    span = Span(start.source, start.start, end.end) if start and end else None
    listed = span.text if span and len(span.text) <= _LONGEST_SHOWN else "a, b"
    call = f"{signature.name}([{listed}]{', ...' if rest else ''})"
    message = f"{signature.name} takes its '{first.name}' as one array: write {call}"
    fix = Fix("Put them in an array", span, f"[{span.text}]") if span else None
    raise Error(message, "argument", loose[1].span, fix=fix)


def _unknown_argument(signature: Signature, name: str, span: Span | None) -> Error:
    message = f"{signature.name} has no parameter '{name}'"
    better = nearest(name, signature.by_name)
    if better is None and signature.parameters:
        message += f"; it has {', '.join(signature.by_name)}"
    return suggesting(message, "unknown-argument", name, better, span)


def _unnamed_attribute(signature: Signature, position: int, arguments: Sequence[Argument]) -> Error:
    name, span = signature.parameters[position].name, arguments[position].span
    message = f"'{name}' of {signature.name} is an attribute, so it must be named: {name} = ..."
    fix = None
    if span and all(argument.name != name for argument in arguments):
        # No positional argument may follow a named one, so those get their names too.
        pairs = zip(arguments[position:], signature.parameters[position:], strict=False)
        edits = [
            Edit(a.span.start - span.start, a.span.start - span.start, f"{parameter.name} = ")
            for a, parameter in pairs
            if a.span and a.name is None
        ]
        place = Span(span.source, span.start, span.start + edits[-1].start)
        fix = Fix(f"Add '{name} ='", place, apply_edits(place.text, edits))
    return Error(message, "argument", span, fix=fix)


def is_stored(value: Value) -> bool:
    """Whether a value is a constant tensor whose content the text does not tell."""
    return type(value) is Tensor and value.fact.constant and value.fact.value is None


class _Mismatch(Exception):
    def __init__(self, value: Value) -> None:
        self.value = value


class Coercion:
    """A converter of one call's arguments.

    It brings the arguments of one call to their parameters' types, and deduces its `?`. For an
    operation, arrays of attributes become tuples and a tensor's known content serves as an
    attribute. For a fragment, arrays stay arrays.
    """

    def __init__(
        self, builder: Builder, signature: Signature, generic: str | None, frozen: bool = True
    ) -> None:
        self.builder = builder
        self.signature = signature
        self.dialect = builder.dialect
        self.frozen = frozen
        self.guessing = False
        if generic is not None and generic not in TYPE_NAMES:
            raise not_a_type(generic)
        if generic is not None and self.dialect.checks_types and not signature.is_generic:
            raise Error(f"{signature.name} is not generic; remove <{generic}>", "type")
        self.generic = generic or signature.generic_default

    def arguments(self, matched: dict[str, Argument]) -> dict[str, Value]:
        values = {}
        for parameter in self.signature.parameters:
            if argument := matched.get(parameter.name):
                values[parameter.name] = self.parameter(
                    parameter, argument.value, argument.span, argument.role
                )
            elif parameter.default is None:
                values[parameter.name] = None
            else:
                values[parameter.name] = self.parameter(parameter, parameter.default, None)
        return values

    def parameter(
        self, parameter: Parameter, value: Value, span: Span | None, role: str | None = None
    ) -> Value:
        try:
            return self._coerce(value, parameter.type, parameter.name, span)
        except _Mismatch as mismatch:
            subject = role or f"'{parameter.name}' of {self.signature.name}"
            wanted, part = parameter.type, mismatch.value
            raise wrong_type(subject, wanted, self.generic, value, part, span) from None
        except Error as error:
            raise error.at(span) from None

    def _coerce(self, value: Value, wanted: Type, name: str, span: Span | None) -> Value:
        kind = wanted.kind
        if kind == "tensor":
            return self._tensor(value, wanted)
        if type(value) is int and kind in ("integer", "dim"):  # by far the commonest attribute
            return value
        if type(value) is Tensor and self.dialect.values_are_tensors and not wanted.holds("tensor"):
            value = self._content(value, wanted)
        if kind == "array":
            if type(value) is not list:
                if self.dialect.checks_types:
                    raise _Mismatch(value)
                value = value if type(value) is tuple else [value]
            item = wanted.items[0]
            if (
                item.kind == "dim" and not self.dialect.checks_types
            ):  # tract splices arrays into a shape
                value = flat(self._content(v, wanted) if type(v) is Tensor else v for v in value)
            items = [self._coerce(each, item, name, span) for each in value]
            return tuple(items) if self.frozen and item.kind != "tensor" else items
        if kind == "tuple":
            fits = type(value) is tuple or type(value) is list and not self.dialect.checks_types
            if fits and not self.dialect.checks_types:
                left_out = len(wanted.items) - len(value)
                if 0 < left_out <= len(wanted.defaults):
                    value = (*value, *wanted.defaults[-left_out:])
            if not fits or len(value) != len(wanted.items):
                raise _Mismatch(value)
            pairs = zip(value, wanted.items, strict=True)
            return tuple([self._coerce(each, item, name, span) for each, item in pairs])
        value = self._single(value, kind)
        if wanted.choices and value not in wanted.choices:
            choices = ", ".join(f"'{choice}'" for choice in wanted.choices)
            message = f"'{name}' of {self.signature.name} is one of {choices}, not '{value}'"
            raise misspelt(message, "argument", value, wanted.choices, span)
        return value

    def _single(self, value: Value, kind: str) -> Value:
        actual = type_name(value)
        if not self.dialect.checks_types and type(value) is list and len(value) == 1:
            return self._single(value[0], kind)
        if actual is None:
            raise _Mismatch(value)
        if kind == "?":
            if self.dialect.checks_types:
                self._deduce(actual, value)
            return value
        if type(value) is Symbolic:
            if kind == "dim" or not self.frozen:
                return value
            raise Error(f"a value that depends on a symbol ({value}) cannot be used here", "symbol")
        if actual == kind or actual == "integer" and kind == "dim":
            return value
        if self.dialect.checks_types or "string" in (actual, kind):
            raise _Mismatch(value)
        if kind in ("integer", "dim") and not abs(value) <= dims.LARGEST_INTEGER:
            raise _Mismatch(value)
        if kind == "scalar" and float(value) != value:  # it may end up in a tensor of integers
            return value
        return {"scalar": float, "logical": bool}.get(kind, int)(value)

    def _tensor(self, value: Value, wanted: Type) -> Tensor:
        if self.dialect.checks_types:
            actual = value.fact.type_name if type(value) is Tensor else type_name(value)
            kind = wanted.items[0].kind if wanted.items else actual
            if actual is None or kind not in (actual, "?"):
                raise _Mismatch(value)
            if kind == "?":
                self._deduce(actual, value)
        return self.builder.tensor(value)

    def _deduce(self, actual: str, value: Value) -> None:
        self.generic = self.generic or actual
        if self.generic != actual:
            raise _Mismatch(value)

    def _content(self, tensor: Tensor, wanted: Type) -> Value:
        content = plain(tensor)
        if content is not tensor:
            return content
        shape = dims.concrete(tensor.fact.shape)
        if self.guessing and wanted.kind == "scalar" and is_stored(tensor) and shape in ((), (1,)):
            return 1.0  # such as an epsilon, on which no shape depends
        if not wanted.holds("dim") or shape is None or len(shape) > 1 or sum(shape) > 64:
            message = f"this must be known before the run, but is {describe(tensor)}"
            unread = is_stored(tensor) and shape in ((), (1,))
            raise Error(message + ("; is its tensor file missing?" if unread else ""), "type")
        if shape and tensor.fact.dtype.kind not in "iu" and not is_stored(tensor):
            raise Error(f"extents must be integers, but this is {describe(tensor)}", "type")
        items = [self.builder.measure(tensor, index) for index in product(*map(range, shape))]
        return items if shape else items[0]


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
    corrected = _corrected(value, wanted, generic)
    if (
        corrected is None
        or len(text := spell(corrected)) > _LONGEST_SHOWN
        or not (span and written)
    ):
        hint = (
            f"; write {part}.0"
            if type(part) is int and "scalar" in _phrase(wanted, generic)
            else ""
        )
        if wanted.kind == "tensor" and type(value) is list:
            hint = "; an array is a tensor only with --dialect tract"
        return Error(message + hint, "type", span)
    fix = Fix(f"Change to {text}", Span(span.source, span.start + written.start(1), span.end), text)
    return Error(f"{message}; write {text}", "type", span, fix=fix)


def _phrase(wanted: Type, generic: str | None) -> str:
    text = str(wanted).replace("?", generic or "?")
    if wanted.kind == "array":
        pairs = ", as in [(0, 0), (1, 1)]" if text == "(integer, integer)[]" else ""
        return f"an array of type {text}{pairs}"
    return "a single value" if text == "?" else f"{'an' if text == 'integer' else 'a'} {text}"


def _corrected(value: Value, wanted: Type, generic: str | None) -> Value:
    """The same numbers in the wanted type, or None."""
    kind = {"?": generic, "dim": "integer"}.get(wanted.kind, wanted.kind)
    if kind == "tensor":
        return _corrected(value, wanted.items[0], generic) if wanted.items else None
    if kind in ("array", "tuple"):
        is_sequence = isinstance(value, list | tuple)
        holds_tuples = kind == "array" and wanted.items[0].kind == "tuple"
        parts = value if is_sequence and not (holds_tuples and type(value) is tuple) else [value]
        types = wanted.items * len(parts) if kind == "array" else wanted.items
        items = [_corrected(part, item, generic) for part, item in zip(parts, types, strict=False)]
        if len(parts) != len(types) or any(item is None for item in items):
            return None
        return items if kind == "array" else tuple(items)
    if type(value) not in (int, float) or not abs(value) < 2**53:
        return None
    converted = {"scalar": float, "integer": int, "logical": bool}.get(kind or "", str)(value)
    return converted if converted == value and type_name(converted) == kind else None
