"""`nnefkit ops`."""

import click

from nnefkit import operation_docs


@click.command("ops")
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print the whole reference page.")
def command(name: str | None, markdown: bool) -> None:
    """Show the signatures of operations, with their defaults.

    NAME is an operation, to see what it does, or a registry such as tract_core. Without NAME,
    every operation is listed.
    """
    if markdown and name:
        raise click.UsageError("--markdown prints every operation, and takes no NAME")
    if markdown:
        click.echo(operation_docs.reference_page(), nl=False)
    else:
        click.echo(operation_docs.describe(name) if name else operation_docs.listing())
