"""Other runtimes, which run a model in place of the numpy engine or judge a conversion.

Each is a module here with an `ENGINE`, imported when it is asked for by name.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from nnefkit.grammar.suggestions import misspelt

if TYPE_CHECKING:
    from nnefkit.engines.engine import Engine

DEFAULT = "numpy"
NAMES = (DEFAULT, "tract", "khronos")


def engine_named(name: str) -> "Engine":
    """Any engine but the default, which is `interpreter.runner`."""
    if name == DEFAULT or name not in NAMES:
        message = f"there is no engine '{name}'; the engines are {', '.join(NAMES)}"
        raise misspelt(message, "usage", str(name), NAMES)
    engine: Engine = import_module(f"{__name__}.{name}").ENGINE
    return engine
