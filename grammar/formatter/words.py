"""A text as the formatter sees it: words and brackets, with every comment given to a word.

A comment belongs to the word before it on its line, and otherwise to the next word.
"""

import re
from collections.abc import Iterator

from attrs import Factory, define

from nnefkit.grammar.lalr import END
from nnefkit.grammar.lexer import Token, tokenize
from nnefkit.grammar.source import LINE_END
from nnefkit.grammar.syntax import OPERATOR_LEVELS, Comment

BLANK_LINE = ""
UNBREAKABLE = 99
ENDLESS = 1 << 40
"""The width of what holds a comment, and so fits on no line."""
_JOINTS = {"if": 1, "else": 1, "yield": 1} | {
    operator: level for level, group in enumerate(OPERATOR_LEVELS, 2) for operator in group
}
_VALUES = ("NAME", "NUMBER", "STRING", "GENERIC")
_HEADINGS = ("version", "fragment", "graph")
_EXTENSION_START = re.compile(r"extension\s+(\w+)(\s*)")


@define
class Word:
    """A token, with its comments.

    `above` holds lines of comment, and blank ones. A line breaks at its lowest `joint` first.
    """

    text: str
    spaced: bool
    joint: int
    above: list[str]
    after: str | None = None

    @property
    def width(self) -> int:
        return ENDLESS if self.after or any(self.above) else self.spaced + len(self.text)


@define
class Brackets:
    """A bracketed list of phrases. Each item but the last ends with its comma."""

    opener: Word
    items: "list[Phrase]" = Factory(lambda: [[]])
    closer: Word = Factory(lambda: Word("", False, UNBREAKABLE, []))
    width: int = 0
    joint: int = UNBREAKABLE

    def close(self, closer: Word) -> None:
        self.closer = closer
        inner = sum(part.width for item in self.items for part in item)
        own = self.opener.spaced + 2
        commented = self.opener.after or any(closer.above)
        self.width = ENDLESS if commented else min(own + inner, ENDLESS)


Phrase = list[Word | Brackets]


def phrases(text: str) -> Iterator[Phrase]:
    """The statements, headings and braces of a valid text, and last an empty word for its end."""
    phrase: Phrase = []
    opened: list[Brackets] = []
    for word in _words(text):
        if word.text in (")", "]"):
            opened.pop().close(word)
            continue
        if word.text == "{":
            yield phrase
            phrase = []
        current = opened[-1].items[-1] if opened else phrase
        if word.text in ("(", "["):
            opened.append(Brackets(word))
            current.append(opened[-1])
            continue
        current.append(word)
        if word.text == "," and opened:
            opened[-1].items.append([])
        elif word.text in (";", "{", "}", ""):
            yield phrase
            phrase = []


def _words(text: str) -> list[Word]:
    comments: list[Comment] = []
    words: list[Word] = []
    speller = _Speller()
    carried: list[str] = []
    end = 0
    for token in tokenize(text, comments):
        above, carried = carried, []
        for comment in comments:
            if token.type == "EXTENSION" and comment.start > token.start_pos:
                break  # it stays within the line's free text
            breaks = len(LINE_END.findall(text, end, comment.start))
            if words and not breaks and not above and not words[-1].after:
                words[-1].after = comment.text.rstrip(" \t")
            else:
                above += ([BLANK_LINE] if breaks > 1 else []) + [comment.text.rstrip(" \t")]
            end = comment.end
        comments.clear()
        if token.start_pos - end > 1 and len(LINE_END.findall(text, end, token.start_pos)) > 1:
            above.append(BLANK_LINE)
        word = speller.word(token, text)
        if word.text in (",", ";"):  # these never start a line, so comments move past them
            word.after, words[-1].after = words[-1].after, None
            carried = list(filter(None, above))
        else:
            word.above = above
        if word.text == "^" and [w.text for w in words[-2:-1]] == ["-"]:
            _keep_sign_apart(words, text, end)
        words.append(word)
        end = token.end_pos
    return words


def _keep_sign_apart(words: list[Word], text: str, end: int) -> None:
    """In tract's dialect `-2.0 ^ 2.0` is 4, but `- 2.0 ^ 2.0` is -4."""
    base = words[-1]
    base.spaced |= base.text[0].isdigit() and text[end - len(base.text) - 1] != "-"


class _Speller:
    """A maker of words from tokens.

    It tells from the words so far what each token is, and whether a space comes before it.
    """

    def __init__(self) -> None:
        self.previous = ";"
        self.after_value = False
        self.glued = True
        self.opened: list[str] = []

    def word(self, token: Token, text: str) -> Word:
        spelling = token.value
        joint = _JOINTS.get(spelling, UNBREAKABLE) if self.after_value else UNBREAKABLE
        slicing = spelling == ":" and self.opened[-1:] == ["["]
        is_sign = spelling in ("+", "-", "!") and not self.after_value
        is_keyword = (
            joint != UNBREAKABLE
            or (spelling == "for" and self.previous == "[")
            or (spelling in _HEADINGS and not self.opened and self.previous in (";", "}"))
        )
        attached = (
            spelling in (",", ";", ":", ")", "]")
            or (spelling in ("(", "[") and self.after_value)
            or token.type == "GENERIC"
        )
        spaced = not (self.glued or attached)
        if spelling in ("(", "[", "{"):
            self.opened.append(spelling)
        elif spelling in (")", "]", "}"):
            self.opened.pop()
        self.previous = spelling
        self.glued = is_sign or slicing or spelling in ("(", "[", "{", "}", ";")
        self.after_value = token.type in _VALUES and not is_keyword or spelling in (")", "]")
        return Word(_tidied(token, text), spaced, joint, [])


def _tidied(token: Token, text: str) -> str:
    if token.type == "GENERIC":
        return "".join(token.value.split()).replace("=", " = ")
    if token.type == "EXTENSION":
        written = text[token.start_pos : token.end_pos]
        if written != token.value:
            return written
        return _EXTENSION_START.sub(_single_spaced, written, count=1).rstrip()
    return "" if token.type == END else token.value


def _single_spaced(start: re.Match[str]) -> str:
    return f"extension {start[1]}" + (" " if start[2] else "")
