"""One call of an operation, as the rules that carry a change of shape through it see it."""

from collections.abc import Callable, Sequence

from attrs import Factory, define

from nnefkit.authoring.shapes.masks import Mask
from nnefkit.authoring.shapes.unknowns import Unknowns
from nnefkit.grammar import syntax
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.graph import Origin
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.values import Value

Frame = tuple[syntax.Call, str]
"""A call, and the name of the fragment in which it stands; "" for the graph."""


@define
class Site:
    """A call, with what the rules have found out about it.

    `frames` leads from the graph's statement to the call. Once every call has been seen, all
    `defaults` run, then all `refusals`, which give a reason to refuse, and then `wanted`.
    """

    unknowns: Unknowns
    signature: Signature
    frames: Sequence[Frame]
    origin: Origin
    written: dict[str, Value] = Factory(dict)
    """The arguments that may hold extents, as the text gives them."""
    wanted: dict[str, Callable[[], Value]] = Factory(dict)
    defaults: list[Callable[[], None]] = Factory(list)
    refusals: list[Callable[[], str | None]] = Factory(list)
    mask: tuple[str, Mask, Shape] | None = None
    """For a variable that can be made in another size: its label, its pattern and its shape."""

    def want(self, parameter: str, value: Value) -> None:
        self.wanted[parameter] = lambda: value

    def refuse(self, reason: str, holds: Callable[[], bool] = lambda: True) -> None:
        self.refusals.append(lambda: reason if holds() else None)

    def unknown(self, old: Dim, stays_one: bool = False) -> Dim:
        """A number that follows what it meets later. It is refused if it only looks like one."""
        unknowns = self.unknowns
        symbol = unknowns.unknown(old, stays_one)
        if old != 1:
            reason = f"nothing tells whether {old} here is the extent that changes"
            self.refuse(reason, lambda: unknowns.is_free(symbol) and old in unknowns.old_extents)
        return symbol


def is_near_start(position: Dim, extent: Dim) -> bool:
    """Whether an index that an exporter wrote can be taken to count from the start of its axis."""
    if not isinstance(extent, int) or not isinstance(position, int):
        return True  # a number cannot have been derived from a symbol
    return 3 * position <= extent
