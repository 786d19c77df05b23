"""Time and memory of whole commands at 100,000 statements, against the same at 10,000."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import Comparison, Sample, python
from benchmarks.synthetic import chain

TINY, SHORT, LONG = 10, 10_000, 100_000
MOST_GROWTH = 12


def measure() -> Iterator[Comparison]:
    """What a command takes for a tiny model is subtracted, since it would hide growth."""
    commands = [_commands(chain(size), chain(size, edited=True)) for size in (TINY, SHORT, LONG)]
    for name in commands[0]:
        tiny, short, long = (partial(python, *c[name], status=name == "diff") for c in commands)
        # The short runs stand on both sides of the long one, since the machine's pace may drift.
        before, at_length, after = (tiny(), short(), short()), long(), (short(), short(), tiny())
        for quantity, field, unit in (("time", "seconds", "s"), ("memory", "peak_bytes", "B")):
            first, *between, last = (getattr(usage, field) for usage in before + after)
            base = min(first, last)
            ours = Sample([getattr(at_length, field) - base], unit)
            theirs = Sample([reading - base for reading in between], unit)
            work = f"{name} at {LONG:,} statements: {quantity}"
            yield Comparison(work, ours, f"at {SHORT:,}", theirs, MOST_GROWTH)


def _commands(model: Path, edited: Path) -> dict[str, list[str | Path]]:
    nnefkit = ["-m", "nnefkit"]
    return {
        "load": ["-c", "import nnefkit, sys; nnefkit.load(sys.argv[1]).outputs", model],
        "check": [*nnefkit, "check", model],
        "fmt": [*nnefkit, "fmt", "--diff", model / "graph.nnef"],
        "diff": [*nnefkit, "diff", model, edited],
        "run": [*nnefkit, "run", model, "--random"],
    }
