"""Convolution, its reverse, and their separable forms."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import INT32, Array, Fact, require_room, widened
from nnefkit.nnef.graph import Operand
from nnefkit.nnef.library import Call
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import Implied, Of
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.products import product
from nnefkit.registry.standard.window_kernels import extended, overlap_add
from nnefkit.registry.standard.windows import (
    Border,
    Padding,
    Window,
    Windowed,
    patches,
    require_output_shape,
    reverse_windows_of,
    windows_of,
)

Bias = Annotated[Fact, Of(default=0.0)]
BiasTensor = Annotated[Tensor, Of(default=0.0)]


@primitive()
class FilterAttributes(Primitive):
    border: Border = "constant"
    padding: Padding = ()
    stride: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()

    @classmethod
    def operands_from(cls, call: Call) -> list[Operand]:
        bias = call.arguments["bias"].fact
        along_channels = bias.rank < 2 or all(n == 1 for n in (bias.shape[0], *bias.shape[2:]))
        if call.dialect.checks_types and not along_channels:
            raise Error(f"{cls.name}: the bias must be [1, channels], but is {bias}", "shape")
        return super().operands_from(call)

    def geometry(self) -> dict[str, Any]:
        """The attributes that place the filter."""
        return {name: getattr(self, name) for name in ("border", "padding", "stride", "dilation")}


@primitive()
class Filtering(FilterAttributes, Windowed):
    """What a convolution shares with its reverse."""

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        if facts[0].dtype.kind in "iu" and facts[1].dtype.kind == "f":
            message = f"{self.name}: the input is {facts[0]}, so the filter cannot be {facts[1]}"
            raise Error(f"{message}; cast one of them", "type")
        # As in tract, narrow integers are summed in 32 bits.
        narrow = facts[0].dtype.kind in "iu" and facts[0].dtype.itemsize < 4
        like = Fact(INT32, ()) if narrow else facts[0]
        return None if all(f.dtype == like.dtype for f in facts) else [like] * len(facts)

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

    def grouped_outputs(self, input: Fact, filter: Fact, groups: Dim) -> Dim:
        """The number of output channels, for a filter laid out as [out, in / groups, ...]."""
        channels, (outputs, per_group) = input.shape[1], filter.shape[:2]
        _require_groups(groups)
        if dims.differ(per_group * groups, channels):
            message = (
                f"the filter {dims.show(filter.shape)} takes {per_group * groups} channels"
                + (f" in {groups} groups" if groups != 1 else "")
                + f", but the input {dims.show(input.shape)} has {channels}"
            )
            raise Error(message, "shape")
        if dims.differ(outputs - outputs // groups * groups, 0):
            raise Error(f"{groups} groups do not divide {outputs} output channels", "shape")
        return outputs


def _require_groups(groups: Dim) -> None:
    require(dims.at_least(groups, 1) is not False, f"there cannot be {groups} groups")


@primitive("conv")
class Conv(Filtering):
    """Correlate [batch, in, ...] with a filter [out, in / groups, ...]. 0 groups is depthwise."""

    is_product = True
    groups: int = 1

    def windows(self, input: Fact | Array, *others: Any) -> list[Window]:
        size = dims.known(others[0].shape[2:])
        spatial = windows_of(input.shape[2:], size, self.padding, self.stride, self.dilation)
        return [Window(), Window(), *spatial]

    def infer(self, input: Fact, filter: Fact, bias: Bias) -> Fact:
        self.require_operands(input, filter)
        outputs = self.grouped_outputs(input, filter, self.groups or input.shape[1])
        self.require_bias(bias, outputs)
        counts = map(Window.count, self.windows(input, filter)[2:], input.shape[2:])
        return input.with_shape((input.shape[0], outputs, *counts))

    def run(self, input: Array, filter: Array, bias: Array) -> Array:
        rank, batch, groups = input.ndim, input.shape[0], self.groups or input.shape[1]
        view = patches(input, self.windows(input, filter), self.border)
        counts, depth = view.shape[2:rank], prod(filter.shape[1:])
        require_room(view.shape, view.dtype)
        columns = view.transpose(0, 1, *range(rank, 2 * rank), *range(2, rank))
        rows = filter.reshape(groups, len(filter) // groups, depth)
        result = product(rows, columns.reshape(batch, groups, depth, prod(counts)))
        result = result.reshape(batch, len(filter), prod(counts))
        result += bias.reshape(bias.size, 1)
        return result.reshape(batch, len(filter), *counts)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return filter_cost(results[0], operands[1])


@primitive("deconv")
class Deconv(Filtering):
    """The reverse of `conv`: spread each item over a window, weighted by the filter.

    The filter is [in, out / groups, ...] in Khronos's dialect and [out, in / groups, ...] in
    tract's, where `output_shape` may also list only the spatial extents.
    """

    is_reverse = True
    dialect: Implied[Dialect]
    output_shape: Shape = ()
    groups: int = 1

    @classmethod
    def fields_from(cls, call: Call) -> dict[str, Any]:
        # torch-to-nnef has written a pair for every axis; tract reads only as many as it needs.
        fields, needed = super().fields_from(call), call.arguments["input"].fact.rank - 2
        if not call.dialect.checks_types and set(fields["padding"][needed:]) == {(0, 0)}:
            fields["padding"] = fields["padding"][:needed]
        return fields

    def group_count(self, input: Fact | Array, filter: Fact | Array) -> Dim:
        if self.groups or self.dialect.deconv_outputs_first:
            return self.groups or filter.shape[0]
        return self.output_shape[1] if self.output_shape else input.shape[1]

    def windows(self, input: Fact | Array, *others: Any) -> list[Window]:
        counts, size = input.shape[2:], dims.known(others[0].shape[2:])
        extents = self.output_shape[len(self.output_shape) - len(counts) :]
        geometry = size, self.padding, self.stride, self.dilation
        return [Window(), Window(), *reverse_windows_of(counts, *geometry, extents)]

    def infer(self, input: Fact, filter: Fact, bias: Bias) -> Fact:
        self.require_operands(input, filter)
        lengths = (0, input.rank, input.rank - 2 * self.dialect.deconv_outputs_first)
        if len(self.output_shape) not in lengths:
            message = f"'output_shape' needs {lengths[2]} items, but has {len(self.output_shape)}"
            raise Error(message, "shape")
        outputs = self._outputs(input, filter)
        self.require_bias(bias, outputs)
        counts = input.shape[2:]
        extents = tuple(map(Window.reverse_count, self.windows(input, filter)[2:], counts))
        result = input.with_shape((input.shape[0], outputs, *extents))
        if len(self.output_shape) == input.rank:
            if any(map(dims.differ, self.output_shape, result.shape)):
                message = f"'output_shape' must start with {input.shape[0]}, {outputs}"
                raise Error(f"{message}, but is {dims.show(self.output_shape)}", "shape")
            geometry = dims.known(filter.shape[2:]), self.padding, self.stride, self.dilation
            require_output_shape(windows_of(extents, *geometry), extents, counts)
        return result

    def run(self, input: Array, filter: Array, bias: Array) -> Array:
        (groups,) = dims.known([self.group_count(input, filter)])
        items, windows = extended(widened(input), self.windows(input, filter), self.border)
        (batch, channels, *counts), size = items.shape, filter.shape[2:]
        rows = widened(filter).reshape(groups, len(filter) // groups, filter.shape[1], prod(size))
        rows = rows.transpose((0, 1, 3, 2) if self.dialect.deconv_outputs_first else (0, 2, 3, 1))
        outputs, depth = groups * rows.shape[1], channels // groups
        require_room((batch, outputs, *size, *counts), items.dtype)
        result = product(
            rows.reshape(groups, rows.shape[1] * prod(size), depth),
            items.reshape(batch, groups, depth, prod(counts)),
        ).reshape(batch, outputs, *size, *counts)
        # With the first remaining axis of cells moved last, its positions are always here.
        for window in windows[2:]:
            result = overlap_add(np.moveaxis(result, 2, -1), len(size) + 1, window)
        result += bias.reshape(bias.size, *[1] * len(size))
        return result.astype(input.dtype, copy=False)

    def _outputs(self, input: Fact, filter: Fact) -> Dim:
        groups, channels = self.group_count(input, filter), input.shape[1]
        if self.dialect.deconv_outputs_first:
            return self.grouped_outputs(input, filter, groups)
        _require_groups(groups)
        if dims.differ(filter.shape[0], channels):
            message = (
                f"the filter {dims.show(filter.shape)} takes {filter.shape[0]} channels, but the "
                f"input {dims.show(input.shape)} has {channels}; the specification's layout is "
                "[in, out / groups, ...], and tract's is [out, in / groups, ...]"
            )
            raise Error(message, "shape")
        if dims.differ(channels - channels // groups * groups, 0):
            raise Error(f"{groups} groups do not divide {channels} input channels", "shape")
        return filter.shape[1] * groups

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return filter_cost(operands[0], operands[1])


@primitive("separable_conv")
class SeparableConv(FilterAttributes):
    """A depthwise `conv` by the plane filter, then a `conv` in groups by the point filter."""

    is_product = True
    groups: int = 1

    def expand(
        self,
        g: Builder,
        input: Tensor,
        plane_filter: Tensor,
        point_filter: Tensor,
        bias: BiasTensor,
    ) -> Tensor:
        planes = g.apply(Conv(**self.geometry(), groups=0), input, plane_filter, 0.0)
        return g.apply(Conv(groups=self.groups), planes, point_filter, bias)


@primitive("separable_deconv")
class SeparableDeconv(FilterAttributes):
    """A `deconv` in groups by the point filter, then a depthwise one by the plane filter."""

    dialect: Implied[Dialect]
    output_shape: Shape = ()
    groups: int = 1

    def expand(
        self,
        g: Builder,
        input: Tensor,
        plane_filter: Tensor,
        point_filter: Tensor,
        bias: BiasTensor,
    ) -> Tensor:
        pointwise = Deconv(dialect=self.dialect, groups=self.groups)
        depthwise = pointwise.changed(**self.geometry(), output_shape=self.output_shape, groups=0)
        return g.apply(depthwise, g.apply(pointwise, input, point_filter, 0.0), plane_filter, bias)


OPERATIONS: list[Entry] = [Conv, Deconv, SeparableConv, SeparableDeconv]


def filter_cost(swept: Fact, filter: Fact) -> Dim:
    """Each position of the swept tensor meets each item of the filter once."""
    return dims.volume((swept.shape[0], *swept.shape[2:], *filter.shape))
