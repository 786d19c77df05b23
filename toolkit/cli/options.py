"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import limits

Command = TypeVar("Command", bound=Callable[..., Any])
DIALECT = click.Choice(["khronos", "tract"])


def whole_numbers(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, int]:
    """The callback of a repeatable option of the form NAME=N."""
    values = {}
    for pair in pairs:
        name, _, number = (part.strip() for part in pair.partition("="))
        if not name or not number.isascii() or not number.isdigit() or len(number) > 18:
            raise click.BadParameter(f"expected NAME=N with a whole number, not '{pair}'")
        values[name] = int(number)
    return values


def _apply_limits(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> None:
    try:
        context.with_resource(limits(**whole_numbers(context, parameter, pairs)))
    except Error as error:
        raise click.BadParameter(error.message) from None


def limit_option(command: Command) -> Command:
    return click.option(
        "--limit",
        metavar="NAME=N",
        multiple=True,
        expose_value=False,
        callback=_apply_limits,
        help="Change a limit on the size of input.",
    )(command)


def reading_options(command: Command) -> Command:
    """`--dialect`, passed on as `dialect`, and `--limit`."""
    help = "Read the text in this dialect, whatever it looks like."
    return click.option("--dialect", type=DIALECT, help=help)(limit_option(command))


def set_option(command: Command) -> Command:
    """`--set`, passed on as the dictionary `symbols`."""
    return click.option(
        "--set",
        "symbols",
        metavar="SYMBOL=N",
        multiple=True,
        callback=whole_numbers,
        help="Give a symbolic dimension a value.",
    )(command)


def pulse_options(command: Command) -> Command:
    """`--pulse` and `--symbol`, passed on under those names."""
    pulse = click.option(
        "--pulse", type=click.IntRange(min=1), metavar="N", help="Take N frames at a time."
    )
    help = "The symbol of the time axis, for --pulse.  [default: the inputs' only symbol, else S]"
    return pulse(click.option("--symbol", help=help)(command))
