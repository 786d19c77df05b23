"""What is known of a tensor before the graph runs."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
from attrs import evolve, field, frozen
from numpy.typing import NDArray

from nnefkit.grammar.errors import Error, require
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape, Symbolic, Symbols

Array = NDArray[Any]
DType = np.dtype[Any]

FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)
STRING: DType = np.dtype(np.str_)
HIGHEST_RANK = 32
_TYPE_NAMES = {"f": "scalar", "i": "integer", "u": "integer", "b": "logical"}


@frozen
class Quantization:
    """How a quantized tensor's integers map to numbers: `(code - zero_point) * scale`."""

    zero_point: int
    scale: float


@frozen
class Fact:
    """A tensor's item type and shape.

    `value` is its content, where that is small and known; an object array holds `Dim`s.
    `constant` says that the content does not depend on the inputs' values.
    `tdim` marks tract's type of dimensions, which runs as int64.
    """

    dtype: DType
    shape: Shape
    quantization: Quantization | None = field(default=None, repr=False, alias="grid")
    tdim: bool = field(default=False, repr=False)
    constant: bool = field(default=False, eq=False, repr=False)
    value: Array | None = field(default=None, eq=False, repr=False)

    @property
    def grid(self) -> Quantization | None:
        """The released name of `quantization`, which the constructor's keyword keeps too."""
        return self.quantization

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type_name(self) -> str:
        """NNEF's name for the kind of item."""
        return "scalar" if self.quantization else _TYPE_NAMES.get(self.dtype.kind, "string")

    def with_shape(self, shape: Iterable[Dim]) -> "Fact":
        """A tensor of the same type and another shape."""
        return Fact(self.dtype, tuple(shape), self.quantization, self.tdim)

    def with_extent(self, axis: int, extent: Dim) -> "Fact":
        return self.with_shape((*self.shape[:axis], extent, *self.shape[axis + 1 :]))

    def bound(self, symbols: Symbols) -> "Fact":
        return self.with_shape(dims.substitute(dim, symbols) for dim in self.shape)

    def substituted(self, symbols: Symbols) -> "Fact":
        """Like `bound`, but it keeps what is known of the content, with symbols replaced there."""
        value = self.value
        if value is not None and value.dtype == object:
            items = [dims.substitute(item, symbols) for item in value.flat]
            value = settled(np.array(items, object).reshape(value.shape), self.dtype)
        return evolve(self.bound(symbols), constant=self.constant, value=value)

    def __str__(self) -> str:
        name = self.dtype.name if self.type_name != "string" else "string"
        return f"{'quantized ' if self.quantization else ''}{name}{dims.show(self.shape)}"


def settled(value: Array, dtype: DType) -> Array:
    """An array of `Dim`s as a plain one, once it holds no symbol."""
    if value.dtype != object or any(isinstance(item, Symbolic) for item in value.flat):
        return value
    try:
        return value.astype(INT64).astype(dtype)
    except OverflowError as error:
        raise Error("an integer overflows 64 bits", "value") from error


def convert(array: Array, dtype: DType) -> Array:
    """Cast as tract does: floats become integers toward zero, saturating, and NaN becomes 0."""
    if (array.dtype.kind == "U") != (dtype.kind == "U"):
        raise Error("a string cannot stand for a number, nor a number for a string", "type")
    if array.dtype.kind != "f" or dtype.kind not in "iu":
        return array.astype(dtype, copy=False)
    bounds, wide = np.iinfo(dtype), array.astype(np.float64)
    above = wide >= bounds.max
    inside = np.where(above | np.isnan(wide), 0, np.maximum(wide, bounds.min))
    return np.where(above, dtype.type(bounds.max), inside.astype(dtype))


def broadcast(*shapes: Shape) -> Shape:
    """The shape of an element-wise result. NNEF aligns axes from the left."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        merged = _merge(result, shape)
        if merged is None:
            raise Error(_clash(result, shape), "shape")
        result = merged
    return result


def aligned(*arrays: Array) -> Sequence[Array]:
    """The arrays with trailing axes added, so that numpy broadcasts them as NNEF does."""
    rank = max([array.ndim for array in arrays])
    return [a if a.ndim in (0, rank) else a[(..., *[None] * (rank - a.ndim))] for a in arrays]


def require_axes(axes: Sequence[int], rank: int, name: str = "axes") -> None:
    for axis in axes:
        if axis < 0:
            hint = f"; write {axis + rank}" if axis + rank >= 0 else ""
            raise Error(f"'{name}' names axis {axis}, but axes cannot be negative{hint}", "shape")
        require(0 <= axis < rank, f"'{name}' names axis {axis}, but the rank is {rank}")
    require(len(set(axes)) == len(axes), f"'{name}' repeats an axis: {dims.show(axes)}")


def require_float(fact: Fact, name: str) -> None:
    require(fact.dtype.kind == "f", f"'{name}' must hold floats, but is {fact}", "type")


def require_room(shape: Iterable[int], dtype: DType) -> None:
    """For a kernel whose memory no plan could foresee from the shapes."""
    size = prod(shape) * dtype.itemsize
    if size > current_limits().run_bytes:
        raise past_limit("run_bytes", f"the run needs {size:,} bytes here")


def widened(array: Array) -> Array:
    """float16 as float32, in which sums do not overflow and numpy is fast."""
    return array.astype(FLOAT32) if array.dtype == np.float16 else array


def shapes_differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(map(dims.differ, a, b))


def _merge(a: Shape, b: Shape) -> Shape | None:
    merged: list[Dim] = []
    for x, y in zip(a, b, strict=False):
        if x == y or 1 in (x, y):
            merged.append(y if x == 1 else x)
        elif isinstance(x, int) and isinstance(y, int):
            return None
        else:
            dims.assume_equal(x, y, broadcasts=True)
            merged.append(
                x if isinstance(x, int) else y if isinstance(y, int) else dims.maximum(x, y)
            )
    return (*merged, *max(a, b, key=len)[len(merged) :])


def _clash(a: Shape, b: Shape) -> str:
    message = f"shapes {dims.show(a)} and {dims.show(b)} do not broadcast"
    short, long = sorted((a, b), key=len)
    missing = len(long) - len(short)
    if missing and _merge(long, (1,) * missing + short):
        message += (
            ": NNEF aligns axes from the left, unlike numpy; give the shorter the shape "
            f"{dims.show((1,) * missing + short)}, as unsqueeze(..., axes = "
            f"{dims.show(range(missing))}) does"
        )
    return message
