"""`nnefkit ops`."""

import click

from nnefkit import operation_docs
from nnefkit.cli.options import libraries, library_option
from nnefkit.grammar.errors import printable
from nnefkit.registry.catalogue import Catalogue


@click.command("ops")
@click.argument("name", metavar="[WORD]", required=False)
@click.option("--markdown", is_flag=True, help="Print the whole reference page.")
@library_option
def command(name: str | None, markdown: bool) -> None:
    """Show the signatures of operations, with their defaults.

    WORD is an operation, to see what it does, or a registry such as tract_core. Any other word is
    sought in names and descriptions, and among PyTorch's and ONNX's names. Without WORD, every
    operation is listed.
    """
    if markdown and name:
        raise click.UsageError("--markdown prints every operation, and takes no WORD")
    if markdown:
        click.echo(operation_docs.reference_page(), nl=False)
    else:
        own = libraries()
        everything = Catalogue(registries=own).registries()
        text = operation_docs.describe(name, own) if name else operation_docs.listing(everything)
        click.echo("\n".join(map(printable, text.split("\n"))))
