"""tract's datum types, and the operations that name or report them."""

from typing import Any

import numpy as np

from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.facts import BOOL, INT64, STRING, Array, Fact, convert, settled
from nnefkit.registry.annotations import AnyFact, IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry

_DATUM_TYPES = {
    f"{kind}{bits}": Fact(np.dtype(f"{kind}{bits // 8}"), ())
    for kind, widths in {"f": (16, 32, 64), "i": (8, 16, 32, 64), "u": (8, 16, 32, 64)}.items()
    for bits in widths
} | {"bool": Fact(BOOL, ()), "string": Fact(STRING, ()), "tdim": Fact(INT64, (), tdim=True)}


def datum_type(name: str) -> Fact:
    """A fact of rank 0 that has the type which tract calls `name`."""
    if name.lower() not in _DATUM_TYPES:
        message = f"'{name}' is not a datum type; the types are {', '.join(_DATUM_TYPES)}"
        raise misspelt(message, "type", name, _DATUM_TYPES)
    return _DATUM_TYPES[name.lower()]


def datum_type_name(fact: Fact) -> str:
    """tract's name for a fact's storage type."""
    stored = Fact(fact.dtype, (), tdim=fact.tdim)
    return next((name for name, known in _DATUM_TYPES.items() if known == stored), "string")


@primitive("tract_core_external")
class TypedExternal(Primitive):
    """An input of the graph, of any datum type."""

    is_input = True
    datum_type: str
    shape: Shape

    def infer(self) -> AnyFact:
        return datum_type(self.datum_type).with_shape(self.shape)


@primitive("tract_core_cast")
class TypedCast(Primitive):
    """The items in another datum type. Floats become integers toward zero, and saturate."""

    to: str

    def infer(self, input: Fact) -> Fact:
        return datum_type(self.to).with_shape(input.shape)

    def run(self, input: Array) -> Array:
        return convert(input, datum_type(self.to).dtype)

    def run_on_dims(self, input: Array) -> Any:
        return input if datum_type(self.to).dtype in (INT64, np.int32) else None


@primitive("tract_core_shape_of")
class ShapeOf(Primitive):
    """The shape of a tensor, as a tensor of dimensions."""

    handles_grids = True

    def infer(self, input: Fact) -> IntegerFact:
        return Fact(INT64, (input.rank,), tdim=True)

    def fold(self, input: Fact) -> Array:
        return settled(np.array(input.shape, object), INT64)

    def run(self, input: Array) -> Array:
        return np.array(input.shape, INT64)


OPERATIONS: list[Entry] = [TypedExternal, TypedCast, ShapeOf]
