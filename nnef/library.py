"""The seam through which this layer reaches operations without naming any."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from attrs import define

from nnefkit.grammar import syntax
from nnefkit.grammar.source import Span
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.values import Tensor, Value

if TYPE_CHECKING:
    from nnefkit.nnef.builder import Builder
    from nnefkit.nnef.files.tensor_file import Weight
    from nnefkit.nnef.graph import Graph, Operand


class Surroundings(Protocol):
    """What a deserializer may ask of the model around its call."""

    @property
    def callees(self) -> frozenset[str]:
        """Every name that the text calls."""

    def weight(self, label: str) -> "Weight | None":
        """The stored tensor, its header checked; None if absent, unless that is an error."""

    def has_entry(self) -> bool:
        """Whether `graph.quant` has an entry for the statement being evaluated."""

    def fragment(self, name: str) -> Signature: ...

    def body(self, fragment: str, inputs: Sequence[Fact]) -> "Graph":
        """A fragment as a graph of its own, given its parameters' facts."""

    def submodel(self, label: str) -> "Graph": ...


@define
class Call:
    """A call whose arguments, defaults included, have been checked against the signature."""

    arguments: dict[str, Value]
    generic: str | None
    dialect: Dialect
    surroundings: Surroundings


@define
class Dumped:
    """A call to write: arguments by parameter name, and the type between `<` and `>`."""

    signature: Signature
    arguments: dict[str, Value]
    generic: str | None = None


class Definition(Protocol):
    """An operation as a registry holds it."""

    @property
    def name(self) -> str: ...

    @property
    def signature(self) -> Signature: ...

    @property
    def is_input(self) -> bool: ...

    @property
    def declaring(self) -> tuple[str, ...]: ...

    def deserialize(self, call: Call) -> "tuple[Operation, Sequence[Operand]]": ...


@define
class QuantEntry:
    """An entry of `graph.quant`, with its arguments evaluated."""

    algorithm: str
    arguments: Mapping[str, Value]
    span: Span | None = None
    body: "Graph | None" = None
    """Where the algorithm is a fragment of the model: what it does to the entry's tensor."""


class Library(Protocol):
    """Every operation that a model may use, under one dialect."""

    @property
    def dialect(self) -> Dialect: ...

    def in_dialect(self, dialect: str) -> "Library": ...

    def load(self, registry: str) -> str:
        """Make a registry's operations known, and give its usual name. Raises if there is none."""

    def fragment_libraries(self) -> Mapping[str, syntax.Document]:
        """The registries that are files of fragments, by name."""

    def find(self, name: str) -> Definition | None: ...

    def registry_of(self, name: str) -> str | None:
        """The registry that an extension line must enable; None for a standard operation."""

    def names(self) -> Iterable[str]: ...

    def equivalents(self, name: str) -> tuple[Sequence[str], str]:
        """For a name that another framework uses: the operations that do its job, and advice."""

    def why_unsupported(self, name: str) -> str | None:
        """For an operation of another tool's that is left out on purpose, the reason."""

    def operator(self, symbol: str, arity: int) -> str:
        """The operation that an operator stands for between tensors."""

    def copy(self, builder: "Builder", tensor: Tensor) -> Tensor: ...

    def stack(self, builder: "Builder", tensors: list[Tensor]) -> Tensor: ...

    def variable(self, label: str, weight: "Weight") -> Operation: ...

    def input(self, fact: Fact) -> Operation: ...

    def adapt(self, op: Operation, facts: Sequence[Fact]) -> Operation:
        """The operation to apply in place of `op` when some operands are quantized."""

    def quantize(self, builder: "Builder", tensor: Tensor, entry: QuantEntry) -> Tensor:
        """Apply an entry to the tensor that the builder's current statement has just made."""

    def dump(self, op: Operation, operands: Sequence[Any]) -> Dumped: ...

    def quantizations(self, op: Operation) -> Sequence[QuantEntry | None]:
        """The entries that `graph.quant` needs for an operation's results; may be empty."""

    def stored(self, op: Operation) -> "Mapping[str, Weight]":
        """The stored tensors that an operation reads, by label."""

    def label_of(self, op: Operation) -> str | None:
        """For a variable, its label."""

    def is_metadata(self, fragment: syntax.Fragment) -> bool:
        """Whether a fragment is there for its own sake, though nothing calls it."""
