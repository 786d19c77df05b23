"""Checks the names that users give."""

from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name
from nnefkit.grammar.syntax import KEYWORDS


def checked_name(name: str, kind: str = "tensor") -> str:
    """A name for a new tensor or symbol, which both tract and Khronos's tools will read."""
    if not isinstance(name, str) or spell_name(name) != name or name in {*KEYWORDS, "inf"}:
        message = f"{name!r} cannot name a {kind}: use letters, digits and _, and no keyword"
        raise Error(message, "usage")
    return name
