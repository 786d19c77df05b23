"""Reads the shapes and the numbers that are typed on the command line."""

import ast
import re
from collections.abc import Mapping

import click

from nnefkit.arrays.io import array_named
from nnefkit.editing.extents import read_shape
from nnefkit.editing.python_values import as_array
from nnefkit.grammar.errors import Error
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.facts import Array

_WORDS = {"true": "True", "false": "False", "inf": "1e999"}


def read_shapes(texts: Mapping[str, str]) -> dict[str, Shape]:
    try:
        return {name: read_shape(text) for name, text in texts.items()}
    except Error as error:
        raise click.BadParameter(error.message, param_hint="--shape") from None


def read_constants(texts: Mapping[str, str]) -> dict[str, Array]:
    return {
        name: array_named(text, name)
        if text.lower().endswith((".npy", ".npz", ".dat"))
        else read_numbers(text, "--constant")
        for name, text in texts.items()
    }


def read_numbers(text: str, option: str) -> Array:
    """A number or a logical, or a list of them: `1,2,3` or `[[1, 2], [3, 4]]`."""
    literal = re.sub(r"[a-z]{3,}", lambda word: _WORDS.get(word[0], "?"), text.lower())
    try:
        if re.fullmatch(r"(?:[-+\d.e,()\[\] ]|True|False)+", literal):
            return as_array(ast.literal_eval(literal.strip()), text)
    except (Error, SyntaxError, ValueError, TypeError, RecursionError):
        pass
    message = f"expected a number, true, false or a list such as 1,2,3, not '{text}'"
    raise click.BadParameter(message, param_hint=option)
