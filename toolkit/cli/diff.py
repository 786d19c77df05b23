"""`nnefkit diff`."""

import atexit
import gc
import os
import sys

import click

from nnefkit.arrays.io import named_arrays
from nnefkit.cli.options import reading_options, set_option
from nnefkit.git.revisions import find_files
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import building_trees
from nnefkit.model import open_files
from nnefkit.review import Diff

EQUIVALENT, DIFFERENT, TROUBLE = range(3)


@click.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    help="Coloured text, JSON, or Markdown for a pull request.",
)
@click.option("--all", "everything", is_flag=True, help="Shorten no list and no value.")
@click.option("--run", is_flag=True, help="Run both on the same inputs, and compare the numbers.")
@click.option("--inputs", metavar="X.npz", help="Run on these inputs, not on random ones.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Of the random inputs.")
@set_option
@reading_options
def command(
    old: str,
    new: str,
    form: str,
    everything: bool,
    run: bool,
    inputs: str | None,
    seed: int,
    symbols: dict[str, int],
    dialect: str | None,
) -> int:
    """Say what changed between two models.

    OLD and NEW are folders, archives or graph files, on disk or in git (HEAD~1:models/kws).
    The exit status is 0 if they are equivalent, 1 if not, and 2 if one cannot be read.
    """
    atexit.register(gc.freeze)  # else Python's exit searches both models for cycles
    try:
        with building_trees():
            models = [open_files(find_files(location), dialect) for location in (old, new)]
            result = Diff(*models)
        if run or inputs:
            names = [tensor.name for tensor in models[1].elaboration.graph.inputs]
            result.run_both(named_arrays(inputs, names) if inputs else None, seed, symbols)
    except Error as error:
        click.echo(str(error), err=True)
        return TROUBLE
    if form == "text":
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        click.echo(result.to_text(everything, colour))
    else:
        click.echo(result.to_json() if form == "json" else result.to_markdown(everything))
    if not result.equivalent:
        return DIFFERENT
    return TROUBLE if result.run and result.run.failure else EQUIVALENT
