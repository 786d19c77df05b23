"""`tract_core_einsum`: sums of products, with axes named by letters."""

from collections.abc import Sequence
from functools import lru_cache
from string import ascii_letters, ascii_uppercase
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import HIGHEST_RANK, Array, Fact, broadcast, require_axes, widened
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.tract_core.operands import require_numbers
from nnefkit.registry.tract_core.types import datum_type, datum_type_name

MOST_INPUTS = 31
# Below this many products, choosing an order and calling BLAS costs more than it saves.
_FEWEST_PRODUCTS_TO_ORDER = 1 << 14


@frozen
class Subscripts:
    """The letters of each input's axes, and of the output's.

    Unlike numpy's, the output may have a letter of its own, for an axis of extent 1.
    """

    inputs: tuple[str, ...]
    output: str

    def extents(self, shapes: Sequence[Shape]) -> dict[str, Dim]:
        """Each letter's extent. An extent of 1 broadcasts against any other."""
        if len(shapes) != len(self.inputs):
            raise Error(f"'{self}' names {len(self.inputs)} inputs, not {len(shapes)}", "shape")
        found: dict[str, Dim] = dict.fromkeys(self.output, 1)
        for letters, shape in zip(self.inputs, shapes, strict=True):
            if len(letters) != len(shape):
                raise Error(f"'{letters}' does not name the axes of {dims.show(shape)}", "shape")
            for letter, extent in zip(letters, shape, strict=True):
                known = found.get(letter, 1)
                try:
                    (found[letter],) = broadcast((known,), (extent,))
                except Error:
                    message = f"the axis '{letter}' of '{self}' is both {known} and {extent}"
                    raise Error(message, "shape") from None
        return found

    def multiply_adds(self, operands: Sequence[Fact]) -> Dim:
        pairs = (zip(t, f.shape, strict=False) for t, f in zip(self.inputs, operands, strict=False))
        extents = {letter: dim for pair in pairs for letter, dim in pair if dim != 1}
        return dims.volume(extents.values()) if len(self.inputs) > 1 else 0

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        extents = self.extents(shapes)
        return tuple(extents[letter] for letter in self.output)

    def contract(self, inputs: Sequence[Array]) -> Array:
        """The sums of products, in the inputs' type."""
        extents = self.extents([array.shape for array in inputs])
        numbers = {letter: number for number, letter in enumerate(extents)}
        arguments: list[Any] = []
        for letters, array in zip(self.inputs, inputs, strict=True):
            kept = [c for c, extent in zip(letters, array.shape, strict=True) if extent != 1]
            arguments += [widened(array).squeeze(), [numbers[letter] for letter in kept]]
        arguments.append([numbers[letter] for letter in self.output if extents[letter] != 1])
        (products,) = dims.known([dims.volume(extents.values())])
        result: Array = np.einsum(*arguments, optimize=products >= _FEWEST_PRODUCTS_TO_ORDER)
        shape = dims.known(extents[letter] for letter in self.output)
        return np.asarray(result, inputs[0].dtype).reshape(shape)

    def __str__(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"


@lru_cache(1024)
def parse_subscripts(expr: str) -> Subscripts:
    left, _, output = expr.replace(" ", "").partition("->")
    inputs = tuple(left.split(","))
    letters = set("".join(inputs) + output)
    if not letters.isdisjoint(".,->"):
        raise Error(f"'{expr}' must name every axis by a letter, as 'mk,kn->mn' does", "argument")
    require(len(set(output)) == len(output), f"the output of '{expr}' repeats an axis", "argument")
    fits = len(letters) <= len(ascii_letters) and len(inputs) <= MOST_INPUTS
    fits = fits and max(map(len, (*inputs, output))) <= HIGHEST_RANK
    require(fits, f"'expr' has over {len(ascii_letters)} axes or {MOST_INPUTS} inputs", "argument")
    return Subscripts(inputs, output)


@primitive("tract_core_einsum")
class Einsum(Primitive):
    """Multiply the inputs in the type `acc`, and sum over the letters that the output lacks.

    An axis of extent 1 broadcasts, and a letter that only the output has adds such an axis.
    `output` means nothing here.
    """

    is_product = True
    expr: str
    acc: str
    output: str = ""

    @property
    def subscripts(self) -> Subscripts:
        return parse_subscripts(self.expr)

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        wanted = datum_type(self.acc)
        for fact in (wanted, *facts):
            require(fact.type_name != "string", f"{self.name} cannot multiply strings", "type")
        return None if all(f.dtype == wanted.dtype for f in facts) else [wanted] * len(facts)

    def infer(self, inputs: list[Fact]) -> Fact:
        require_numbers(datum_type(self.acc), "acc")
        shape = self.subscripts.output_shape([fact.shape for fact in inputs])
        return datum_type(self.acc).with_shape(shape)

    def run(self, inputs: list[Array]) -> Array:
        return self.subscripts.contract(inputs)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return self.subscripts.multiply_adds(operands)


@primitive("tract_core_matmul")
class AxesMatMul(Primitive):
    """The matrix product as tract once wrote it. The other axes pair up in order, and broadcast.

    `axes` places the rows and columns: those of A, of B, and of the result.
    """

    axes: tuple[int, ...]

    def expand(self, g: Builder, A: Tensor, B: Tensor) -> Tensor:
        expr = str(matrix_subscripts(self.axes, A.fact.rank))
        return g.apply(Einsum(expr=expr, acc=datum_type_name(A.fact)), [A, B])


def product_subscripts(op: Operation, rank: int) -> Subscripts | None:
    """Those of an einsum, or of a `matmul` on operands of this rank; None for other operations."""
    if not isinstance(op, MatMul):
        return op.subscripts if isinstance(op, Einsum) else None
    batch = ascii_uppercase[: rank - 2]
    left, right = "km" if op.transposeA else "mk", "nk" if op.transposeB else "kn"
    return Subscripts((batch + left, batch + right), f"{batch}mn")


def matrix_subscripts(axes: Sequence[int], rank: int) -> Subscripts:
    require(len(axes) == 6, "'axes' takes six items: two for each operand and for the result")
    terms = []
    for start, letters in zip((0, 2, 4), ("mk", "kn", "mn"), strict=True):
        require_axes(axes[start : start + 2], rank)
        placed = dict(zip(axes[start : start + 2], letters, strict=True))
        batch = (letter for letter in ascii_letters if letter not in "mkn")
        terms.append("".join([placed.get(axis) or next(batch) for axis in range(rank)]))
    return Subscripts(tuple(terms[:2]), terms[2])


OPERATIONS: list[Entry] = [Einsum, AxesMatMul]
