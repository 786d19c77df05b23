"""Tensor files (`.dat`): a header of 128 bytes, then the items in row-major order."""

import struct
from collections.abc import Callable
from math import inf, prod

import numpy as np
from attrs import evolve, frozen

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef.blobs import Blob, Bytes
from nnefkit.nnef.dims import show
from nnefkit.nnef.facts import BOOL, FLOAT32, Array, DType
from nnefkit.nnef.files import refuse_foreign

DTYPE = FLOAT32
BLOCK = 32


@frozen
class BlockFormat:
    name: str
    block_bytes: int
    codes: Callable[[Array], Array]

    def size(self, shape: tuple[int, ...]) -> int:
        count = prod(shape)
        require(count % BLOCK == 0, f"{self.name} holds blocks of {BLOCK} items, not {count}")
        return count // BLOCK * self.block_bytes

    def decode(self, data: Array) -> Array:
        blocks = data.reshape(-1, self.block_bytes)
        scales = np.ascontiguousarray(blocks[:, :2]).view("<f2").astype(DTYPE)
        with np.errstate(invalid="ignore"):
            items: Array = np.multiply(self.codes(blocks), scales, dtype=DTYPE)
        return items


def _nibbles(blocks: Array) -> list[Array]:
    return [(blocks[:, 2:] & 15).view(np.int8) - 8, (blocks[:, 2:] >> 4).view(np.int8) - 8]


def _low_nibbles_first(blocks: Array) -> Array:
    return np.concatenate(_nibbles(blocks), axis=1)


def _nibbles_in_turn(blocks: Array) -> Array:
    return np.stack(_nibbles(blocks), axis=2).reshape(-1, BLOCK)


def _bytes_after_sum(blocks: Array) -> Array:
    return blocks[:, 4:].view(np.int8)


_Q8_1 = BlockFormat("Q8_1", 36, _bytes_after_sum)
_Q4_0 = 0x3040
FORMATS = {
    _Q4_0: BlockFormat("Q4_0", 18, _low_nibbles_first),
    0x2040: BlockFormat("Q4_0", 18, _nibbles_in_turn),
    0x3080: _Q8_1,  # the code that tract reads
    0x3081: _Q8_1,  # the code that tract writes
}


HEADER_SIZE = 128
_HEADER = struct.Struct("<2sBBII8IIHHI")
_RANGE = struct.Struct("<ff")
_MAGIC = b"\x4e\xef"
_HIGHEST_RANK = 8
FLOAT, UNSIGNED, QUANTIZED_UNSIGNED, QUANTIZED_SIGNED, SIGNED, LOGICAL = range(6)
TRACT_VENDOR = 0x5452


