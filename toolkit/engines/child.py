"""The script of the process in which tract and Khronos's interpreter run.

It reads pickled requests and answers each with `(error message or None, result)`. It imports
nothing of nnefkit, so that it starts quickly and owes nothing to the code that it judges.
"""

import os
import pickle
import signal
from importlib import import_module
from typing import Any


class Tract:
    """A model in tract."""

    def __init__(self, folder: str) -> None:
        reader = import_module("tract").nnef()
        reader = reader.with_onnx().with_pulse().with_tract_extra().with_tract_transformers()
        self.runnable = reader.load(folder).into_runnable()
        self.state: Any = None

    def run(self, inputs: list[Any], fresh: bool) -> list[Any]:
        if fresh or self.state is None:
            self.state = self.runnable.spawn_state()
        return [tensor.to_numpy() for tensor in self.state.run(inputs)]

    def close(self) -> None:
        self.state = None


class Khronos:
    """A model in Khronos's interpreter, which expands the `lowered` fragments."""

    def __init__(self, folder: str, lowered: list[str]) -> None:
        self.session = import_module("nnef").Session(folder, lowered=lowered)

    def run(self, inputs: list[Any], fresh: bool) -> list[Any]:
        """It keeps no state: its `update` only passes the value on."""
        return list(self.session(*inputs))

    def close(self) -> None:
        self.session.__exit__(None, None, None)


class Server:
    """The requests, as methods. A model is known by its folder."""

    def __init__(self) -> None:
        self.models: dict[str, Tract | Khronos] = {}

    def load(self, folder: str, runtime: str, options: dict[str, Any]) -> None:
        self.models[folder] = {"tract": Tract, "khronos": Khronos}[runtime](folder, **options)

    def run(self, folder: str, inputs: list[Any], fresh: bool) -> list[Any]:
        return self.models[folder].run(inputs, fresh)

    def parse(self, folder: str, options: dict[str, Any]) -> None:
        import_module("nnef").load_graph(folder, **options)

    def unload(self, folder: str) -> None:
        if folder in self.models:
            self.models.pop(folder).close()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must not mix with the answers
    server = Server()
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        answer: tuple[str | None, Any]
        try:
            answer = None, getattr(server, method)(*arguments)
        except Exception as error:  # the runtimes raise many kinds
            answer = str(error) or type(error).__name__, None
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    main()
