"""Where the cursor is within a statement. It reads tokens, since a half-typed one has no tree."""

from attrs import Factory, define

from nnefkit.grammar.lalr import END
from nnefkit.grammar.lexer import STRAY, Token, tokenize
from nnefkit.grammar.syntax import Comment


@define
class OpenCall:
    """A call that is being typed.

    `keyword` is that of the argument being written, and `keywords` those of the earlier ones.
    """

    callee: str
    position: int = 0
    keyword: str | None = None
    keywords: list[str] = Factory(list)


@define
class Cursor:
    """A place within a statement.

    `tokens` are those of the statement that end before the word at the cursor.
    """

    tokens: list[Token]
    brackets: list[OpenCall | None]
    in_comment: bool
    in_string: bool

    @property
    def call(self) -> OpenCall | None:
        """The innermost call, whatever other brackets are open within it."""
        return next(filter(None, reversed(self.brackets)), None)

    @property
    def starts_argument(self) -> bool:
        return bool(self.brackets and self.brackets[-1] and self.tokens[-1].value in "(,")

    @property
    def is_in_value(self) -> bool:
        return any(token.value == "=" for token in self.tokens)


def cursor_at(text: str, offset: int) -> Cursor:
    tokens: list[Token] = []
    comments: list[Comment] = []
    for token in tokenize(text[:offset], comments):
        if token.value in (";", "{", "}"):
            tokens.clear()
        elif token.type != END and not (token.type == "NAME" and token.end_pos == offset):
            tokens.append(token)
    quotes = [token for token in tokens if token.type == STRAY and token.value in "'\""]
    in_string = bool(quotes) and len(text[quotes[-1].start_pos : offset].splitlines()) == 1
    if in_string:
        del tokens[tokens.index(quotes[-1]) :]
    in_comment = bool(comments) and comments[-1].end == offset
    return Cursor(tokens, _open_brackets(tokens), in_comment, in_string)


def _open_brackets(tokens: list[Token]) -> list[OpenCall | None]:
    brackets: list[OpenCall | None] = []
    name = None
    for token in tokens:
        call = brackets[-1] if brackets else None
        if token.value in ("(", "["):
            brackets.append(OpenCall(name) if name and token.value == "(" else None)
        elif token.value in (")", "]"):
            del brackets[-1:]
        elif call and token.value == ",":
            call.position, call.keyword = call.position + 1, None
        elif call and name and token.value == "=":
            call.keyword = name
            call.keywords.append(name)
        if token.type != "GENERIC":
            name = token.value if token.type == "NAME" else None
    return brackets
