"""Dimensions: an `int` when known, else a polynomial in symbols and opaque terms.

Symbols are never negative. A comparison answers True, False, or None for "cannot tell".
An extent that depends on the items of an input is `UNKNOWN`, and so is all that is made of it.
Division by a number rounds down. By a symbolic value it cuts toward zero, as its text does.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from math import gcd, prod
from typing import Literal

from attrs import field, frozen

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.grammar.literals import spell_name

LARGEST_INTEGER = 2**63 - 1
_PROOF_DEPTH = 4


@frozen(order=True)
class Atom:
    """A symbol, or a division, minimum or maximum that does not simplify."""

    text: str
    kind: Literal["symbol", "/", "min", "max"] = field(eq=False)
    parts: "tuple[Dim, ...]" = field(eq=False, default=())
    name: str = field(eq=False, default="")


Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]


@frozen(repr=False)
class Symbolic:
    """A dimension that depends on symbols. Its text is valid in tract's dialect."""

    text: str
    terms: Terms = field(eq=False)

    def __add__(self, other: "Dim") -> "Dim":
        if _any_unknown(self, other):
            return UNKNOWN
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _from_terms(terms)

    def __mul__(self, other: "Dim") -> "Dim":
        if _any_unknown(self, other):
            return 0 if other == 0 else UNKNOWN
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _divide(self, other)

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return _divide(other, self)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - self // other * other

    def __rmod__(self, other: "Dim") -> "Dim":
        return other - other // self * self

    def __repr__(self) -> str:
        return self.text


Dim = int | Symbolic
Shape = tuple[Dim, ...]
Symbols = Mapping[str, Dim]
UNKNOWN = Symbolic("?", {})


def symbol(name: str) -> Symbolic:
    return _of_atom(Atom(spell_name(name), "symbol", name=name))


def symbols_in(dims: Iterable[Dim]) -> set[str]:
    found: set[str] = set()
    for dim in dims:
        for monomial in dim.terms if isinstance(dim, Symbolic) else ():
            for atom in monomial:
                found |= symbols_in(atom.parts) if atom.parts else {atom.name}
    return found


