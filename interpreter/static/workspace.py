"""The arrays of a static plan, and the calls that fill them."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import setitem
from typing import Any

import numpy as np

from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.kernels.memory import lasting
from nnefkit.interpreter.reference import Keys, State
from nnefkit.nnef.facts import Array, DType
from nnefkit.nnef.values import Tensor

_FEWEST_ALIGNED = 256


class Workspace:
    """The memory of one run at a time. Only the calls of its own node write to an array.

    `ends` counts the calls up to the end of each node. An input that nothing reads is None.
    """

    def __init__(self, constants: Mapping[Tensor, Array], keys: Keys, binding: Binding) -> None:
        self.constants, self.keys, self.binding = constants, keys, binding
        self.arrays: dict[Tensor, Array] = {}
        self.inputs: list[Array | None] = []
        self.outputs: list[Array] = []
        self.calls: list[Callable[[], object]] = []
        self.ends: list[int] = []
        self.state: State = {}

    def array(self, tensor: Tensor) -> Array:
        return self.arrays[tensor] if tensor in self.arrays else self.constants[tensor]

    def snapshot(self, tensor: Tensor) -> Array:
        """An array that later runs leave alone, for a carry to keep."""
        return self.arrays[tensor].copy() if tensor in self.arrays else self.constants[tensor]

    def allocate(self, tensor: Tensor) -> Array:
        array = self.arrays[tensor] = zeros(self.binding.shape(tensor), tensor.fact.dtype)
        return array

    # Each of these adds calls

    def call(self, function: Callable[..., object], *arguments: Any) -> None:
        self.calls.append(partial(function, *arguments))

    def copy(self, source: Array, target: Array) -> None:
        self.call(setitem, target, ..., source)

    def copied(self, array: Array) -> Array:
        self.copy(array, result := zeros(array.shape, array.dtype))
        return result

    def contiguous(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else self.copied(array)

    def map(self, ufunc: np.ufunc, *arrays: Array) -> None:
        """An element-wise call, with the result last. Operands have its rank, or one item.

        numpy skips its iterator, which takes longer than the work, if all have one axis or none.
        """
        *operands, out = arrays
        operands = [array.reshape(()) if array.size == 1 else array for array in operands]
        flat = [_flat(array, out.shape) if array.ndim else array for array in (*operands, out)]
        self.call(ufunc, *(flat if all(array is not None for array in flat) else (*operands, out)))

    def multiply(self, a: Array, b: Array, out: Array) -> None:
        """A product of stacks of matrices, into a contiguous array."""
        rows, columns = out.size // out.shape[-1], out.shape[-1]
        if b.size == a.shape[-1] * columns and (a.flags.c_contiguous or rows == a.shape[-2]):
            a, b = a.reshape(rows, -1), b.reshape(-1, columns)
            self.call(a.dot, b, out.reshape(rows, columns))  # it starts faster than matmul
        else:
            self.call(np.matmul, a, b, out)


def zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    array = np.zeros(shape, dtype)
    if array.size >= _FEWEST_ALIGNED:
        array = lasting(shape, dtype)
        array.fill(0)
    return array


def spread(ufunc: np.ufunc, constant: Array, shape: tuple[int, ...]) -> Array:
    """A constant operand in the result's shape. Only `fmin` and `fmax` are slow on a number."""
    if constant.size == 1 and ufunc not in (np.fmin, np.fmax):
        return constant
    array = zeros(shape, constant.dtype)
    array[...] = constant
    return array


def owner_of(array: Array) -> object:
    """What a view shares with the array that it was taken from."""
    return array if array.base is None else array.base


def _flat(array: Array, shape: tuple[int, ...]) -> Array | None:
    """A view with one axis, if the array has that shape and evenly spaced items."""
    flat = array.reshape(-1)
    return flat if array.shape == shape and owner_of(flat) is owner_of(array) else None
