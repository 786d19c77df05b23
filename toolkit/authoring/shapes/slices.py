"""Tells whether the bounds of a slice count from the start of their axis or from its end."""

from collections.abc import Callable

from nnefkit.authoring.shapes.site import Site, is_near_start
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Fact
from nnefkit.registry.standard.slicing import Slice

Bounds = tuple[Dim, Dim]
# A known tensor this small is a list of extents, whose items later statements need.
_LONGEST_SHAPE = 8


def traced_slice(site: Site, op: Slice, input: Fact) -> Slice:
    """The slice with an unknown for each length that may change."""
    is_shape = input.value is not None and input.rank == 1 and input.value.size <= _LONGEST_SHAPE
    if is_shape or not op.axes:
        return op
    traced, finals = [], []
    for position, axis in enumerate(op.axes):
        extent, written = input.shape[axis], (op.begin[position], op.end[position])
        if op.stride and op.stride[position] < 0 and not op.dialect.slices_upward:
            bounds, final = _as_written(_downward(site, extent, *written))
        else:
            bounds, final = _upward(site, input, extent, *written)
        traced.append(bounds)
        finals.append(final)
    site.wanted["begin"] = lambda: tuple(final()[0] for final in finals)
    site.wanted["end"] = lambda: tuple(final()[1] for final in finals)
    return op.changed(begin=tuple(b for b, _ in traced), end=tuple(e for _, e in traced))


def _as_written(bounds: Bounds) -> tuple[Bounds, Callable[[], Bounds]]:
    return bounds, lambda: bounds


def _downward(site: Site, extent: Dim, begin: Dim, end: Dim) -> Bounds:
    unknowns = site.unknowns
    old = unknowns.old(extent)
    if begin == old - 1 and end == -old - 1:
        return extent - 1, -extent - 1
    if begin != -1 or end != -old - 1 and not dims.at_least(-old - 2, end):
        site.refuse(_ambiguous(begin, end, old), lambda: unknowns.differs(extent))
    return begin, -extent - 1 if end == -old - 1 else end


def _upward(
    site: Site, input: Fact, extent: Dim, begin: Dim, end: Dim
) -> tuple[Bounds, Callable[[], Bounds]]:
    """The bounds to go on with, and what will give those to write."""
    unknowns = site.unknowns
    old = unknowns.old(extent)
    if end == 0 and begin == old - 1 != 0:  # the last item, with 0 for "to the end"
        return (extent - 1, extent), lambda: (extent - 1, end)
    if not (isinstance(begin, int) and begin >= 0 and isinstance(end, int) and begin < end):
        return _as_written((begin, extent if end == old else end))
    if dims.at_least(end, old + 1) and unknowns.varies(extent):
        reaches_end = dims.at_least(end, unknowns.new(extent)) is not False
        return (begin, extent if reaches_end else end), lambda: (begin, end)
    if (begin, end) == (0, old):
        return _as_written((0, extent))
    is_single = end - begin == 1
    if dims.at_least(end, old + 1) or is_single and not (input.constant or unknowns.varies(extent)):
        return _as_written((begin, end))
    if is_single and unknowns.varies(extent):
        length: Dim = 1
    else:
        length = (site if input.constant else unknowns).unknown(end - begin)

    def keeps_begin() -> bool:
        return begin == 0 or is_near_start(begin, old) and not (is_single and end == old)

    def default() -> None:
        if unknowns.differs(extent) and unknowns.is_free(length) and keeps_begin():
            if end == old:
                unknowns.equate(length, extent - begin)
            elif is_near_start(end, old):
                unknowns.keep(length)

    def bounds() -> Bounds | None:
        if not unknowns.differs(length):
            if not unknowns.differs(extent):
                return begin, end
            if unknowns.is_free(length):
                return None
            if end == old:
                return extent - length, extent
            return (begin, end) if keeps_begin() else None
        if is_single or unknowns.is_free(length):
            return None  # one item broadcasts, so no later statement needs more
        keeps_margins = unknowns.new(extent - length) == old - (end - begin)
        if keeps_margins or begin == 0 or keeps_begin() and end != old:
            return begin, begin + length
        return (extent - length, extent) if end == old else None

    site.defaults.append(default)
    site.refuse(_ambiguous(begin, end, old), lambda: bounds() is None)
    return (0, length), lambda: bounds() or (begin, end)


def _ambiguous(begin: Dim, end: Dim, extent: Dim) -> str:
    return (
        f"it cannot be told whether {begin} and {end} count from the start of an axis of {extent} "
        "or from its end; a negative bound would count from the end"
    )
