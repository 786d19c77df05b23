"""Did you mean: the nearest known word to a misspelt one."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

from nnefkit.grammar.errors import Error, Fix
from nnefkit.grammar.source import Span

# Comparing words is slow, and a graph can define very many.
MOST_CANDIDATES = 2000
LONGEST_WORD = 200


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in islice(known, MOST_CANDIDATES)}
    matches = get_close_matches(word[:LONGEST_WORD].lower(), by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[matches[0]] if matches else None


def misspelt(
    message: str, code: str, word: str, known: Iterable[str], span: Span | None = None
) -> Error:
    """An error that suggests the nearest of `known`, and can put it in place of `word`."""
    match = nearest(word, known)
    if match is None:
        return Error(message, code, span)
    fix = None
    if span and word in span.text:
        fix = Fix(f"Change to '{match}'", span, span.text.replace(word, match, 1))
    return Error(f"{message}; did you mean '{match}'?", code, span, fix=fix)
