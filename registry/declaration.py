"""One class states an operation; its signature, deserializer and dumper derive from it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform, get_args, get_type_hints

import attrs

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Symbolic, Symbols
from nnefkit.nnef.graph import Operand
from nnefkit.nnef.library import Call, Dumped
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.signatures import Parameter, Signature, Type
from nnefkit.nnef.values import Value, leaves
from nnefkit.registry.annotations import is_implied, is_optional, nnef_type, operand_default

_Class = TypeVar("_Class", bound=type)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _cached(function: _Function) -> _Function:
    """`functools.cache`, whose own annotations refuse a class as an argument."""
    return cast(_Function, functools.cache(function))


class _DerivedSignature:
    def __get__(self, instance: "Primitive | None", owner: "type[Primitive]") -> Signature:
        if instance is None:
            return _signature(owner, owner.name, owner.__doc__ or "")
        return _signature(owner, instance.name, instance.doc())


class Primitive(Operation):
    """The base of every registered operation, compounds included.

    Fields are the attributes. The annotated parameters of `infer`, or of `expand` after its
    builder, are the operands. An irregular operation overrides the pair `deserialize` and `dump`,
    or just their parts `fields_from` and `arguments`.
    """

    signature = _DerivedSignature()
    result_names: ClassVar[tuple[str, ...]] = ("output",)
    parameter_order: ClassVar[tuple[str, ...]] = ()
    """Where the parameters do not come as operands first, then attributes."""
    generic_default: ClassVar[str | None] = None
    declaring: ClassVar[tuple[str, ...]] = ()
    """The arguments in which, as in an input's shape, tract takes a new name for a symbol."""
    handles_quantized: ClassVar[bool] = False
    """`infer` and the kernel take quantized operands as they are."""
    handles_grids: ClassVar[bool] = False
    """The released name of `handles_quantized`. Setting either is enough."""

    def doc(self) -> str:
        return type(self).__doc__ or ""

    @classmethod
    def deserialize(cls, call: Call) -> tuple[Operation, Sequence[Operand]]:
        return cls(**cls.fields_from(call)), cls.operands_from(call)

    @classmethod
    def fields_from(cls, call: Call) -> dict[str, Any]:
        given = {"dialect": call.dialect, "generic": call.generic, **call.arguments}
        return {field: given[name] for field, name in _field_names(cls) if name in given}

    @classmethod
    def operands_from(cls, call: Call) -> list[Operand]:
        return [call.arguments[parameter.name] for parameter in cls.signature.operands]

    def arguments(self, operands: Sequence[Operand]) -> dict[str, Value]:
        """The dumper: every argument of the call that deserializes to this operation."""
        signature = self.signature
        arguments: dict[str, Value] = {
            name: as_value(getattr(self, field), signature.by_name[name].type)
            for field, name in _field_names(type(self))
            if name in signature.by_name
        }
        return arguments | {p.name: o for p, o in zip(signature.operands, operands, strict=True)}

    def dump(self, operands: Sequence[Operand]) -> Dumped:
        return Dumped(self.signature, self.arguments(operands), getattr(self, "generic", None))

    def symbols(self) -> set[str]:
        fields = _symbolic_fields(type(self))
        return dims.symbols_in(leaves(getattr(self, name) for name in fields))

    def bound(self, symbols: Symbols) -> Self:
        fields = _symbolic_fields(type(self))
        changes = {name: _substituted(getattr(self, name), symbols) for name in fields}
        return self.changed(**changes) if changes else self

    # Stated once here: attrs would compile these for every class, which slows each start.

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _compared(self) == _compared(other)

    def __hash__(self) -> int:
        return hash((type(self), _compared(self)))

    def __repr__(self) -> str:
        shown = (f"{f.name}={getattr(self, f.name)!r}" for f in _fields(self) if f.repr)
        return f"{type(self).__name__}({', '.join(shown)})"


