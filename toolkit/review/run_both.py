"""Runs two models on the same inputs, and finds the first tensor that differs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.arrays.random import random_inputs
from nnefkit.arrays.statistics import Distance, distance
from nnefkit.grammar.errors import Error
from nnefkit.interpreter.inputs import checked_inputs, read_symbols
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.values import Tensor
from nnefkit.outline.tensors import Inferred
from nnefkit.review.changes import Place, Run, TensorDifference
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.match.cost import NONE

# The search keeps this many items of inner tensors from one run, and runs again for more.
ITEMS_PER_RUN = 32 << 20
Match = tuple[int, Tensor, Tensor]
"""A step of the new graph, its tensor in the old model, and that in the new one."""


def run_both(
    comparison: Comparison,
    old: Inferred,
    new: Inferred,
    inputs: Mapping[str, Any] | None,
    seed: int,
    symbols: Mapping[str, int],
) -> Run:
    origin = f"random inputs (seed {seed})" if inputs is None else "the given inputs"
    try:
        graphs = old.model.graph, new.model.graph
        feeds = _feeds(comparison, graphs, inputs, seed, symbols)
        sizes = read_symbols(graphs[1].inputs, [feeds[1][t.name].shape for t in graphs[1].inputs])
        results = [side.model.run(feed) for side, feed in zip((old, new), feeds, strict=True)]
        ports = [(comparison.backward[b], b) for b in new.body.ports("output")]
        names = [(old.body.steps[a].name, new.body.steps[b].name) for a, b in ports if a != NONE]
        outputs = [_tensor_difference(a, b, results[0][a], results[1][b]) for a, b in names]
        for batch in _batches(_matches(comparison, old, new), sizes):
            olds = _values(graphs[0], [tensor for _, tensor, _ in batch], feeds[0])
            news = _values(graphs[1], [tensor for _, _, tensor in batch], feeds[1])
            for (b, mine, theirs), x, y in zip(batch, olds, news, strict=True):
                difference = _tensor_difference(_written(old, mine), _written(new, theirs), x, y)
                if difference.differs:
                    place = Place.of(new.body.span(new.body.steps[b]))
                    return Run(origin, outputs, difference, place)
        return Run(origin, outputs)
    except Error as error:
        return Run(origin, failure=error.message + (f" ({error.file})" if error.file else ""))


def _feeds(
    comparison: Comparison,
    graphs: tuple[Graph, Graph],
    given: Mapping[str, Any] | None,
    seed: int,
    symbols: Mapping[str, int],
) -> list[dict[str, Array]]:
    """Each model's inputs. A renamed input goes by either name."""
    pairs = [(comparison.backward[b], b) for b in comparison.new.ports("input")]
    renamed = {
        comparison.new.steps[b].name: comparison.old.steps[a].name for a, b in pairs if a != NONE
    }
    aliases = [{old: new for new, old in renamed.items()}, renamed]
    if given is None:
        given = random_inputs(graphs[0], seed, symbols)
        if extra := [tensor for tensor in graphs[1].inputs if tensor.name not in renamed]:
            given = random_inputs(evolve(graphs[1], inputs=tuple(extra)), seed + 1, symbols) | given
    feeds = []
    for graph, alias in zip(graphs, aliases, strict=True):
        keys = {t.name: t.name if t.name in given else alias.get(t.name) for t in graph.inputs}
        chosen = {
            name: given[key] for name, key in keys.items() if key is not None and key in given
        }
        feeds.append(dict(zip(keys, checked_inputs(graph.inputs, chosen), strict=True)))
    return feeds


def _matches(comparison: Comparison, old: Inferred, new: Inferred) -> Iterator[Match]:
    """Weights are left out: where they differ is known, and the question is where that tells."""
    alive = [side.model.graph.producers for side in (old, new)]
    from_inputs: set[int] = set()
    for b, (a, step) in enumerate(zip(comparison.backward, new.body.steps, strict=True)):
        if step.role == "input" or any(ref.step in from_inputs for ref in step.refs):
            from_inputs.add(b)
        if a != NONE and (b in from_inputs or step.role == "output"):
            for mine, theirs in zip(old.results(a), new.results(b), strict=False):
                if mine and theirs and mine in alive[0] and theirs in alive[1]:
                    yield b, mine, theirs


def _batches(matches: Iterator[Match], sizes: Mapping[str, int]) -> Iterator[list[Match]]:
    batch, items = [], 0
    for match in matches:
        batch.append(match)
        items += dims.known_volume(match[2].fact.bound(sizes).shape) or 0
        if items > ITEMS_PER_RUN:
            yield batch
            batch, items = [], 0
    if batch:
        yield batch


def _values(graph: Graph, tensors: Sequence[Tensor], feed: Mapping[str, Array]) -> list[Array]:
    arrays = Runner(evolve(graph, outputs=tuple(dict.fromkeys(tensors)))).run(feed)
    return [arrays[tensor.name] for tensor in tensors]


def _written(side: Inferred, tensor: Tensor) -> str:
    return side.elaboration.definitions[tensor].name


def _tensor_difference(old: str, new: str, before: Array, after: Array) -> TensorDifference:
    measured = None
    if before.shape == after.shape and {before.dtype.kind, after.dtype.kind} <= set("fiub"):
        measured = distance(before, after)
    elif before.shape == after.shape:
        measured = Distance(before.size, int(np.count_nonzero(before != after)), 0.0, None, 0, 0)
    facts = [str(Fact(array.dtype, array.shape)) for array in (before, after)]
    return TensorDifference(old, new, facts[0], facts[1], measured)
