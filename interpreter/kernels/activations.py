"""Functions of one tensor that take several passes, made a block at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np
from attrs import frozen

from nnefkit.interpreter import threads
from nnefkit.interpreter.kernels.elementwise import Scaling
from nnefkit.interpreter.kernels.memory import CACHED_ITEMS, contiguous, empty, layout_of, spans
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import FEWEST_ITEMS, may_be_large
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.operation import Operation

Passes = Callable[[Array, Array, Array, Array], object]
"""Takes a block, its result (which may be the block itself) and two arrays for scratch."""

# erf(x) = tanh(x * p(x * x)) within 1e-7: a minimax fit on [0, 4.3]. Beyond that p only grows,
# so unlike the reference kernel's it needs no pass that limits x.
_ERF_POLYNOMIAL = (
    1.12837927,
    0.102769056,
    -1.91830567e-4,
    -6.19784845e-4,
    8.76373918e-5,
    -5.66848533e-6,
    1.4185274e-7,
)
_FEWEST_SHARED, _SHARED_BLOCK = 1 << 16, 1 << 17
_ONE, _HALF = np.array(1, FLOAT32), np.array(0.5, FLOAT32)


@frozen
class Activation(Operation):
    """Several statements, fused into passes over float32 items."""

    name: str
    passes: Passes


def activation(site: Site, op: Activation) -> Kernel:
    return _in_blocks(site, op.passes)


def sigmoid(site: Site, op: Operation) -> Kernel | None:
    fact = site.node.output.fact
    if fact.dtype != FLOAT32 or not fact.rank:
        return None
    if may_be_large(fact.shape):
        return _in_blocks(site, _sigmoid)
    negative, exp, add, reciprocal = np.negative, np.exp, np.add, np.reciprocal
    return Kernel(lambda x: reciprocal(add(exp(negative(x)), _ONE)), site.node.inputs)


def _gelu(polynomial: list[Array], x: Array, out: Array, a: Array, square: Array) -> None:
    np.multiply(np.square(x, square), polynomial[-1], a)
    for coefficient in polynomial[-2:0:-1]:
        a += coefficient
        a *= square
    a += polynomial[0]
    a *= x
    np.tanh(a, a)
    a += _ONE
    a *= _HALF
    np.multiply(x, a, out)


def _one_plus_decay(x: Array, out: Array) -> Array:
    np.exp(np.negative(x, out), out)
    out += _ONE
    return out


def _sigmoid(x: Array, out: Array, a: Array, b: Array) -> None:
    np.divide(_ONE, _one_plus_decay(x, a), out)


def _silu(x: Array, out: Array, a: Array, b: Array) -> None:
    np.divide(x, _one_plus_decay(x, a), out)


def _round_to_float16(x: Array, out: Array, a: Array, b: Array) -> None:
    bits, a_bits = x.view(np.uint32), a.view(np.uint32)
    np.bitwise_and(bits, 0x7F800000, a_bits)
    # Adding this leaves the 11 bits that float16 has at the item's exponent.
    np.multiply(a.clip(2.0**-14, 2.0**16, a), 1.5 * 2**13, a)
    np.subtract(np.add(x, a, b), a, b)
    b *= 2.0**112  # overflows where float16 does
    b *= 2.0**-112
    np.bitwise_or(b.view(np.uint32), np.bitwise_and(bits, 0x80000000, a_bits), out.view(np.uint32))


def _leaky(slope: Scaling, x: Array, out: Array, a: Array, b: Array) -> None:
    np.maximum(x, slope[0](x, slope[1], a), out=out)


SILU = Activation("silu", _silu)
ROUND_TO_FLOAT16 = Activation("round_to_float16", _round_to_float16)
"""As a cast to float16 and back, which numpy makes one item at a time."""


def gelu(factor: float) -> Activation:
    """x * (1 + erf(x * factor)) / 2, for a factor near 1 / sqrt(2)."""
    polynomial = [
        np.array(c * factor ** (2 * n + 1), FLOAT32) for n, c in enumerate(_ERF_POLYNOMIAL)
    ]
    return Activation("gelu", partial(_gelu, polynomial))


def leaky_relu(slope: Scaling) -> Activation:
    """For a slope above 0, up to 1."""
    return Activation("leaky_relu", partial(_leaky, slope))


def _in_blocks(site: Site, passes: Passes) -> Kernel:
    in_place = bool(site.spare)

    def run(x: Array) -> Array:
        if x.size < FEWEST_ITEMS:
            passes(x, out := np.empty_like(x), np.empty_like(x), np.empty_like(x))
            return out
        layout = layout_of(x.strides)
        x = contiguous(x.transpose(layout.order))
        out = x if in_place else empty(x.shape)
        apply_passes(passes, x.reshape(-1), out.reshape(-1))
        return out.transpose(layout.back)

    return Kernel(run, site.node.inputs)


def apply_passes(passes: Passes, items: Array, results: Array) -> None:
    """On flat arrays, which may be the same."""

    def compute(span: slice) -> None:
        block = items[span]
        passes(block, results[span], empty(block.shape), empty(block.shape))

    shares = max(min(threads.count(), items.size // _FEWEST_SHARED), 1)
    # Between short calls, threads would mostly wait for Python's lock.
    length = _SHARED_BLOCK if shares > 1 or threads.is_in_part() else CACHED_ITEMS
    threads.for_each(compute, list(spans(items.size, length, shares)), shares)
