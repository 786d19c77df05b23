"""`nnefkit merge`."""

import click

from nnefkit.checking import reports
from nnefkit.cli.options import libraries, library_option, reading_options
from nnefkit.git.merge import Side, merge_into
from nnefkit.grammar.errors import Error, printable

MERGED, CONFLICT, TROUBLE = range(3)


@click.command()
@click.argument("base")
@click.argument("ours")
@click.argument("theirs")
@click.option("--output", "-o", metavar="PATH", help="Write the result here, and leave OURS alone.")
@click.option(
    "--prefer", type=click.Choice(["ours", "theirs"]), help="Settle conflicts for this side."
)
@click.option("--name", metavar="PATH", help="For git: the archive's path in the repository.")
@library_option
@reading_options
def command(
    base: str,
    ours: str,
    theirs: str,
    output: str | None,
    prefer: Side | None,
    name: str | None,
    dialect: str | None,
) -> int:
    """Merge two versions of a model into OURS, and check the result.

    Text merges line by line, and a tensor file as a whole. After a conflict the result holds both
    sides. The exit status is 0 for a clean merge, 1 for a conflict or a new error, and 2 if a model
    cannot be read.
    """
    try:
        result = merge_into((base, ours, theirs), output, name, prefer, dialect, libraries())
    except Error as error:
        click.echo(str(error), err=True)
        return TROUBLE
    place = result.files.place
    for conflict in result.conflicts:
        click.echo(printable(f"conflict in {place}/{conflict}"), err=True)
    if result.errors:
        click.echo(reports.as_text(result.errors), err=True)
        message = f"conflict in {place}: the changes merge, but the result has new errors"
        click.echo(printable(message), err=True)
    return CONFLICT if result.conflicts or result.errors else MERGED
