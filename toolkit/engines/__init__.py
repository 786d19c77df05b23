"""Other runtimes, which run a model in place of the numpy engine or judge a conversion.

Each is a module here with an `ENGINE`, imported when it is asked for by name.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt

if TYPE_CHECKING:
    from nnefkit.engines.engine import Engine

DEFAULT = "numpy"
NAMES = (DEFAULT, "onnxruntime", "tract", "khronos")


def engine_named(name: str, providers: Sequence[Any] = ()) -> "Engine":
    """Any engine but the default, which is `interpreter.runner`."""
    if providers and name != "onnxruntime":
        raise Error(f"only the engine 'onnxruntime' has providers, not '{name}'", "usage")
    if name == DEFAULT or name not in NAMES:
        message = f"there is no engine '{name}'; the engines are {', '.join(NAMES)}"
        raise misspelt(message, "usage", str(name), NAMES)
    module = import_module(f"{__name__}.{name}")
    engine: Engine = module.with_providers(providers) if providers else module.ENGINE
    return engine
