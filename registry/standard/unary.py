"""Element-wise operations on one tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import field

from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, Fact
from nnefkit.registry.annotations import Implied, LogicalFact
from nnefkit.registry.declaration import Row, primitive
from nnefkit.registry.registry import Entry

_KINDS = {"f": "floats", "fiu": "numbers", "b": "logicals", "iu": "integers", "iub": "integers"}


@primitive(None, "y")
class Unary(Row):
    """`kinds` lists the numpy kinds of item that it takes; `on_dims` is the kernel for a `Dim`."""

    name: Implied[str]
    meaning: Implied[str] = field(eq=False, repr=False)
    kernel: Implied[Callable[..., Any]] = field(eq=False, repr=False)
    kinds: Implied[str] = field(default="f", eq=False, repr=False)
    on_dims: Implied[Callable[[Any], Any] | None] = field(default=None, eq=False, repr=False)

    def doc(self) -> str:
        return f"For each item, {self.meaning}."

    def infer(self, x: Fact) -> Fact:
        if x.dtype.kind not in self.kinds:
            raise Error(f"it takes {_KINDS[self.kinds]}, but gets {x}", "type")
        return x

    def run(self, x: Array) -> Any:
        return self.kernel(x)

    def run_on_dims(self, x: Array) -> Any:
        return self.on_dims and np.frompyfunc(self.on_dims, 1, 1)(x)


@primitive()
class LogicalUnary(Unary):
    def infer(self, x: LogicalFact) -> LogicalFact:
        return super().infer(x)


def _row(name: str, meaning: str, kernel: Any, kinds: str = "f", on_dims: Any = None) -> Unary:
    return Unary(name=name, meaning=meaning, kernel=kernel, kinds=kinds, on_dims=on_dims)


def _rounding(name: str, meaning: str, kernel: Callable[[Array], Array]) -> Unary:
    return _row(
        name, meaning, lambda x: kernel(x) if x.dtype.kind == "f" else x, "fiu", lambda d: d
    )


def _round_away(x: Array) -> Array:
    # Adding 0.5 first would round 0.49999997 up.
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


NEG = _row("neg", "its negative", np.negative, "fiu", lambda dim: -dim)
ABS = _row("abs", "its magnitude", np.abs, "fiu", lambda dim: dims.maximum(dim, -dim))
SIGN = _row("sign", "-1, 0 or 1", np.sign, "fiu", lambda d: dims.maximum(-1, dims.minimum(d, 1)))
FLOOR = _rounding("floor", "the next whole number down", np.floor)
CEIL = _rounding("ceil", "the next whole number up", np.ceil)
ROUND = _rounding("round", "the nearest whole number, halves away from zero", _round_away)
RCP = _row("rcp", "1 / x", np.reciprocal)
EXP = _row("exp", "e to the power of it", np.exp)
LOG = _row("log", "its natural logarithm", np.log)
LOG2 = _row("log2", "its logarithm to base 2", np.log2)
SQR = _row("sqr", "its square", np.square, "fiu", lambda dim: dim * dim)
SQRT = _row("sqrt", "its square root", np.sqrt)
RSQRT = _row("rsqrt", "1 / sqrt(x)", lambda x: 1 / np.sqrt(x))
TANH = _row("tanh", "its hyperbolic tangent", np.tanh)
SIGMOID = _row("sigmoid", "1 / (1 + exp(-x))", sigmoid)
NOT = LogicalUnary(
    name="not", meaning="its opposite", kernel=np.logical_not, kinds="b", on_dims=lambda d: 1 - d
)

OPERATIONS: list[Entry] = [
    *(NEG, ABS, SIGN, FLOOR, CEIL, ROUND, RCP, EXP, LOG, SQR, SQRT, RSQRT, TANH, SIGMOID, NOT),
    LOG2,
    _row("rsqr", "1 / x^2", lambda x: 1 / np.square(x)),
    _row("sin", "its sine", np.sin),
    _row("cos", "its cosine", np.cos),
    _row("tan", "its tangent", np.tan),
    _row("sinh", "its hyperbolic sine", np.sinh),
    _row("cosh", "its hyperbolic cosine", np.cosh),
    _row("asin", "its inverse sine", np.arcsin),
    _row("acos", "its inverse cosine", np.arccos),
    _row("atan", "its inverse tangent", np.arctan),
    _row("asinh", "its inverse hyperbolic sine", np.arcsinh),
    _row("acosh", "its inverse hyperbolic cosine", np.arccosh),
    _row("atanh", "its inverse hyperbolic tangent", np.arctanh),
    _row("recip", "1 / x; tract's name for `rcp`", np.reciprocal),
    _row("square", "its square; tract's name for `sqr`", np.square, "fiu"),
]
