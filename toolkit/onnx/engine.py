"""Runs a graph in onnxruntime, through its export."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nnefkit.extras import import_extra
from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph

CODE = "engine"
_ONLY_FATAL_MESSAGES = 4


class OnnxSession:
    """A graph that onnxruntime has loaded. Each call is a run from fresh state."""

    def __init__(self, graph: Graph, providers: Sequence[Any] = ()) -> None:
        runtime = import_extra("onnxruntime", "onnx", "running a model in onnxruntime")
        from nnefkit.onnx.exporter import export, files  # which needs the extra too

        chosen = _checked(providers or ["CPUExecutionProvider"], runtime.get_available_providers())
        options = runtime.SessionOptions()
        # By itself it counts the machine's cores, and pins a thread to each.
        options.intra_op_num_threads, options.inter_op_num_threads = _cores(), 1
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.log_severity_level = _ONLY_FATAL_MESSAGES
        exported, self._inputs = export(graph), [tensor.name for tensor in graph.inputs]
        model: bytes | Path
        if files.fits_one_file(exported):
            model = files.to_bytes(exported)
        else:  # the session maps the weights, so their file lasts as long as it does
            self._folder = TemporaryDirectory(ignore_cleanup_errors=True)
            files.write(exported, model := Path(self._folder.name, "model.onnx"))
        del exported
        with _reporting("refuses the model"):
            self._session = runtime.InferenceSession(model, options, chosen, enable_fallback=False)
        self._session._model_bytes = None  # a second copy of the weights, kept only to fall back
        for name in map(_name_of, chosen):
            if name not in self._session.get_providers():
                raise Error(f"onnxruntime could not start {name}", CODE)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        feed = {
            name: array.astype(object) if array.dtype.kind == "U" else np.asarray(array, order="C")
            for name, array in zip(self._inputs, inputs, strict=True)
        }
        with _reporting("failed in the run"):
            outputs = self._session.run(None, feed)
        return [array.astype(str) if array.dtype == object else array for array in outputs]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _name_of(provider: Any) -> Any:
    """A provider is a name, or a name with its options."""
    return provider[0] if isinstance(provider, tuple | list) and provider else provider


def _checked(providers: Sequence[Any], available: list[str]) -> list[Any]:
    """onnxruntime would only warn of one that it lacks, and run on the processor."""
    for name in map(_name_of, providers):
        if name not in available:
            message = f"onnxruntime has no provider {name!r} here; it has {', '.join(available)}"
            raise misspelt(message, "usage", str(name), available)
    return [tuple(each) if isinstance(each, list) else each for each in providers]


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors have no base class of their own
        reason = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
        raise Error(f"onnxruntime {what}: {reason}", CODE) from None
