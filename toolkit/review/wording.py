"""Phrases that all parts of a diff's report share."""

from collections.abc import Iterable, Sequence
from os.path import commonprefix

from nnefkit.arrays.statistics import Distance
from nnefkit.review.changes import Difference

MOST_LISTED = 3
LONGEST_VALUE = 64


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Iterable[str], most: int | None = MOST_LISTED) -> str:
    listed = list(items)
    if most is None or len(listed) <= most:
        return ", ".join(listed)
    return f"{', '.join(listed[:most])} and {len(listed) - most:,} more"


def omission(count: int, noun: str) -> str:
    return f"... and {plural(count, f'more {noun}')} (--all shows them)"


def arrow(difference: Difference, everything: bool = False) -> str:
    """Long values are cut to where they begin to differ."""
    old, new = ("(none)" if side is None else side for side in (difference.old, difference.new))
    if not everything and max(len(old), len(new)) > LONGEST_VALUE:
        common = len(commonprefix([old, new]))
        start = 0 if common < LONGEST_VALUE // 2 else common - LONGEST_VALUE // 3
        old, new = (cut(side, start, LONGEST_VALUE) for side in (old, new))
    return f"{old} -> {new}"


def arrows(differences: Iterable[Difference]) -> str:
    return ", ".join(f"{difference.name} {arrow(difference)}" for difference in differences)


def cut(text: str, start: int, length: int) -> str:
    before, after = "..." if start > 0 else "", "..." if start + length < len(text) else ""
    return before + text[start : start + length] + after


def shortened(text: str, length: int) -> str:
    """Without its middle, since exporters' names differ at both ends."""
    if len(text) <= length:
        return text
    head = (length - 3) // 2
    return f"{text[:head]}...{text[head + 3 - length :]}"


def measured(values: Distance) -> str:
    parts = [f"{values.changed:,} of {plural(values.values, 'value')} changed"]
    parts.append(f"largest difference {values.largest:.3g}")
    if values.relative is not None:
        parts.append(f"relative {values.relative:.3g}")
    return ", ".join(parts + alarms(values.new_nan, values.new_infinite))


def alarms(nan: int, infinite: int) -> list[str]:
    counts = {"NaN": nan, "infinite": infinite}
    return [f"{count:,} new {what}" for what, count in counts.items() if count]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A heading and rows in columns, without those that are empty."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
