"""How large an input may be. `docs/limits.md` explains each limit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from attrs import evolve, fields_dict, frozen

from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Span
from nnefkit.grammar.suggestions import misspelt

FRAMES_PER_LEVEL = 30


@frozen
class Limits:
    text_bytes: int = 128 << 20
    nesting: int = 200
    recursion: int = 500
    expansion: int = 100_000
    nodes: int = 2_000_000
    array_items: int = 1_000_000
    dimension_size: int = 2_000
    archive_members: int = 500_000
    unpacked_bytes: int = 32 << 30
    run_bytes: int = 16 << 30


_DEFAULTS = Limits()
_current: ContextVar[Limits] = ContextVar("limits", default=_DEFAULTS)


class LimitError(Error):
    """Input past a limit. Unlike other faults, it ends a check at once."""


def current_limits() -> Limits:
    return _current.get()


@contextmanager
def limits(**changes: int) -> Iterator[Limits]:
    """Change limits within a `with` block: `with nnefkit.limits(nesting=1000): ...`."""
    known = fields_dict(Limits)
    for name in sorted(changes.keys() - known):
        raise misspelt(f"there is no limit named '{name}'", "usage", name, known)
    token = _current.set(evolve(_current.get(), **changes))
    try:
        yield _current.get()
    finally:
        _current.reset(token)


def past_limit(name: str, what: str, span: Span | None = None, path: object = None) -> LimitError:
    value = getattr(current_limits(), name)
    message = f"{what}: the limit '{name}' is {value:,} (raise it with --limit {name}=N)"
    return LimitError(message, "limit", span, path=path)


def make_room_for_recursion() -> None:
    """Let Python's stack hold whatever the limits on nesting and recursion let through."""
    allowed = current_limits()
    needed = FRAMES_PER_LEVEL * (allowed.nesting + allowed.recursion)
    if sys.getrecursionlimit() < needed:
        sys.setrecursionlimit(min(needed, 1 << 30))
