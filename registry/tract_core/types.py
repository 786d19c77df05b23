"""tract's datum types, and the operations that name or report them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.facts import (
    BOOL,
    FLOAT32,
    INT64,
    STRING,
    Array,
    DType,
    Fact,
    Quantization,
    convert,
    settled,
)
from nnefkit.nnef.graph import Operand
from nnefkit.nnef.library import Call
from nnefkit.nnef.operation import Operation
from nnefkit.registry.annotations import AnyFact, Implied, IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry

_DATUM_TYPES = {
    f"{kind}{bits}": Fact(np.dtype(f"{kind}{bits // 8}"), ())
    for kind, widths in {"f": (16, 32, 64), "i": (8, 16, 32, 64), "u": (8, 16, 32, 64)}.items()
    for bits in widths
} | {"bool": Fact(BOOL, ()), "string": Fact(STRING, ()), "tdim": Fact(INT64, (), tdim=True)}
_QUANTIZED_TYPE = re.compile(
    r"Q(U8|I8|I32)\(Z:(-?\d{1,10}) S:(-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)\)", re.ASCII
)


def datum_type(name: str) -> Fact:
    """A fact of rank 0 that has the type which tract calls `name`."""
    if name.lower() in _DATUM_TYPES:
        return _DATUM_TYPES[name.lower()]
    if match := _QUANTIZED_TYPE.fullmatch(name):
        return quantized_type(match[1], int(match[2]), float(match[3]))
    if name.lower().startswith(("blob", "complex")):
        raise Error(f"the datum type '{name}' is not supported", "unsupported")
    known = ", ".join(_DATUM_TYPES)
    message = f"'{name}' is not a datum type; the types are {known}, and as in 'QU8(Z:128 S:0.5)'"
    raise misspelt(message, "type", name, _DATUM_TYPES)


def quantized_type(storage: str, zero_point: int, scale: float | np.floating[Any]) -> Fact:
    with np.errstate(over="ignore"):
        single = float(np.float32(scale))
    require(0 < single < np.inf, f"a scale must be positive and finite, not {scale}", "value")
    require(abs(zero_point) < 2**31, f"the zero point {zero_point} overflows 32 bits", "value")
    return Fact(datum_type(storage).dtype, (), Quantization(zero_point, single))


def datum_type_name(fact: Fact) -> str:
    """tract's name for a fact's storage type."""
    stored = Fact(fact.dtype, (), tdim=fact.tdim)
    return next((name for name, known in _DATUM_TYPES.items() if known == stored), "string")


def full_type_name(fact: Fact) -> str:
    """tract's name for a fact's type, with its zero point and scale."""
    if not fact.quantization:
        return datum_type_name(fact)
    scale = np.format_float_positional(np.float32(fact.quantization.scale), trim="0")
    return f"Q{datum_type_name(fact).upper()}(Z:{fact.quantization.zero_point} S:{scale})"


def saturated(codes: Array, dtype: DType) -> Array:
    """Whole numbers of any type, limited to an integer type's range."""
    return convert(codes if codes.dtype.kind == "f" else codes.astype(np.float64), dtype)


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
    """The items in another datum type; without `to`, in that of the result's `graph.quant` entry.

    Floats become integers toward zero, and saturate.
    """

    keeps_order = True
    to: str | None = None

    @classmethod
    def deserialize(cls, call: Call) -> tuple[Operation, Sequence[Operand]]:
        to = call.arguments["to"]
        if to is None and not call.surroundings.has_entry():
            raise _no_type()
        form = QuantizedCast if to is not None and datum_type(to).quantization else cls
        return form(to=to), cls.operands_from(call)

    @property
    def target(self) -> Fact:
        if self.to is None:
            raise _no_type()
        return datum_type(self.to)

    def infer(self, input: Fact) -> Fact:
        # The entry is applied once the statement has a result.
        return input if self.to is None else self.target.with_shape(input.shape)

    @property
    def is_cheap(self) -> bool:  # type: ignore[override]
        return self.to is not None

    def run(self, input: Array) -> Array:
        dtype = self.target.dtype
        if (input.dtype.kind == "U") == (dtype.kind == "U"):
            return input if dtype.kind == "U" else convert(input, dtype)
        return _spelt(input) if dtype.kind == "U" else _parsed(input, dtype)

    def run_on_dims(self, input: Array) -> Any:
        return (
            input
            if self.target.dtype in (INT64, np.int32) and not self.target.quantization
            else None
        )


@primitive()
class QuantizedCast(TypedCast):
    """A cast from or to a quantized type. Plain integers on the other side are its codes."""

    keeps_order = False  # it moves the codes
    source: Implied[Quantization | None] = None

    def infer(self, input: Fact) -> Fact:
        result = super().infer(input)
        kinds = input.dtype.kind + result.dtype.kind
        require(set(kinds) <= set("fiu"), f"{input} cannot become {result}", "type")
        return result

    def run(self, input: Array) -> Array:
        source, quantization, dtype = self.source, self.target.quantization, self.target.dtype
        if source and quantization and input.dtype == dtype and dtype.itemsize == 1:
            ratio = np.float32(source.scale) / np.float32(quantization.scale)
            steps = np.rint((input.astype(FLOAT32) - source.zero_point) * ratio)
            return saturated(steps + quantization.zero_point, dtype)
        if source and (quantization or dtype.kind == "f"):
            wide = np.promote_types(dtype, FLOAT32) if dtype.kind == "f" else FLOAT32
            input = (input.astype(wide) - source.zero_point) * wide.type(source.scale)
        if quantization and input.dtype.kind == "f":
            input = np.rint(
                input.astype(FLOAT32) / np.float32(quantization.scale) + quantization.zero_point
            )
        return np.asarray(input, dtype) if dtype.kind == "f" else saturated(input, dtype)


def _no_type() -> Error:
    message = f"{TypedCast.name} needs 'to', or an entry for its result in graph.quant"
    return Error(message, "missing-argument")


def _spelt(input: Array) -> Array:
    if input.dtype == BOOL:
        return np.where(input, "true", "false")
    if input.dtype.kind != "f":
        return input.astype(STRING)
    texts = [np.format_float_positional(item, trim="-") for item in input.flat]
    return np.array([text.replace("nan", "NaN") for text in texts], STRING).reshape(input.shape)


def _parsed(input: Array, dtype: DType) -> Array:
    require(dtype != BOOL, "strings cannot be cast to logicals", "type")
    try:
        return input.astype(dtype)
    except (ValueError, OverflowError) as error:
        raise Error(f"a string is no {dtype} number: {error}", "value") from None


@primitive("tract_core_shape_of")
class ShapeOf(Primitive):
    """The shape of a tensor, as a tensor of dimensions."""

    handles_quantized = True

    def infer(self, input: Fact) -> IntegerFact:
        return Fact(INT64, (input.rank,), tdim=True)

    def fold(self, input: Fact) -> Array | None:
        known = dims.UNKNOWN not in input.shape
        return settled(np.array(input.shape, object), INT64) if known else None

    def run(self, input: Array) -> Array:
        return np.array(input.shape, INT64)


OPERATIONS: list[Entry] = [TypedExternal, TypedCast, ShapeOf]
