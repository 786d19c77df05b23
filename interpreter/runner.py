"""Runs a graph, with a plan for each set of input shapes."""

import copy
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nnefkit.interpreter.inputs import checked_inputs, read_symbols
from nnefkit.interpreter.lowering import lower
from nnefkit.interpreter.plan import Plan, State
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.rewriting import bind

MOST_PLANS = 16


class Runner:
    """Holds no state of its own, so threads may share it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.plan = lru_cache(MOST_PLANS)(self._plan)

    def run(self, inputs: Mapping[str, Any], state: State | None = None) -> dict[str, Array]:
        """Run on a caller's arrays. Only a run that succeeds updates `state`."""
        arrays = checked_inputs(self.graph.inputs, inputs)
        new_state = dict(state or {})
        with np.errstate(all="ignore"):
            outputs = self.run_arrays(arrays, new_state)
            if state is not None and new_state:
                state.update(copy.deepcopy(new_state))  # it may hold views of the caller's arrays
        return {
            t.name: np.array(out, order="C")
            for t, out in zip(self.graph.outputs, outputs, strict=True)
        }

    def run_arrays(self, inputs: Sequence[Array], state: State) -> Sequence[Array]:
        """Run on arrays of the right types. The results are not the caller's to change."""
        return self.plan(tuple([array.shape for array in inputs])).run(inputs, state)

    def _plan(self, shapes: tuple[tuple[int, ...], ...]) -> Plan:
        symbols = read_symbols(self.graph.inputs, shapes)
        graph = bind(self.graph, symbols) if symbols else self.graph
        return Plan(lower(graph), lambda body: Runner(body).run_arrays)