class Row(Primitive):
    """One of a table of operations that differ only in their kernels. Instances are registered."""

    def deserialize(self, call: Call) -> tuple[Operation, Sequence[Operand]]:  # type: ignore[override]
        fields = self.fields_from(call)
        op = self.changed(**fields) if fields else self
        return op, [call.arguments[parameter.name] for parameter in self.signature.operands]


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(attrs.field,))
def primitive(name: str | None = None, *results: str) -> Callable[[_Class], _Class]:
    """Declare an operation, and the names of its results. Without a name, a family's base."""

    def declare(cls: _Class) -> _Class:
        if name:
            cls.name = name  # type: ignore[attr-defined]
        if results:
            cls.result_names = results  # type: ignore[attr-defined]
        return attrs.frozen(cls, slots=False, kw_only=True, eq=False, repr=False)

    return declare


def as_value(attribute: Any, type: Type) -> Value:
    """An attribute as a value of the language, in which arrays are lists."""
    if attribute is None or not type.items:
        return attribute
    if type.kind == "array":
        return [as_value(item, type.items[0]) for item in attribute]
    return tuple(map(as_value, attribute, type.items))


def _fields(op: Any) -> "tuple[attrs.Attribute[Any], ...]":
    return attrs.fields(type(op))  # type: ignore[no-any-return]


def _compared(op: object) -> tuple[Any, ...]:
    values = ((field, getattr(op, field.name)) for field in _fields(op) if field.eq)
    return tuple([key(v) if (key := getattr(f, "eq_key", None)) else v for f, v in values])


@_cached
def _field_names(cls: Any) -> list[tuple[str, str]]:
    """Each field with its NNEF name, which lacks the `_` that follows a Python keyword."""
    return [(field.name, field.name.removesuffix("_")) for field in attrs.fields(cls)]


@_cached
def _attributes(cls: Any) -> dict[str, Parameter]:
    found = {}
    for field in attrs.fields(cls):
        hint = field.type
        if isinstance(hint, str):  # under `from __future__ import annotations`
            hint = inspect.get_annotations(_declarer(cls, field.name), eval_str=True)[field.name]
        if not is_implied(hint):
            required, type = field.default is attrs.NOTHING, nnef_type(hint)
            default = None if required else as_value(field.default, type)
            found[field.name] = Parameter(field.name.removesuffix("_"), type, required, default)
    return found


def _declarer(cls: type, field: str) -> type:
    return next(base for base in cls.__mro__ if field in inspect.get_annotations(base))


@_cached
def _symbolic_fields(cls: Any) -> list[str]:
    return [name for name, parameter in _attributes(cls).items() if parameter.type.holds("dim")]


@_cached
def _signature(cls: type[Primitive], name: str, doc: str) -> Signature:
    rule = cls.infer if cls.infer is not Operation.infer else cls.expand
    hints = get_type_hints(rule, include_extras=True)
    returned = hints.pop("return")
    operands = list(hints.items())[rule is cls.expand :]
    parameters = [
        Parameter(
            key.removesuffix("_"),
            nnef_type(hint),
            operand_default(hint) is None and not is_optional(hint),
            operand_default(hint),
        )
        for key, hint in operands
    ] + list(_attributes(cls).values())
    if cls.parameter_order:
        parameters.sort(key=lambda parameter: cls.parameter_order.index(parameter.name))
    types = get_args(returned) if len(cls.result_names) > 1 else [returned]
    results = [Parameter(n, nnef_type(t)) for n, t in zip(cls.result_names, types, strict=True)]
    doc = inspect.cleandoc(doc)
    return Signature(name, tuple(parameters), tuple(results), cls.generic_default, doc)


def _substituted(attribute: Any, symbols: Symbols) -> Any:
    if isinstance(attribute, tuple):
        return tuple([_substituted(item, symbols) for item in attribute])
    return dims.substitute(attribute, symbols) if isinstance(attribute, Symbolic) else attribute
