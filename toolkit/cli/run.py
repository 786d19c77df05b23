"""`nnefkit run`."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import click
import numpy as np

from nnefkit import engines
from nnefkit.arrays.compare import compare
from nnefkit.arrays.io import named_arrays, read_arrays, write_arrays
from nnefkit.arrays.random import random_inputs
from nnefkit.cli import profiling, pulsing
from nnefkit.cli.display import Advance, print_table, progress
from nnefkit.cli.options import loading, model_options, pulse_options, set_option
from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.suggestions import misspelt
from nnefkit.model import Model, load
from nnefkit.nnef.facts import Array, Fact

if TYPE_CHECKING:
    from nnefkit.interpreter.profile import Profile

TOLERANCE = click.FloatRange(min=0)
MOST_VALUES_SHOWN = 8
MOST_STATEMENTS_SHOWN = 20


@click.command("run")
@click.argument("path", metavar="MODEL")
@click.option("--inputs", metavar="X.npz", help="Inputs by name. Other arrays in it are ignored.")
@click.option(
    "--input", "singles", metavar="NAME=FILE", multiple=True, help="One input: .npy, .npz or .dat."
)
@click.option("--random", is_flag=True, help="Make up the inputs that are not given.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The seed for --random.")
@set_option
@pulse_options
@click.option(
    "--tensor", "tensors", metavar="NAME", multiple=True, help="Return this inner tensor as well."
)
@click.option("--output", metavar="Y.npz", help="Save the results; a single one as .npy or .dat.")
@click.option("--expect", metavar="Y.npz", help="Compare the results; exit with 1 if they differ.")
@click.option("--rtol", type=TOLERANCE, default=1e-4, show_default=True, help="For --expect.")
@click.option("--atol", type=TOLERANCE, default=1e-5, show_default=True, help="For --expect.")
@click.option("--profile", is_flag=True, help="Show the time by operation and by statement.")
@click.option("--reference", is_flag=True, help="Use the plain reference kernels alone.")
@click.option(
    "--engine", type=click.Choice(engines.NAMES), default=engines.DEFAULT, help="What runs it."
)
@click.option(
    "--provider", "providers", metavar="NAME", multiple=True, help="One of onnxruntime's to use."
)
@model_options
def command(
    path: str,
    inputs: str | None,
    singles: tuple[str, ...],
    random: bool,
    seed: int,
    symbols: dict[str, int],
    pulse: int | None,
    symbol: str | None,
    tensors: tuple[str, ...],
    output: str | None,
    expect: str | None,
    rtol: float,
    atol: float,
    profile: bool,
    reference: bool,
    engine: str,
    providers: tuple[str, ...],
    dialect: str | None,
) -> int:
    """Run a model, and show, save or compare its outputs.

    MODEL is a folder, a graph.nnef, or a .tar or .tgz archive.

    \b
        nnefkit run model --random
        nnefkit run model --inputs x.npz --expect y.npz --rtol 1e-3
    """
    if pulse and (reference or tensors):
        raise click.UsageError("--pulse does not go with --reference or --tensor")
    if engine != engines.DEFAULT and (pulse or profile or reference):
        raise click.UsageError("--pulse, --profile and --reference need the numpy engine")
    if providers and engine != "onnxruntime":
        raise click.UsageError("--provider needs --engine onnxruntime")
    timings = None
    with progress("Running") as advance:
        unbound = load(path, dialect, **loading())
        model = unbound.bind(**symbols) if symbols else unbound
        arrays = _given_inputs(model, inputs, singles, random)
        if random:
            arrays = random_inputs(model.graph, seed, beside=arrays)
        expected = _expected(model, expect) if expect else {}
        if pulse and "pulse.delay" in model.properties:
            results = pulsing.run_pulsed(model, arrays, pulse, expected, advance)
            timings = profiling.profile_pulse(model.graph, arrays, None) if profile else None
        elif pulse:
            symbol = symbol or unbound.time_symbol()
            others = {name: value for name, value in symbols.items() if name != symbol}
            streamable = unbound.bind(**others) if others else unbound
            results = _streamed(streamable, arrays, symbol, pulse, advance)
            if profile:
                step = symbol, streamable.stream(symbol, pulse).pulse
                timings = profiling.profile_pulse(streamable.graph, arrays, step)
        elif engine != engines.DEFAULT:
            wanted = dict.fromkeys([*model.outputs, *tensors, *expected])
            results = model.run(arrays, wanted, engine=engine, providers=providers)
        else:
            names = dict.fromkeys([*model.outputs, *tensors, *expected])
            runner = model.runner(
                None if names.keys() == model.outputs.keys() else names, reference
            )
            results = runner.run(arrays, progress=advance)
            timings = profiling.profile_run(runner.graph, arrays, reference) if profile else None
    if output:
        write_arrays(output, results)
    print_table(["output", "type", "values"], map(_summary, results.items()), left=3)
    if timings:
        _print_profile(timings, "pulse" if pulse else "run")
    return int(not _agree(results, expected, rtol, atol)) if expect else 0


def _given_inputs(
    model: Model, bundle: str | None, singles: Collection[str], partial: bool
) -> dict[str, Array]:
    wanted = model.inputs
    if wanted and not (bundle or singles or partial):
        listed = printable(", ".join(f"{name}: {fact}" for name, fact in wanted.items()))
        raise click.UsageError(f"give the inputs ({listed}) with --inputs, --input or --random")
    offered = named_arrays(bundle, wanted) if bundle else {}
    arrays = {name: array for name, array in offered.items() if name in wanted}
    for pair in singles:
        name, _, file = pair.partition("=")
        if not name or not file:
            raise click.BadParameter(f"expected NAME=FILE, not '{pair}'", param_hint="--input")
        if name not in wanted:
            raise misspelt(f"the model has no input '{name}'", "input", name, wanted)
        held = read_arrays(file)
        if name not in held and len(held) != 1:
            raise Error(f"none of the {len(held)} arrays is named '{name}'", "input", path=file)
        arrays[name] = held[name] if name in held else held.popitem()[1]
    missing = [name for name in wanted if name not in arrays]
    if bundle and missing and not (partial and offered.keys() & wanted):
        message = f"the input '{missing[0]}' is missing; the file holds {', '.join(offered)}"
        raise Error(message, "input", path=bundle)
    return arrays


def _expected(model: Model, path: str) -> dict[str, Array]:
    """One file may hold the inputs too, as tract's `io.npz` does."""
    held, tensors = named_arrays(path, model.outputs), model.graph.tensors
    expected = {n: a for n, a in held.items() if n in model.outputs or n not in model.inputs}
    for name in expected.keys() - tensors.keys():
        error = misspelt(f"the model has no output '{name}'", "input", name, model.outputs)
        raise Error(error.message, error.code, path=path)
    if not expected:
        message = f"it holds none of the outputs ({', '.join(model.outputs)})"
        raise Error(message, "input", path=path)
    return expected


