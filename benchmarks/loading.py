"""Loading a long model against tract, and the whole of `nnefkit check` against its imports."""

from collections.abc import Iterator
from pathlib import Path

import tract

import nnefkit
from benchmarks.measuring import Comparison, Sample, in_turns, python
from benchmarks.synthetic import BARE_CALLS, INPUT_SHAPE, chain

STATEMENTS = 10_000
IMPORTS = "import numpy, lark, attrs"


def measure() -> Iterator[Comparison]:
    yield _load("layers", chain(STATEMENTS))
    yield _load("bare calls", chain(STATEMENTS, block=BARE_CALLS))
    commands = [("-m", "nnefkit", "check", chain(30)), ("-c", IMPORTS)]
    rounds = [[python(*command).seconds for command in commands] for _ in range(16)]
    ours, theirs = map(Sample, zip(*rounds[1:], strict=True))
    yield Comparison("`nnefkit check` on a small model", ours, f"`{IMPORTS}`", theirs, 2.5)


def _load(kind: str, folder: Path) -> Comparison:
    assert nnefkit.load(folder).outputs["y"].shape == INPUT_SHAPE
    times = in_turns(
        {"ours": lambda: nnefkit.load(folder).outputs, "tract": lambda: tract.nnef().load(folder)},
        rounds=3,
    )
    work = f"Load and shape-check {STATEMENTS:,} statements: {kind}"
    return Comparison(work, times["ours"], "tract", times["tract"], 1.5)
