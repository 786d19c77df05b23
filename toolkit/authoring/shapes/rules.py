"""Which numbers in a call may be extents, for each kind of operation that holds some."""

from collections.abc import Sequence
from functools import partial
from math import isclose
from typing import Any

import numpy as np

from nnefkit.authoring.shapes.masks import mask_in
from nnefkit.authoring.shapes.reshapes import Reshapes
from nnefkit.authoring.shapes.site import Site, is_near_start
from nnefkit.authoring.shapes.slices import traced_slice
from nnefkit.authoring.shapes.unknowns import Unknowns
from nnefkit.interpreter.constants import constant_value
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.graph import Node, flat
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import Binary
from nnefkit.registry.standard.pooling import Pool
from nnefkit.registry.standard.shapes import Reshape, Tile
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.standard.sources import Constant, Variable
from nnefkit.registry.tract_core.arrays import Range

# The last window of a small network often spans its axis without being meant to.
_LARGEST_COMMON_WINDOW = 3
_POSITIONS = ("indices", "start", "end")


class Rules:
    """The rules of one trace. They put unknowns in place of numbers, and note them in the site."""

    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns = unknowns
        self.stored: list[Dim] = []
        """The unknowns in the shapes of variables."""
        self._reshapes = Reshapes(unknowns)
        self._counts: dict[Tensor, Dim] = {}
        """For the result of a reduction, how many items went into each of its own."""
        self._producers: dict[Builder, dict[Tensor, Node]] = {}

    def add(self, site: Site, g: Builder, op: Operation, operands: Sequence[Any]) -> Node:
        """Add the call's node, with shapes in terms of the unknowns."""
        named = dict(zip((p.name for p in site.signature.operands), operands, strict=False))
        inputs: list[Tensor] = flat(operands)
        if isinstance(op, Variable):
            return self._variable(site, g, op)
        if isinstance(op, Reshape):
            shape = self._reshapes.shape(site, op, inputs[0].fact.shape)
            op = op if shape is None else op.changed(shape=shape)
        elif isinstance(op, Slice):
            op = traced_slice(site, op, inputs[0].fact)
        elif isinstance(op, Tile):
            op = op.changed(repeats=self._stretched(site, "repeats", inputs[0].fact.shape))
        elif isinstance(op, Range):
            operands = self._range(site, g, *inputs)
        elif site.written.get("output_shape"):
            op = self._output_shape(site, g, op, operands)
        elif named.get("sizes") and named["sizes"].fact.value is not None:
            operands = list((named | {"sizes": self._sizes(site, g, inputs[0], named)}).values())
        elif "shape" in site.written and not (isinstance(op, Constant) and op.value[1:]):
            source = inputs[0].fact.shape if inputs else ()
            op = op.changed(shape=self._stretched(site, "shape", source))
        elif isinstance(op, Pool) and not op.is_reverse:
            self._check_window(site, op, inputs[0].fact.shape, g.stem)
        elif isinstance(op, Binary):
            self._check_offset(site, [tensor.fact for tensor in inputs])
            self._check_count(site, inputs)
        elif isinstance(axis := getattr(op, "axis", None), int) and inputs:
            for name in filter(named.get, _POSITIONS):
                self._check_positions(site, g, named[name], inputs[0].fact.shape[axis])
        node = g.add(op, operands)
        if op.keeps_order and inputs[0] in self._counts:
            self._counts[node.output] = self._counts[inputs[0]]
        elif inputs and (axes := op.mixed_axes()):
            self._counts[node.output] = dims.volume(inputs[0].fact.shape[axis] for axis in axes)
        return node

    def _variable(self, site: Site, g: Builder, op: Variable) -> Node:
        node = g.add(op, ())
        fact = node.output.fact
        serves_as_attribute = fact.value is not None and fact.rank < 2
        if (
            op.weight
            and not (op.may_change or serves_as_attribute)
            and (mask := mask_in(op.weight))
        ):
            shape = list(fact.shape)
            for axis in mask.axes:
                is_square = mask.kind != "filled" and axis != mask.axes[0]
                first = shape[mask.axes[0]]
                shape[axis] = first if is_square else site.unknown(shape[axis], stays_one=True)
                self.stored.append(shape[axis])
            site.mask = op.label, mask, tuple(shape)
            node.output.fact = Fact(fact.dtype, tuple(shape), constant=True)
        return node

    def _stretched(self, site: Site, parameter: str, source: Shape) -> Shape:
        """For extents to which axes of 1 are stretched; along any other axis, a count stays."""
        written, unknowns = site.written[parameter], self.unknowns
        # Stretching is this call's job, so a variable that it reads need not grow.
        unknowns.keep(*(dim for dim in source if dim in self.stored and unknowns.old(dim) == 1))
        source = (1,) * (len(written) - len(source)) + tuple(map(unknowns.resolved, source))
        shape = []
        for number, extent in zip(written, source, strict=True):
            if not isinstance(number, int):
                shape.append(number)
            elif extent == 1:
                shape.append(site.unknown(number))
            elif parameter == "shape":
                shape.append(extent if unknowns.old(extent) == number else site.unknown(number))
            else:
                shape.append(number)
        site.want(parameter, tuple(shape))
        return tuple(shape)

    def _range(
        self, site: Site, g: Builder, start: Tensor, end: Tensor, step: Tensor
    ) -> list[Tensor]:
        unknowns = self.unknowns
        first, last, stride = (_whole_number(tensor.fact) for tensor in (start, end, step))
        if first is not None and first > 1:
            reason = f"nothing tells whether the range starts at {first} because an extent did"
            site.refuse(reason, lambda: first in self.unknowns.old_extents)
        if first is None or last is None or not stride or (last - first) // stride < 1:
            return [start, end, step]
        count = site.unknown(dims.ceil_divide((last - first) * stride, stride**2))
        if unknowns.old(count) == 1:
            reason = "nothing tells whether this range of one item spans the axis that changes"
            site.refuse(reason, lambda: unknowns.is_free(count) and 1 in unknowns.old_extents)
        if stride < 0:
            reason = "it cannot be told which end of this falling range moves"
            site.refuse(reason, lambda: self.unknowns.differs(count))
        is_float = end.fact.dtype.kind == "f"

        def wanted() -> Any:
            new = self.unknowns.new(
                first + count * stride if self.unknowns.differs(count) else last
            )
            return float(new) if is_float and isinstance(new, int) else new

        site.written["end"], site.wanted["end"] = last, wanted
        return [g.tensor(0), g.tensor(count), g.tensor(1)]

    def _output_shape(
        self, site: Site, g: Builder, op: Operation, operands: Sequence[Any]
    ) -> Operation:
        """Each extent keeps its distance from the one that the operation would choose."""
        written, unknowns = site.written["output_shape"], self.unknowns
        chosen = Builder(g.library).add(op.changed(output_shape=()), operands).output.fact.shape
        shape = tuple(
            extent + (number - unknowns.old(extent)) if isinstance(number, int) else number
            for number, extent in zip(written, chosen[-len(written) :], strict=True)
        )
        site.want("output_shape", shape)
        return op.changed(output_shape=shape)

    def _sizes(self, site: Site, g: Builder, input: Tensor, named: dict[str, Tensor]) -> Tensor:
        unknowns, given = self.unknowns, named["sizes"]
        assert given.fact.value is not None
        written = tuple(given.fact.value.ravel().tolist())
        if len(written) != input.fact.rank:
            return given

        def size(number: Dim, extent: Dim) -> Dim:
            if not isinstance(number, int) or not unknowns.varies(extent):
                return number
            if number == unknowns.old(extent):
                return extent
            symbol = unknowns.unknown(number)
            reason = f"nothing tells whether the size {number} is fixed or follows the input"
            site.refuse(reason, lambda: unknowns.is_free(symbol) and unknowns.differs(extent))
            return symbol

        sizes = tuple(map(size, written, input.fact.shape))
        site.written["sizes"] = written
        site.want("sizes", sizes)
        return g.tensor(list(sizes))

    def _check_window(self, site: Site, op: Pool, shape: Shape, name: str) -> None:
        """Of PyTorch's adaptive pools, an export keeps only the name."""
        unknowns, is_adaptive = self.unknowns, "adaptive" in name
        spanned = [
            extent
            for size, extent in zip(op.size, shape, strict=False)
            if size > _LARGEST_COMMON_WINDOW
            and size == unknowns.old(extent)
            or is_adaptive
            and size > 1
        ]
        reason = "the window may have been derived from a changed axis, which it divides or spans"
        site.refuse(reason, lambda: any(map(unknowns.differs, spanned)))

    def _check_offset(self, site: Site, facts: list[Fact]) -> None:
        """Positions are often counted on from an extent, such as the length of a cache."""
        unknowns = self.unknowns
        if all(fact.constant and fact.dtype.kind in "iu" for fact in facts) and any(
            unknowns.varies(dim) for fact in facts for dim in fact.shape
        ):
            numbers = {n for n in map(_whole_number, facts) if n is not None and n > 1}
            reason = "nothing tells whether the number that meets these positions is an extent"
            site.refuse(reason, lambda: not numbers.isdisjoint(unknowns.old_extents))

    def _check_count(self, site: Site, inputs: list[Tensor]) -> None:
        """A mean or a variance may be exported as a sum, divided by the number of its items."""
        unknowns = self.unknowns
        known = [
            t.fact.value for t in inputs if t.fact.value is not None and t.fact.value.size == 1
        ]
        numbers = [float(value.item()) for value in known if value.dtype.kind in "fiu"]
        for count in filter(None, map(self._counts.get, inputs)):
            old = unknowns.old(count)
            counts = [n for n in (old, old - 1) if isinstance(n, int) and n > 1]
            if any(
                isclose(x, y, rel_tol=1e-3) for x in numbers for n in counts for y in (n, 1 / n)
            ):
                reason = f"this factor may stand for the {old} items that were reduced"
                site.refuse(reason, partial(unknowns.differs, count))

    def _check_positions(self, site: Site, g: Builder, positions: Tensor, extent: Dim) -> None:
        unknowns = self.unknowns

        def are_ambiguous() -> bool:
            if not unknowns.differs(extent) or any(map(unknowns.differs, positions.fact.shape)):
                return False
            items = self._content(g, positions)
            if items is None or not items.size:
                return False
            old = unknowns.old(extent)
            is_whole_axis = items.size > 1 and items.size == old
            return is_whole_axis or not is_near_start(int(np.max(items)), old)

        if positions.fact.constant:
            reason = "it cannot be told whether these fixed positions follow the changed axis"
            site.refuse(reason, are_ambiguous)

    def _content(self, g: Builder, tensor: Tensor) -> Array | None:
        """Refusals ask only after the trace, so a builder's nodes need indexing just once."""
        if g not in self._producers:
            self._producers[g] = {t: node for node in g.nodes for t in node.outputs}
        return constant_value(tensor, self._producers[g], g.library)


def _whole_number(fact: Fact) -> int | None:
    item = fact.value.item() if fact.value is not None and fact.value.size == 1 else None
    is_whole = isinstance(item, int) or isinstance(item, float) and item.is_integer()
    return int(item) if is_whole and item is not None else None
