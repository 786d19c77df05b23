"""Operations that introduce tensors, and those that pass one on."""

from collections.abc import Sequence
from math import prod

import numpy as np
from attrs import field

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.facts import INT64, Array, DType, Fact, convert, shapes_differ
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Operand
from nnefkit.nnef.library import Call
from nnefkit.nnef.operation import Operation
from nnefkit.registry.annotations import AnyFact, Implied, Item, UntypedFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry

# tract lets a stored tensor serve as an attribute, so small ones are read while loading.
LARGEST_READ_EARLY = 16


@primitive()
class Source(Primitive):
    generic_default = "scalar"
    dialect: Implied[Dialect]
    generic: Implied[str] = "scalar"

    def declared(self, shape: Shape) -> Fact:
        if not self.dialect.allows_empty_tensors:
            require(
                0 not in shape, f"extents must be positive, but the shape is {dims.show(shape)}"
            )
        return Fact(self.dialect.dtype(self.generic), shape)


@primitive("external")
class External(Source):
    """An input of the graph."""

    is_input = True
    shape: Shape

    def infer(self) -> AnyFact:
        return self.declared(self.shape)


@primitive("constant")
class Constant(Source):
    """A tensor filled with the given items in row-major order, or with a single one."""

    shape: Shape
    value: tuple[Item, ...]

    def infer(self) -> AnyFact:
        require(
            len(self.value) in (1, dims.volume(self.shape)),
            f"the shape {dims.show(self.shape)} takes 1 or {dims.volume(self.shape)} values, "
            f"not {len(self.value)}",
        )
        fact = self.declared(self.shape)
        wide = fact.dtype.kind == "i" and any(abs(item) >= 2**31 for item in self.value)
        return Fact(INT64, fact.shape) if wide else fact

    def fold(self) -> Array | None:
        count = dims.known_volume(self.shape)
        return self.run() if count is not None and count <= LARGEST_READ_EARLY else None

    def run(self) -> Array:
        with np.errstate(over="ignore"):
            items = convert(np.array(self.value), self.infer().dtype)
        shape = dims.known(self.shape)
        return items.reshape(shape) if len(items) != 1 else np.full(shape, items[0])


@primitive("variable")
class Variable(Source):
    """A stored tensor, read from the file that the label names."""

    shape: tuple[int, ...]
    label: str
    weight: Implied[Weight | None] = field(default=None, eq=False, repr=False)
    may_change: Implied[bool] = False
    holds_codes: Implied[bool] = False
    """In Khronos's dialect: the file holds integers, which the variable's entry makes scalars."""

    @classmethod
    def deserialize(cls, call: Call) -> tuple[Operation, Sequence[Operand]]:
        weight = call.surroundings.weight(call.arguments["label"])
        may_change = Update.name in call.surroundings.callees
        op = cls(**cls.fields_from(call), weight=weight, may_change=may_change)
        wants_floats = op.generic == "scalar" and not op.dialect.quantizes_to_codes
        if weight and wants_floats and weight.dtype.kind in "iu" and not weight.range:
            op = op.changed(holds_codes=call.surroundings.has_entry())
            if weight.is_quantized and not op.holds_codes:
                raise op._no_entry()
        return op, ()

    @staticmethod
    def holding(label: str, weight: Weight, dialect: Dialect) -> "Variable":
        generic = Fact(weight.dtype, ()).type_name
        return Variable(
            shape=weight.shape, label=label, weight=weight, dialect=dialect, generic=generic
        )

    def infer(self) -> AnyFact:
        declared, weight = self.declared(self.shape), self.weight
        if weight is None:
            return declared
        fits = (
            prod(weight.shape) == prod(self.shape)
            if weight.block_format
            else weight.shape == self.shape
        )
        if not fits:
            message = (
                f"{weight.blob.name} holds {dims.show(weight.shape)}, not {dims.show(self.shape)}"
            )
            raise Error(message, "weights")
        return Fact(self._dtype(weight), self.shape)

    def fold(self) -> Array | None:
        early = self.dialect.values_are_tensors and prod(self.shape) <= LARGEST_READ_EARLY
        return self.run() if early and self.weight and not self.may_change else None

    def run(self) -> Array:
        if self.weight is None:
            raise Error(
                f"the tensor file for the label '{self.label}' is missing", "missing-weights"
            )
        if self.holds_codes:
            raise self._no_entry()
        if self._is_dequantized(self.weight):
            return self.weight.dequantized()
        return self.weight.read().reshape(self.shape).astype(self._dtype(self.weight), copy=False)

    def _is_dequantized(self, weight: Weight) -> bool:
        return (
            bool(weight.range) and self.generic == "scalar" and not self.dialect.file_decides_type
        )

    def _no_entry(self) -> Error:
        message = f"'{self.label}' holds quantized codes, so its name needs an entry in graph.quant"
        return Error(message, "weights")

    def _dtype(self, weight: Weight) -> DType:
        """In tract's dialect the file decides."""
        if self.dialect.file_decides_type:
            return weight.dtype
        stored, declared = Fact(weight.dtype, ()).type_name, self.dialect.dtype(self.generic)
        if stored != self.generic and not (self.holds_codes or self._is_dequantized(weight)):
            message = f"{weight.blob.name} holds {weight.dtype} items, not <{self.generic}> ones"
            raise Error(message, "weights")
        if self.generic == "integer" and not np.can_cast(weight.dtype, declared):
            return INT64 if np.can_cast(weight.dtype, INT64) else weight.dtype
        return declared


@primitive("update", "result")
class Update(Primitive):
    """Give a variable a new content for the next run of a session, and return that content."""

    assigns = True

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        return None if facts[0].dtype == facts[1].dtype else [facts[0]] * 2

    def infer(self, variable: AnyFact, value: AnyFact) -> AnyFact:
        require(
            not shapes_differ(variable.shape, value.shape), f"{value} cannot replace {variable}"
        )
        return variable

    def run(self, variable: Array, value: Array) -> Array:
        return value


@primitive("copy", "y")
class Copy(Primitive):
    """The tensor itself."""

    keeps_order = True
    moves_data = True

    def infer(self, x: AnyFact) -> AnyFact:
        return x

    def run(self, x: Array) -> Array:
        return x


@primitive("cast")
class Cast(Primitive):
    """The items in the type between `<` and `>`. Scalars become integers toward zero."""

    keeps_order = True
    dialect: Implied[Dialect]
    generic: Implied[str | None]

    def infer(self, input: UntypedFact) -> AnyFact:
        return Fact(self._dtype(), input.shape)

    def run(self, input: Array) -> Array:
        return convert(input, self._dtype())

    def _dtype(self) -> DType:
        if self.generic is None or self.generic == "string":
            raise Error("write cast<scalar>, cast<integer> or cast<logical>", "type")
        return self.dialect.dtype(self.generic)


OPERATIONS: list[Entry] = [External, Constant, Variable, Update, Copy, Cast]
