"""`nnefkit graph`."""

import click

from nnefkit.cli.options import reading_options
from nnefkit.draw.formats import as_dot, as_mermaid
from nnefkit.draw.select import draw
from nnefkit.git.revisions import find_files
from nnefkit.model import open_files

WRITERS = {"mermaid": as_mermaid, "dot": as_dot}


@click.command()
@click.argument("model")
@click.option(
    "--format",
    "form",
    type=click.Choice(list(WRITERS)),
    default="mermaid",
    help="Mermaid, or Graphviz's DOT, which suits large graphs.",
)
@click.option("--around", metavar="TENSOR", multiple=True, help="Draw only what is near this.")
@click.option("--distance", type=click.IntRange(min=0), default=2, help="How near, in edges.")
@reading_options
def command(
    model: str, form: str, around: tuple[str, ...], distance: int, dialect: str | None
) -> None:
    """Draw a model, with shapes on the edges and weights inside their operations."""
    picture = draw(open_files(find_files(model), dialect), around, distance)
    click.echo(WRITERS[form](picture))
    if picture.lacks_shapes:
        click.echo("Some shapes are unknown; nnefkit check says why.", err=True)