def _streamed(
    model: Model, arrays: Mapping[str, Array], symbol: str, pulse: int, advance: Advance | None
) -> dict[str, Array]:
    live = model.stream(symbol, pulse)
    axes = {n: axis for n, axis in live.input_axes.items() if n in arrays and axis < arrays[n].ndim}
    length = max([arrays[name].shape[axis] for name, axis in axes.items()], default=0)
    chunks = []
    for start in range(0, max(length, 1), pulse):
        frames = {
            n: arrays[n][(slice(None),) * a + np.s_[start : start + pulse,]]
            for n, a in axes.items()
        }
        chunks.append(live.push({**arrays, **frames}))
        if advance:
            advance(start, length)
    chunks.append(live.flush())
    return {
        name: np.concatenate([chunk[name] for chunk in chunks], live.output_axes[name])
        for name in chunks[0]
    }


def _summary(result: tuple[str, Array]) -> tuple[str, Fact, str]:
    name, array = result
    if array.size <= MOST_VALUES_SHOWN or array.dtype.kind not in "fiub":
        values = " ".join(map(str, array.flat[:MOST_VALUES_SHOWN]))
        values += " ..." if array.size > MOST_VALUES_SHOWN else ""
    else:
        finite = array[np.isfinite(array)].astype(np.float64)
        parts = (
            [f"{array.size - finite.size:,} NaN or infinite"] if finite.size < array.size else []
        )
        if finite.size:
            parts.insert(0, f"{finite.min():.4g} to {finite.max():.4g}, mean {finite.mean():.4g}")
        values = "; ".join(parts)
    return name, Fact(array.dtype, array.shape), values


def _agree(
    results: Mapping[str, Array], expected: Mapping[str, Array], rtol: float, atol: float
) -> bool:
    for name in expected.keys() - results.keys():
        raise Error(f"'{name}' is no output, so --pulse cannot compare it", "usage")
    verdicts = {name: compare(results[name], want, rtol, atol) for name, want in expected.items()}
    print()
    for name in results:
        verdict = verdicts.get(name)
        said = "not compared: no value is expected"
        if verdict:
            said = f"{'matches' if verdict.agrees else 'differs'}: {verdict.detail}"
        print(printable(f"{name} {said}"))
    return all(verdict.agrees for verdict in verdicts.values())


def _print_profile(profile: "Profile", unit: str) -> None:
    tables = {"operation": profile.by_operation}
    tables["statement"] = profile.by_statement[:MOST_STATEMENTS_SHOWN]
    for heading, timings in tables.items():
        print()
        rows = [
            (
                t.name + (f" (line {t.span.line})" if t.span and heading == "statement" else ""),
                t.steps,
                f"{1000 * t.seconds:.3f}",
                f"{t.seconds / (profile.seconds or 1):.1%}",
            )
            for t in timings
        ]
        print_table([heading, "steps", "ms", "share"], rows)
    print(f"\n{1000 * profile.seconds:.3f} ms for one {unit}, after a first that made the plan")
