"""`nnefkit graph`."""

import click

from nnefkit.cli.options import loading, model_options
from nnefkit.draw.formats import as_dot, as_mermaid, as_svg, fits_mermaid, fits_svg
from nnefkit.draw.page import as_html, model_view
from nnefkit.draw.select import draw
from nnefkit.git.revisions import find_model
from nnefkit.grammar.limits import building_trees
from nnefkit.model import open_files

WRITERS = {"mermaid": as_mermaid, "dot": as_dot, "svg": as_svg}
LIMITS = {"mermaid": fits_mermaid, "svg": fits_svg}


@click.command()
@click.argument("model")
@click.option(
    "--format",
    "form",
    type=click.Choice([*WRITERS, "html"]),
    default="mermaid",
    help="Mermaid, Graphviz's DOT, SVG, or a page to explore the model in.",
)
@click.option(
    "--depth",
    type=click.IntRange(min=0),
    metavar="N",
    help="Open N levels of layers and fragments.  [default: the layers, as far as they fit]",
)
@click.option("--around", metavar="TENSOR", multiple=True, help="Draw only what is near this.")
@click.option("--distance", type=click.IntRange(min=0), default=2, help="How near, in edges.")
@model_options
@building_trees()
def command(
    model: str,
    form: str,
    depth: int | None,
    around: tuple[str, ...],
    distance: int,
    dialect: str | None,
) -> None:
    """Draw a model, with shapes on the edges and weights inside their operations."""
    loaded = open_files(find_model(model), dialect, **loading())
    if form == "html":
        click.echo(as_html([model_view(loaded, around, distance, depth)]))
        return
    picture = draw(loaded, around, distance, depth, LIMITS.get(form))
    click.echo(WRITERS[form](picture))
    if picture.depth is not None:
        click.echo(f"Folded to --depth {picture.depth} to fit; --format html has all.", err=True)
    if form == "mermaid" and not fits_mermaid(picture):
        click.echo("This is past Mermaid's default limits; try a smaller --depth.", err=True)
    if picture.lacks_shapes:
        click.echo("Some shapes are unknown; nnefkit check says why.", err=True)
