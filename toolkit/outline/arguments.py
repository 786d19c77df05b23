"""Brings a call's arguments to one form, however they were spelt."""

import re
from collections.abc import Sequence

from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.nnef.signatures import Parameter, Signature, Type
from nnefkit.nnef.values import Value
from nnefkit.outline.steps import Argument
from nnefkit.registry.tract_core.scan import position_of
from nnefkit.registry.tract_core.types import datum_type, full_type_name

Given = Sequence[tuple[str | None, Value]]
# For these, an empty array stands for a 1 on every axis.
_ONES_BY_DEFAULT = ("stride", "dilation")
_NAMES_A_TYPE = re.compile(r"to|acc|output|\w+_(type|dt)")
_SCAN_INPUTS = ("scan", "full", "state")


class Binder:
    """A matcher of one callee's arguments.

    It keys a callee's arguments by their parameters' names, or by their positions.
    """

    def __init__(self, signature: Signature | None, by_position: bool) -> None:
        self.signature = signature
        self._parameters = signature.parameters if signature else ()
        self._slots = [
            (str(position) if by_position else parameter.name, parameter, _default_of(parameter))
            for position, parameter in enumerate(self._parameters)
        ]
        self.deduces_type = any(p.is_operand and p.type.holds("?") for p in self._parameters)

    def bound(self, given: Given) -> dict[str, Argument]:
        """Every argument, defaults included. Those are shared between calls, so never changed.

        Those that fit no parameter are kept too: whoever reads the model may have a use for them.
        """
        values: dict[str, Value] = {}
        matched = self.signature.match([name for name, _ in given]) if self.signature else None
        for position, (name, value) in enumerate(given):
            parameter = matched and matched[position]
            name = parameter.name if parameter else name or f"#{position + 1}"
            values[f"{name}#{position + 1}" if name in values else name] = value
        arguments = {}
        for key, parameter, default in self._slots:
            name = parameter.name
            if name in values:
                arguments[key] = Argument.of(name, values.pop(name), True, parameter.is_operand)
                arguments[key].default = default.text if default else None
            elif default:
                arguments[key] = default
        for name in sorted(values, key=lambda name: (name[0:1] != "#", len(name), name)):
            arguments[f"?{name}"] = Argument.of(name, values[name], is_operand=True)
        return arguments


def _default_of(parameter: Parameter) -> Argument | None:
    if parameter.default is None:
        return None
    return Argument.of(parameter.name, parameter.default, False, parameter.is_operand)


def simplify(
    arguments: dict[str, Argument], signature: Signature, loose: bool, built_in: bool
) -> None:
    """Give a registered operation's attributes the types in which it takes them."""
    for name, argument in arguments.items():
        parameter = signature.by_name.get(name) if argument.given else None
        if parameter is None or argument.text == "$":
            continue
        value = _typed(argument.value, parameter.type) if loose else argument.value
        if built_in and _is_all_ones(value, parameter):
            argument.text = "[]"
        elif built_in and type(value) is str and _NAMES_A_TYPE.fullmatch(name):
            argument.text = repr(canonical_type(value))
        elif value is not argument.value:
            argument.text = repr(value)


def canonical_type(name: str) -> str:
    """tract reads `I64` as `i64`. What is no type stays as it is."""
    try:
        return full_type_name(datum_type(name))
    except Error:
        return name


def tie_scan(arguments: dict[str, Argument], body: Signature) -> bool:
    """Let a scan's entries go by the places of the body's parameters and results, not their names.

    False if some entry does not spell its names out.
    """
    tied = {}
    try:
        for key in _SCAN_INPUTS:
            rows = [
                (position_of(name, body.parameters, "parameter"), name, rest)
                for name, *rest in arguments[key].value
            ]
            rows.sort(key=lambda row: row[0])
            written = [(name, *rest) for _, name, rest in rows]
            if key == "state":
                rows = [
                    (p, n, [t, position_of(r, body.results, "result")]) for p, n, (t, r) in rows
                ]
            tied[key] = Argument.of(key, written, is_operand=True)
            tied[key].text = repr([(place, *rest) for place, _, rest in rows])
        outputs = [
            (position_of(name, body.results, "result"), *rest)
            for name, *rest in arguments["output"].value
        ]
    except (Error, KeyError, TypeError, ValueError, AttributeError):
        return False
    arguments.update(tied)
    arguments["output"] = evolve(arguments["output"], text=repr(outputs))
    del arguments["body"]
    return True


def _is_all_ones(value: Value, parameter: Parameter) -> bool:
    if parameter.name not in _ONES_BY_DEFAULT or parameter.default != [] or type(value) is not list:
        return False
    return all(type(item) is int and item == 1 for item in value)


def _typed(value: Value, wanted: Type) -> Value:
    """tract takes arrays for tuples, and integers for scalars."""
    if type(value) in (list, tuple):
        if wanted.kind == "array":
            return [_typed(item, wanted.items[0]) for item in value]
        if wanted.kind == "tuple" and len(value) == len(wanted.items):
            return tuple(map(_typed, value, wanted.items))
    return float(value) if wanted.kind == "scalar" and type(value) is int else value
