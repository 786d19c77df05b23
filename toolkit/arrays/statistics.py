"""Stored tensors: their digests, their statistics, and how two of them differ."""

import sys
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256

import numpy as np
from attrs import define, frozen

from nnefkit.nnef.blobs import Bytes
from nnefkit.nnef.dims import show
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files.tensor_file import HEADER_SIZE, Weight

# Small enough to stay in the processor's cache through all the passes over it.
_CHUNK = 1 << 15
_FINGERPRINTED = 1 << 13


@define(eq=False, slots=False)
class Stored:
    """The file behind a variable. `weight` is None where the file is absent."""

    path: str
    weight: Weight | None

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the start only, which is enough to pair tensors; empty for an absent file."""
        return self._hash(self.weight.blob.head(_FINGERPRINTED)) if self.weight else ""

    def digest(self) -> str:
        """Of the type, the shape and all items, but not of the rest of the header."""
        return self._hash(self.weight.blob.read()) if self.weight else ""

    def holds_the_same(self, other: "Stored") -> bool:
        if self.fingerprint != other.fingerprint or not self.weight or not other.weight:
            return False
        mine, theirs = (
            np.frombuffer(weight.blob.read(), np.uint8)[HEADER_SIZE:]
            for weight in (self.weight, other.weight)
        )
        return all(map(np.array_equal, _chunks(mine, 8), _chunks(theirs, 8)))

    def _hash(self, content: Bytes) -> str:
        digest = sha256(f"{self.type_name}{self.weight and show(self.weight.shape)}".encode())
        digest.update(memoryview(content)[HEADER_SIZE:])
        return digest.hexdigest()

    @property
    def type_name(self) -> str:
        weight = self.weight
        if weight is None:
            return "absent"
        if weight.block_format:
            return f"blocks of format {weight.item_type:#x}"
        packed = weight.dtype.kind in "iu" and weight.bits != 8 * weight.dtype.itemsize
        name = f"{weight.bits}-bit {weight.dtype}" if packed else weight.dtype.name
        return f"quantized {name}" if weight.is_quantized else name


@frozen
class Distance:
    """How two arrays of one shape differ.

    `largest` and `relative`, the norm of the difference over that of the old array, leave out the
    places where either array is not finite. `relative` is None where the old norm is zero.
    `norm` and `difference_norm` are its two parts, so that several arrays can be taken together.
    """

    values: int
    changed: int
    largest: float
    relative: float | None
    new_nan: int
    new_infinite: int
    norm: float = 0.0
    difference_norm: float = 0.0


@frozen
class Statistics:
    """Statistics of a tensor's finite items; the bounds and moments are None without any."""

    least: float | None
    greatest: float | None
    mean: float | None
    deviation: float | None
    zeros: int
    nan: int
    infinite: int


def distance(old: Array, new: Array) -> Distance:
    changed = new_nan = new_infinite = 0
    largest = moved = norm = 0.0
    with np.errstate(all="ignore"):
        for a, b in zip(_chunks(old), _chunks(new), strict=True):
            wide, step = a.astype(np.float64), b.astype(np.float64)
            step -= wide
            squares = float(step @ step)
            if np.isfinite(squares):
                changed += _count_unequal(a, b)
            else:
                either_is_number = (a == a) | (b == b)
                changed += _count_unequal(a[either_is_number], b[either_is_number])
                new_nan += int(np.count_nonzero((a == a) & (b != b)))
                new_infinite += int(np.count_nonzero(np.isinf(b) & ~np.isinf(a)))
                finite = np.isfinite(step)
                wide, step = wide[finite], step[finite]
                squares = float(step @ step)
            largest = max(largest, float(step.max(initial=0)), -float(step.min(initial=0)))
            moved, norm = moved + squares, norm + float(wide @ wide)
    relative = (moved / norm) ** 0.5 if norm else None if moved else 0.0
    if relative is not None and not np.isfinite(relative):
        relative = None
    norms = (min(squares**0.5, sys.float_info.max) for squares in (norm, moved))
    return Distance(old.size, changed, largest, relative, new_nan, new_infinite, *norms)


def cosine(old: Array, new: Array) -> float | None:
    """The cosine similarity over the places where both are finite; None if either is all zeros."""
    sums = np.zeros(3)
    with np.errstate(all="ignore"):
        for pair in zip(_chunks(old), _chunks(new), strict=True):
            a, b = (chunk.astype(np.float64) for chunk in pair)
            if not np.isfinite(a @ b):
                finite = np.isfinite(a) & np.isfinite(b)
                a, b = a[finite], b[finite]
            sums += a @ b, a @ a, b @ b
        value = sums[0] / np.sqrt(sums[1]) / np.sqrt(sums[2])
    return float(np.clip(value, -1, 1)) if np.isfinite(value) else None


def top_agreement(old: Array, new: Array) -> float | None:
    """The share of rows whose largest item is in the same place.

    Rows lie along the last axis that is longer than 1; None without one.
    """
    width = next((extent for extent in reversed(old.shape) if extent > 1), 0)
    if not width or not old.size:
        return None
    a, b = (array.reshape(-1, width) for array in (old, new))
    tops, rows = (a.argmax(axis=1), b.argmax(axis=1)), np.arange(len(a))
    # argmax takes a NaN for the largest item.
    is_number = (a[rows, tops[0]] == a[rows, tops[0]]) & (b[rows, tops[1]] == b[rows, tops[1]])
    return float(np.mean((tops[0] == tops[1]) & is_number))


def statistics(array: Array) -> Statistics:
    count = zeros = nan = 0
    least, greatest, mean, spread = np.inf, -np.inf, 0.0, 0.0
    with np.errstate(all="ignore"):
        for chunk in _chunks(array):
            nan += int(np.count_nonzero(chunk != chunk))
            items = chunk[np.isfinite(chunk)].astype(np.float64)
            if not items.size:
                continue
            zeros += int(np.count_nonzero(items == 0))
            least, greatest = min(least, float(items.min())), max(greatest, float(items.max()))
            shift, share = float(items.mean()) - mean, items.size / (count + items.size)
            spread += float(items.var()) * items.size + shift * shift * count * share
            mean, count = mean + shift * share, count + items.size
    infinite = array.size - count - nan
    if not count:
        return Statistics(None, None, None, None, zeros, nan, infinite)
    return Statistics(least, greatest, mean, (spread / count) ** 0.5, zeros, nan, infinite)


def _count_unequal(a: Array, b: Array) -> int:
    """Floats of one type compare by their bits, since dividing by -0 tells it from 0."""
    if a.dtype == b.dtype and a.dtype.kind == "f":
        a, b = a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}")
    return int(np.count_nonzero(a != b))


def _chunks(array: Array, times: int = 1) -> Iterator[Array]:
    items, size = array.reshape(-1), times * _CHUNK
    return (items[start : start + size] for start in range(0, items.size, size))
