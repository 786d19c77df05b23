"""What the recurrent operations share: checking operands, and running a formula."""

from typing import Any

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import Array, Fact, require_float, shapes_differ, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.nnefkit_rnn.formulas import Numbers, Wire

STATE = "batch, cell"


@primitive()
class Cell(Primitive):
    """One time step, whose `formula` is both its kernel and its expansion."""

    def formula(self, *args: Any, **kwargs: Any) -> tuple[Numbers, ...]:
        raise NotImplementedError

    def run(self, *operands: Array) -> list[Array]:
        results = self.formula(*map(widened, operands))
        return [result.astype(operands[0].dtype, copy=False) for result in results]

    def expand(self, g: Builder, *operands: Tensor) -> list[Tensor]:
        return [wire.tensor for wire in self.formula(*(Wire(g, t) for t in operands))]


class Sizes:
    """The extents that `x` and a state set, against which the other operands are checked."""

    def __init__(self, x: Fact, axes: str, state_name: str, state: Fact) -> None:
        require_float(x, "x")
        for name, fact, layout in (("x", x, axes), (state_name, state, STATE)):
            fits = fact.rank == len(layout.split(", "))
            require(fits, f"'{name}' must have the shape [{layout}], but is {fact}")
        self._x = x
        cell = state.shape[1]
        self._extents: dict[str, Dim] = dict(zip(axes.split(", "), x.shape, strict=True))
        self._extents |= {"cell": cell, "2 * cell": 2 * cell, "4 * cell": 4 * cell}
        self._extents["input + cell"] = x.shape[-1] + cell
        self.check(STATE, **{state_name: state})

    def check(self, layout: str, /, **operands: Fact) -> None:
        shape = self._shape(layout)
        for name, fact in operands.items():
            if shapes_differ(fact.shape, shape):
                message = f"'{name}' must have the shape [{layout}], here {dims.show(shape)}"
                raise Error(f"{message}, but is {fact}", "shape")
            if fact.dtype != self._x.dtype:
                raise Error(f"'{name}' must hold {self._x.dtype} like 'x', but is {fact}", "type")

    def fact(self, layout: str) -> Fact:
        return self._x.with_shape(self._shape(layout))

    def _shape(self, layout: str) -> Shape:
        return tuple(self._extents[axis] for axis in layout.split(", "))


def rows_times(x: Fact, *weights: Fact) -> Dim:
    """The multiply-adds where each row of `x` meets each item of the weights once."""
    return dims.volume(x.shape[:-1]) * sum(dims.volume(w.shape) for w in weights)
