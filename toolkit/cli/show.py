"""`nnefkit show`."""

import click

from nnefkit.cli.options import loading, model_options
from nnefkit.git.revisions import find_model
from nnefkit.git.show import show, show_files, show_for_git
from nnefkit.model import open_files


@click.command()
@click.argument("model")
@click.option("--textconv", is_flag=True, help="For git: describe a foreign file, and succeed.")
@model_options
def command(model: str, textconv: bool, dialect: str | None) -> None:
    """Print a stable text of a model or a tensor file.

    It holds the formatted graph, and each tensor's type, shape, digest and statistics. The text is
    the same in both dialects.
    """
    options = {} if textconv else loading()
    if options.get("shapes") or options.get("constants"):
        click.echo(show_files(open_files(find_model(model), dialect, **options).text.files))
    else:
        click.echo(show_for_git(model) if textconv else show(model))
