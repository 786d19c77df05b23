"""`nnefkit fmt`."""

import io
import re
import sys
from pathlib import Path

import click

from nnefkit.cli.options import reading_options
from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.formatter import format_graph, format_quantization
from nnefkit.grammar.formatter.diff import layout_diff
from nnefkit.grammar.limits import current_limits
from nnefkit.grammar.source import Source
from nnefkit.nnef.blobs import Blob, FileBlob, file_error
from nnefkit.nnef.files import GRAPH, QUANT, decode, encode
from nnefkit.nnef.files.archives import is_archive
from nnefkit.nnef.files.atomic import replace_file
from nnefkit.nnef.files.folders import read_file, read_folder

STANDARD_INPUT = "-"
_STARTS_WITH_ENTRY = re.compile(r"""\ufeff?(?:\s|#[^\r\n]*+)*+i?["']""")


@click.command("fmt")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Write nothing; exit with 1 if a file would change.")
@click.option("--diff", is_flag=True, help="Write nothing; print what would change.")
@reading_options
def command(paths: tuple[str, ...], check: bool, diff: bool, dialect: str | None) -> int:
    """Lay out graph.nnef and graph.quant files, in place.

    FILE may be a folder, for every .nnef file and graph.quant below it, or - to read standard
    input and write standard output. Comments, literals and line ends stay as they are, and the
    layout is the same in both dialects.
    """
    failed = False
    for path in dict.fromkeys(paths):
        try:
            blobs = _texts_at(path)
        except Error as error:
            blobs, failed = [], True
            click.echo(str(error), err=True)
        for blob in blobs:
            try:
                failed |= _format(blob, check, diff) and check
            except Error as error:
                failed = True
                click.echo(str(error), err=True)
    return int(failed)


def _texts_at(path: str) -> list[Blob]:
    if path == STANDARD_INPUT:
        return [Blob("<stdin>", sys.stdin.buffer.read(current_limits().text_bytes + 1))]
    try:
        if not Path(path).is_dir():
            return [read_file(path)]
        blobs = read_folder(Path(path)).blobs
    except OSError as error:
        raise file_error(error, error.filename or path) from error
    texts: list[Blob] = [
        blob
        for name, blob in blobs.items()
        if isinstance(blob, FileBlob) and (name.endswith(".nnef") or Path(name).name == QUANT)
        if not is_archive(blob)
    ]
    if not texts:
        raise Error(f"there is no {GRAPH} here, or in any folder below", "no-graph", path=path)
    return texts


def _format(blob: Blob, check: bool, diff: bool) -> bool:
    """Whether the text changes, or would."""
    if is_archive(blob):
        message = "fmt leaves archives alone; unpack this with 'nnefkit convert ARCHIVE FOLDER'"
        raise Error(message, "foreign-file", path=blob.name)
    source = decode(blob)
    text = format_quantization(source) if _is_quantization(source) else format_graph(source)
    changes = text != source.text
    if check or diff:
        if changes and diff:
            _print_diff(source, text)
        if changes:
            click.echo(printable(f"would format {blob.name}"), err=True)
    elif not isinstance(blob, FileBlob):
        _print_exactly(text)
    elif changes:
        if not blob.is_file(blob.path):
            raise Error("the file changed while it was being formatted", "file", path=blob.name)
        replace_file(blob.path, encode(text))
        click.echo(printable(f"formatted {blob.name}"), err=True)
    return changes


def _is_quantization(source: Source) -> bool:
    return source.name.endswith(".quant") or bool(_STARTS_WITH_ENTRY.match(source.text))


def _print_exactly(text: str) -> None:
    """As UTF-8 with its own line ends, whatever the locale and the system."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    sys.stdout.write(text)


def _print_diff(source: Source, text: str) -> None:
    """Byte for byte, so that `patch` takes it; only for a terminal is it made harmless."""
    lines = layout_diff(printable(source.name), source.text, text)
    if not sys.stdout.isatty():
        _print_exactly("".join(lines))
        return
    for line in lines:
        shown = printable(line.rstrip("\r\n").expandtabs())
        click.secho(shown, fg={"-": "red", "+": "green", "@": "cyan"}.get(line[0]))
