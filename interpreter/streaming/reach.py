"""Which frames of the inputs each frame of a sequence depends on."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

import numpy as np
from attrs import field, frozen

from nnefkit.nnef.facts import Array


@frozen(eq=False)
class Reach:
    """How a sequence reads its `sources`, away from its ends. One without any may be an `input`.

    Frame `t` reads those from `(t * step + first) // repeats` to `(t * step + last) // repeats`.
    With `has_memory`, it also depends on all frames before those.
    """

    sources: "tuple[Reach, ...]" = field(default=(), repr=False)
    first: int = 0
    last: int = 0
    step: int = 1
    repeats: int = 1
    has_memory: bool = False
    input: str | None = None

    @staticmethod
    def of_all(sources: "Iterable[Reach]", has_memory: bool = False) -> "Reach":
        return Reach(tuple(dict.fromkeys(sources)), has_memory=has_memory)


def receptive_field(output: Reach, frames: int) -> int | None:
    """The most frames of one input, from first to last, that one frame depends on; None if all.

    The pattern repeats with each pulse, so it is enough to follow the `frames` of one.
    """
    readers: dict[Reach, list[Reach]] = {output: []}
    pending = [output]
    while pending:
        for source in (reach := pending.pop()).sources:
            pending += [source] if source not in readers else []
            readers.setdefault(source, []).append(reach)
    spans: dict[Reach, tuple[Array, Array]] = {output: (np.arange(frames), np.arange(frames))}
    remembered, widest = set[Reach](), 0
    for reach in TopologicalSorter(readers).static_order():
        low, high = spans.pop(reach)
        if reach.input is not None:
            if reach in remembered:
                return None
            widest = max(widest, int((high - low).max()) + 1)
        if reach.has_memory or reach in remembered:
            remembered.update(reach.sources)
        low = (low * reach.step + reach.first) // reach.repeats
        high = (high * reach.step + reach.last) // reach.repeats
        for source in reach.sources:
            lowest, highest = spans.get(source, (low, high))
            spans[source] = np.minimum(lowest, low), np.maximum(highest, high)
    return widest
