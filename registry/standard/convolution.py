"""Convolution."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, Fact
from nnefkit.registry.annotations import Of
from nnefkit.registry.declaration import primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.products import product
from nnefkit.registry.standard.windows import Border, Padding, Window, Windowed, patches, windows_of

Bias = Annotated[Fact, Of(default=0.0)]


@primitive()
class Filtering(Windowed):
    """What a convolution shares with its reverse."""

    is_cheap = False
    border: Border = "constant"
    padding: Padding = ()
    stride: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        return None if all(f.dtype == facts[0].dtype for f in facts) else [facts[0]] * len(facts)

    def require_operands(self, input: Fact, filter: Fact) -> None:
        if input.rank < 2 or filter.rank != input.rank:
            message = (
                f"the input and the filter need the same rank, 2 or more: {input} and {filter}"
            )
            raise Error(message, "shape")
        require(input.dtype.kind in "fiu", "it takes numbers", "type")

    def require_bias(self, bias: Fact, channels: Dim) -> None:
        extents = [extent for extent in bias.shape if extent != 1]
        if len(extents) > 1 or extents and dims.differ(extents[0], channels):
            message = f"the bias needs one value, or one for each of {channels} channels: {bias}"
            raise Error(message, "shape")


@primitive("conv")
class Conv(Filtering):
    """Correlate [batch, in, ...] with a filter [out, in / groups, ...]. 0 groups is depthwise."""

    groups: int = 1

    def windows(self, input: Fact | Array, *others: Any) -> list[Window]:
        size = dims.known(others[0].shape[2:])
        spatial = windows_of(input.shape[2:], size, self.padding, self.stride, self.dilation)
        return [Window(), Window(), *spatial]

    def infer(self, input: Fact, filter: Fact, bias: Bias) -> Fact:
        self.require_operands(input, filter)
        channels, (outputs, per_group) = input.shape[1], filter.shape[:2]
        groups = self.groups or channels
        require(dims.at_least(groups, 1) is not False, "'groups' cannot be negative")
        if dims.differ(per_group * groups, channels):
            message = (
                f"the filter {dims.show(filter.shape)} takes {per_group * groups} channels"
                + f" in {groups} groups" * (groups != 1)
                + f", but the input {dims.show(input.shape)} has {channels}"
            )
            raise Error(message, "shape")
        if dims.differ(outputs - outputs // groups * groups, 0):
            raise Error(f"{groups} groups do not divide {outputs} output channels", "shape")
        self.require_bias(bias, outputs)
        counts = map(Window.count, self.windows(input, filter)[2:], input.shape[2:])
        return input.with_shape((input.shape[0], outputs, *counts))

    def run(self, input: Array, filter: Array, bias: Array) -> Array:
        rank, batch, groups = input.ndim, input.shape[0], self.groups or input.shape[1]
        view = patches(input, self.windows(input, filter), self.border)
        counts, depth = view.shape[2:rank], prod(filter.shape[1:])
        columns = view.transpose(0, 1, *range(rank, 2 * rank), *range(2, rank))
        rows = filter.reshape(groups, len(filter) // groups, depth)
        result = product(rows, columns.reshape(batch, groups, depth, prod(counts)))
        result = result.reshape(batch, len(filter), prod(counts))
        result += bias.reshape(bias.size, 1)
        return result.reshape(batch, len(filter), *counts)


OPERATIONS: list[Entry] = [Conv]
