"""Element-wise operations on two or three tensors, which broadcast from the left."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from attrs import field

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import BOOL, Array, Fact, aligned, broadcast
from nnefkit.registry.annotations import AnyFact, Implied, LogicalFact
from nnefkit.registry.declaration import Primitive, Row, primitive
from nnefkit.registry.registry import Entry


def common_type(a: Fact, b: Fact) -> Fact:
    """A fact of the type in which two operands meet, by tract's rules.

    A literal's type means little, so a constant takes the other side's.
    """
    if a.dtype == b.dtype:
        return a
    if "string" in (a.type_name, b.type_name):
        if a.type_name != b.type_name:
            raise Error(f"a string cannot be combined with a number: {a} and {b}", "type")
        return a
    if a.tdim or b.tdim:
        dim, other = (a, b) if a.tdim else (b, a)
        if other.dtype.kind == "u" and dim.value is not None and dim.value.dtype != object:
            fits = (dim.value.astype(other.dtype) == dim.value).all()
            require(fits, f"{dim.value} does not fit the type of {other}; cast that", "type")
        return dim if other.dtype.kind in "ib" else other
    if a.constant or b.constant:
        return a if _firmness(a) > _firmness(b) else b
    if a.dtype.kind == b.dtype.kind:
        return a if a.dtype.itemsize > b.dtype.itemsize else b
    raise Error(f"{a} and {b} have no common type; cast one of them", "type")


def _firmness(fact: Fact) -> int:
    """How well an operand keeps its type. What a symbol decides is no constant to tract."""
    if not fact.constant:
        return 3
    count, value = dims.known_volume(fact.shape), fact.value
    if count is None or (count == 1 if value is None else value.dtype == object):
        return 2
    return int(count != 1)


@primitive(None, "z")
class Binary(Row):
    """`kinds` lists the numpy kinds of item that it takes; `on_dims` is the kernel for `Dim`s."""

    name: Implied[str]
    meaning: Implied[str] = field(eq=False, repr=False)
    kernel: Implied[Callable[..., Any]] = field(eq=False, repr=False)
    kinds: Implied[str] = field(default="fiu", eq=False, repr=False)
    on_dims: Implied[Callable[[Dim, Dim], Dim] | None] = field(default=None, eq=False, repr=False)

    def doc(self) -> str:
        return f"For each pair of items, {self.meaning}."

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        a, b = facts
        return None if a.dtype == b.dtype else [common_type(a, b)] * 2

    def infer(self, x: Fact, y: Fact) -> Fact:
        if x.dtype.kind not in self.kinds:
            raise Error(f"it cannot be applied to {x} and {y}", "type")
        return Fact(x.dtype, broadcast(x.shape, y.shape), None, x.tdim or y.tdim)

    def run(self, x: Array, y: Array) -> Any:
        return self.kernel(x, y) if x.ndim == y.ndim else self.kernel(*aligned(x, y))

    def run_on_dims(self, x: Array, y: Array) -> Any:
        return self.on_dims and np.frompyfunc(self.on_dims, 2, 1)(*aligned(x, y))


@primitive()
class Comparison(Binary):
    def infer(self, x: Fact, y: Fact) -> LogicalFact:
        return Fact(BOOL, super().infer(x, y).shape)


@primitive()
class Equality(Comparison):
    def infer(self, x: AnyFact, y: AnyFact) -> LogicalFact:
        return super().infer(x, y)


@primitive()
class Logic(Binary):
    def infer(self, x: LogicalFact, y: LogicalFact) -> LogicalFact:
        return super().infer(x, y)


@primitive("select")
class Select(Primitive):
    """Items of `true_value` where the condition holds, and of `false_value` elsewhere."""

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        condition, a, b = facts
        return None if a.dtype == b.dtype else [condition, *[common_type(a, b)] * 2]

    def infer(self, condition: LogicalFact, true_value: AnyFact, false_value: AnyFact) -> AnyFact:
        require(condition.dtype == BOOL, f"the condition must be logical, not {condition}", "type")
        return true_value.with_shape(
            broadcast(condition.shape, true_value.shape, false_value.shape)
        )

    def run(self, condition: Array, true_value: Array, false_value: Array) -> Array:
        return np.where(*aligned(condition, true_value, false_value))

    def run_on_dims(self, *operands: Array) -> Any:
        return np.frompyfunc(lambda c, a, b: b + (a - b) * c, 3, 1)(*aligned(*operands))


def _divide(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        return np.divide(x, y)
    require(y.all() or not x.size, "an integer is divided by zero", "value")
    return (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind != "i":
        return np.power(x, y)
    power = np.power(x, np.abs(y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, power)


# With NaN on either side, the specification's formulas give the second operand.
def _minimum(x: Array, y: Array) -> Any:
    return np.where(x < y, x, y) if y.dtype.kind == "f" and np.isnan(y).any() else np.fmin(x, y)


def _maximum(x: Array, y: Array) -> Any:
    return np.where(x > y, x, y) if y.dtype.kind == "f" and np.isnan(y).any() else np.fmax(x, y)


def _above(a: Dim, b: Dim) -> Dim:
    """1 if `a > b`, else 0."""
    certain = dims.at_least(a, b + 1)
    return dims.minimum(1, dims.maximum(0, a - b)) if certain is None else int(certain)


def _unequal(a: Dim, b: Dim) -> Dim:
    return _above(a, b) + _above(b, a)


def _row(family: type[Binary], name: str, meaning: str, kernel: Any, on_dims: Any) -> Binary:
    kinds = {Comparison: "fiub", Equality: "fiubU", Logic: "biu"}.get(family, "fiu")
    return family(name=name, meaning=meaning, kernel=kernel, kinds=kinds, on_dims=on_dims)


def _logic(function: np.ufunc) -> Callable[[Array, Array], Any]:
    return lambda x, y: function(x, y).astype(x.dtype, copy=False)


ADD = _row(Binary, "add", "x + y", np.add, lambda a, b: a + b)
SUB = _row(Binary, "sub", "x - y", np.subtract, lambda a, b: a - b)
MUL = _row(Binary, "mul", "x * y", np.multiply, lambda a, b: a * b)
DIV = _row(Binary, "div", "x / y; integers are cut toward zero", _divide, dims.truncating_divide)
POW = _row(Binary, "pow", "x to the power of y", _power, None)
MIN = _row(Binary, "min", "the smaller", _minimum, dims.minimum)
MAX = _row(Binary, "max", "the larger", _maximum, dims.maximum)
LT = _row(Comparison, "lt", "whether x < y", np.less, lambda a, b: _above(b, a))
GT = _row(Comparison, "gt", "whether x > y", np.greater, _above)
LE = _row(Comparison, "le", "whether x <= y", np.less_equal, lambda a, b: _above(b + 1, a))
GE = _row(Comparison, "ge", "whether x >= y", np.greater_equal, lambda a, b: _above(a + 1, b))
EQ = _row(Equality, "eq", "whether x == y", np.equal, lambda a, b: 1 - _unequal(a, b))
NE = _row(Equality, "ne", "whether x != y", np.not_equal, _unequal)
AND = _row(Logic, "and", "whether both hold", _logic(np.logical_and), None)
OR = _row(Logic, "or", "whether either holds", _logic(np.logical_or), None)

OPERATIONS: list[Entry] = [
    *(ADD, SUB, MUL, DIV, POW, MIN, MAX),
    *(LT, GT, LE, GE, EQ, NE, AND, OR, Select),
]
