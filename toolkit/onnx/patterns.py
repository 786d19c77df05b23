"""The ways in which exporters spell out GELUs and norms. Import and export make each one call.

In a pattern, `x` is the operand, and each name in `_NUMBERS` stands for a constant of that value.
"""

from collections.abc import Iterator
from math import isclose, sqrt

from nnefkit.nnef.graph import Node
from nnefkit.nnef.patterns import Match, Op, Pattern, Wiring, either, matches, op
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.reductions import MeanReduce, SumReduce
from nnefkit.registry.tract_core.activations import GELU_BEND, GELU_SLOPE
from nnefkit.registry.tract_core.elementwise import PowConst

_ROUNDING = 1e-6
_FACTORS = {"half": 0.5, "root_half": sqrt(0.5), "bend": GELU_BEND, "slope": GELU_SLOPE}
_NUMBERS = {"1": 1.0, "2": 2.0, "3": 3.0, **_FACTORS}
_NUMBERS |= {f"1 / {name}": 1 / value for name, value in _FACTORS.items()}


def number(tensor: Tensor) -> float | None:
    """The only item of a constant of floats."""
    value = tensor.fact.value
    is_number = value is not None and value.size == 1 and value.dtype.kind == "f"
    return float(value.item()) if value is not None and is_number else None


def spelt_out(graph: Wiring, pattern: Pattern, result: Tensor) -> Iterator[Match]:
    """The matches whose constants are right, and change neither the type nor the shape of `x`."""
    for found in matches(graph, pattern, result):
        x, names = found["x"].fact, found.keys() & _NUMBERS
        are_right = all(
            isclose(number(found[name]) or 0, _NUMBERS[name], rel_tol=_ROUNDING) for name in names
        )
        if are_right and (x.dtype, x.shape) == (result.fact.dtype, result.fact.shape):
            yield found


def plus(a: Pattern, b: Pattern) -> Op:
    return op("add", a, b, commutes=True)


def times(a: Pattern, b: Pattern) -> Op:
    return op("mul", a, b, commutes=True)


def _scaled(x: Pattern, factor: str) -> Pattern:
    return either(times(x, factor), op("div", x, f"1 / {factor}"))


def _power(x: Pattern, exponent: int) -> Pattern:
    by_attribute = op(PowConst, x, where=lambda node: node.op == PowConst(exponent=exponent))
    square = either(op("sqr", x), op("square", x), op("mul", x, x))
    product = square if exponent == 2 else times(_power(x, exponent - 1), x)
    return either(product, by_attribute, op("pow", x, str(exponent)))


def _gelu(curve: Pattern) -> Pattern:
    gate = plus(curve, "1")
    return either(
        times(_scaled("x", "half"), gate),
        times("x", _scaled(gate, "half")),
        _scaled(times("x", gate), "half"),
    )


def _mean(x: Pattern, name: str) -> Pattern:
    def normalizes(node: Node) -> bool:
        return isinstance(node.op, SumReduce) and node.op.normalize

    return either(op(MeanReduce, x, name=name), op(SumReduce, x, name=name, where=normalizes))


def _over_root_mean_square(x: Pattern, squared: Pattern) -> Pattern:
    power = plus(_mean(_power(squared, 2), "mean square"), "epsilon")
    root = op("sqrt", power)
    inverse = either(op("rsqrt", power), op("recip", root), op("div", "1", root))
    return either(op("div", x, root), times(x, inverse))


_BENT = either(_scaled(_power("x", 3), "bend"), times("x", times("x", times("bend", "x"))))
GELU_ERF = _gelu(op("tract_core_erf", _scaled("x", "root_half")))
GELU_TANH = _gelu(op("tanh", _scaled(plus("x", _BENT), "slope")))
SILU = times("x", op("sigmoid", "x"))
RMS_NORM = _over_root_mean_square("x", "x")
# `moments` centres the items once for the variance, and its caller does so again.
LAYER_NORM = _over_root_mean_square(
    op("sub", "x", _mean("x", "mean")), op("sub", "x", _mean("x", "inner mean"))
)


def norm_arguments(found: Match) -> tuple[tuple[int, ...], float] | None:
    """The axes and the epsilon of a norm, unless its means differ in their axes."""
    means = (found[name] for name in ("mean", "inner mean", "mean square") if name in found)
    axes, *others = {tuple(sorted(node.op.axes)) for node in means}
    epsilon = number(found["epsilon"])
    return None if others or epsilon is None else (axes, epsilon)
