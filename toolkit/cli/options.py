"""Options that several commands share."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import limits

if TYPE_CHECKING:
    from nnefkit.model import Model
    from nnefkit.registry.registry import Registry

Command = TypeVar("Command", bound=Callable[..., Any])
DIALECT = click.Choice(["khronos", "tract"])
TOLERANCE = click.FloatRange(min=0)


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


def library_option(command: Command) -> Command:
    """`--library`, which `libraries` reads."""
    return click.option(
        "--library",
        metavar="FILE",
        type=click.Path(),
        multiple=True,
        envvar="NNEFKIT_LIBRARY",
        show_envvar=True,
        expose_value=False,
        callback=_keep,
        help="A file of fragments, which a model enables by the file's name.",
    )(command)


def model_options(command: Command) -> Command:
    """`reading_options`, with `--library`, `--shape` and `--constant`, which `loading` reads."""
    for name, metavar, help in (
        ("--constant", "NAME=VALUE", "Fix an input: a number, a list such as 1,2,3, or a file."),
        ("--shape", "NAME=1,3,H,W", "Give an input other extents: numbers, symbols or 2*S."),
    ):
        settings: dict[str, Any] = {"multiple": True, "expose_value": False, "callback": _keep}
        command = click.option(name, metavar=metavar, help=help, **settings)(command)
    return library_option(reading_options(command))


def library_paths() -> list[str]:
    return [path for path in dict.fromkeys(_kept("library")) if path]


def libraries() -> "list[Registry]":
    from nnefkit.registry.registry import Registry  # `fmt` should not wait for the operations

    return list(map(Registry.from_file, library_paths()))


def loading() -> dict[str, Any]:
    """What `model_options` were given, as keywords for `load` or `open_files`."""
    shapes, constants = (named_values(_kept(name), f"--{name}") for name in ("shape", "constant"))
    if shapes or constants:
        from nnefkit.cli.values import read_constants, read_shapes  # slow to import

        shapes, constants = read_shapes(shapes), read_constants(constants)
    return {"registries": libraries(), "shapes": shapes, "constants": constants}


def weights_options(command: Command) -> Command:
    """`--weights` and `--allow-unused-weights`, which `load_with_weights` reads."""
    settings: dict[str, Any] = {"expose_value": False, "callback": _keep}
    help = "Fill the variables by label from a .safetensors or .npz file, or at random."
    weights = click.option("--weights", metavar="FILE|random", help=help, **settings)
    help = "Ignore the arrays of --weights that no variable takes."
    lenient = click.option("--allow-unused-weights", is_flag=True, help=help, **settings)
    return weights(lenient(command))


def load_with_weights(path: str, dialect: str | None, seed: int) -> "Model":
    """The weights come before new shapes, which only a valid model can take."""
    from nnefkit.model import load  # `check` and `fmt` should not wait for the interpreter

    options, weights = loading(), _kept("weights")
    if not weights:
        return load(path, dialect, **options)
    model = load(path, dialect, options["registries"])
    if weights == "random":
        model = model.with_random_weights(seed)
    else:
        model = model.with_weights(weights, strict=not _kept("allow_unused_weights"))
    model = model.with_shapes(options["shapes"]) if options["shapes"] else model
    return model.with_constants(options["constants"]) if options["constants"] else model


def named_values(pairs: Iterable[str], option: str, what: str = "VALUE") -> dict[str, Any]:
    """The texts of a repeatable option of the form NAME=VALUE."""
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not name or not equals:
            raise click.BadParameter(f"expected NAME={what}, not '{pair}'", param_hint=option)
        if values.setdefault(name, value) != value:
            raise click.BadParameter(f"'{name}' is given twice", param_hint=option)
    return values


def _keep(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    context.meta[f"nnefkit.{parameter.name}"] = value


def _kept(name: str) -> Any:
    return click.get_current_context().meta.get(f"nnefkit.{name}", ())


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
