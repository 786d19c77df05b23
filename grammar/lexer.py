"""The compiled grammar, and the tokens of a text."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from attrs import define, frozen
from lark import Lark
from lark.lexer import PatternStr

from nnefkit.grammar.syntax import Comment
from nnefkit.grammar.tree_builder import TreeBuilder

END = "$END"
STRAY = "STRAY"
_BLANKS = r"(?:\A\ufeff)?[ \t\r\n\f\v]*+"
_COMMENT = r"#[^\r\n]*"
_COMMENT_IN_EXTENSION = re.compile(rf"(?<=\s){_COMMENT}")


@define
class Token:
    """What Lark's parser needs of a token, several times cheaper to make than its own."""

    type: str
    value: str
    start_pos: int
    end_pos: int


@frozen
class Grammar:
    lark: Lark
    pattern: re.Pattern[str]
    keywords: dict[str, str]  # spelling -> terminal
    punctuation: dict[str, str]


@cache
def grammar() -> Grammar:
    lark = Lark(
        Path(__file__).with_name("nnef.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        start=["document", "quantization", "expression"],
        transformer=TreeBuilder(),
        keep_all_tokens=True,
        maybe_placeholders=False,
    )
    terminals = sorted(lark.terminals, key=lambda t: (-t.priority, -len(t.pattern.value)))
    fixed = {t.pattern.value: t.name for t in terminals if isinstance(t.pattern, PatternStr)}
    keywords = {text: name for text, name in fixed.items() if text.isalpha()}
    punctuation = {text: name for text, name in fixed.items() if text not in keywords}
    choices = {t.name: t.pattern.value for t in terminals if t.pattern.value not in fixed}
    choices |= {"PUNCTUATION": "|".join(map(re.escape, punctuation)), "COMMENT": _COMMENT}
    choices |= {STRAY: r".", "FINISH": r"\Z"}
    groups = "|".join(f"(?P<{name}>{pattern})" for name, pattern in choices.items())
    return Grammar(lark, re.compile(f"{_BLANKS}(?:{groups})"), keywords, punctuation)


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
