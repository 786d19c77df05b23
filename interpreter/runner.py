"""Runs a graph. One plan serves all values of its symbols, and is bound to each set of shapes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache, partial
from itertools import count
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import evolve

from nnefkit.grammar.limits import building_trees, current_limits, deep_recursion
from nnefkit.interpreter import threads
from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.inputs import checked_inputs, read_symbols
from nnefkit.interpreter.profile import Profile, profile_of
from nnefkit.interpreter.reference import RunGraph, State
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.operation import Stateful
from nnefkit.nnef.rewriting.symbols import bind

if TYPE_CHECKING:
    from nnefkit.interpreter.plan import Plan, Watch
    from nnefkit.interpreter.planner import Planner, Runnable

Shapes = tuple[tuple[int, ...], ...]
Symbols = tuple[tuple[str, int], ...]
MOST_PLANS = 64
_MOST_SYMBOLIC_PLANS = 4
_CACHED_ITEMS = 1 << 13
# With smaller tensors, no product is large enough for threads.
_FEWEST_ITEMS_FOR_THREADS = 1 << 12


class Runner:
    """The numpy engine for one graph. It holds no state of its own, so threads may share it.

    With `reference`, it runs the operations' own kernels alone: no fusion and no fast kernel.
    With `specialize`, each set of shapes gets a plan of its own: for few shapes and many runs.
    """

    def __init__(self, graph: Graph, reference: bool = False, specialize: bool = False) -> None:
        self.graph = graph
        self.reference = reference
        self._specialize = specialize or reference
        self._plans = lru_cache(MOST_PLANS)(self._plan)
        self._symbolic_plans = lru_cache(_MOST_SYMBOLIC_PLANS)(self._symbolic_plan)
        # Exporters leave statements that no output needs, and that fit only the traced shapes.
        self._needed = evolve(graph, nodes=needed_nodes(graph.nodes, graph.inputs + graph.outputs))
        stateful = [node.op for node in self._needed.nodes if isinstance(node.op, Stateful)]
        self._tellers = [(key, op) for key, op in enumerate(stateful) if op.carried_symbols(None)]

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
        plan, done = self.plan(tuple([array.shape for array in arrays]), state), count(1)
        watch = (lambda _: progress(next(done), len(plan.nodes))) if progress else None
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

    def run_arrays(
        self, inputs: Sequence[Array], state: State, outer: Symbols = ()
    ) -> Sequence[Array]:
        """Run on arrays of the right types. The results are not the caller's to change."""
        plan = self.plan(tuple([array.shape for array in inputs]), state, outer)
        with self._threads:
            return plan.run(inputs, state)

    def plan(self, shapes: Shapes, state: State | None = None, outer: Symbols = ()) -> "Runnable":
        """The plan for inputs of these shapes, and for the symbols that the state tells.

        `outer` holds the symbols of the graph whose body this one is.
        """
        told: Symbols = ()
        for key, op in self._tellers:
            told += tuple(
                op.carried_symbols(state[key][0] if state and key in state else None).items()
            )
        return self._plans(shapes, told, outer, current_limits().run_bytes)

    @deep_recursion
    def _run(
        self, plan: "Runnable", arrays: list[Array], state: State | None, watch: "Watch | None"
    ) -> dict[str, Array]:
        new_state = dict(state or {})
        with np.errstate(all="ignore"), self._threads:
            np.setbufsize(threads.BUFFERED_ITEMS)
            outputs = plan.run(arrays, new_state, watch)
            if state is not None and new_state:
                state.update(copy.deepcopy(new_state))  # it may hold views of the caller's arrays
        return {
            t.name: _row_major_copy(out) for t, out in zip(self.graph.outputs, outputs, strict=True)
        }

    @cached_property
    def _threads(self) -> AbstractContextManager[None]:
        operands = (t for node in self._needed.all_nodes() for t in node.inputs)
        sizes = (dims.known_volume(tensor.fact.shape) for tensor in operands)
        is_large = any(size is None or size >= _FEWEST_ITEMS_FOR_THREADS for size in sizes)
        return threads.pool if is_large and not self.reference else nullcontext()

    @cached_property
    def _planner(self) -> "Planner":
        from nnefkit.interpreter.planner import Planner  # a model that is only checked needs none

        return Planner(self.reference, self._runner_of)

    def _runner_of(self, body: Graph) -> Callable[[Binding], RunGraph]:
        runner = Runner(body, self.reference, self._specialize)
        return lambda binding: partial(runner.run_arrays, outer=tuple(binding.symbols.items()))

    def _plan(self, shapes: Shapes, told: Symbols, outer: Symbols, run_bytes: int) -> "Runnable":
        """A plan is checked against `run_bytes` when it is made, so that is part of its key."""
        symbols = dict(told) | read_symbols(self.graph.inputs, shapes, outer)
        with building_trees(), np.errstate(all="ignore"):
            if not symbols:
                return self._planner.plan(self._needed)
            if not self._specialize:
                symbolic = self._symbolic_plans(frozenset(symbols), run_bytes)
                if plan := symbolic(Binding(symbols)):
                    return plan
            return self._planner.plan(bind(self._needed, symbols))

    def _symbolic_plan(
        self, given: frozenset[str], run_bytes: int
    ) -> Callable[[Binding], "Plan | None"]:
        return self._planner.symbolic_plan(self._needed, given)


def _row_major_copy(array: Array) -> Array:
    """numpy would pass over the whole of a transposed array once for each of its rows."""
    if array.size <= _CACHED_ITEMS or array.strides[-1] <= array.itemsize:
        return np.array(array, order="C")
    result = np.empty(array.shape, array.dtype)
    step = max(_CACHED_ITEMS * array.shape[-1] // array.size, 256)
    for start in range(0, array.shape[-1], step):
        result[..., start : start + step] = array[..., start : start + step]
    return result
