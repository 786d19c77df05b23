"""The command line. Each command lives in the module of its name, as `command`."""

import os
import sys
from importlib import import_module

import click

from nnefkit.grammar.errors import Error

COMMANDS = (
    "check",
    "fmt",
    "run",
    "convert",
    "info",
    "ops",
    "diff",
    "show",
    "graph",
    "git-setup",
    "lsp",
)
INTERRUPTED, BROKEN_PIPE = 130, 141


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nnefkit")
def nnefkit() -> None:
    """Read, check, format, run, convert and review NNEF models."""


def main() -> None:
    try:
        status = nnefkit.main(prog_name="nnefkit", standalone_mode=False)
        sys.stdout.flush()
    except Error as error:
        click.echo(str(error), err=True)
        status = 1
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = BROKEN_PIPE
    sys.exit(status)
