"""The command line. Each command lives in the module of its name, as `command`."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module

import click

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import deep_recursion, out_of_memory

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
    "merge",
    "git-setup",
    "lsp",
)
INTERRUPTED, BROKEN_PIPE = 130, 141


class _Commands(click.Group):
    """A group of commands that imports only the one that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        """click would exit with 1 on a closed pipe, which here means an invalid model."""
        try:
            status = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return BROKEN_PIPE
        return status


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nnefkit")
def nnefkit() -> None:
    """Read, check, format, run, convert and review NNEF models.

    A model is a folder, a graph.nnef, a .tar, a .tgz or an .onnx. The exit status is 0 for success,
    1 for an invalid model or a difference, and 2 for a wrong call.
    """


@deep_recursion
def main() -> None:
    atexit.register(gc.freeze)  # searching a large model for cycles would hold up the exit
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may not fit the locale
    try:
        status = nnefkit.main(prog_name="nnefkit", standalone_mode=False)
    except Error as error:
        click.echo(str(error), err=True)
        status = 1
    except MemoryError as error:
        click.echo(str(out_of_memory(error)), err=True)
        status = 1
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    except OSError as error:  # such as a full disk behind standard output
        click.echo(f"error[file]: {error}", err=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status)
