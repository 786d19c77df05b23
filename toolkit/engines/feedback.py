"""Runs a model with state in another runtime: exposed, and fed back from run to run."""

from collections.abc import Sequence

import numpy as np

from nnefkit.conversion import to_dialect
from nnefkit.engines.engine import Engine
from nnefkit.interpreter.inputs import read_symbols
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.state import with_state_exposed


def with_feedback(engine: Engine, dialect: Dialect | None = None) -> Engine:
    """An engine that exposes a model's state, converts it if a dialect is given, and loads that."""
    return Engine(engine.name, lambda text, graph: _FedBack(engine, text, graph, dialect))


class _FedBack:
    def __init__(
        self, engine: Engine, text: TextModel, graph: Graph, dialect: Dialect | None
    ) -> None:
        text = with_state_exposed(text, graph)
        if dialect:
            text = to_dialect(text, elaborate(text).valid_graph(), dialect)
        self._graph, self._exposed = graph, elaborate(text).valid_graph()
        self._program = engine.load(text, self._exposed)
        self._state: Sequence[Array] = ()

    def __call__(self, inputs: Sequence[Array], fresh: bool = True, /) -> Sequence[Array]:
        arrays = [*inputs, *(self._zeros(inputs) if fresh else self._state)]
        typed = (a.astype(t.fact.dtype) for a, t in zip(arrays, self._exposed.inputs, strict=True))
        outputs, count = self._program(list(typed), True), len(self._graph.outputs)
        self._state = outputs[count:]
        return outputs[:count]

    def _zeros(self, inputs: Sequence[Array]) -> list[Array]:
        """A symbol that only the state has is the length of a cache, which starts empty."""
        symbols = dict.fromkeys(self._exposed.symbols(), 0)
        symbols |= read_symbols(self._graph.inputs, [array.shape for array in inputs])
        facts = [tensor.fact.bound(symbols) for tensor in self._exposed.inputs[len(inputs) :]]
        return [np.zeros(dims.known(fact.shape), fact.dtype) for fact in facts]
