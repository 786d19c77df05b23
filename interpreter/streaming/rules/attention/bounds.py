"""Interval arithmetic on what masks are made of: positions, and the numbers that they select."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

from attrs import evolve, frozen

HUGE = 1e150
"""It stands for infinity, which would make NaN of a product with zero."""
MASKED = -5000.0
"""A score this low gets no weight. The mildest fill in use is -10,000."""
_LONGEST_BLOCK = 1 << 14


@frozen
class Bounds:
    """What the items of a tensor can be, for the queries of block `n`: `slope * n + [low, high]`.

    With `has_data`, an activation is added to that. It is taken to be finite, and small beside a
    mask's fill. `is_natural` marks positions and their like, which are never negative.
    """

    low: float
    high: float
    slope: Fraction = Fraction(0)
    has_data: bool = False
    is_natural: bool = False

    @property
    def is_fixed(self) -> bool:
        return not (self.slope or self.has_data)

    @property
    def number(self) -> float | None:
        return self.low if self.is_fixed and self.low == self.high else None

    @property
    def is_masked(self) -> bool:
        return not self.slope and self.high <= MASKED


DATA = Bounds(0, 0, has_data=True)
ANYTHING = Bounds(-HUGE, HUGE)
EITHER = Bounds(0, 1)


def between(low: float, high: float) -> Bounds:
    if math.isnan(low) or math.isnan(high):
        return ANYTHING
    return Bounds(_clipped(low), _clipped(high), is_natural=low >= 0)


def _clipped(value: float) -> float:
    return min(max(value, -HUGE), HUGE)


def unknown(*operands: Bounds) -> Bounds:
    """The result of any other function. That of activations is an activation."""
    is_moderate = all(not x.slope and x.low > MASKED and x.high < -MASKED for x in operands)
    return DATA if is_moderate else ANYTHING


def union(a: Bounds, b: Bounds) -> Bounds:
    if a.slope != b.slope:
        return ANYTHING
    has_data, is_natural = a.has_data or b.has_data, a.is_natural and b.is_natural
    return Bounds(min(a.low, b.low), max(a.high, b.high), a.slope, has_data, is_natural)


def add(a: Bounds, b: Bounds) -> Bounds:
    # Infinity stays itself, whatever finite number joins it.
    for x, other in (a, b), (b, a):
        if x.high == -HUGE and other.high < HUGE:
            return x
    low, high = _clipped(a.low + b.low), _clipped(a.high + b.high)
    if HUGE in (a.high, b.high):
        high = HUGE
    has_data, is_natural = a.has_data or b.has_data, a.is_natural and b.is_natural
    return Bounds(low, high, a.slope + b.slope, has_data, is_natural)


def scaled(x: Bounds, factor: float) -> Bounds:
    if not factor:
        return between(0, 0)
    # A float32 such as 1 / 3 is meant as that fraction.
    ratio = Fraction(factor).limit_denominator(_LONGEST_BLOCK)
    ratio = ratio if math.isclose(ratio, factor, rel_tol=1e-7) else Fraction(factor)
    ends = (
        math.copysign(HUGE, end * factor)
        if abs(end) == HUGE
        else _clipped(float(Fraction(end) * ratio))
        for end in (x.low, x.high)
    )
    low, high = sorted(ends)
    return Bounds(low, high, x.slope * ratio, x.has_data, x.is_natural and factor > 0)


def multiply(a: Bounds, b: Bounds) -> Bounds:
    for x, other in (a, b), (b, a):
        if other.number is not None:
            return scaled(x, other.number)
    if not (a.is_fixed and b.is_fixed):
        return unknown(a, b)
    products = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return between(min(products), max(products))


def divide(a: Bounds, b: Bounds) -> Bounds:
    if b.number:
        return scaled(a, 1 / b.number)
    return a if a.number == 0 else unknown(a, b)


def floor(x: Bounds) -> Bounds:
    """Exact if a block moves the operand by a whole number."""
    if x.has_data:
        return unknown(x)
    if x.slope.denominator == 1:
        return evolve(x, low=math.floor(x.low), high=math.floor(x.high))
    return evolve(x, low=x.low - 1 + 1 / (_LONGEST_BLOCK * x.slope.denominator))


def ceil(x: Bounds) -> Bounds:
    return evolve(scaled(floor(scaled(x, -1)), -1), is_natural=x.is_natural)


def truncated(x: Bounds) -> Bounds:
    if x.is_fixed:
        return between(math.trunc(x.low), math.trunc(x.high))
    return floor(x) if x.is_natural else union(floor(x), ceil(x))


def remainder(a: Bounds, b: Bounds) -> Bounds:
    size = abs(b.number or HUGE)
    return between(0 if a.is_natural else -size, size)


def absolute(x: Bounds) -> Bounds:
    if x.is_natural:
        return x
    return between(max(x.low, -x.high, 0), max(-x.low, x.high)) if x.is_fixed else unknown(x)


def maximum(a: Bounds, b: Bounds) -> Bounds:
    if a.is_fixed and b.is_fixed:
        return between(max(a.low, b.low), max(a.high, b.high))
    return union(a, b)


def minimum(a: Bounds, b: Bounds) -> Bounds:
    return scaled(maximum(scaled(a, -1), scaled(b, -1)), -1)


def exp(x: Bounds) -> Bounds:
    return between(0, 0) if x.is_masked else unknown(x)


def comparison(holds: Callable[[float, float], bool]) -> Callable[[Bounds, Bounds], Bounds]:
    def compared(a: Bounds, b: Bounds) -> Bounds:
        gap = add(a, scaled(b, -1))
        if gap.slope:  # such as the test for a negative position in a floored division
            a, b = (between(0, HUGE) if x.slope and x.is_natural else x for x in (a, b))
            gap = add(a, scaled(b, -1))
        if not gap.is_fixed:
            return EITHER
        nearest = min(max(0, gap.low), gap.high)
        answers = [holds(value, 0) for value in (gap.low, nearest, gap.high)]
        return between(min(answers), max(answers))

    return compared


def truth(x: Bounds) -> Bounds:
    return comparison(operator.ne)(x, between(0, 0))


def select(condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    return union(a, b) if condition.number is None else a if condition.number else b


BY_OPERATION: dict[str, Callable[..., Bounds]] = {
    "add": add,
    "sub": lambda a, b: add(a, scaled(b, -1)),
    "neg": lambda x: scaled(x, -1),
    "mul": multiply,
    "div": divide,
    "tract_core_rem": remainder,
    "floor": floor,
    "ceil": ceil,
    "abs": absolute,
    "max": maximum,
    "min": minimum,
    "exp": exp,
    "select": select,
    "and": lambda a, b: minimum(truth(a), truth(b)),
    "or": lambda a, b: maximum(truth(a), truth(b)),
    "tract_core_xor": lambda a, b: comparison(operator.ne)(truth(a), truth(b)),
    "not": lambda x: add(between(1, 1), scaled(truth(x), -1)),
    **{name: comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
}
