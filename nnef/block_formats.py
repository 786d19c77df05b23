"""tract's block-quantized weights: runs of 32 small integers that share a float16 scale."""

from collections.abc import Callable
from math import prod

import numpy as np
from attrs import frozen

from nnefkit.grammar.errors import require
from nnefkit.nnef.facts import FLOAT32, Array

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
FORMATS = {
    0x3040: BlockFormat("Q4_0", 18, _low_nibbles_first),
    0x2040: BlockFormat("Q4_0", 18, _nibbles_in_turn),
    0x3080: _Q8_1,  # the code that tract reads
    0x3081: _Q8_1,  # the code that tract writes
}
