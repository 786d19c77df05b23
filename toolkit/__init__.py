"""Read, check, format, run, convert and review NNEF models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnefkit.building import GraphBuilder as GraphBuilder
    from nnefkit.checking import check as check
    from nnefkit.editing import Editor as Editor
    from nnefkit.grammar.errors import Diagnostic as Diagnostic
    from nnefkit.grammar.errors import Error as Error
    from nnefkit.grammar.limits import limits as limits
    from nnefkit.model import Model as Model
    from nnefkit.model import Session as Session
    from nnefkit.model import chain as chain
    from nnefkit.model import load as load
    from nnefkit.model import loads as loads
    from nnefkit.nnef.facts import Fact as Fact
    from nnefkit.nnef.operation import Stateful as Stateful
    from nnefkit.registry.declaration import Primitive as Primitive
    from nnefkit.registry.declaration import primitive as primitive
    from nnefkit.registry.registry import Registry as Registry
    from nnefkit.review import Diff as Diff
    from nnefkit.review import diff as diff
    from nnefkit.streaming import Stream as Stream

# Each name is imported on first use, so that a command pays only for what it needs.
_HOMES = {
    "GraphBuilder": "building",
    "Editor": "editing",
    "diff": "review",
    "Diff": "review",
    "Stream": "streaming",
    "check": "checking",
    "Diagnostic": "grammar.errors",
    "Error": "grammar.errors",
    "limits": "grammar.limits",
    "Model": "model",
    "Session": "model",
    "chain": "model",
    "load": "model",
    "loads": "model",
    "Fact": "nnef.facts",
    "Stateful": "nnef.operation",
    "Primitive": "registry.declaration",
    "primitive": "registry.declaration",
    "Registry": "registry.registry",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nnefkit' has no attribute '{name}'")
    value = globals()[name] = getattr(import_module(f"nnefkit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
