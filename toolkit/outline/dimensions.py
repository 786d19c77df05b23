"""Brings a symbolic dimension to one form, however it was spelt."""

from nnefkit.grammar.errors import Error
from nnefkit.nnef.dims import Dim, Symbolic
from nnefkit.nnef.library import Library
from nnefkit.nnef.values import Value
from nnefkit.outline.arguments import Given
from nnefkit.registry.standard.binary import Binary


def dimension_of_call(library: Library, name: str, given: Given) -> Dim | None:
    """The value of a call such as `max(S, 0)`; None for any other call."""
    kinds = {type(value) for _, value in given}
    if Symbolic not in kinds or not kinds <= {int, Symbolic} or len(given) != 2:
        return None
    op = library.find(name) if library.dialect.has_tract_extensions else None
    (first, a), (second, b) = given
    if type(op) is not Binary or not op.on_dims or first or second:
        return None
    try:
        dimension: Dim = without_nested_division(op.on_dims(a, b))
    except Error:
        return None
    return dimension


def without_nested_division(value: Value) -> Value:
    """`((S + 1) / 2 + 1) / 2` as `(S + 3) / 4`, which is how tract simplifies it."""
    if not isinstance(value, Symbolic):
        return value
    for outer, numerator, divisor, factor in _quotients(value):
        for inner, deeper, first_divisor, inner_factor in _quotients(numerator):
            if inner_factor == 1:
                whole = (numerator - inner) * first_divisor + deeper
                return value + (whole // (first_divisor * divisor) - outer) * factor
    return value


def _quotients(dim: Dim) -> list[tuple[Dim, Dim, int, int]]:
    """The terms that are a quotient by a number: each with its two sides, and its factor."""
    found = []
    for monomial, factor in dim.terms.items() if isinstance(dim, Symbolic) else ():
        if len(monomial) == 1 and monomial[0].kind == "/":
            numerator, divisor = monomial[0].parts
            if isinstance(divisor, int):
                found.append((numerator // divisor, numerator, divisor, factor))
    return found
