"""How a benchmark measures, and what it reports.

A benchmark is a module with a function `measure() -> Iterator[Comparison]`, listed in `__main__`.
It checks that the contenders agree before it times them.
"""

import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter

from attrs import frozen

CACHE = Path(__file__).parent.parent / ".bench_cache"

# A child inherits its parent's peak memory, so a small process stands between the two.
_GO_BETWEEN = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
status = done.returncode
sys.stderr.write(done.stderr if status else "")
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@frozen
class Sample:
    """Repeated readings, in seconds (`unit` "s"), in bytes ("B"), or relative errors ("share")."""

    readings: Sequence[float]
    unit: str = "s"

    @property
    def median(self) -> float:
        return statistics.median(self.readings)

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        if len(self.readings) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.readings, n=4, method="inclusive")
        return (high - low) / 2 / self.median

    def per(self, count: int) -> "Sample":
        """The readings for one of `count` repetitions."""
        return Sample([reading / count for reading in self.readings], self.unit)


@frozen
class Comparison:
    """A row of the report. The ratio of `ours` to `theirs` should be `at_most`, if that is set."""

    work: str
    ours: Sample
    against: str
    theirs: Sample
    at_most: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours.median / self.theirs.median

    @property
    def is_missed(self) -> bool:
        return self.at_most is not None and self.ratio > self.at_most


@frozen
class Usage:
    """What one whole process took."""

    seconds: float
    peak_bytes: int


def cores() -> int:
    """How many this process may use. Benchmarks pin themselves, so they need Linux."""
    return len(os.sched_getaffinity(0))


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    facts = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)
    }
    name = facts.get("model name", platform.machine())
    return f"{name}, family {facts['cpu family']}" if "cpu family" in facts else name


def in_turns(contenders: Mapping[str, Callable[[], object]], rounds: int = 9) -> dict[str, Sample]:
    """Time each contender once a round, so that a busy moment hits all alike. Warms up first."""
    readings: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            start = perf_counter()
            contender()
            readings[name].append(perf_counter() - start)
    return {name: Sample(seconds[1:]) for name, seconds in readings.items()}


def python(*arguments: str | Path, status: int = 0) -> Usage:
    """Run Python in a process of its own, which must end with `status`."""
    command = [sys.executable, *map(str, arguments)]
    between = [sys.executable, "-S", "-c", _GO_BETWEEN, *command]
    ended, seconds, peak = subprocess.check_output(between, text=True).split()
    if int(ended) != status:
        raise subprocess.CalledProcessError(int(ended), command)
    return Usage(float(seconds), int(peak) * 1024)
