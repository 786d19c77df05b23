"""Runs any model in another runtime, converting it on the way."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from attrs import evolve

from nnefkit.conversion import to_dialect
from nnefkit.engines.engine import Engine, Program
from nnefkit.engines.process import CODE
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import deep_recursion
from nnefkit.interpreter.inputs import checked_inputs, read_symbols
from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, needed_nodes
from nnefkit.nnef.rewriting.symbols import bind
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_core.retyping import with_types_kept

MOST_PROGRAMS = 4


class Loaded:
    """A model in an engine, as it is. Arrays go in and come out by name."""

    def __init__(self, engine: Engine, text: TextModel, graph: Graph) -> None:
        self.graph = graph
        self._program: Program = engine.load(text, graph)

    def run(self, inputs: Mapping[str, Any], fresh: bool = True) -> dict[str, Array]:
        outputs = self._program(checked_inputs(self.graph.inputs, inputs), fresh)
        return {t.name: array for t, array in zip(self.graph.outputs, outputs, strict=True)}


class EngineRunner:
    """Another runtime in place of the numpy engine: the same inputs, outputs and types.

    It computes `outputs`, which may be any tensors of the graph.
    """

    def __init__(
        self, engine: Engine, text: TextModel, graph: Graph, outputs: Sequence[Tensor]
    ) -> None:
        self.engine, self._text, self._graph, self._outputs = engine, text, graph, outputs
        self._computed = [t for t in dict.fromkeys(outputs) if t not in graph.inputs]
        self._bound = lru_cache(MOST_PROGRAMS)(self._load)

    @deep_recursion
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        tensors = self._graph.inputs
        arrays = checked_inputs(tensors, inputs)
        symbols = read_symbols(tensors, [array.shape for array in arrays])
        for assertion in self._graph.assertions:
            assertion.bound(symbols)
        results = {tensor.name: array for tensor, array in zip(tensors, arrays, strict=True)}
        if self._computed:
            loaded = self._symbolic if symbols else None
            results |= (loaded or self._bound(tuple(symbols.items()))).run(results)
        return {t.name: _in_type_of(t, results[t.name]) for t in self._outputs}

    @cached_property
    def _symbolic(self) -> Loaded | None:
        """One program for inputs of all shapes, unless the conversion needs numbers."""
        try:
            return self._load(())
        except Error as error:
            if error.code != "conversion":
                raise
        return None

    def _load(self, symbols: tuple[tuple[str, int], ...]) -> Loaded:
        text, graph = self._text, self._graph
        if tuple(self._computed) != graph.outputs:
            text, graph = with_outputs(text, graph, self._computed)
        if symbols:
            text, graph = with_symbols(text, graph, dict(symbols))
        if self.engine.dialect:
            text = to_dialect(text, graph, self.engine.dialect)
            graph = elaborate(text).valid_graph()
        for node in graph.nodes:
            if reason := self.engine.lacks(node):
                raise Error(reason, CODE, path=text.files.place or None)
        return Loaded(self.engine, text, graph)


def with_outputs(
    text: TextModel, graph: Graph, outputs: Sequence[Tensor]
) -> tuple[TextModel, Graph]:
    """The model with other outputs. Its statements stay as they are if they name all of those."""
    are_named = all(tensor.name in text.index.graph_assignments for tensor in outputs)
    nodes = needed_nodes(graph.nodes, [*graph.inputs, *outputs])
    new = evolve(graph, outputs=tuple(outputs), nodes=nodes)
    written = write(text, graph, new, lambda statement: are_named)
    return written, elaborate(written).valid_graph()


def with_symbols(
    text: TextModel, graph: Graph, symbols: Mapping[str, int]
) -> tuple[TextModel, Graph]:
    written = write(text, graph, with_types_kept(bind(graph, symbols)))
    return written, elaborate(written).valid_graph()


def _in_type_of(tensor: Tensor, array: Array) -> Array:
    """The dialects hold integers in different widths."""
    return array.copy() if array.dtype.kind == "U" else array.astype(tensor.fact.dtype)
