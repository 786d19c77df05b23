"""The options and the report of `nnefkit convert --quantize`."""

from typing import TYPE_CHECKING

import click

from nnefkit.cli.display import print_table
from nnefkit.cli.options import Command

if TYPE_CHECKING:
    from nnefkit.quantization import QuantizationReport

KINDS = ("float16", "q4_0", "int8")
MOST_LAYERS_SHOWN = 5


def quantize_options(command: Command) -> Command:
    """`--quantize` and `--keep`, passed on under those names."""
    kind = click.option(
        "--quantize",
        type=click.Choice(KINDS),
        help="Use smaller numbers, judged on --inputs; int8 needs those.",
    )
    help = "Leave the layers, labels or tensors that match alone, as in 'blocks.0.*'."
    return kind(click.option("--keep", metavar="PATTERN", multiple=True, help=help)(command))


def print_report(report: "QuantizationReport") -> None:
    before, after = report.bytes_before, report.bytes_after
    share = f" ({after / before:.0%})" if before else ""
    print(f"Weights: {before:,} bytes before, {after:,} after {report.kind}{share}.")
    if not report.samples:
        unchecked = "the error is" if report.kind != "float16" else "overflow and error are"
        print(f"Without --inputs, {unchecked} not measured.")
    if report.outputs:
        print()
        rows = [
            (name, "-" if gap.relative is None else f"{gap.relative:.3%}", f"{gap.largest:.3g}")
            for name, gap in report.outputs.items()
        ]
        print_table(["output", "relative error", "largest difference"], rows)
    if layers := list(report.layers.items())[:MOST_LAYERS_SHOWN]:
        print()
        print_table(["costliest layer", "its own error"], ((n, f"{e:.3%}") for n, e in layers))
    if report.left:
        print()
        places = [
            (f"{o.name} (line {o.line})" if o.line else o.name, o.reason) for o in report.left
        ]
        print_table(["stays float32", "reason"], places, left=2)
