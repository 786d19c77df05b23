"""Operations that stand in for another, whose operands or results are quantized."""

from typing import Self

from attrs import field, frozen

from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Symbols
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.library import QuantEntry
from nnefkit.nnef.operation import Operation

NAME_PREFIX = "quantized "
Entries = tuple[QuantEntry | None, ...]


def _spelling(entries: Entries) -> tuple[str | None, ...]:
    return tuple(f"{e.algorithm}{sorted(e.arguments.items())}" if e else None for e in entries)


@frozen(slots=False)
class Quantized(Operation):
    """An operation on quantized tensors.

    It is written as `op`, with `entries` for its results in `graph.quant`, and computed by
    `expand`. Its name differs from `op`'s, so that no rule or kernel for `op` takes it by mistake.
    """

    op: Operation
    dialect: Dialect
    entries: Entries = field(default=(), eq=_spelling)

    @property
    def name(self) -> str:  # type: ignore[override]
        return NAME_PREFIX + self.op.name

    @property
    def is_pure(self) -> bool:  # type: ignore[override]
        return self.op.is_pure

    @property
    def assigns(self) -> bool:  # type: ignore[override]
        return self.op.assigns

    def carries_state(self) -> bool:
        return self.op.carries_state()

    def symbols(self) -> set[str]:
        return self.op.symbols()

    def bound(self, symbols: Symbols) -> Self:
        return self.changed(op=self.op.bound(symbols))


@frozen(slots=False)
class QuantizedInput(Quantized):
    """An input with an entry. `like` has the type in which the caller supplies it."""

    is_input = True
    like: Fact = field(kw_only=True)

    def infer(self) -> Fact:
        return self.like.with_shape(self.op.infer().shape)
