"""The tokens of a text."""

import re
from collections.abc import Iterator
from functools import cache

from attrs import define, frozen

from nnefkit.grammar.lalr import END as END
from nnefkit.grammar.lalr import table
from nnefkit.grammar.syntax import Comment

STRAY = "STRAY"
_BLANKS = r"(?:\A\ufeff)?[ \t\r\n\f\v]*+"
_COMMENT = r"#[^\r\n]*"
_COMMENT_IN_EXTENSION = re.compile(rf"(?<=\s){_COMMENT}")


@define
class Token:
    type: str
    value: str
    start_pos: int
    end_pos: int


@frozen
class Grammar:
    pattern: re.Pattern[str]
    keywords: dict[str, str]  # spelling -> terminal
    punctuation: dict[str, str]


@cache
def grammar() -> Grammar:
    fixed: dict[str, str] = table()["spellings"]
    keywords = {text: name for text, name in fixed.items() if text.isalpha()}
    punctuation = {text: name for text, name in fixed.items() if text not in keywords}
    choices = dict(table()["patterns"])
    choices |= {"PUNCTUATION": "|".join(map(re.escape, punctuation)), "COMMENT": _COMMENT}
    choices |= {STRAY: r".", "FINISH": r"\Z"}
    groups = "|".join(f"(?P<{name}>{pattern})" for name, pattern in choices.items())
    return Grammar(re.compile(f"{_BLANKS}(?:{groups})"), keywords, punctuation)


def tokenize(text: str, comments: list[Comment]) -> Iterator[Token]:
    """Yield every token and then `END`, putting comments aside. Keywords come as names."""
    punctuation = grammar().punctuation
    for match in grammar().pattern.finditer(text):
        kind = match.lastgroup or STRAY
        start, end = match.span(kind)
        value = text[start:end]
        if kind == "PUNCTUATION":
            kind = punctuation[value]
        elif kind == "COMMENT":
            comments.append(Comment(start, end, value))
            continue
        elif kind == "EXTENSION":
            for inner in _COMMENT_IN_EXTENSION.finditer(value):
                comments.append(Comment(start + inner.start(), start + inner.end(), inner[0]))
            value = _COMMENT_IN_EXTENSION.sub("", value)
        elif kind == "FINISH":
            break
        yield Token(kind, value, start, end)
    last = len(text.rstrip())
    yield Token(END, "", last, last)
