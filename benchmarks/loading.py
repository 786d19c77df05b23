"""Loading a long model against tract, and the whole of `nnefkit check` against its imports."""

from collections.abc import Iterator

import tract

import nnefkit
from benchmarks.measuring import Comparison, Sample, in_turns, python
from benchmarks.synthetic import INPUT_SHAPE, chain

IMPORTS = "import numpy, lark, attrs"


def measure() -> Iterator[Comparison]:
    yield _load(10_000, at_most=0.8)
    yield _load(1_000)  # tract's time grows faster than the model, which flatters the row above
    commands = [("-m", "nnefkit", "check", chain(30)), ("-c", IMPORTS)]
    rounds = [[python(*command).seconds for command in commands] for _ in range(16)]
    ours, theirs = map(Sample, zip(*rounds[1:], strict=True))
    yield Comparison("`nnefkit check` on a small model", ours, f"`{IMPORTS}`", theirs, 2.5)


def _load(statements: int, at_most: float | None = None) -> Comparison:
    folder = chain(statements)
    assert nnefkit.load(folder).outputs["y"].shape == INPUT_SHAPE
    times = in_turns(
        {"ours": lambda: nnefkit.load(folder).outputs, "tract": lambda: tract.nnef().load(folder)},
        rounds=3,
    )
    work = f"Load and shape-check {statements:,} statements"
    return Comparison(work, times["ours"], "tract", times["tract"], at_most)