def substitute(dim: Dim, values: Symbols) -> Dim:
    """The dimension with the given symbols replaced; the others stay."""
    if not isinstance(dim, Symbolic) or not dim.terms:
        return dim

    def of(atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return values[atom.name] if atom.name in values else _of_atom(atom)
        a, b = (substitute(part, values) for part in atom.parts)
        divide = _divide if isinstance(atom.parts[1], int) else truncating_divide
        return {"/": divide, "min": minimum, "max": maximum}[atom.kind](a, b)

    return sum(volume(map(of, monomial)) * factor for monomial, factor in dim.terms.items())


def solve(dim: Symbolic, value: int) -> tuple[str, int | None] | None:
    """For `a * S + b`, the symbol and its value, or None as value if no extent fits."""
    found = solve_for(dim, value)
    if found is None:
        return None
    name, (solution,) = found[0], known(found[1:])
    return name, solution if solution >= 0 and substitute(dim, {name: solution}) == value else None


def solve_for(dim: Symbolic, value: Dim) -> tuple[str, Dim] | None:
    """For `a * S + b`, the symbol and `(value - b) / a`, rounded down."""
    unknowns = [monomial for monomial in dim.terms if monomial]
    if len(unknowns) != 1 or len(unknowns[0]) != 1 or unknowns[0][0].kind != "symbol":
        return None
    return unknowns[0][0].name, (value - dim.terms.get((), 0)) // dim.terms[unknowns[0]]


def volume(dims: Iterable[Dim]) -> Dim:
    product: Dim = 1
    for dim in dims:
        product = product * dim
    return product


def at_least(a: Dim, b: Dim) -> bool | None:
    if _never_negative(a - b):
        return True
    return False if _never_negative(b - a - 1) else None


def differ(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are certainly different. If not, the caller takes them as equal."""
    if a == b:
        return False
    if at_least(a, b) is False or at_least(b, a) is False:
        return True
    assume_equal(a, b)
    return False


@frozen
class Assumption:
    """Two dimensions that a shape rule could not tell apart. If it `broadcasts`, 1 fits too."""

    left: Dim
    right: Dim
    broadcasts: bool


_assumptions: ContextVar[list[Assumption] | None] = ContextVar("assumptions", default=None)


def assume_equal(a: Dim, b: Dim, broadcasts: bool = False) -> None:
    if (recorded := _assumptions.get()) is not None and not _any_unknown(a, b):
        recorded.append(Assumption(a, b, broadcasts))


@contextmanager
def recorded_assumptions() -> Iterator[list[Assumption]]:
    """Collects what the shape rules take for granted while the block runs."""
    token = _assumptions.set(recorded := list[Assumption]())
    try:
        yield recorded
    finally:
        _assumptions.reset(token)


def negative(dim: Dim) -> bool:
    """Whether a dimension is certainly below zero."""
    return at_least(dim, 0) is False


def minimum(a: Dim, b: Dim) -> Dim:
    return b if at_least(a, b) else a if at_least(b, a) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return a if at_least(a, b) else b if at_least(b, a) else _extreme("max", a, b)


def ceil_divide(a: Dim, b: int) -> Dim:
    return (a + (b - 1)) // b


def truncating_divide(a: Dim, b: Dim) -> Dim:
    """NNEF's `/`. As in tract, a value of unknown sign over a number counts as positive."""
    if b == 0:
        raise Error("division by zero", "value")
    sign_a, sign_b = (-1 if _never_negative(-dim) else 1 for dim in (a, b))
    return (a * sign_a) // (b * sign_b) * (sign_a * sign_b)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if that leaves no remainder whatever the symbols are."""
    if b == 0 or _any_unknown(a, b):
        return None
    quotient: Dim = 0
    divisor, factor = _leading(b)
    while a != 0:
        monomial, count = _leading(a)
        rest = list(monomial)
        if count % factor or any(monomial.count(atom) < divisor.count(atom) for atom in divisor):
            return None
        for atom in divisor:
            rest.remove(atom)
        step = _from_terms({tuple(rest): count // factor})
        quotient, a = quotient + step, a - step * b
    return quotient


def concrete(shape: Iterable[Dim]) -> tuple[int, ...] | None:
    """The shape as plain integers, or None if it holds a symbol."""
    extents = tuple(shape)
    return None if Symbolic in map(type, extents) else extents  # type: ignore[return-value]


def known(shape: Iterable[Dim]) -> tuple[int, ...]:
    """For kernels, whose dimensions have all been bound."""
    extents = concrete(shape)
    if extents is None:
        raise Error(f"{show(shape)} must be known here, but depends on a symbol", "symbol")
    return extents


def known_volume(shape: Iterable[Dim]) -> int | None:
    extents = concrete(shape)
    return None if extents is None else prod(extents)


def show(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _any_unknown(*dims: Dim) -> bool:
    return any(isinstance(dim, Symbolic) and not dim.terms for dim in dims)


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Symbolic) else {(): int(dim)} if dim else {}


def _leading(dim: Dim) -> tuple[Monomial, int]:
    return max(_terms(dim).items(), key=lambda term: (len(term[0]), term[0]))


def _of_atom(atom: Atom) -> Symbolic:
    return _symbolic(atom.text, {(atom,): 1})


def _symbolic(text: str, terms: Terms) -> Symbolic:
    if len(text) > current_limits().dimension_size:
        raise past_limit("dimension_size", "a dimension's expression is too long")
    return Symbolic(text, terms)


def _from_terms(terms: Terms) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    if max(map(abs, terms.values())) > LARGEST_INTEGER:
        raise Error("a dimension overflows 64 bits", "value")
    first, *rest = sorted(terms, key=lambda m: (terms[m] < 0, -len(m), m))
    text = _term_text(first, terms[first])  # tract has no unary minus, so this may be `-1 * S`
    for monomial in rest:
        sign = "-" if terms[monomial] < 0 else "+"
        text += f" {sign} {_term_text(monomial, abs(terms[monomial]))}"
    return _symbolic(text, terms)


def _term_text(monomial: Monomial, factor: int) -> str:
    if factor == 1 and len(monomial) == 1:
        return monomial[0].text
    parts = [f"({atom.text})" if atom.kind == "/" else atom.text for atom in monomial]
    return " * ".join(parts if factor == 1 and parts else [str(factor), *parts])


def _extreme(kind: Literal["min", "max"], a: Dim, b: Dim) -> Dim:
    if _any_unknown(a, b):
        return UNKNOWN
    a, b = sorted((a, b), key=str)
    return _of_atom(Atom(f"{kind}({a}, {b})", kind, (a, b)))


def _divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise Error("division by zero", "value")
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if _any_unknown(a, b):
        return UNKNOWN
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if _never_negative(-b):
        a, b = -a, -b
    whole: Dim = 0
    if isinstance(b, int):
        # What stays under the bar has positive factors only, so floor and truncation agree.
        whole = _from_terms({monomial: factor // b for monomial, factor in _terms(a).items()})
        a = a - whole * b
        if isinstance(a, int):
            return whole
        common = gcd(b, *(factor for monomial, factor in a.terms.items() if monomial))
        a, b = _from_terms({m: factor // common for m, factor in a.terms.items()}), b // common
    text = _fraction(a, b)
    if isinstance(b, int) and _never_negative(-a):
        # NNEF's `/` would round this up, so it is spelt as an equal sum with a positive numerator.
        text = f"({a} + {_fraction(a - a * b, b)})"
    return whole + _of_atom(Atom(text, "/", (a, b)))


def _fraction(*sides: Dim) -> str:
    return " / ".join(str(side) if str(side).isalnum() else f"({side})" for side in sides)


def _never_negative(dim: Dim, depth: int = _PROOF_DEPTH) -> bool:
    """Proved term by term, or else by putting its bounds in place of the longest opaque term."""
    if not isinstance(dim, Symbolic):
        return dim >= 0
    if not depth or not dim.terms:
        return False
    if all(
        factor > 0 and all(_atom_never_negative(atom, depth - 1) for atom in monomial)
        for monomial, factor in dim.terms.items()
    ):
        return True
    opaque = [(m[0], factor) for m, factor in dim.terms.items() if len(m) == 1 and m[0].parts]
    if not opaque:
        return False
    atom, factor = max(opaque, key=lambda term: len(term[0].text))
    rest, (a, b) = dim - _of_atom(atom) * factor, atom.parts
    if atom.kind != "/":
        either = (atom.kind == "max") == (factor > 0)
        cases = (_never_negative(rest + part * factor, depth - 1) for part in (a, b))
        return any(cases) if either else all(cases)
    if not isinstance(b, int):
        return False
    least = (a - (b - 1)) * factor if factor > 0 else a * factor
    return _never_negative(rest * b + least + (b - 1), depth - 1)


def _atom_never_negative(atom: Atom, depth: int) -> bool:
    parts = (_never_negative(part, depth) for part in atom.parts)
    return any(parts) if atom.kind == "max" else all(parts)
