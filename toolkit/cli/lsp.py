"""`nnefkit lsp`."""

from importlib.util import find_spec

import click

from nnefkit.cli.options import DIALECT, library_option, library_paths, reading_options


@click.command("lsp")
@click.option("--target", type=DIALECT, help="Also warn of what this target would get wrong.")
@click.option(
    "--stdio", is_flag=True, expose_value=False, help="The default; some editors pass it."
)
@click.option(
    "--clientProcessId",
    "client",
    type=click.IntRange(1, 2**31 - 1),
    metavar="PID",
    help="Exit when this process has ended.",
)
@library_option
@reading_options
def command(target: str | None, client: int | None, dialect: str | None) -> int:
    """Serve an editor, over standard input and output.

    It needs the extra `lsp`. The folder editors/ has set-ups for VS Code, Neovim and Helix.
    """
    if find_spec("pygls") is None:
        raise click.UsageError("the language server needs pygls: install nnefkit's extra 'lsp'")
    from nnefkit.lsp.server import Server

    return Server(dialect, target, library_paths()).serve(client)
