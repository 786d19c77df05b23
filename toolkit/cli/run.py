"""`nnefkit run`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import click
import numpy as np

from nnefkit import engines
from nnefkit.arrays.compare import compare
from nnefkit.arrays.io import named_arrays
from nnefkit.arrays.random import random_inputs
from nnefkit.cli import profiling, pulsing
from nnefkit.cli.display import Advance, print_table, progress
from nnefkit.cli.options import (
    TOLERANCE,
    load_with_weights,
    model_options,
    pulse_options,
    set_option,
    weights_options,
)
from nnefkit.cli.run_files import RunFiles
from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.suggestions import misspelt
from nnefkit.model import Model
from nnefkit.nnef.facts import Array, Fact

if TYPE_CHECKING:
    from nnefkit.interpreter.profile import Profile

MOST_VALUES_SHOWN = 8
MOST_STATEMENTS_SHOWN = 20


def _per_channel(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> list[float]:
    if text is None:
        return []
    from nnefkit.cli.values import read_numbers  # slow to import

    numbers = read_numbers(text, f"--{parameter.name}").astype(float).ravel()
    if not np.isfinite(numbers).all() or parameter.name == "std" and (numbers <= 0).any():
        raise click.BadParameter(f"'{text}' would make the picture infinite")
    return list(numbers)


@click.command("run")
@click.argument("path", metavar="MODEL")
@click.option("--inputs", metavar="X.npz", help="Inputs by name. Other arrays in it are ignored.")
@click.option(
    "--input",
    "singles",
    metavar="NAME=FILE",
    multiple=True,
    help="One input: an array (.npy, .npz, .dat), sound (.wav) or a picture (.png, .jpg).",
)
@click.option("--mean", metavar="R,G,B", callback=_per_channel, help="Subtract this from pictures.")
@click.option("--std", metavar="R,G,B", callback=_per_channel, help="Then divide them by this.")
@click.option("--random", is_flag=True, help="Make up the inputs that are not given.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The seed for what is random.")
@weights_options
@set_option
@pulse_options
@click.option(
    "--tensor", "tensors", metavar="NAME", multiple=True, help="Return this inner tensor as well."
)
@click.option("--output", metavar="Y.npz", help="Save the results; one as .npy, .dat or .wav.")
@click.option(
    "--sample-rate",
    type=click.IntRange(1, 2**24),
    metavar="HZ",
    help="Of a .wav output.  [default: the input's]",
)
@click.option(
    "--top", type=click.IntRange(min=1), metavar="K", help="List each output's K largest items."
)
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
    mean: list[float],
    std: list[float],
    random: bool,
    seed: int,
    symbols: dict[str, int],
    pulse: int | None,
    symbol: str | None,
    tensors: tuple[str, ...],
    output: str | None,
    sample_rate: int | None,
    top: int | None,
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

    MODEL is a folder, a graph.nnef, a .tar, a .tgz or an .onnx.

    \b
        nnefkit run model --random
        nnefkit run model --inputs x.npz --expect y.npz --rtol 1e-3
        nnefkit run model --input x=speech.wav --output clean.wav
        nnefkit run draft --weights random --input x=cat.jpg --top 5
    """
    if pulse and (reference or tensors):
        raise click.UsageError("--pulse does not go with --reference or --tensor")
    if engine != engines.DEFAULT and (pulse or profile or reference):
        raise click.UsageError("--pulse, --profile and --reference need the numpy engine")
    if providers and engine != "onnxruntime":
        raise click.UsageError("--provider needs --engine onnxruntime")
    timings = None
    with progress("Running") as advance:
        unbound = load_with_weights(path, dialect, seed)
        model = unbound.bind(**symbols) if symbols else unbound
        files = RunFiles(mean, std, sample_rate)
        arrays = files.read(model.inputs, inputs, singles, random)
        files.require_rate(output)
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
        files.write(output, results)
    print_table(["output", "type", "values"], map(_summary, results.items()), left=3)
    if top:
        _print_largest(results, top)
    if timings:
        _print_profile(timings, "pulse" if pulse else "run")
    return int(not _agree(results, expected, rtol, atol)) if expect else 0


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
    return chunks[-1] | {
        name: np.concatenate([chunk[name] for chunk in chunks], axis)
        for name, axis in live.output_axes.items()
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


def _print_largest(results: Mapping[str, Array], count: int) -> None:
    """An index leaves out the axes of extent 1, so that a classifier's is its class."""
    for name, array in results.items():
        if array.dtype.kind in "fiub" and array.size:
            items = np.atleast_1d(array.squeeze())
            order = np.argsort(-items.astype(np.float64), axis=None, kind="stable")[:count]
            places = zip(*np.unravel_index(order, items.shape), strict=True)
            print()
            rows = [(", ".join(map(str, place)), str(items[place])) for place in places]
            print_table([f"index in {name}", "value"], rows)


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
