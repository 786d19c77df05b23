"""Loading a long model against tract, and the whole of `nnefkit check` against its imports."""

from collections.abc import Iterator

import tract

import nnefkit
from benchmarks.measuring import Comparison, Sample, in_turns, python
from benchmarks.synthetic import INPUT_SHAPE, chain

STATEMENTS = 10_000
IMPORTS = "import numpy, lark, attrs"


def measure() -> Iterator[Comparison]:
    folder = chain(STATEMENTS)
    assert nnefkit.load(folder).outputs["y"].shape == INPUT_SHAPE
    loaders = {
        "ours": lambda: nnefkit.load(folder).outputs,
        "tract": lambda: tract.nnef().load(folder),
    }
    times = in_turns(loaders, rounds=3)
    work = f"Load and shape-check {STATEMENTS:,} statements"
    yield Comparison(work, times["ours"], "tract", times["tract"], 1.5)

    commands = [("-m", "nnefkit", "check", chain(30)), ("-c", IMPORTS)]
    rounds = [[python(*command).seconds for command in commands] for _ in range(16)]
    ours, theirs = map(Sample, zip(*rounds[1:], strict=True))
    yield Comparison("`nnefkit check` on a small model", ours, f"`{IMPORTS}`", theirs, 2.5)
