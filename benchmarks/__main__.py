"""Runs each benchmark in a process of its own, and prints one Markdown table."""

import os
import subprocess
import sys
from importlib import import_module

import click

from benchmarks.measuring import CACHE, Comparison, Sample, cores, processor

BENCHMARKS = (
    *("networks", "lengths", "pulses", "layers", "precision", "threads", "onnx_engine"),
    *("onnx_import", "quantization", "loading", "streaming", "scaling", "review", "lsp"),
)
ON_TWO_CORES = ("threads",)
_UNITS = {
    "s": (("s", 1), ("ms", 1e-3), ("µs", 1e-6)),
    "B": (("MB", 1e6), ("kB", 1e3), ("B", 1)),
    "share": (("%", 1e-2),),
}


@click.command(epilog=f"Benchmarks: {', '.join(BENCHMARKS)}.")
@click.argument("names", nargs=-1)
@click.option("--here", is_flag=True, help="Measure in this process, on the cores that it has.")
def main(names: tuple[str, ...], here: bool) -> None:
    """Run all benchmarks, or those named. `networks:minilm` picks one network.

    The exit status is 1 if a benchmark fails or misses a target.
    """
    names = names or BENCHMARKS
    for name in names:
        if name.partition(":")[0] not in BENCHMARKS:
            raise click.BadParameter(f"'{name}' is none of {', '.join(BENCHMARKS)}")
    CACHE.mkdir(exist_ok=True)
    if here:
        sys.exit(min(sum(map(_report, names)), 1))
    print(f"{processor()}\n")
    print("| Work | Cores | nnefkit | Against | Theirs | Ratio | At most |")
    print("|---|--:|--:|---|--:|--:|--:|", flush=True)
    runs = [(name, 2 if name.startswith(ON_TWO_CORES) else 1) for name in names]
    runs = [(name, count) for name, count in runs if count <= cores()]
    sys.exit(min(sum(_report_in_child(*run) for run in runs), 1))


def _report_in_child(name: str, count: int) -> bool:
    """Whether the benchmark failed or missed a target."""
    threads = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS")
    # An installed package has its bytecode, so a checkout gets to keep some too.
    settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode")}
    allowed = sorted(os.sched_getaffinity(0))[-count:]
    child = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--here", name],
        env=os.environ | settings | dict.fromkeys(threads, str(count)),
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    return child.returncode != 0


def _report(name: str) -> int:
    """How many targets the benchmark missed."""
    module, *choice = name.split(":")
    missed = 0
    for row in import_module(f"benchmarks.{module}").measure(*choice):
        missed += row.is_missed
        _print_row(row)
    return missed


def _print_row(row: Comparison) -> None:
    target = (
        "" if row.at_most is None else f"{row.at_most:g}{' **missed**' if row.is_missed else ''}"
    )
    cells = row.work, cores(), _shown(row.ours), row.against, _shown(row.theirs), f"{row.ratio:.2f}"
    print(f"| {' | '.join(map(str, cells))} | {target} |", flush=True)


def _shown(sample: Sample) -> str:
    units = _UNITS[sample.unit]
    unit, size = next((pair for pair in units if sample.median >= pair[1]), units[-1])
    number = sample.median / size
    spread = f" ±{sample.spread:.0%}" if len(sample.readings) > 1 else ""
    return f"{number:,.{(number < 100) + (number < 10)}f} {unit}{spread}"


main()
