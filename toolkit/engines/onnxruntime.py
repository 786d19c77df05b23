"""onnxruntime as an engine. It runs the model's export, which keeps no state between runs."""

from collections.abc import Sequence
from typing import Any

from nnefkit.engines.engine import Engine, Program
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.onnx.engine import OnnxSession


def with_providers(providers: Sequence[Any] = ()) -> Engine:
    def load(text: TextModel, graph: Graph) -> Program:
        session = OnnxSession(graph, providers)
        return lambda inputs, fresh=True: session(inputs)

    return Engine("onnxruntime", load, keeps_state=False)


ENGINE = with_providers()
