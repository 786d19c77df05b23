"""`nnefkit convert`."""

from typing import TYPE_CHECKING

import click

from nnefkit.arrays.io import named_arrays
from nnefkit.cli.display import progress
from nnefkit.cli.options import (
    DIALECT,
    TOLERANCE,
    load_with_weights,
    model_options,
    pulse_options,
    set_option,
    weights_options,
)
from nnefkit.cli.pulsing import warn_of_unbound_end
from nnefkit.cli.quantization import print_report, quantize_options
from nnefkit.engines import engine_named
from nnefkit.grammar.errors import Error, printable
from nnefkit.interpreter.inputs import checked_inputs
from nnefkit.model import Model
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import has_state
from nnefkit.nnef.rewriting import Outcome
from nnefkit.onnx.paths import is_onnx
from nnefkit.rewrites.by_name import NAMES

if TYPE_CHECKING:
    from nnefkit.engines.verification import Verification


class _Command(click.Command):
    """A command whose `--inputs` takes every file of arrays that follows, as from a glob."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelt_out: list[str] = []
        for argument in args:
            if spelt_out[-2:-1] == ["--inputs"] and argument.lower().endswith((".npz", ".npy")):
                spelt_out.append("--inputs")
            spelt_out.append(argument)
        return super().parse_args(ctx, spelt_out)


@click.command("convert", cls=_Command)
@click.argument("source")
@click.argument("target")
@weights_options
@set_option
@click.option(
    "--rewrite",
    "rewrites",
    type=click.Choice(NAMES),
    multiple=True,
    help="Apply a rewrite, and report what it did.",
)
@quantize_options
@pulse_options
@click.option("--expose-state", is_flag=True, help="Turn all state into inputs and outputs.")
@click.option("--flatten", is_flag=True, help="Inline fragments and spell out every argument.")
@click.option("--to", type=DIALECT, help="Write for this target, with the same numbers.")
@click.option(
    "--verify",
    is_flag=True,
    help="Run the result in the target's own runtime; write nothing if it differs from the source.",
)
@click.option(
    "--inputs", metavar="X.npz...", multiple=True, help="Sample inputs.  [default: random ones]"
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The seed for what is random.")
@click.option("--rtol", type=TOLERANCE, help="For --verify.  [default: 1e-3; more if quantized]")
@click.option("--atol", type=TOLERANCE, help="For --verify.  [default: rtol * median magnitude]")
@model_options
def command(
    source: str,
    target: str,
    symbols: dict[str, int],
    rewrites: tuple[str, ...],
    quantize: str | None,
    keep: tuple[str, ...],
    pulse: int | None,
    symbol: str | None,
    expose_state: bool,
    flatten: bool,
    to: str | None,
    verify: bool,
    inputs: tuple[str, ...],
    seed: int,
    rtol: float | None,
    atol: float | None,
    dialect: str | None,
) -> None:
    """Save a model elsewhere, repacked or rewritten.

    TARGET is an archive if it ends in .tar, .tgz or .tar.gz, an ONNX file if it ends in .onnx, and
    else a folder. It may be SOURCE.
    Without options no byte of any file changes; options apply in the order listed below.

    \b
        nnefkit convert model model.nnef.tgz
        nnefkit convert export.nnef.tgz standard --set S=100 --to khronos
        nnefkit convert model streaming --pulse 4 --to tract --verify
        nnefkit convert model streaming.onnx --pulse 4 --expose-state --verify
        nnefkit convert model small --quantize int8 --inputs samples/*.npz
    """
    if not verify and (inputs and not quantize or rtol is not None or atol is not None):
        raise click.UsageError("--rtol and --atol need --verify; --inputs, that or --quantize")
    if keep and not quantize:
        raise click.UsageError("--keep needs --quantize")
    report: list[Outcome] = []
    with progress("Converting"):
        model = load_with_weights(source, dialect, seed)
        if symbols:
            model = model.bind(**symbols)
        samples = [_sample(model, path) for path in inputs]
        reference = model  # an option that is meant to change the numbers must set this anew
        for name in rewrites:
            model = model.rewrite(name)
            report += model.report
        if quantize:
            model = reference = model.quantize(quantize, samples, keep)
        quantized = model.quantization_report
        if pulse:
            symbol = symbol or model.time_symbol()
            model = model.pulsify(symbol, pulse)
        stateful = model
        if expose_state:
            model = model.with_state_exposed()
        if flatten:
            model = model.flatten()
        if to:
            model = model.to_dialect(to)
        if verify:
            from nnefkit.engines import tolerance, verification  # slow to import

            engine = engine_named("onnxruntime" if is_onnx(target) else model.dialect)
            checked = model
            if model.graph.inputs[len(stateful.inputs) :]:
                from nnefkit.engines.feedback import with_feedback

                engine = with_feedback(engine, model.graph.dialect if to else None)
                checked = stateful
            elif pulse and not engine.keeps_state:
                reference = model
            if quantized and quantized.kind == "int8" and rtol is None:
                rtol = tolerance.after_int8(quantized.outputs.values())
            verified = verification.verify(
                *(reference.graph, checked.text, checked.graph, engine, samples),
                pulse=(symbol, pulse) if symbol and pulse else None,
                seed=seed,
                rtol=rtol,
                atol=atol,
            )
        model.save(target)
    for outcome in report:
        print(printable(str(outcome)))
    if rewrites and not report:
        print("Nothing in the model calls for a rewrite.")
    if is_onnx(target) or expose_state:
        _print_state(stateful, model, expose_state)
    if quantized:
        print_report(quantized)
        if verify:
            print()
    if pulse and symbol:
        # Neither an ONNX file nor exposed state leaves the symbol to be bound.
        is_final = expose_state or is_onnx(target)
        warn_of_unbound_end(stateful.graph, symbol, None if is_final else target)
    if verify:
        _print_verified(verified, engine.name, inputs)


def _print_state(stateful: Model, written: Model, is_exposed: bool) -> None:
    states = list(written.inputs.items())[len(stateful.inputs) :]
    nexts = list(written.outputs)[len(stateful.outputs) :]
    for (name, fact), output in zip(states, nexts, strict=True):
        print(printable(f"{name}: {fact}, zeros at first and then the last run's {output}"))
    if is_exposed and not states:
        print("The model has no state to expose.")
    elif has_state(written.graph):
        print(
            "The model has state, which ONNX does not keep: each run starts afresh. "
            "To carry it from run to run, add --expose-state."
        )


def _sample(model: Model, path: str) -> dict[str, Array]:
    """The inputs in a file. Other arrays in it are ignored."""
    arrays = {n: a for n, a in named_arrays(path, model.inputs).items() if n in model.inputs}
    try:
        checked_inputs(model.graph.inputs, arrays)
    except Error as error:
        raise Error(error.message, error.code, path=path) from None
    return arrays


def _print_verified(verified: "Verification", engine: str, inputs: tuple[str, ...]) -> None:
    for warning in verified.unchecked:
        print(warning)
    for name in dict(verified.verdicts):
        verdicts = (verdict for output, verdict in verified.verdicts if output == name)
        print(printable(f"{name} matches: {max(verdicts, key=lambda v: v.largest).detail}"))
    samples = f"{len(inputs)} files of inputs" if inputs[1:] else (*inputs, "random inputs")[0]
    if not verified.unchecked:
        print(printable(f"Verified in {engine}, on {samples}."))
    elif verified.verdicts:
        print(printable(f"Verified in {engine}, on {samples}, but for what could not be checked."))
    else:
        print(f"Nothing could be run in {engine}, which has only read the files.")
