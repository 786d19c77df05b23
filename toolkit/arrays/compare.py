"""How far an array is from what was expected of it."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array


@frozen
class Verdict:
    agrees: bool
    detail: str
    largest: float = 0.0
    """The largest finite difference between floats that agree."""


def compare(actual: Array, expected: Array, rtol: float, atol: float) -> Verdict:
    """Floats agree within `atol + rtol * |expected|`, NaN with NaN; all else must be equal."""
    if actual.shape != expected.shape:
        shapes = dims.show(actual.shape), dims.show(expected.shape)
        return Verdict(False, "the shape is {}, but {} was expected".format(*shapes))
    if actual.dtype.kind == "f" and expected.dtype.kind in "fiub":
        wide, wanted = actual.astype(np.float64), expected.astype(np.float64)
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(wide, wanted, rtol, atol, equal_nan=True)
            gaps = np.abs(wide - wanted)
        largest = float(gaps.max(initial=0, where=np.isfinite(gaps)))
        detail = f"largest difference {largest:.3g}"
    elif expected.dtype.kind in ("fiub" if actual.dtype.kind in "iub" else actual.dtype.kind):
        wrong, largest, detail = actual != expected, 0.0, "compared exactly"
    else:
        return Verdict(False, f"the items are {actual.dtype}, but {expected.dtype} was expected")
    if not wrong.any():
        return Verdict(True, detail, largest)
    first = np.unravel_index(np.argmax(wrong), actual.shape)
    count = f"{np.count_nonzero(wrong):,} of {actual.size:,} values differ"
    example = f"at {dims.show(map(int, first))} is {actual[first]!s}, not {expected[first]!s}"
    return Verdict(False, f"{count}; the one {example}; {detail}")


def stacked(runs: Sequence[Array]) -> Array:
    """A tensor's items in several runs, on a new first axis; flat if their shapes differ."""
    if len(runs) == 1:
        return runs[0]
    is_even = len({array.shape for array in runs}) == 1
    return np.stack(runs) if is_even else np.concatenate(runs, axis=None)