@frozen
class Weight:
    """A tensor file whose header has been checked. `read` decodes the items."""

    blob: Blob
    shape: tuple[int, ...]
    dtype: DType
    bits: int
    item_type: int
    block_format: BlockFormat | None = None
    range: tuple[float, float] | None = None
    """The `min` and `max` in the header of a quantized file, which NNEF has deprecated."""

    @property
    def is_quantized(self) -> bool:
        return self.item_type in (QUANTIZED_UNSIGNED, QUANTIZED_SIGNED)

    @staticmethod
    def of(array: Array, name: str = "<array>", quantized: bool = False) -> "Weight":
        return Weight.open(Blob(name, encode(array, quantized)))

    @staticmethod
    def open(blob: Blob) -> "Weight":
        head = blob.head(HEADER_SIZE)
        try:
            refuse_foreign(head)
            return _checked(blob, head)
        except Error as error:
            raise Error(error.message, "weights", path=blob.name) from None

    def dequantized(self) -> Array:
        """The numbers that the codes stand for, by the range in the header."""
        assert self.range is not None
        low, high = self.range
        return (self.read() / (2.0**self.bits - 1) * (high - low) + low).astype(FLOAT32)

    def read(self) -> Array:
        """The items. The array is read-only, and may be a view of the file."""
        data = memoryview(self.blob.read())[HEADER_SIZE:]
        count = prod(self.shape)
        if self.block_format:
            items = self.block_format.decode(np.frombuffer(data, np.uint8))
        elif self.dtype == BOOL and self.bits == 8:
            items = np.frombuffer(data, np.uint8) != 0
        elif self.bits == 8 * self.dtype.itemsize:
            items = np.frombuffer(data, self.dtype.newbyteorder("<")).astype(self.dtype, copy=False)
        else:
            items = _unpack(data, count, self.bits, self.dtype)
        items = np.require(items, requirements="A").reshape(self.shape)
        items.flags.writeable = False
        return items

    def first_items(self, count: int) -> Array:
        """Up to `count` items in row-major order, without reading the rest of the file."""
        count = min(count, prod(self.shape))
        if self.block_format:
            return self.read().reshape(-1)[:count]
        head = self.blob.head(HEADER_SIZE + (count * self.bits + 7) // 8)
        return evolve(self, blob=Blob(self.blob.name, head), shape=(count,)).read()


def encode(array: Array, quantized: bool = False) -> bytes:
    """The tensor file of an array, in a form that both Khronos's tools and tract read."""
    array = np.asarray(array)
    header = header_of(array, quantized)
    if array.dtype == BOOL:
        return header + np.packbits(array, axis=None).tobytes()
    return header + array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def header_of(array: Array, quantized: bool = False) -> bytes:
    item_type = {"f": FLOAT, "u": UNSIGNED, "i": SIGNED, "b": LOGICAL}.get(array.dtype.kind)
    if item_type is None or array.itemsize > 8:
        raise Error(f"a tensor file cannot hold items of type {array.dtype}", "weights")
    if array.ndim > _HIGHEST_RANK or array.nbytes >= 2**32 or max(array.shape, default=0) >= 2**32:
        raise Error(f"a tensor file holds at most 8 axes and 4 GiB: {show(array.shape)}", "weights")
    bits = 1 if item_type == LOGICAL else 8 * array.itemsize
    if quantized:
        item_type = QUANTIZED_SIGNED if item_type == SIGNED else QUANTIZED_UNSIGNED
    return _header((array.size * bits + 7) // 8, array.shape, bits, item_type)


def encode_q4_0(scales: Array, codes: Array, shape: tuple[int, ...]) -> bytes:
    """The tensor file for rows of `BLOCK` codes from -8 to 7, with a float16 scale for each."""
    low, high = np.split((codes + 8).astype(np.uint8), 2, axis=1)
    blocks = np.hstack([scales.astype("<f2").reshape(-1, 1).view(np.uint8), low | high << 4])
    return _header(blocks.size, shape, 0xFFFFFFFF, _Q4_0, TRACT_VENDOR) + blocks.tobytes()


def _header(
    length: int, shape: tuple[int, ...], bits: int, item_type: int, vendor: int = 0
) -> bytes:
    extents = shape + (0,) * (_HIGHEST_RANK - len(shape))
    header = _HEADER.pack(_MAGIC, 1, 0, length, len(shape), *extents, bits, item_type, vendor, 0)
    return header.ljust(HEADER_SIZE, b"\0")


def _checked(blob: Blob, head: bytes) -> Weight:
    if head[:2] != _MAGIC:
        raise Error("this is not an NNEF tensor file: it does not start with the bytes 4E EF")
    if len(head) < HEADER_SIZE:
        raise Error(f"the file ends after {len(head)} of the header's {HEADER_SIZE} bytes")
    _, major, minor, length, rank, *extents, bits, item_type, vendor, signed = _HEADER.unpack_from(
        head
    )
    if major != 1:
        raise Error(f"the tensor file has version {major}.{minor}; nnefkit reads version 1")
    if rank > _HIGHEST_RANK:
        raise Error(f"the header gives rank {rank}; the highest is {_HIGHEST_RANK}")
    shape = tuple(extents[:rank])
    block_format = FORMATS.get(item_type) if vendor == TRACT_VENDOR else None
    if block_format:
        dtype, needed = DTYPE, block_format.size(shape)
    else:
        dtype, needed = _dtype(item_type, vendor, bits, bool(signed)), (prod(shape) * bits + 7) // 8
    if length != needed or prod(filter(None, shape)) >= 2**59:
        raise Error(
            f"the header gives {length:,} bytes of data, but {show(shape)} takes {needed:,}"
        )
    if blob.size - HEADER_SIZE != length:
        held = blob.size - HEADER_SIZE
        raise Error(f"the header gives {length:,} bytes of data, but the file holds {held:,}")
    low, high = _RANGE.unpack_from(head, _HEADER.size - 4)
    has_range = item_type == QUANTIZED_UNSIGNED and -inf < low < high < inf
    return Weight(
        blob, shape, dtype, bits, item_type, block_format, (low, high) if has_range else None
    )


def _dtype(item_type: int, vendor: int, bits: int, signed: bool) -> DType:
    if vendor or item_type > LOGICAL:
        of_vendor = f" of vendor {vendor:#x}" if vendor else ""
        raise Error(f"item type {item_type:#x}{of_vendor} is not one that nnefkit reads")
    if item_type == FLOAT and bits in (16, 32, 64):
        return np.dtype(f"f{bits // 8}")
    if item_type == LOGICAL and bits in (1, 8):
        return BOOL
    if item_type in (FLOAT, LOGICAL) or not 1 <= bits <= 64:
        raise Error(f"items of type {item_type} cannot have {bits} bits")
    signed = item_type in (SIGNED, QUANTIZED_SIGNED) or item_type == UNSIGNED and signed
    size = next(size for size in (1, 2, 4, 8) if bits <= 8 * size)
    return np.dtype(f"{'i' if signed else 'u'}{size}")


def _unpack(data: Bytes, count: int, bits: int, dtype: DType) -> Array:
    """Items of an odd width. An item's lowest byte comes first, and a byte's highest bit."""
    stream = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits)
    if dtype == BOOL:
        return stream.view(BOOL)
    rows = stream.reshape(count, bits)
    rows = np.concatenate([rows[:, low : low + 8] for low in range(0, bits, 8)][::-1], axis=1)
    wide = np.zeros((count, 8 * dtype.itemsize), np.uint8)
    if dtype.kind == "i":
        wide[:] = rows[:, :1]
    wide[:, -bits:] = rows
    return np.packbits(wide).view(dtype.newbyteorder(">")).astype(dtype)
