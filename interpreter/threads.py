"""Spreads a kernel's parts over the cores, on threads of our own in place of BLAS's.

BLAS gives each of its threads a fixed share and spins until all are done, so one busy core stalls
every product. Here a part goes to whichever thread is free, the caller's included.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import numpy as np

Part = TypeVar("Part")
# numpy copies a broadcast operand into buffers of this many items, unless its rows are as long.
BUFFERED_ITEMS = 1024
# Python's lock lets only one thread at a time prepare a call, so more would only wait for it.
_MOST_THREADS = 16


@cache
def blas_libraries() -> list[Any]:
    """The BLAS that numpy uses, if it can be told apart, as threadpoolctl's controllers."""
    # Only a model with large tensors waits for this import.
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if "numpy" in library.filepath] or libraries


class _Job(Generic[Part]):
    """Parts that any thread may take. `finished` gets an error or None for each."""

    def __init__(self, function: Callable[[Part], object], parts: Sequence[Part]) -> None:
        self.function: Callable[[Part], object] | None = function
        self.waiting = list(reversed(parts))
        self.finished: SimpleQueue[BaseException | None] = SimpleQueue()

    def work(self) -> None:
        while True:
            try:
                part = self.waiting.pop()
            except IndexError:
                return
            try:
                self.function(part)  # type: ignore[misc]
            except Exception as error:
                self.finished.put(error)
            else:
                self.finished.put(None)


class _Pool:
    """The helper threads. While any run is within it, BLAS has one thread and it has the others."""

    def __init__(self) -> None:
        self.size = 1
        self.jobs: SimpleQueue[_Job[Any]] = SimpleQueue()
        self._helpers = 0
        self._lock, self._runs = threading.Lock(), 0
        self._taken: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._runs:
                counts = [(library, library.get_num_threads() or 1) for library in blas_libraries()]
                self._taken = [(library, count) for library, count in counts if count > 1]
                for library, count in self._taken:
                    library.set_num_threads(1)
                    self.size = min(count, _MOST_THREADS)
            self._runs += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._runs -= 1
            if not self._runs:
                self._give_back()

    def offer(self, job: _Job[Any], helpers: int) -> None:
        if self._helpers < helpers:
            self._grow(helpers)
        for _ in range(min(helpers, self._helpers)):
            self.jobs.put(job)

    def after_fork(self) -> None:
        """A child has none of its parent's other threads, nor their runs."""
        self._give_back()
        _Pool.__init__(self)

    def _give_back(self) -> None:
        for library, count in self._taken:
            library.set_num_threads(count)
        self.size, self._taken = 1, []

    def _grow(self, helpers: int) -> None:
        with self._lock, suppress(RuntimeError):  # without more threads, the caller does the work
            while self._helpers < helpers:
                threading.Thread(target=self._serve, name="nnefkit", daemon=True).start()
                self._helpers += 1

    def _serve(self) -> None:
        np.seterr(all="ignore")
        np.setbufsize(BUFFERED_ITEMS)
        _current.is_in_part = True
        while True:
            self.jobs.get().work()


class _Current(threading.local):
    is_in_part = False


pool, _current = _Pool(), _Current()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.after_fork)


def count() -> int:
    """Into how many parts work is worth cutting here."""
    return 1 if pool.size == 1 or _current.is_in_part else pool.size


def is_in_part() -> bool:
    """Whether other threads are working beside this one."""
    return _current.is_in_part


def for_each(
    function: Callable[[Part], object], parts: Sequence[Part], most: int = _MOST_THREADS
) -> None:
    """Calls the function on each part, in any order, on at most so many threads."""
    helpers = min(count(), len(parts), most) - 1
    if helpers < 1:
        for part in parts:
            function(part)
        return
    job = _Job(function, parts)
    pool.offer(job, helpers)
    _current.is_in_part = True
    try:
        job.work()
    finally:
        _current.is_in_part = False
        job.waiting.clear()  # after an interrupt, helpers take no more
    errors = [job.finished.get() for _ in parts]
    job.function = None  # a helper that is late must not keep the arrays alive
    for error in filter(None, errors):
        raise error
