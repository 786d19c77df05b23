"""The tensors that a `GraphBuilder` hands out, and Python's operators on them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from attrs import field, frozen

from nnefkit.editing.python_values import Reference
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.facts import DType, Fact

if TYPE_CHECKING:
    from nnefkit.building.builder import GraphBuilder


def _operator(operation: str, reflected: bool = False) -> Callable[["Handle", Any], "Handle"]:
    def apply(handle: "Handle", other: Any) -> Any:
        return handle.builder.call(operation, *((other, handle) if reflected else (handle, other)))

    return apply


@frozen(eq=False)
class Handle(Reference):
    """A tensor of a graph that is being built. Arithmetic on it adds operations."""

    fact: Fact
    builder: "GraphBuilder" = field(repr=False)

    __array_ufunc__ = None  # so that `array * handle` comes here
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_operator, ("eq", "ne"))  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        """Python asks in `if x > 0`, `a and b` and `0 < x < 1`, and would drop a tensor."""
        message = f"'{self.name}' has no truth value before the run; use &, |, ~ or select"
        raise Error(message, "usage")

    def __abs__(self) -> Any:
        return self.builder.call("abs", self)

    def __invert__(self) -> Any:
        return self.builder.call("not", self)

    def __neg__(self) -> Any:
        return self.builder.call("neg", self)

    @property
    def shape(self) -> dims.Shape:
        return self.fact.shape

    @property
    def dtype(self) -> DType:
        return self.fact.dtype
