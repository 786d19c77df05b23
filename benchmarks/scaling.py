"""Time and memory of whole commands at 100,000 statements, against the same at 10,000."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Comparison, Sample, python
from benchmarks.synthetic import chain

TINY, SHORT, LONG = 10, 10_000, 100_000
ROUNDS = 3
MOST_GROWTH = 12


def measure() -> Iterator[Comparison]:
    """What a command takes for a tiny model is subtracted, since it would hide growth."""
    commands = [_commands(chain(size), chain(size, edited=True)) for size in (TINY, SHORT, LONG)]
    for name in commands[0]:
        status = int(name == "diff")
        rounds = [[python(*c[name], status=status) for c in commands] for _ in range(ROUNDS)]
        for quantity, field, unit in (("time", "seconds", "s"), ("memory", "peak_bytes", "B")):
            short, long = (
                Sample([getattr(row[size], field) - getattr(row[0], field) for row in rounds], unit)
                for size in (1, 2)
            )
            work = f"{name} at {LONG:,} statements: {quantity}"
            yield Comparison(work, long, f"at {SHORT:,}", short, MOST_GROWTH)


def _commands(model: Path, edited: Path) -> dict[str, list[str | Path]]:
    nnefkit = ["-m", "nnefkit"]
    return {
        "load": ["-c", "import nnefkit, sys; nnefkit.load(sys.argv[1]).outputs", model],
        "check": [*nnefkit, "check", model],
        "fmt": [*nnefkit, "fmt", "--diff", model / "graph.nnef"],
        "diff": [*nnefkit, "diff", model, edited],
        "run": [*nnefkit, "run", model, "--random"],
    }
