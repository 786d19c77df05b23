"""How Python annotations spell NNEF types in an operation's declaration.

An operand is a `Fact` in `infer` and a `Tensor` in `expand`; bare, either is a `tensor<scalar>`.
"""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from attrs import frozen

from nnefkit.nnef.dims import Symbolic
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.signatures import Type
from nnefkit.nnef.values import Tensor

_T = TypeVar("_T")
_PLAIN = {int: "integer", float: "scalar", bool: "logical", str: "string"}


@frozen
class Of:
    """An operand's item type (None for `tensor<>`), and the literal that is its default."""

    item: str | None = "scalar"
    default: float | int | None = None


AnyFact = Annotated[Fact, Of("?")]
IntegerFact = Annotated[Fact, Of("integer")]
LogicalFact = Annotated[Fact, Of("logical")]
UntypedFact = Annotated[Fact, Of(None)]
AnyTensor = Annotated[Tensor, Of("?")]
IntegerTensor = Annotated[Tensor, Of("integer")]

Item = bool | int | float
"""An attribute of the generic type `?`."""

IMPLIED = "implied"
Implied = Annotated[_T, IMPLIED]
"""A field that is no parameter. Those named `dialect` and `generic` are filled from the call."""


def is_implied(annotation: Any) -> bool:
    return get_origin(annotation) is Annotated and IMPLIED in annotation.__metadata__


def is_optional(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation)


def operand_default(annotation: Any) -> Any:
    return annotation.__metadata__[-1].default if get_origin(annotation) is Annotated else None


def nnef_type(annotation: Any) -> Type:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (Fact, Tensor):
        return Type("tensor", (Type("scalar"),))
    if origin is Annotated:
        item = annotation.__metadata__[-1].item
        return Type("tensor", (Type(item),) if item else ())
    if origin is Literal:
        return Type("string", choices=arguments)
    if origin in (Union, UnionType):
        present = [argument for argument in arguments if argument is not NoneType]
        if len(present) == 1:
            return nnef_type(present[0])
        return Type("dim" if Symbolic in present else "?")
    if origin is list or origin is tuple and arguments[-1] is Ellipsis:
        return Type("array", (nnef_type(arguments[0]),))
    if origin is tuple:
        return Type("tuple", tuple(map(nnef_type, arguments)))
    if annotation not in _PLAIN:
        raise TypeError(f"{annotation!r} has no counterpart among NNEF's types")
    return Type(_PLAIN[annotation])
