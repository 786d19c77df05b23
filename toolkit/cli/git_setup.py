"""`nnefkit git-setup`."""

import click

from nnefkit.git.setup import set_up
from nnefkit.grammar.errors import printable


@click.command()
def command() -> None:
    """Make git show tensor files and archives as text, and merge archives.

    It adds to .gitattributes and to this repository's configuration, and keeps what is set.
    """
    for line in set_up():
        click.echo(printable(line))
