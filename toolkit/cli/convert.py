"""`nnefkit convert`."""

import click

from nnefkit.cli.display import progress
from nnefkit.cli.options import DIALECT, pulse_options, reading_options, set_option
from nnefkit.grammar.errors import printable
from nnefkit.model import load
from nnefkit.nnef.rewriting import Outcome
from nnefkit.rewrites.by_name import NAMES


@click.command("convert")
@click.argument("source")
@click.argument("target")
@set_option
@click.option(
    "--rewrite",
    "rewrites",
    type=click.Choice(NAMES),
    multiple=True,
    help="Apply a rewrite, and report what it did.",
)
@pulse_options
@click.option("--flatten", is_flag=True, help="Inline fragments and spell out every argument.")
@click.option("--to", type=DIALECT, help="Write for this target, with the same numbers.")
@reading_options
def command(
    source: str,
    target: str,
    symbols: dict[str, int],
    rewrites: tuple[str, ...],
    pulse: int | None,
    symbol: str | None,
    flatten: bool,
    to: str | None,
    dialect: str | None,
) -> None:
    """Save a model elsewhere, repacked or rewritten.

    TARGET is an archive if it ends in .tar, .tgz or .tar.gz, and else a folder. It may be SOURCE.
    Without options no byte of any file changes; options apply in the order listed below.

    \b
        nnefkit convert model model.nnef.tgz
        nnefkit convert export.nnef.tgz standard --set S=100 --to khronos
    """
    report: list[Outcome] = []
    with progress("Converting"):
        model = load(source, dialect)
        if symbols:
            model = model.bind(**symbols)
        for name in rewrites:
            model = model.rewrite(name)
            report += model.report
        if pulse:
            model = model.pulsify(symbol, pulse)
        if flatten:
            model = model.flatten()
        if to:
            model = model.to_dialect(to)
        model.save(target)
    for outcome in report:
        print(printable(str(outcome)))
    if rewrites and not report:
        print("Nothing in the model calls for a rewrite.")
