"""NNEF for Pygments, which finds it by entry point."""

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

from nnefkit.grammar.syntax import KEYWORDS, TYPE_NAMES

_TYPES = ("tensor", *TYPE_NAMES)
_LOGICALS = ("true", "false")
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_WORD = r"[A-Za-z_]\w*"


class NnefLexer(RegexLexer):
    name = "NNEF"
    aliases = ["nnef"]
    filenames = ["*.nnef", "graph.quant"]

    tokens = {
        "root": [
            (r"[\s\ufeff]+", Text.Whitespace),
            (r"#.*", Comment.Single),
            (rf"(extension)(\s+)({_WORD})", bygroups(Keyword, Text.Whitespace, Name.Namespace)),
            (rf"(fragment|graph)(\s+)({_WORD})", bygroups(Keyword, Text.Whitespace, Name.Function)),
            (rf"i(?:{_QUOTED})", Name),
            (_QUOTED, String),
            (words(_TYPES, suffix=r"\b"), Keyword.Type),
            (words(_LOGICALS, suffix=r"\b"), Keyword.Constant),
            (words(sorted(KEYWORDS - {*_TYPES, *_LOGICALS}), suffix=r"\b"), Keyword),
            (r"inf\b|\d+(?:\.\d*)?(?:[eE][+-]?\d+)?", Number),
            (rf"{_WORD}(?=\s*(?:<\s*[\w?]*\s*>\s*)?\()", Name.Function),
            (_WORD, Name),
            (r"->|[-+*/^<>=!&|?]", Operator),
            (r"[()\[\]{},;:.]", Punctuation),
        ]
    }
