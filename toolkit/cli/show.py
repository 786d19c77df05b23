"""`nnefkit show`."""

import click

from nnefkit.cli.options import reading_options
from nnefkit.git.show import show, show_for_git


@click.command()
@click.argument("model")
@click.option("--textconv", is_flag=True, help="For git: describe a foreign file, and succeed.")
@reading_options
def command(model: str, textconv: bool, dialect: str | None) -> None:
    """Print a stable text of a model or a tensor file.

    It holds the formatted graph, and each tensor's type, shape, digest and statistics. The text is
    the same in both dialects.
    """
    click.echo(show_for_git(model) if textconv else show(model))
