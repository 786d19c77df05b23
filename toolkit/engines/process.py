"""Models in the child process. Both NNEF runtimes abort on some models, so neither runs in ours.

One child serves all models, and is replaced when it dies.
"""

import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnefkit.grammar.errors import Error, Note
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files import Files
from nnefkit.nnef.files.save import save_files

CODE = "engine"
MOST_LINES_SHOWN = 12
LONGEST_LINE_SHOWN = 300
_FILLER = re.compile(r'|opening file ""|Caused by:|note: run with `RUST_BACKTRACE.*')


class RemoteModel:
    """A copy of a model's files, for the runtime that `child.py` knows by the name `runtime`.

    `title` is what messages call the runtime.
    """

    def __init__(self, runtime: str, title: str, files: Files, **options: Any) -> None:
        self._runtime, self._title, self._options = runtime, title, options
        self._place = files.place or None
        scratch = tempfile.mkdtemp(prefix="nnefkit-")
        self._folder = os.path.join(scratch, "model")
        weakref.finalize(self, _discard, scratch, self._folder, os.getpid())
        save_files(files, self._folder)
        self._child: _Child | None = None

    def parse(self) -> None:
        """Have Khronos's parser read the files, without the interpreter."""
        with _lock:
            self._ask(_current_child(), "load", "parse", self._options)

    def loaded(self) -> "RemoteModel":
        with _lock:
            child = _current_child()
            self._ask(child, "load", "load", self._runtime, self._options)
            self._child = child
        return self

    def __call__(self, inputs: Sequence[Array], fresh: bool = True, /) -> list[Array]:
        with _lock:
            child = _current_child()
            if child is not self._child:
                if not fresh:
                    message = f"the process of {self._title} ended, and the model's state with it"
                    raise Error(message, CODE, path=self._place)
                self.loaded()
            arrays = [np.asarray(array, order="C") for array in inputs]
            outputs: list[Array] = self._ask(child, "run", "run", arrays, fresh)
        return outputs

    def _ask(self, child: "_Child", verb: str, method: str, *arguments: Any) -> Any:
        try:
            refusal, result = child.ask(method, self._folder, *arguments)
        except _Died as death:
            message = f"{self._title} crashed while it tried to {verb} the model"
            raise self._error(f"{message} (exit status {death.status})", death.printed) from None
        if refusal is not None:
            raise self._error(f"{self._title} cannot {verb} the model", refusal)
        return result

    def _error(self, message: str, details: str) -> Error:
        lines = [line.strip() for line in details.replace(self._folder, "").splitlines()]
        shown = [line[:LONGEST_LINE_SHOWN] for line in lines if not _FILLER.fullmatch(line)]
        if len(shown) > MOST_LINES_SHOWN:  # the place comes first, and the cause last
            shown[MOST_LINES_SHOWN // 2 : -MOST_LINES_SHOWN // 2] = ["..."]
        return Error(message, CODE, path=self._place, notes=map(Note, shown))


class _Died(Exception):
    def __init__(self, status: int, printed: str) -> None:
        self.status, self.printed = status, printed


class _Child:
    def __init__(self) -> None:
        self.parent = os.getpid()
        self._printed: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        # -P keeps the script's folder, where tract.py is ours, off the module path.
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            env=os.environ | {"RUST_BACKTRACE": "0", "RUST_LIB_BACKTRACE": "0"},
        )
        self._end = weakref.finalize(self, _end, self.process, self._printed, self.parent)

    def ask(self, method: str, *arguments: Any) -> tuple[str | None, Any]:
        requests, answers = self.process.stdin, self.process.stdout
        assert requests and answers
        earlier = os.fstat(self._printed.fileno()).st_size
        try:
            pickle.dump((method, arguments), requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            answer: tuple[str | None, Any] = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = self.process.wait()
            self._printed.seek(earlier)
            raise _Died(status, self._printed.read().decode(errors="replace")) from None
        except BaseException:  # such as Ctrl-C: the next request would get this one's answer
            self._end()
            raise
        return answer


def _end(process: "subprocess.Popen[bytes]", printed: IO[bytes], parent: int) -> None:
    if parent == os.getpid():  # a fork inherits the object, but not the child
        process.kill()
        with suppress(OSError), printed, process:
            pass


_lock = threading.RLock()
_child: _Child | None = None
_discarded: list[str] = []
"""Folders of models that the child may drop. A finalizer may run within a request, so it waits."""


def _current_child() -> _Child:
    global _child
    if _child and _child.parent == os.getpid() and _child.process.poll() is None:
        with suppress(_Died):
            while _discarded:
                _child.ask("unload", _discarded.pop())
            return _child
    _child = _Child()
    return _child


def _discard(scratch: str, folder: str, owner: int) -> None:
    if owner == os.getpid():
        shutil.rmtree(scratch, ignore_errors=True)
        _discarded.append(folder)
