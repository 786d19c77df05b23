"""The values that one set of input shapes gives to the symbols."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor

_Op = TypeVar("_Op", bound=Operation)


class Binding:
    """Values for symbols, and the shapes that follow. Layers repeat, so it remembers those."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.symbols = symbols
        self._dims: dict[Dim, Dim] = {}
        self._shapes: dict[Shape, Shape] = {}

    def dim(self, dim: Dim) -> Dim:
        """A symbol that only the run tells stays as it is."""
        if isinstance(dim, int):
            return dim
        if dim not in self._dims:
            self._dims[dim] = dims.substitute(dim, self.symbols)
        return self._dims[dim]

    def known(self, extents: Iterable[Dim]) -> tuple[int, ...]:
        return dims.known(map(self.dim, extents))

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        """For an operand or result of a node that is not dynamic."""
        shape = tensor.fact.shape
        if self.symbols:
            if (bound := self._shapes.get(shape)) is None:
                bound = self._shapes[shape] = tuple(map(self.dim, shape))
            shape = bound
        return shape  # type: ignore[return-value]

    def op(self, op: _Op) -> _Op:
        return op.bound(self.symbols) if self.symbols and op.symbols() else op


NO_SYMBOLS = Binding({})
Guard = Callable[[Binding], bool]
"""Whether what a plan assumed of symbolic shapes holds for some values."""
