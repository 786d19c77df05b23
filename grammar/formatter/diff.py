"""A unified diff between two layouts of the same text, in linear time.

`difflib` would search for matching lines, which takes quadratic time. Here only blanks differ, so
the two sides meet wherever they have passed the same number of other characters.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def layout_diff(name: str, before: str, after: str) -> Iterator[str]:
    """The lines of the diff, each with its line end."""
    old, new = _LINE.findall(before), _LINE.findall(after)
    yield from (f"--- {name}\n", f"+++ {name}\n")
    for hunk in _Aligned(old, new).get_grouped_opcodes():
        (_, a, _, b, _), (_, _, a_end, _, b_end) = hunk[0], hunk[-1]
        yield f"@@ -{a + (a_end > a)},{a_end - a} +{b + (b_end > b)},{b_end - b} @@\n"
        for tag, a, a_end, b, b_end in hunk:
            yield from _marked(" " if tag == "equal" else "-", old[a:a_end])
            yield from _marked("+", new[b:b_end] if tag != "equal" else [])


class _Aligned(SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str]) -> None:
        self.old, self.new = old, new

    def get_opcodes(self) -> Any:
        opcodes, a, b = [], 0, 0
        for is_equal, run in groupby(_steps(self.old, self.new), key=lambda step: step[0]):
            _, a_end, b_end = list(run)[-1]
            opcodes.append(("equal" if is_equal else "replace", a, a_end, b, b_end))
            a, b = a_end, b_end
        return opcodes


def _steps(old: list[str], new: list[str]) -> Iterator[tuple[bool, int, int]]:
    """Pass a line of one side, or an equal one of both; yield which, and the positions reached."""
    a = b = lead = 0
    while a < len(old) or b < len(new):
        is_equal = lead == 0 and old[a : a + 1] == new[b : b + 1]
        if is_equal:
            a, b = a + 1, b + 1
        elif b == len(new) or a < len(old) and (lead < 0 or lead == 0 and _ink(new[b])):
            a, lead = a + 1, lead + _ink(old[a])
        else:
            b, lead = b + 1, lead - _ink(new[b])
        yield is_equal, a, b


def _ink(line: str) -> int:
    return len("".join(line.split()))


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n"
        if not line.endswith("\n"):
            yield "\\ No newline at end of file\n"
