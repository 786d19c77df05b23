"""Tells which extent of a reshape's result holds which axis of its operand.

In row-major order an axis covers a range of the running product of the extents. Where that range
lies within the range of one new extent, that extent holds the axis, whatever their values are.
"""

import operator
from itertools import accumulate

from attrs import Factory, define

from nnefkit.authoring.shapes.site import Site
from nnefkit.authoring.shapes.unknowns import Unknowns
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape, show
from nnefkit.registry.standard.shapes import Reshape


@define
class _Group:
    """The extents from `first` to `last` of the result, which together hold some `factors`.

    Each factor comes with the running product before it.
    """

    first: int
    last: int
    factors: list[tuple[Dim, Dim]]


@define
class Reshapes:
    """A memory of the order in which axes were merged, so that they can be split again."""

    unknowns: Unknowns
    _merged: dict[Shape, None] = Factory(dict)

    def shape(self, site: Site, op: Reshape, input: Shape) -> Shape | None:
        """The extents to reshape to, in terms of the unknowns. None if the text needs no help."""
        unknowns, start = self.unknowns, op.axis_start
        source = input[start : None if op.axis_count == -1 else start + op.axis_count]
        if not any(map(unknowns.varies, source)) or {0, dims.UNKNOWN} & {*source}:
            return None
        before = op.changed(shape=tuple(map(unknowns.old, op.shape)))
        old = before.reshaped(tuple(map(unknowns.old, input)))[start : start + len(op.shape)]
        given = [input[start + i] if dim == 0 else dim for i, dim in enumerate(op.shape)]
        groups = self._groups(source, old, given)
        if groups is None:
            is_computed = any(map(unknowns.varies, given))
            rest = dims.exact_quotient(dims.volume(source), dims.volume(given))
            if not is_computed or rest is None or unknowns.varies(rest):
                shown = show(map(unknowns.old, source))
                site.refuse(
                    f"it cannot be told where the changed axis of {shown} goes in {show(old)}"
                )
            return tuple(given)
        new = list(old)
        for group in groups:
            new[group.first : group.last + 1] = self._extents(site, group, old, given)
        for index, dim in enumerate(given):
            if unknowns.varies(dim):
                unknowns.equate(new[index], dim)
                new[index] = dim
        site.want(
            "shape", tuple(w if w in (0, -1) else n for w, n in zip(op.shape, new, strict=True))
        )
        return tuple(map(unknowns.resolved, new))

    def _factors(self, source: Shape) -> list[Dim] | None:
        """The extents, with merged ones taken apart. None if they were merged in two orders."""
        resolved, factors = self.unknowns.resolved, list[Dim]()
        for dim in source:
            is_product = isinstance(dim, dims.Symbolic) and " " in dim.text
            known = self._merged if is_product else ()
            orders = {
                tuple(factor for factor in map(resolved, order) if factor != 1)
                for order in known
                if resolved(dims.volume(order)) == dim
            }
            if len({self._collapsed(order) for order in orders}) > 1:
                return None
            factors += min(orders, key=str, default=(dim,))
        return factors

    def _collapsed(self, order: Shape) -> Shape:
        """With neighbouring fixed factors multiplied."""
        factors: list[Dim] = []
        for factor in order:
            if factors and not self.unknowns.varies(factors[-1] * factor):
                factor *= factors.pop()
            factors.append(factor)
        return tuple(factors)

    def _groups(self, source: Shape, old: Shape, given: list[Dim]) -> list[_Group] | None:
        unknowns, factors = self.unknowns, self._factors(source)
        if factors is None:
            if tuple(map(unknowns.old, source)) != old:
                return None
            factors = list(source)
        sizes = list(map(unknowns.old, factors))
        starts, bounds = _running_products(sizes), _running_products(old)
        groups: list[_Group] = []
        for index, factor in enumerate(factors):
            if not unknowns.varies(factor):
                continue
            low, high = starts[index : index + 2]
            first = max(i for i in range(len(old) + 1) if _divides(bounds[i], low))
            last = min((i for i in range(len(old)) if _divides(high, bounds[i + 1])), default=-1)
            if sizes[index] == 1:
                span = _place_of_one(index, sizes, old, given, first)
            else:
                span = (first, last) if first <= last else None
            if span is None:
                return None
            if groups and span[0] <= groups[-1].last:
                groups[-1].last = max(groups[-1].last, span[1])
                groups[-1].factors.append((factor, low))
            else:
                groups.append(_Group(*span, [(factor, low)]))
        return groups

    def _extents(self, site: Site, group: _Group, old: Shape, given: list[Dim]) -> list[Dim]:
        unknowns, slots = self.unknowns, range(group.first, group.last + 1)
        order, reached = list[Dim](), dims.volume(old[: group.first])
        for factor, low in group.factors:
            order += [low // reached, factor]
            reached = low * unknowns.old(factor)
        order.append(dims.volume(old[: group.last + 1]) // reached)
        volume = dims.volume(order)
        if len(slots) == 1:
            if len(merged := tuple(factor for factor in order if factor != 1)) > 1:
                self._merged[merged] = None
            return [volume]
        all_ones = unknowns.old(volume) == 1
        parts = [unknowns.unknown(old[i]) if old[i] != 1 or all_ones else 1 for i in slots]
        unknowns.equate(dims.volume(parts), volume)
        # Unless a later statement tells otherwise, -1 takes the change, and a batch stays in front.
        taker = next((i for i in slots if given[i] == -1), None)
        if all_ones and group.first == 0 and len(group.factors) == 1:
            taker = 0
        if taker is not None:
            others = [part for i, part in zip(slots, parts, strict=True) if i != taker]
            site.defaults.append(lambda: unknowns.keep(*others))
        shown = show(old[i] for i in slots)
        site.refuse(
            f"it cannot be told which of {shown} takes the change; write -1 for that one",
            lambda: unknowns.differs(volume) and any(map(unknowns.is_free, parts)),
        )
        return parts


def _place_of_one(
    index: int, sizes: list[Dim], old: Shape, given: list[Dim], after: int
) -> tuple[int, int] | None:
    """An axis that was 1 covers no range, so only its neighbours tell where it goes.

    `after` is the extent of the result in which the items that follow the axis begin.
    """
    starts, bounds = _running_products(sizes), _running_products(old)
    here = starts[index]
    slots = [i for i, extent in enumerate(old) if extent == 1 and bounds[i] == here]
    ones = [i for i, size in enumerate(sizes) if size == 1 and starts[i] == here]
    if len(slots) == len(ones):
        return (slots[ones.index(index)],) * 2
    if slots:
        return slots[0], slots[-1]
    kept = {starts[i] for i, size in enumerate(sizes) if size == 1}
    if not old or any(extent == 1 and bounds[i] not in kept for i, extent in enumerate(old)):
        return None  # the axis may have been moved, which costs nothing while it is 1
    if after == len(old):
        return after - 1, after - 1
    if after == 0 or bounds[after] != here or given[after] == -1:
        return after, after
    keeps_last_axis = after == len(old) - 1 and sizes[index + 1 :] == [old[-1]]
    return (after - 1, after - 1) if keeps_last_axis or given[after - 1] == -1 else None


def _running_products(extents: Shape | list[Dim]) -> list[Dim]:
    return list(accumulate(extents, operator.mul, initial=1))


def _divides(divisor: Dim, dim: Dim) -> bool:
    return dims.exact_quotient(dim, divisor) is not None
