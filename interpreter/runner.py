"""Runs a graph, with a plan for each set of input shapes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np

from nnefkit.interpreter.inputs import checked_inputs, read_symbols
from nnefkit.interpreter.lowering import lower
from nnefkit.interpreter.plan import Plan, State, Watch
from nnefkit.interpreter.profile import Profile, profile_of
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.rewriting import bind

MOST_PLANS = 16


class Runner:
    """Holds no state of its own, so threads may share it.

    With `reference`, it runs the operations' own kernels alone: no fusion and no fast kernel.
    """

    def __init__(self, graph: Graph, reference: bool = False) -> None:
        self.graph = graph
        self.reference = reference
        self.plan = lru_cache(MOST_PLANS)(self._plan)

    def run(
        self,
        inputs: Mapping[str, Any],
        state: State | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> dict[str, Array]:
        """Run on a caller's arrays. Only a run that succeeds updates `state`.

        `progress(done, total)` is called after each step.
        """
        arrays = checked_inputs(self.graph.inputs, inputs)
        plan, done = self.plan(tuple([array.shape for array in arrays])), count(1)
        watch = (lambda _: progress(next(done), len(plan.steps))) if progress else None
        return self._run(plan, arrays, state, watch)

    def profile(self, inputs: Mapping[str, Any]) -> Profile:
        """Time each step of a run from fresh state, after one run that warms the caches."""
        arrays = checked_inputs(self.graph.inputs, inputs)
        plan = self.plan(tuple([array.shape for array in arrays]))
        self._run(plan, arrays, None, None)
        marks: list[tuple[Node, float]] = []
        start = perf_counter()
        outputs = self._run(plan, arrays, None, lambda node: marks.append((node, perf_counter())))
        seconds = perf_counter() - start
        starts = [start, *(end for _, end in marks)]
        steps = [(node, end - begin) for (node, end), begin in zip(marks, starts, strict=False)]
        return profile_of(self.graph, seconds, outputs, steps)

    def run_arrays(self, inputs: Sequence[Array], state: State) -> Sequence[Array]:
        """Run on arrays of the right types. The results are not the caller's to change."""
        return self.plan(tuple([array.shape for array in inputs])).run(inputs, state)

    def _run(
        self, plan: Plan, arrays: list[Array], state: State | None, watch: Watch | None
    ) -> dict[str, Array]:
        new_state = dict(state or {})
        with np.errstate(all="ignore"):
            outputs = plan.run(arrays, new_state, watch)
            if state is not None and new_state:
                state.update(copy.deepcopy(new_state))  # it may hold views of the caller's arrays
        return {
            t.name: np.array(out, order="C")
            for t, out in zip(self.graph.outputs, outputs, strict=True)
        }

    def _plan(self, shapes: tuple[tuple[int, ...], ...]) -> Plan:
        symbols = read_symbols(self.graph.inputs, shapes)
        graph = bind(self.graph, symbols) if symbols else self.graph
        return Plan(lower(graph), lambda body: Runner(body, self.reference).run_arrays)
