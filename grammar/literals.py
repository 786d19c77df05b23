"""The spelling of names, strings and numbers."""

import math
import re

import numpy as np

from nnefkit.grammar.errors import Error

PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\Z")


def spell_name(name: str) -> str:
    if PLAIN_NAME.match(name) and name not in ("true", "false"):
        return name
    return "i" + spell_string(name, '"')


def spell_string(text: str, quote: str = "'") -> str:
    # tract refuses a bare quote of either kind.
    return quote + re.sub(r"""(['"\\])""", r"\\\1", text) + quote


def spell_scalar(value: float | np.floating) -> str:
    """The shortest text that reads back as the same value of the same precision."""
    if math.isnan(value):
        raise Error("NaN cannot be written as an NNEF literal", "unwritable")
    if isinstance(value, np.floating) and type(value)(float(str(value))) == value:
        value = float(str(value))
    return repr(float(value))
