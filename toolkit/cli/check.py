"""`nnefkit check`."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePath
from typing import Any

import click

from nnefkit.checking import check, reports
from nnefkit.cli.options import DIALECT, loading, model_options
from nnefkit.git.owners import owners_on_disk
from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.nnef.files import GRAPH, QUANT
from nnefkit.onnx.paths import is_onnx

_FORMATS = {"text": reports.as_text, "json": reports.as_json, "github": reports.as_github}


@click.command("check")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--no-weights", is_flag=True, help="Check the text alone, not the tensor files.")
@click.option("--ignore-unknown", is_flag=True, help="For hooks: skip a .dat that no model has.")
@click.option(
    "--target",
    type=DIALECT,
    help="Also warn of what this tool would refuse or compute differently.",
)
@click.option(
    "--format",
    "format_",
    type=click.Choice(list(_FORMATS)),
    default="text",
    show_default=True,
    help="Text for people, a JSON list, or annotations for GitHub Actions.",
)
@model_options
def command(
    models: tuple[str, ...],
    strict: bool,
    no_weights: bool,
    ignore_unknown: bool,
    target: str | None,
    format_: str,
    dialect: str | None,
) -> int:
    """Report every error in models, and what deserves a warning.

    MODEL is a folder, an archive, a graph's text file or a library. Nothing is run, and only the
    headers of tensor files are read. Exits with 1 if there is an error.
    """
    paths = dict.fromkeys(_models_of(models, ignore_unknown))
    try:
        options = loading()
    except Error as error:
        diagnostics = [error.diagnostic]
    else:
        diagnostics = [
            d for p in paths for d in _check(p, dialect, not no_weights, target, options)
        ]
    if report := _FORMATS[format_](diagnostics):
        click.echo(report)
    if format_ == "text":
        click.echo(("\n" if diagnostics else "") + reports.summary(diagnostics), err=True)
    return int(any(strict or diagnostic.severity == "error" for diagnostic in diagnostics))


def _check(
    path: str, dialect: str | None, weights: bool, target: str | None, options: dict[str, Any]
) -> list[Diagnostic]:
    """Only a valid model can take other shapes, so the errors that it has already come first."""
    checked = partial(check, weights=weights, target=target)
    is_changed = options["shapes"] or options["constants"]
    # An ONNX model may need its shapes in order to be imported at all.
    is_first = not (is_changed and is_onnx(path))
    found = checked(path, dialect=dialect, registries=options["registries"]) if is_first else []
    if not is_changed or any(d.severity == "error" for d in found):
        return found
    from nnefkit.model import load  # slow to import

    try:
        return checked(load(path, dialect, **options))
    except Error as error:
        return [error.diagnostic]


def _models_of(paths: Iterable[str], ignore_unknown: bool) -> Iterator[str]:
    """A hook passes whichever files changed. Entries and tensors are checked with their graph."""
    owners = owners_on_disk()
    for path in paths:
        if path.lower().endswith(".dat") and not os.path.isdir(path):
            models = [str(model) for model in owners.of(PurePath(path))]
            yield from models or ([] if ignore_unknown else [path])
        else:
            yield path.removesuffix(QUANT) + GRAPH if os.path.basename(path) == QUANT else path
