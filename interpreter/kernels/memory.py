"""Arrays for fast kernels: where their memory comes from, and in which order it is laid out.

A fast kernel's result has the shape that the graph gives it, but any order in memory. Strides
carry that order from kernel to kernel, so a convolution's channels stay last without a pass.
"""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from nnefkit.nnef.facts import FLOAT32, Array, DType

CACHED_ITEMS = 1 << 15
"""How many floats a kernel works on at a time, so that a few such arrays stay in the L2 cache."""

_ALIGNMENT = 64
_SMALLEST_POOLED = 1 << 14
_LARGEST_POOLED = 1 << 25
_MOST_IDLE_BYTES = 1 << 25  # for each size
_SMALLEST_SHARED = 1 << 16
_SAMPLES = 61

_idle: defaultdict[int, list[memoryview]] = defaultdict(list)
_lent: dict[int, tuple[object, memoryview]] = {}
_constants: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()


def empty(shape: Sequence[int], dtype: DType = FLOAT32) -> Array:
    """Like `np.empty`, but aligned and already paged in, each of which can halve a kernel's time.

    The memory is lent again only when no view of the array is left, in whatever thread.
    """
    count = prod(shape)
    size = count * dtype.itemsize
    if size < _SMALLEST_POOLED:
        return np.empty(shape, dtype)
    if size > _LARGEST_POOLED:
        return lasting(shape, dtype)
    size = 1 << (size - 1).bit_length()
    try:
        block = _idle[size].pop()
    except IndexError:
        block = _aligned(size).data
    root = np.frombuffer(block, dtype, count)  # numpy makes this the base of every view
    watcher = weakref.ref(root, _take_back)
    _lent[id(watcher)] = watcher, block
    return root.reshape(shape)


def lasting(shape: Sequence[int], dtype: DType = FLOAT32) -> Array:
    """An aligned array that does not come from the pool."""
    return _aligned(prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def copied(array: Array) -> Array:
    """A copy in row-major order."""
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


def contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else copied(array)


def packed(array: Array) -> Array:
    """A row-major copy that a plan keeps."""
    result = lasting(array.shape, array.dtype)
    result[...] = array
    return shared(result)


def shared(array: Array) -> Array:
    """The array, or an equal one that another plan already keeps.

    A read-only array is a stored tensor, which plans share anyway, or has been here before.
    """
    if array.nbytes < _SMALLEST_SHARED or not array.flags.writeable or array.dtype.kind != "f":
        return array
    sample = array.flat[:: array.size // _SAMPLES].tobytes()
    twin = _constants.setdefault((array.shape, array.strides, array.dtype, sample), array)
    bits = f"u{array.itemsize}"
    result = twin if twin is array or np.array_equal(twin.view(bits), array.view(bits)) else array
    result.flags.writeable = False
    return result


class Layout:
    """The order of an array's axes in memory.

    `order` lists an array's axes from the largest stride down; `back` undoes that order.
    """

    def __init__(self, order: Sequence[int]) -> None:
        self.order = tuple(order)
        self.back = tuple(sorted(range(len(order)), key=order.__getitem__))

    def empty(self, shape: Sequence[int], dtype: DType = FLOAT32) -> Array:
        return empty([shape[axis] for axis in self.order], dtype).transpose(self.back)


@lru_cache(1024)
def layout_of(strides: tuple[int, ...]) -> Layout:
    return Layout(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def empty_like(array: Array) -> Array:
    if array.nbytes < _SMALLEST_POOLED:
        return np.empty_like(array)
    if array.flags.c_contiguous:
        return empty(array.shape, array.dtype)
    return layout_of(array.strides).empty(array.shape, array.dtype)


def spans(extent: int, most: int, multiple: int = 1) -> Iterator[slice]:
    """The fewest slices of about equal length, at most `most` or else 1, that cover an extent.

    Their number is rounded up to a `multiple`, where the lengths allow.
    """
    count = -(-extent // (max(most, 1) * multiple)) * multiple
    length = -(-extent // count)
    return (slice(start, min(start + length, extent)) for start in range(0, extent, length))


def _aligned(size: int) -> Array:
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % _ALIGNMENT
    return raw[start : start + size]


def _take_back(watcher: object) -> None:
    _, block = _lent.pop(id(watcher))
    idle = _idle[len(block)]
    if len(idle) * len(block) < _MOST_IDLE_BYTES:
        idle.append(block)
