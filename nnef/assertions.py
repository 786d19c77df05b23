"""What `extension tract_assert` claims of a model's symbols."""

import operator
import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from attrs import evolve, field, frozen

from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Span
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Symbols

_RELATIONS = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@frozen
class Assertion:
    """A claim under a `scenario` describes one use among several, so it is never enforced."""

    left: Dim
    relation: str
    right: Dim
    scenario: str = ""
    span: Span | None = field(default=None, eq=False)

    @property
    def symbols(self) -> set[str]:
        return dims.symbols_in((self.left, self.right))

    def bound(self, symbols: Symbols) -> "Assertion":
        """The claim with symbols replaced. Raises if their values break it."""
        left, right = (dims.substitute(side, symbols) for side in (self.left, self.right))
        decided = isinstance(left, int) and isinstance(right, int) and not self.scenario
        if decided and not _RELATIONS[self.relation](left, right):
            names = sorted(self.symbols & symbols.keys())
            values = (" for " if names else "") + ", ".join(f"{n} = {symbols[n]}" for n in names)
            raise Error(f"the assertion {self} fails{values}", "symbol", self.span)
        return evolve(self, left=left, right=right)

    def __str__(self) -> str:
        # Here a name with dots stands bare, where an expression would quote it.
        claim = re.sub(r'i"([^"]*)"', r"\1", f"{self.left} {self.relation} {self.right}")
        return f"{self.scenario}: {claim}" if self.scenario else claim


def parse_assertion(text: str, span: Span) -> Assertion:
    from lark import UnexpectedInput  # few models have assertions, and Lark is slow to import

    scenario, _, claim = text.rpartition(":")
    try:
        left, relation, right = _parser().parse(claim).children
    except UnexpectedInput:
        message = "expected two dimensions compared by ==, <, <=, > or >=, as in 'S >= 1'"
        raise Error(message, "syntax", span) from None
    assertion = Assertion(left, str(relation), right, scenario.strip(), span)
    return assertion.bound({})


@cache
def _parser() -> Any:
    from lark import Lark

    builder = SimpleNamespace(
        add=lambda parts: parts[0] + parts[1],
        subtract=lambda parts: parts[0] - parts[1],
        multiply=dims.volume,
        divide=lambda parts: dims.truncating_divide(*parts),
        negate=lambda parts: -parts[0],
        minimum=lambda parts: dims.minimum(*parts),
        maximum=lambda parts: dims.maximum(*parts),
        integer=lambda parts: int(parts[0]),
        symbol=lambda parts: dims.symbol(str(parts[0])),
    )
    text = Path(__file__).with_name("assertion.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", transformer=builder)
