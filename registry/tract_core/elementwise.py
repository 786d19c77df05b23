"""Element-wise operations that the specification lacks."""

import math
from typing import Any

import numpy as np

from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import BOOL, Array, Fact, require_float, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import LogicalFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import POW, Binary, Logic
from nnefkit.registry.standard.unary import Unary

# erf(x) = tanh(x * P(x^2)) to a relative 7e-8: a minimax fit up to ERF_REACH, past which it is 1.
ERF_REACH = 4.0
ERF_POLYNOMIAL = (
    *(5.42150283e-09, 2.75785035e-08, -4.79462636e-06, 8.45966685e-05),
    *(-0.000614838403, -0.000195288029, 0.102769864, 1.12837925),
)


def erf(x: Array) -> Any:
    if x.dtype == np.float64:  # numpy has no erf, and a series this exact is no faster
        return np.vectorize(math.erf, [np.float64])(x)
    near = np.clip(widened(x), -ERF_REACH, ERF_REACH)
    squares = near * near
    total = squares * ERF_POLYNOMIAL[0]
    for coefficient in ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= squares
    total += ERF_POLYNOMIAL[-1]
    total *= near
    return np.tanh(total).astype(x.dtype, copy=False)


@primitive("tract_core_is_nan", "y")
class IsNan(Primitive):
    """For each item, whether it is not a number."""

    is_elementwise = True

    def infer(self, x: Fact) -> LogicalFact:
        require_float(x, "x")
        return Fact(BOOL, x.shape)

    def run(self, x: Array) -> Any:
        return np.isnan(x)


@primitive("tract_core_is_inf")
class IsInf(Primitive):
    """For each item, whether it is an infinity of a sign that is to be detected."""

    is_elementwise = True
    detect_positive: bool = True
    detect_negative: bool = True

    def infer(self, input: Fact) -> LogicalFact:
        require_float(input, "input")
        return Fact(BOOL, input.shape)

    def run(self, input: Array) -> Any:
        return np.isinf(input) & np.where(input > 0, self.detect_positive, self.detect_negative)


@primitive("tract_core_pow_const")
class PowConst(Primitive):
    """Each item to the power of `exponent`."""

    exponent: float

    def infer(self, input: Fact) -> Fact:
        require_float(input, "input")
        return input

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        return g.apply(POW, input, self.exponent)


def _logical_xor(x: Array, y: Array) -> Any:
    return np.logical_xor(x, y).astype(x.dtype, copy=False)


def _on_bits(name: str, meaning: str, kernel: np.ufunc, kinds: str = "iub") -> Binary:
    return Binary(name=name, meaning=meaning, kernel=kernel, kinds=kinds)


ERF = Unary(name="tract_core_erf", meaning="Gauss's error function", kernel=erf)
ROUND_EVEN = Unary(
    name="tract_core_round_even", meaning="the nearest whole number, halves to even", kernel=np.rint
)
BITNOT = Unary(name="tract_core_bitnot", meaning="its bits flipped", kernel=np.invert, kinds="iub")
XOR = Logic(
    name="tract_core_xor", meaning="whether just one holds", kernel=_logical_xor, kinds="biu"
)
BITAND = _on_bits("tract_core_bitand", "the bits set in both", np.bitwise_and)
BITOR = _on_bits("tract_core_bitor", "the bits set in either", np.bitwise_or)
BITXOR = _on_bits("tract_core_bitxor", "the bits set in just one", np.bitwise_xor)
SHL = _on_bits("tract_shl", "x shifted left by y bits", np.left_shift, "iu")
SHR = _on_bits("tract_shr", "x shifted right by y bits, keeping its sign", np.right_shift, "iu")

OPERATIONS: list[Entry] = [
    *(ERF, ROUND_EVEN, IsNan, IsInf, PowConst),
    *(XOR, BITNOT, BITAND, BITOR, BITXOR, SHL, SHR),
]
