"""Did you mean: the nearest known word to a misspelt one."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from typing import Self

from attrs import evolve

from nnefkit.grammar.errors import Error, Fix, Note
from nnefkit.grammar.source import Span

# Comparing words is slow, and a graph can define very many.
MOST_CANDIDATES = 2000
MOST_COMPARED = 30
LONGEST_WORD = 200
SHORTEST_STEM = 3


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Beside typing errors, this finds `sum_reduce` for `reduce_sum` and for `sum`."""
    names = {name.lower(): name for name in islice(known, MOST_CANDIDATES) if name != word}
    word = word[:LONGEST_WORD].lower()
    parts = sorted(word.split("_"))
    matches = (
        [name for name in names if len(name) == len(word) and sorted(name.split("_")) == parts]
        or get_close_matches(word, _likeliest(word, names), n=1, cutoff=0.8)
        or [name for name in names if name.startswith(f"{word}_")]
        or get_close_matches(word, _likeliest(word, names), n=1, cutoff=0.65)
        or [name for name in names if len(name) >= SHORTEST_STEM and word.startswith(name)]
    )
    return names.get(word) or (names[matches[0]] if matches else None)


def _likeliest(word: str, names: Iterable[str]) -> list[str]:
    """Those that share the most pairs of letters with the word."""
    pairs = _pairs(word)
    return sorted(names, key=lambda name: len(pairs ^ _pairs(name)))[:MOST_COMPARED]


def _pairs(word: str) -> set[tuple[str, str]]:
    return set(zip(f" {word[:LONGEST_WORD]}", f"{word[:LONGEST_WORD]} ", strict=True))


def misspelt(
    message: str, code: str, word: str, known: Iterable[str], span: Span | None = None
) -> Error:
    """An error that suggests the nearest of `known`, and can put it in place of `word`."""
    return suggesting(message, code, word, nearest(word, known), span)


def suggesting(
    message: str, code: str, word: str, better: str | None, span: Span | None = None
) -> Error:
    if better is None:
        return Error(message, code, span)
    error = _Misspelling(f"{message}; did you mean '{better}'?", code)
    error.word, error.better = word, better
    return error.at(span)


class _Misspelling(Error):
    """An error with a suggestion, which becomes a fix once the error has a place."""

    word: str
    better: str

    def at(self, span: Span | None, notes: Iterable[Note] = ()) -> Self:
        if span and not self.diagnostic.span:
            self.diagnostic = evolve(self.diagnostic, fix=self._fix(span))
        return super().at(span, notes)

    def _fix(self, span: Span) -> Fix | None:
        for edge in ("(?<=['\"]){}(?=['\"])", r"(?<!\w){}(?!\w)"):
            if found := re.search(edge.format(re.escape(self.word)), span.text):
                place = Span(span.source, span.start + found.start(), span.start + found.end())
                return Fix(f"Change to '{self.better}'", place, self.better)
        return None
