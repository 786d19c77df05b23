"""How large an input may be. `docs/limits.md` explains each limit."""

import gc
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from contextvars import ContextVar

from attrs import evolve, fields_dict, frozen

from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Span
from nnefkit.grammar.suggestions import misspelt

MOST_ERRORS = 100
FRAMES_PER_LEVEL = 30


@frozen
class Limits:
    text_bytes: int = 32 << 20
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
    """An error for input past a limit. Unlike others, it ends a check at once."""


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


def out_of_memory(error: MemoryError) -> LimitError:
    traceback.clear_frames(error.__traceback__)  # they hold what filled the memory
    return LimitError("there is not enough memory for this model", "limit")


class _DeepRecursion(ContextDecorator):
    """A block in which Python's stack holds whatever nesting and recursion the limits allow.

    Python's limit is one for all threads, so the last block to end restores it.
    """

    def __init__(self) -> None:
        self._lock, self._open_blocks, self._usual = threading.Lock(), 0, 0

    def __enter__(self) -> None:
        allowed = current_limits()
        needed = min(FRAMES_PER_LEVEL * (allowed.nesting + allowed.recursion), 1 << 30)
        with self._lock:
            if not self._open_blocks:
                self._usual = sys.getrecursionlimit()
            self._open_blocks += 1
            sys.setrecursionlimit(max(needed, sys.getrecursionlimit()))

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._open_blocks -= 1
            if not self._open_blocks:
                sys.setrecursionlimit(self._usual)


deep_recursion = _DeepRecursion()


@contextmanager
def building_trees() -> Iterator[None]:
    """A block that builds or walks a model's trees: recursion is deep, and the collector pauses.

    Trees hold no cycles, and searching them for some doubles the time to build one.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with deep_recursion:
            yield
    except MemoryError as error:
        raise out_of_memory(error) from None
    finally:
        if was_enabled:
            gc.enable()
