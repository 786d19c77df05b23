"""Symbols for the extents that change, and for the written numbers that may have to follow."""

from collections.abc import Iterable

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Symbolic


class Unknowns:
    """A set of equations between dimensions, solved as they come.

    A *changed* symbol stands for an extent whose old and new values are both known. An *unknown*
    stands for a number in the text: its old value is known, and its new one is to be found.
    """

    def __init__(self) -> None:
        self._old: dict[str, Dim] = {}
        self._new: dict[str, Dim] = {}
        self._solved: dict[str, Dim] = {}
        self._changed: dict[tuple[Dim, Dim], Dim] = {}
        self._waiting: dict[str, list[tuple[Dim, Dim]]] = {}
        self._stretching: set[str] = set()

    def changed(self, old: Dim, new: Dim) -> Dim:
        if old != new and (old, new) not in self._changed:
            symbol = self._changed[old, new] = self.unknown(old)
            self._new[_name(symbol)] = new
        return self._changed.get((old, new), old)

    def unknown(self, old: Dim, stays_one: bool = False) -> Dim:
        """With `stays_one`, an old value of 1 is kept wherever it can be broadcast."""
        name = f"?{len(self._old)}"
        self._old[name] = old
        if stays_one and old == 1:
            self._stretching.add(name)
        return dims.symbol(name)

    @property
    def old_extents(self) -> set[Dim]:
        return {old for old, _ in self._changed}

    def old(self, dim: Dim) -> Dim:
        return dims.substitute(dim, self._old)

    def new(self, dim: Dim) -> Dim:
        """An unknown that is not solved yet counts with its old value."""
        dim = self.resolved(dim)
        names = self._symbols(dim)
        return dims.substitute(dim, {n: self._new.get(n, self._old[n]) for n in names})

    def resolved(self, dim: Dim) -> Dim:
        while solved := {n: self._solved[n] for n in self._symbols(dim) if n in self._solved}:
            dim = dims.substitute(dim, solved)
        return dim

    def varies(self, dim: Dim) -> bool:
        return bool(self._symbols(self.resolved(dim)))

    def differs(self, dim: Dim) -> bool:
        return self.new(dim) != self.old(dim)

    def is_free(self, dim: Dim) -> bool:
        return bool(self._free(self.resolved(dim)))

    def keep(self, *extents: Dim) -> None:
        """Give the unknowns that are left in some dimensions their old values."""
        names = sorted(name for dim in extents for name in self._free(self.resolved(dim)))
        self._solve([(dims.symbol(name), self._old[name]) for name in names])

    def equate(self, left: Dim, right: Dim, broadcasts: bool = False) -> None:
        """Whether an equation between changed extents holds is for the new model to show."""
        if self.old(left) != self.old(right):
            if broadcasts:
                self.keep(*(side for side in (left, right) if self.old(side) == 1))
            return
        sides = [self.resolved(side) for side in (left, right)] if broadcasts else []
        stretching = [side for side in sides if self._free(side) & self._stretching]
        if stretching and self.old(left) == 1:
            self.keep(*stretching)
        else:
            self._solve([(left, right)])

    def _solve(self, equations: list[tuple[Dim, Dim]]) -> None:
        while equations:
            left, right = map(self.resolved, equations.pop())
            solutions = self._solutions(left, right) or self._solutions(right, left)
            self._solved |= solutions
            for name in solutions:
                equations += self._waiting.pop(name, [])
            if not solutions:
                for name in self._free(left - right):
                    self._waiting.setdefault(name, []).append((left, right))

    def _solutions(self, side: Dim, other: Dim) -> dict[str, Dim]:
        """The values that `other` gives to the unknowns of `side`."""
        names = self._free(side) & self._free(side - other)
        if not names or not isinstance(side, Symbolic):
            return {}
        # An unknown never makes up for a changed extent beside it, as if it were padding.
        compensates = self._symbols(side) & self._new.keys() - self._symbols(other)
        if not self._symbols(other) or compensates and not self._free(other):
            return {name: self._old[name] for name in names}
        if len(names) > 1 or compensates or names & self._symbols(other):
            return {}
        (name,) = names
        rest = dims.substitute(side, {name: 0})
        factor = dims.exact_quotient(side - rest, dims.symbol(name))
        if factor is None or name in self._symbols(factor):
            return {}
        value = dims.exact_quotient(other - rest, factor)
        if value is None and isinstance(factor, int) and not self._free(other):
            value = (other - rest) // factor
        return {} if value is None or self.old(value) != self._old[name] else {name: value}

    def _symbols(self, dim: Dim) -> set[str]:
        return {name for name in dims.symbols_in([dim]) if name in self._old}

    def _free(self, dim: Dim) -> set[str]:
        return {name for name in self._symbols(dim) if name not in self._new}

    def values(self, extents: Iterable[Dim], new: bool = False) -> dict[str, Dim]:
        """What to put in place of the symbols in some dimensions: what is solved, or all."""
        names = {name for dim in extents for name in self._symbols(dim)}
        if new:
            return {name: self.new(dims.symbol(name)) for name in names}
        return {name: self.resolved(dims.symbol(name)) for name in names if name in self._solved}


def _name(symbol: Dim) -> str:
    (name,) = dims.symbols_in([symbol])
    return name
