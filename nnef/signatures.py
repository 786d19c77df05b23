"""The typed signature of an operation or a fragment."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from attrs import field, frozen

from nnefkit.grammar import syntax
from nnefkit.grammar.literals import spell_name
from nnefkit.nnef.values import spell


@frozen
class Type:
    """An NNEF type.

    `kind` is "array", "tuple", "tensor", a type's name, "?", or "dim": an integer or symbol.
    """

    kind: str
    items: "tuple[Type, ...]" = ()
    choices: tuple[str, ...] = ()
    defaults: tuple[Any, ...] = ()
    """For a tuple: values for its last items, which tract lets a call leave out."""

    def walk(self) -> "Iterator[Type]":
        yield self
        for item in self.items:
            yield from item.walk()

    def holds(self, kind: str) -> bool:
        return any(part.kind == kind for part in self.walk())

    def __str__(self) -> str:
        inner = ", ".join(map(str, self.items))
        shapes = {"array": f"{inner}[]", "tuple": f"({inner})", "tensor": f"tensor<{inner}>"}
        return shapes.get(self.kind, "integer" if self.kind == "dim" else self.kind)


@frozen(slots=False)
class Parameter:
    """A parameter or result. Without `required`, a `default` of None means it may be absent."""

    name: str
    type: Type
    required: bool = True
    default: Any = field(default=None, hash=False)

    @cached_property
    def is_operand(self) -> bool:
        return self.type.holds("tensor")

    def __str__(self) -> str:
        default = "" if self.default is None else f" = {spell(self.default)}"
        return f"{spell_name(self.name)}: {self.type}{default}"


@frozen(slots=False)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    generic_default: str | None = None
    doc: str = ""

    @cached_property
    def by_name(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.parameters}

    @cached_property
    def operands(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.is_operand)

    @cached_property
    def is_generic(self) -> bool:
        return any(parameter.type.holds("?") for parameter in self.parameters + self.results)

    def match(self, names: Iterable[str | None]) -> list[Parameter | None]:
        """The parameter of each argument of a call, given its name or None if it is positional.

        An argument that fits no parameter, or one that is taken already, has None.
        """
        free, matched = dict(self.by_name), []
        for position, name in enumerate(names):
            if name is None and position < len(self.parameters):
                name = self.parameters[position].name
            matched.append(None if name is None else free.pop(name, None))
        return matched

    def arguments_in(self, call: syntax.Call) -> dict[str, syntax.Argument]:
        """The written arguments that fit a parameter, by its name."""
        names = (argument.name.name if argument.name else None for argument in call.arguments)
        return {p.name: a for p, a in zip(self.match(names), call.arguments, strict=True) if p}

    def __str__(self) -> str:
        default = f" = {self.generic_default}" if self.generic_default else ""
        generic = f"<?{default}>" if self.is_generic else ""
        parameters, results = (", ".join(map(str, p)) for p in (self.parameters, self.results))
        return f"fragment {spell_name(self.name)}{generic}({parameters}) -> ({results})"


def signature_of(fragment: syntax.Fragment, default: Callable[[syntax.Syntax], Any]) -> Signature:
    """What a fragment's heading declares, unchecked. `default` gives the value of a default."""

    def parameter(declared: syntax.Parameter) -> Parameter:
        value = declared.default and default(declared.default)
        return Parameter(declared.name.name, type_of(declared.type), not declared.default, value)

    return Signature(
        fragment.name.name,
        tuple(map(parameter, fragment.parameters)),
        tuple(map(parameter, fragment.results)),
        (fragment.generic or "").partition("=")[2] or None,
    )


def type_of(spec: syntax.TypeSpec) -> Type:
    return Type(spec.kind, tuple([type_of(item) for item in spec.items]))
