"""Optional libraries, which are imported on first use."""

from importlib import import_module
from typing import Any

from nnefkit.grammar.errors import Error, Note


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A module of an extra. Without it, the error says what `purpose` needs installed."""
    try:
        return import_module(module)
    except ImportError as error:
        message = f"{purpose} needs the package '{module}': pip install 'nnefkit[{extra}]'"
        raise Error(message, "usage", notes=[Note(str(error))]) from None
