"""What the graph and the interpreter know of an operation. `registry/` declares real ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from attrs import evolve, frozen

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Symbols
from nnefkit.nnef.facts import Array, DType, Fact, convert

if TYPE_CHECKING:
    from nnefkit.nnef.graph import Graph

Carry = TypeVar("Carry")
RunBody = Callable[[Sequence[Array]], Sequence[Array]]


class Operation:
    """A frozen value with a shape rule and a plain reference kernel.

    `infer` and `run` take the operands in the signature's order: a list for an array of tensors,
    None for an absent one. They return one result, or a tuple or list of several. A kernel never
    changes its operands, though it may return one, or a view of one.
    """

    name: str

    is_input: ClassVar[bool] = False
    """The caller supplies its result."""
    is_pure: ClassVar[bool] = True
    """The same operands always give the same results."""
    moves_data: ClassVar[bool] = False
    """The kernel only moves the first operand's items, so it suits any type, `Dim`s included."""
    is_cheap: ClassVar[bool] = True
    """Small operands and results mean little work, so constants may be folded while loading."""
    assigns: ClassVar[bool] = False
    """After each run, the first operand, a variable, takes the result as its content."""
    is_elementwise: ClassVar[bool] = False
    """Each item of a result depends only on the operands' items at its place, so it can stream."""
    keeps_order: ClassVar[bool] = False
    """The result holds the operand's items in the same order, in another shape or type at most."""
    is_reshape: ClassVar[bool] = False
    """Only the shape changes."""
    is_product: ClassVar[bool] = False
    """A product of matrices, or a convolution that runtimes compute as one."""
    runs_unbound: ClassVar[bool] = False
    """The kernel gives a meaning to symbols that have no value, so a run does not ask for them."""

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """The results' facts, from the operands'. Raises `Error` on operands that do not fit."""
        raise NotImplementedError

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def expand(self, *args: Any, **kwargs: Any) -> Any:
        """For a compound: given a `Builder` and the operands, build the results."""
        raise NotImplementedError

    def implements(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Operation, method)

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        """For each tensor operand, a fact of the type it takes before `infer` and `run` see it."""
        return None

    def fold(self, *args: Any, **kwargs: Any) -> Array | None:
        """The content of the only result, where the operands' facts tell it without a run."""
        return None

    def run_on_dims(self, *args: Any, **kwargs: Any) -> Any:
        """The kernel for operands of which some are object arrays of `Dim`s, or None."""
        return self.run(*args) if self.moves_data else None

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim | None:
        """The cost of one run. None stands for that of the expansion, or for 0 without one."""
        return None

    def carries_state(self) -> bool:
        """Whether, with these attributes, its results depend on earlier runs."""
        return self.assigns

    def indexed_axis(self) -> int | None:
        """The axis of the first operand along which the second operand's items are indices."""
        return None

    def mixed_axes(self) -> Sequence[int] | None:
        """The axes of the first operand across which it combines items; None if it does not say.

        Along any other axis it treats each position by itself, and so it can stream.
        """
        return None

    def changed(self, **fields: Any) -> Self:
        return evolve(self, **fields)  # type: ignore[misc]

    def symbols(self) -> set[str]:
        """The symbols that the attributes mention."""
        return set()

    def bound(self, symbols: Symbols) -> Self:
        """The operation with symbols in its attributes replaced."""
        return self


class Stateful(Operation, Generic[Carry]):
    """An operation that carries a value from one run to the next. The runner holds that value."""

    is_pure = False

    def carries_state(self) -> bool:
        return True

    def start(self, *args: Any, **kwargs: Any) -> Carry:
        """The carry before the first run, from that run's operands."""
        raise NotImplementedError

    def step(self, *args: Any, **kwargs: Any) -> tuple[Carry, Any]:
        """Given the carry, which it must not change, and the operands: the new one, and results."""
        raise NotImplementedError

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        """The tensors in the carry that a later run reads. Counters are left out."""
        return ()

    def carried_symbols(self, carry: Carry | None) -> Mapping[str, int]:
        """The symbols whose values the carry tells before a run. None stands for no run yet."""
        return {}


class Nested(Stateful[Carry]):
    """An operation around a graph. `step` gets a `RunBody` between the carry and the operands."""

    body: "Graph"

    @property
    def folder(self) -> str | None:
        """Where the body lies, if it has files of its own and is no fragment."""
        return None

    @property
    def body_is_fragment(self) -> bool:
        return self.folder is None

    def step_count(self, inputs: Sequence[Fact]) -> Dim:
        """How many times one run goes through the body."""
        return 1

    def with_body(self, body: "Graph") -> Self:
        return self.changed(body=body)


@frozen(eq=False)
class Literal(Operation):
    """A tensor written out in the text."""

    name = "literal"
    fact: Fact

    def infer(self) -> Fact:
        return self.fact

    def fold(self) -> Array | None:
        return self.fact.value

    def run(self) -> Array | None:
        return self.fact.value

    def symbols(self) -> set[str]:
        value = self.fact.value
        return dims.symbols_in(value.flat) if value is not None and value.dtype == object else set()

    def bound(self, symbols: Symbols) -> "Literal":
        value = self.fact.value
        if value is None or value.dtype != object:
            return self
        return Literal(self.fact.substituted(symbols))


@frozen
class Measure(Operation):
    """An operation without a result.

    It binds a symbol to an item of a tensor, for an attribute that is known only at run time.
    """

    name = "measure"
    is_pure = False
    symbol: str
    index: tuple[int, ...]

    def infer(self, input: Fact) -> tuple[()]:
        return ()


@frozen
class Convert(Operation):
    """A change of type that `Operation.conversions` asked for. Only plans hold it."""

    name = "convert"
    keeps_order = True
    dtype: DType

    def infer(self, input: Fact) -> Fact:
        return Fact(self.dtype, input.shape)

    def run(self, input: Array) -> Array:
        return convert(input, self.dtype)
