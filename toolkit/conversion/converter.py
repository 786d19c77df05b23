"""What conversion rules are made of: how one is declared, and the steps that it builds with."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.constants import constant_value
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import KHRONOS, TRACT, Dialect
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import BOOL, FLOAT32, INT32, Array, DType, Fact
from nnefkit.nnef.operation import Literal, Operation
from nnefkit.nnef.rewriting import Outcome, Rewriter, Rule
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.shapes import Reshape
from nnefkit.registry.standard.slicing import Gather

MOST_ITEMS_WRITTEN = 32
"""A longer constant goes into a tensor file."""
MOST_TABLE_ITEMS = 2**25
"""The size up to which a table of indices, weights or flags may stand in for an operation."""
LONGEST_LABEL = 200
TARGET_NAMES: dict[Dialect, str] = {TRACT: "tract", KHRONOS: "Khronos's NNEF"}


def rule(
    name: str, *roots: str | type[Operation], purpose: str = ""
) -> Callable[[Callable[..., Any]], Rule]:
    """Declare `function(g, op, *operands)` as a rule; it returns None where it does not apply.

    `purpose` is what `check --target` reports; `{op}` in it stands for the operation that was
    written. A rule without one changes nothing that the target would notice.
    """

    def declare(function: Callable[..., Any]) -> Rule:
        return Rule(name, roots, lambda g, node: function(g, node.op, *node.operands), purpose)

    return declare


class Converter(Rewriter):
    """A rewriter toward one target. What a rule builds, the rules then fit to that target too."""

    target: ClassVar[Dialect]

    def refusal(self, reason: str) -> Error:
        what = self.visited.op.name
        return Error(
            f"{what} cannot be converted to {TARGET_NAMES[self.target]}: {reason}", "conversion"
        )

    def fixed(self, shape: Sequence[Dim]) -> tuple[int, ...]:
        """The extents as numbers, for a rule that cannot do with symbols and may tabulate them."""
        if (extents := dims.concrete(shape)) is not None:
            self.require_table(max(extents, default=0))
            return extents
        if symbols := sorted(dims.symbols_in(shape)):
            raise self.refusal(
                f"it needs a value for {', '.join(symbols)}; give one with --set {symbols[0]}=N"
            )
        raise self.refusal("a shape depends on the values of an input")

    def require_table(self, *extents: Dim) -> None:
        if dims.at_least(dims.volume(extents), MOST_TABLE_ITEMS + 1):
            raise self.refusal(f"it would take a table of {dims.show(extents)} items")

    @cached_property
    def spells_out_symbols(self) -> bool:
        """Whether the text of a reshape names a symbol, where an exporter would read a shape."""
        return any(
            not node.origin.span
            or node.op.symbols() & set(re.findall(r"\w+", node.origin.span.text))
            for node in self.source.nodes
            if isinstance(node.op, Reshape) and node.op.symbols()
        )

    @cached_property
    def input_symbols(self) -> set[str]:
        return self.source.input_symbols()

    def is_shared(self, tensor: Tensor) -> bool:
        """Whether a new tensor stands for one of the source's that several nodes read."""
        old = self.source.tensors.get(tensor.name)
        readers = self.source.consumers[old] if old and self.copies.get(old) is tensor else []
        return len(set(readers)) > 1

    def fresh_label(self, label: str) -> str:
        return self._labels.fresh(re.sub(r"[^a-z0-9]", "_", label.lower())[:LONGEST_LABEL])

    def content(self, tensor: Tensor) -> Array | None:
        return constant_value(tensor, self.producers, self.library)

    @property
    def changes(self) -> list[Outcome]:
        """The outcomes that the target would notice."""
        return [outcome for outcome in self.outcomes if outcome.purpose or outcome.error]

    def body_outcomes(self, outcomes: list[Outcome]) -> list[Outcome]:
        """What happens in a scan's body is reported at the scan."""
        scan = self.visited
        return [
            Outcome.at(scan, o.rule, o.reason, purpose=o.purpose, error=o.error) for o in outcomes
        ]

    def constant(self, items: Any, dtype: DType | None = None) -> Tensor:
        """A tensor of given items: written out if they are few and can be, else stored."""
        array = np.asarray(items, dtype)
        spelt_in_tract = array.dtype in (FLOAT32, BOOL) or array.dtype == INT32 and array.ndim > 0
        is_short = 0 < array.size <= MOST_ITEMS_WRITTEN and not (array != array).any()
        if is_short and (spelt_in_tract or self.target is KHRONOS) or array.dtype.kind == "U":
            return self.apply(Literal(Fact(array.dtype, array.shape, constant=True, value=array)))
        return self.variable(array)

    def along(self, items: Any, axis: int, dtype: DType = FLOAT32) -> Tensor:
        """A constant whose axes start at `axis` when it is broadcast."""
        self.require_table(len(items) if isinstance(items, range) else 0)
        array = np.asarray(items, dtype)
        return self.constant(array.reshape((1,) * axis + array.shape))

    def beside(self, items: Array, tensor: Tensor, dtype: DType | None = None) -> Tensor:
        """A constant that broadcasts against a tensor as the items do in numpy: from the right."""
        missing = tensor.fact.rank - items.ndim if items.ndim else 0
        return self.along(items, missing, dtype or tensor.fact.dtype)

    def number(self, value: float, like: Tensor) -> Tensor:
        """A single number in the type of a tensor."""
        dtype = like.fact.dtype
        if dtype in (FLOAT32, BOOL) or self.target is KHRONOS:
            return self.constant(value, dtype)
        if dtype.kind == "f" and dtype.itemsize > FLOAT32.itemsize:  # literals are float32
            return self.constant(value, dtype)
        return emit.cast(self, self.tensor(float(value)), dtype)

    def reshape(self, tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
        if 0 in shape and tuple(shape) != tensor.fact.shape:
            raise self.refusal(f"it would have to reshape an empty tensor to {dims.show(shape)}")
        return emit.reshape(self, tensor, shape)

    def take(self, tensor: Tensor, axis: int, indices: Any) -> Tensor:
        return self.apply(Gather(axis=axis), tensor, self.constant(indices, INT32))
