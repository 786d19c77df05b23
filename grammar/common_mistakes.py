"""Habits from other languages and from word processors, each with what NNEF wants in its place."""

import re
from collections.abc import Collection

from attrs import frozen

from nnefkit.grammar.errors import Diagnostic, Fix
from nnefkit.grammar.source import Source, Span

_CURLY = "\u2018\u2019\u201c\u201d\u201e\u00b4`"
_NAME_RULE = "a name holds only ASCII letters, digits and '_'"
FOREIGN_COMMENT = re.compile(r"//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)")


@frozen
class _Mistake:
    """A mistake that a pattern recognises.

    `pattern` must match where the error is, or at the token before it if `early`. The parser must
    have been ready for the terminal `given`, and not for `unless`. The group `bad`, or else the
    whole match, is marked and may be replaced by `fix`. Texts are templates.
    """

    pattern: str
    message: str
    fix: str | None = None
    given: str = ""
    unless: str = ""
    early: bool = False


def _in_target(pattern: str, message: str, fix: str | None = None, early: bool = False) -> _Mistake:
    return _Mistake(pattern, message, fix, given="EQUAL", unless="OPERATOR", early=early)


def _after_value(
    pattern: str, message: str, fix: str | None = None, early: bool = False
) -> _Mistake:
    return _Mistake(pattern, message, fix, given="OPERATOR", early=early)


_MISTAKES = (
    _Mistake(r"//", "a comment starts with '#', not '//'; to divide, write '/'", "#", early=True),
    _Mistake(r"\*\*", "a power is written '^', not '**'", "^", early=True),
    _Mistake(r"(?P<bad>,)\s*([)\]])", r"NNEF allows no ',' before '\2'; remove it", "", early=True),
    _Mistake(r"(?P<bad>,)\s*}", "a statement ends with ';', not ','", ";", early=True),
    _Mistake(r"[;}]\s*(?P<bad>;)", "this ';' ends nothing; remove it", "", early=True),
    _Mistake(r"[;:](?=\s*{)", r"expected '{', found '\g<0>'; remove it", "", given="LBRACE"),
    _Mistake(
        rf"[{_CURLY}]([^\r\n'\"{_CURLY}]*)[{_CURLY}'\"]",
        r"a string needs straight quotes, not curly ones: write '\1'",
        r"'\1'",
    ),
    _Mistake(
        rf"""(?:'(?=[^'\r\n]*+(?!'))|"(?=[^"\r\n]*+(?!")))([^\r\n'"{_CURLY}]*)['"{_CURLY}]""",
        r"this string ends with another quote than it starts with: write '\1'",
        r"'\1'",
    ),
    _Mistake("[\u2212\u2013\u2014]", r"'\g<0>' is not a minus sign; write '-'", "-"),
    _Mistake("\u2192|=>", r"expected '->', found '\g<0>'", "->"),
    _Mistake(
        "[\u00a0\u2000-\u200b\u202f\ufeff]", "this is not a plain space; replace it by one", " "
    ),
    _Mistake(r"[^\W\x00-\x7f]", rf"found '\g<0>', but {_NAME_RULE}"),
    _Mistake(r"(?<![0-9])\.(?=[0-9])", "a number needs a digit before its '.': write '0.'", "0."),
    _Mistake(
        r"(?:def|function|func|fn)\b", r"expected 'fragment', found '\g<0>'", "fragment", "GRAPH"
    ),
    _Mistake(r"{", "expected a value, found '{'; an array is written [a, b]", given="STRING"),
    _Mistake(r"[0-9]\w*\s*=", "a name cannot start with a digit", given="BROKEN"),
    _in_target(r"==|:=|<-", r"an assignment is written '=', not '\g<0>'", "="),
    _in_target(r"[-+*/]=", r"NNEF has no '\g<0>'; assign the result to a new name"),
    _in_target(r"return\b", "NNEF has no 'return'; assign to the result's name", early=True),
    _in_target(
        r"(?:for|while|if)\b",
        r"NNEF has no '\g<0>' statement; use [for i in items yield ...], a if c else b, or select",
        early=True,
    ),
    _in_target(
        r"(?P<bad>(?:let|var|const|auto|tensor|scalar|integer|float|int)(?:<\w*>)?[ \t]+)\w+\s*=",
        "a name needs no declaration; write only name = value;",
        "",
        early=True,
    ),
    _in_target(r"(?P<bad>:[ \t]*[\w<>\[\]]+)\s*=", "a name takes no type here; remove it", ""),
    _in_target(r"(?P<bad>\w+)\(", r"the result needs a name: y = \1(...);", early=True),
    _after_value(r"not\b", "negation is written '!', not 'not'", "!", early=True),
    _after_value(r"and\b|&", r"write '&&', not '\g<0>'", "&&"),
    _after_value(r"or\b|\|", r"write '||', not '\g<0>'", "||"),
    _after_value(r"@", "NNEF has no '@'; write matmul(a, b)"),
    _after_value(r"%", "NNEF has no '%'; a - floor(a / b) * b gives a remainder"),
    _after_value(r"\?", "NNEF has no '?'; write a if c else b, or select(c, a, b) for tensors"),
    _after_value(r"(?<=[0-9.])[fFL]\b", r"a number takes no suffix; remove the '\g<0>'", ""),
    _after_value(
        r"(?<=[A-Za-z_)\]])\.(?=[A-Za-z_])",
        f"found '.', but {_NAME_RULE}, and has no members; a call is written operation(x)",
    ),
    _Mistake(
        r"\w+\s*(?P<bad>:)(?=\s*[\[\d'\"-]|\s*(?:true|false)\b)",
        "an argument is named with '=', not ':'",
        " =",
        given="EQUAL",
        early=True,
    ),
    _Mistake(r"(?<=\w)[/.-](?=\w)", rf"found '\g<0>', but {_NAME_RULE}", unless="SEMICOLON"),
)


def common_mistake(
    source: Source, previous: int, found: int, accepted: Collection[str]
) -> Diagnostic | None:
    """`found` is where the parser stopped, and `previous` where the token before starts."""
    for mistake in _MISTAKES:
        if mistake.given and mistake.given not in accepted or mistake.unless in accepted:
            continue
        if match := re.compile(mistake.pattern).match(
            source.text, previous if mistake.early else found
        ):
            span = Span(source, *match.span("bad" if "bad" in match.groupdict() else 0))
            fix = None if mistake.fix is None else _fix(span, match.expand(mistake.fix))
            return Diagnostic("syntax", match.expand(mistake.message), span, fix=fix)
    return None


def foreign_comment(source: Source, start: int, end: int) -> Diagnostic:
    span, text = Span(source, start, start + 2), source.text[start:end]
    if span.text == "//":
        message = "a comment starts with '#', not '//'"
        return Diagnostic("syntax", message, span, fix=_fix(span, "#"))
    lines = text[2:].removesuffix("*/").strip().splitlines()
    ends_line = re.compile(r"[ \t]*(?:[\r\n]|\Z)").match(source.text, end)
    replacement = source.newline.join(f"# {line.strip()}" for line in lines)
    replacement += "" if ends_line else source.newline
    fix = Fix("Change to '#' comments", Span(source, start, end), replacement)
    message = "NNEF has no '/*' comments; start each line of a comment with '#'"
    return Diagnostic("syntax", message, span, fix=fix if text.endswith("*/") else None)


def _fix(span: Span, text: str) -> Fix:
    return Fix(f"Change to {text.strip() or text!r}" if text else "Remove it", span, text)
