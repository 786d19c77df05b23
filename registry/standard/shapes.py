"""Operations that rearrange a tensor's axes."""

from itertools import accumulate
from math import gcd
from typing import Any, Self

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape, Symbols, show
from nnefkit.nnef.facts import Array, require_axes
from nnefkit.nnef.library import Call
from nnefkit.registry.annotations import AnyFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry


@primitive("reshape")
class Reshape(Primitive):
    """Reshape `axis_count` axes from `axis_start`: 0 keeps an extent, -1 takes the rest."""

    is_reshape = keeps_order = True
    moves_data = True
    shape: Shape
    axis_start: int = 0
    axis_count: int = -1

    @staticmethod
    def merging(axis: int, count: int, extent: Dim) -> "Reshape":
        """Joins `count` axes into one of that extent, even if it is 0."""
        return Reshape(shape=(extent or -1,), axis_start=axis, axis_count=count)

    def infer(self, input: AnyFact) -> AnyFact:
        return input.with_shape(self.reshaped(input.shape))

    def run(self, input: Array) -> Array:
        return input.reshape(dims.known(self.reshaped(input.shape)))

    def bound(self, symbols: Symbols) -> Self:
        # A symbol that turns out to be 0 means an empty axis, not a kept one.
        shape = list(super().bound(symbols).shape)
        emptied = [i for i, dim in enumerate(shape) if dim == 0 and self.shape[i] != 0]
        if len(emptied) == 1 and -1 not in shape:
            shape[emptied[0]] = -1
        return self.changed(shape=tuple(shape))

    def reshaped(self, old: Shape) -> Shape:
        start = self.axis_start
        end = len(old) if self.axis_count == -1 else start + self.axis_count
        require(start >= 0, f"'axis_start' is {start}, but axes cannot be negative")
        if not 0 <= start <= end <= len(old):
            raise Error(f"axis_start and axis_count reach outside the shape {show(old)}", "shape")
        new: list[Dim] = list(self.shape)
        kept = [i for i, dim in enumerate(new) if dim == 0]
        for i in kept:
            require(start + i < len(old), f"0 keeps axis {start + i}, which {show(old)} lacks")
            new[i] = old[start + i]
        require(new.count(-1) <= 1, "only one extent can be -1")
        have, want = dims.volume(old[start:end]), dims.volume(dim for dim in new if dim != -1)
        if -1 in new and have == want == 0:  # an empty axis that is kept says nothing of the rest
            have = dims.volume(dim for i, dim in enumerate(old[start:end]) if i not in kept)
            want = dims.volume(dim for i, dim in enumerate(new) if i not in kept and dim != -1)
        if -1 in new and want != 0:
            new[new.index(-1)] = rest = have // want
            want = want * rest if isinstance(rest, int) or _never_divides(want, have) else have
        if -1 in new or dims.differ(have, want) or _never_equal(have, want):
            message = f"the {have} items of {show(old[start:end])} do not fill {show(self.shape)}"
            raise Error(message, "shape")
        return (*old[:start], *new, *old[end:])


def _never_equal(have: Dim, want: Dim) -> bool:
    """Whether two volumes agree for no value of their symbols, or only if both are empty."""
    difference = have - want
    if not isinstance(difference, dims.Symbolic) or not difference.terms:
        return False
    if _never_divides(gcd(*(n for term, n in difference.terms.items() if term)), difference):
        return True
    # A symbol that is a factor of the volume is at least 1, unless the tensor is empty.
    symbols = {name: dims.symbol(name) for name in dims.symbols_in([have])}
    shift = {n: symbol + 1 for n, symbol in symbols.items() if dims.substitute(have, {n: 0}) == 0}
    shifted = dims.substitute(difference, shift)
    is_multiple = any(
        isinstance(ratio := dims.exact_quotient(a, b), int) and ratio > 1
        for a, b in ((have, want), (want, have))
    )
    return is_multiple or bool(dims.at_least(shifted, 1) or dims.at_least(-1, shifted))


def _never_divides(divisor: Dim, dim: Dim) -> bool:
    remainder = dim % divisor if isinstance(divisor, int) else 0
    return isinstance(remainder, int) and remainder != 0


@primitive()
class SingleAxes(Primitive):
    is_reshape = keeps_order = True
    moves_data = True
    axes: tuple[int, ...]

    @classmethod
    def fields_from(cls, call: Call) -> dict[str, Any]:
        axes = call.arguments["axes"]
        if not call.dialect.checks_types and len(set(axes)) < len(axes):
            # tract takes the axes one at a time, so a repeated one reaches its neighbour.
            axes = tuple(accumulate(sorted(axes), lambda last, axis: max(axis, last + 1)))
        return {"axes": axes}


@primitive("squeeze")
class Squeeze(SingleAxes):
    """Remove axes of extent 1."""

    def infer(self, input: AnyFact) -> AnyFact:
        require_axes(self.axes, input.rank)
        for axis in self.axes:
            require(not dims.differ(input.shape[axis], 1), f"axis {axis} of {input} is not 1")
        return input.with_shape(dim for i, dim in enumerate(input.shape) if i not in self.axes)

    def run(self, input: Array) -> Array:
        return input.squeeze(self.axes)


@primitive("unsqueeze")
class Unsqueeze(SingleAxes):
    """Insert axes of extent 1, at the positions that they have in the result."""

    def infer(self, input: AnyFact) -> AnyFact:
        rank, old = input.rank + len(self.axes), iter(input.shape)
        require_axes(self.axes, rank)
        return input.with_shape([1 if i in self.axes else next(old) for i in range(rank)])

    def run(self, input: Array) -> Array:
        return np.expand_dims(input, self.axes)


@primitive("transpose")
class Transpose(Primitive):
    """Reorder the leading axes: axis i of the result is axis `axes[i]` of the input."""

    moves_data = True
    axes: tuple[int, ...]

    def infer(self, input: AnyFact) -> AnyFact:
        count = len(self.axes)
        require(count <= input.rank, f"'axes' has {count} items, but the input is {input}")
        if min(self.axes, default=0) < 0:
            require_axes(self.axes, input.rank)
        is_permutation = sorted(self.axes) == list(range(count))
        require(is_permutation, f"'axes' must hold 0 to {count - 1} once each: {show(self.axes)}")
        return input.with_shape(input.shape[axis] for axis in self.order(input.rank))

    def run(self, input: Array) -> Array:
        return input.transpose(self.order(input.ndim))

    def order(self, rank: int) -> tuple[int, ...]:
        return (*self.axes, *range(len(self.axes), rank))


@primitive("tile")
class Tile(Primitive):
    """Repeat the whole tensor along each axis."""

    moves_data = True
    repeats: Shape

    def infer(self, input: AnyFact) -> AnyFact:
        count = len(self.repeats)
        require(count == input.rank, f"'repeats' has {count} items, but the input is {input}")
        require(not any(map(dims.negative, self.repeats)), "'repeats' cannot be negative")
        return input.with_shape(a * b for a, b in zip(input.shape, self.repeats, strict=True))

    def run(self, input: Array) -> Array:
        repeats = dims.known(self.repeats)
        if 0 in repeats:  # numpy would first make all the copies along the earlier axes
            return np.empty(np.multiply(input.shape, repeats), input.dtype)
        return np.tile(input, repeats)


OPERATIONS: list[Entry] = [Reshape, Squeeze, Unsqueeze, Transpose, Tile]
