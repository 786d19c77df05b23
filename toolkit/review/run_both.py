"""Runs two models on the same inputs, judges their outputs, and measures each pair of tensors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import define, evolve

from nnefkit.arrays.compare import stacked
from nnefkit.arrays.statistics import Distance, cosine, distance, top_agreement
from nnefkit.grammar.errors import Error
from nnefkit.model import Model
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.graph import Graph, ancestors
from nnefkit.nnef.values import Tensor
from nnefkit.review.changes import DEFAULT_TOLERANCE, NotFinite, Run, TensorDifference
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.compare_models import Models
from nnefkit.review.feeds import feeds, mismatches
from nnefkit.review.match.cost import NONE
from nnefkit.review.probe import Probe
from nnefkit.review.tensor_pairs import (
    Comparisons,
    NestedPair,
    Scope,
    TensorPair,
    TensorPairs,
    undone,
)

# This many items of inner tensors are held at once.
ITEMS_PER_RUN = 32 << 20


def run_both(
    models: Models,
    old: Model,
    new: Model,
    inputs: Mapping[str, Any] | None,
    seed: int,
    symbols: Mapping[str, int],
    tolerance: float | None,
) -> Run:
    origin = f"random inputs (seed {seed})" if inputs is None else "the given inputs"
    run = Run(origin, tolerance=DEFAULT_TOLERANCE if tolerance is None else float(tolerance))
    try:
        graphs = old.graph, new.graph
        run.mismatches.extend(mismatches(*graphs))
        arrays = feeds(models.graphs, graphs, inputs, seed, symbols)
        run.outputs.extend(_outputs(models.graphs, old, new, arrays))
    except Error as error:
        return evolve(run, failure=_message(error))
    run.mismatches.extend(
        f"the output {output.new} was {output.old_fact}, and is {output.new_fact}"
        for output in run.outputs
        if output.distance is None
    )
    is_within = all(output.error <= run.tolerance for output in run.outputs)
    run = evolve(run, agree=is_within and not run.mismatches)
    try:
        with np.errstate(all="ignore"):
            probes = Probe(graphs[0], arrays[:1]), Probe(graphs[1], arrays[1:])
            rows = _measure(models.graphs, models.comparisons, *probes, Scope())
    except Error as error:
        return evolve(run, unfinished=_message(error))
    # Equal numbers confirm a pair that the surroundings leave in doubt.
    run.tensors.extend(
        r.difference for r in rows if r.is_sure or r.difference.error <= run.tolerance
    )
    sure = [row for row in rows if row.is_sure]
    differing = next((row.difference for row in sure if row.difference.differs), None)
    first = differing if tolerance is None else run.first_past_tolerance
    return evolve(
        run,
        first=first,
        first_place=first.place if first else None,
        first_not_finite=next((row.not_finite for row in sure if row.not_finite), None),
        in_doubt=len(rows) - len(run.tensors),
    )


@define
class _Row:
    """A measured pair. `not_finite` is where its new NaNs and infinities come from."""

    difference: TensorDifference
    is_sure: bool
    not_finite: NotFinite | None = None


def _outputs(
    comparison: Comparison, old: Model, new: Model, arrays: list[list[Array]]
) -> Iterator[TensorDifference]:
    before, after = (
        model.run(dict(zip(model.inputs, feed, strict=True)))
        for model, feed in zip((old, new), arrays, strict=True)
    )
    facts = old.outputs, new.outputs
    for b in comparison.new.ports("output"):
        if (a := comparison.backward[b]) != NONE:
            x, y = comparison.old.steps[a].name, comparison.new.steps[b].name
            yield _difference((x, y), (facts[0][x], facts[1][y]), before[x], after[y])


def _measure(
    comparison: Comparison, comparisons: Comparisons, old: Probe, new: Probe, scope: Scope
) -> list[_Row]:
    pairs = TensorPairs(comparison, comparisons, old, new, scope)
    rows: list[_Row] = []
    own: dict[Tensor, _Row] = {}
    added: dict[Tensor, NotFinite | None] = {}
    for batch in _batches(pairs.items):
        before, after = (
            probe.read(tensor for item in batch for tensor in _needed(item)[side])
            for side, probe in enumerate((old, new))
        )
        for item in batch:
            if isinstance(item, NestedPair):
                x, y = old.inside(item.nodes[0], before), new.inside(item.nodes[1], after)
                rows += _measure(item.comparison, comparisons, x, y, item.scope) if x and y else []
            elif item.old is None:
                added[item.new] = _not_finite(item, stacked(after[item.new]))
            else:
                own[item.new] = _row(item, stacked(before[item.old]), stacked(after[item.new]))
                rows.append(own[item.new])
    errors = {tensor: row.difference.error for tensor, row in own.items()}
    for tensor in undone(new.graph, errors, pairs.edited):
        own[tensor].is_sure = False
    if first := next((t for t, row in own.items() if row.is_sure and row.not_finite), None):
        own[first].not_finite = _source(new.graph, first, own, added) or own[first].not_finite
    return rows


def _row(pair: TensorPair, before: Array, after: Array) -> _Row:
    assert pair.old is not None
    facts = pair.old.fact, pair.new.fact
    # Exporters add and drop axes of extent 1 as they please.
    difference = _difference(pair.names, facts, before, after, squeezing=True)
    row = _Row(evolve(difference, layer=pair.layer, place=pair.place), pair.is_sure)
    if (found := difference.distance) and (found.new_nan or found.new_infinite):
        counts = found.new_nan, found.new_infinite
        row.not_finite = NotFinite(pair.names[1], *counts, pair.layer, pair.place)
    return row


def _not_finite(pair: TensorPair, array: Array) -> NotFinite | None:
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return None
    nan, infinite = (int(np.count_nonzero(test(array))) for test in (np.isnan, np.isinf))
    return NotFinite(pair.names[1], nan, infinite, pair.layer, pair.place)


def _source(
    graph: Graph, tensor: Tensor, own: dict[Tensor, _Row], added: dict[Tensor, NotFinite | None]
) -> NotFinite | None:
    """The first added statement from which NaNs or infinities reach a tensor."""
    stops = {t for t, row in own.items() if row.is_sure and t is not tensor}
    stops |= {t for t, found in added.items() if not found}
    nodes = ancestors(tensor, lambda t: None if t in stops else graph.producers.get(t))
    reaching = {t for node in nodes for t in node.outputs}
    return next((found for t, found in added.items() if found and t in reaching), None)


def _needed(item: TensorPair | NestedPair) -> tuple[list[Tensor], list[Tensor]]:
    if isinstance(item, NestedPair):
        return item.nodes[0].inputs, item.nodes[1].inputs
    return [item.old] if item.old else [], [item.new]


def _batches(items: Sequence[TensorPair | NestedPair]) -> Iterator[list[TensorPair | NestedPair]]:
    batch, count = [], 0
    for item in items:
        batch.append(item)
        count += sum(dims.known_volume(tensor.fact.shape) or 0 for tensor in _needed(item)[1])
        if count > ITEMS_PER_RUN:
            yield batch
            batch, count = [], 0
    if batch:
        yield batch


def _difference(
    names: tuple[str, str],
    facts: tuple[Fact, Fact],
    before: Array,
    after: Array,
    squeezing: bool = False,
) -> TensorDifference:
    old_fact, new_fact = (str(Fact(array.dtype, array.shape)) for array in (before, after))
    found = TensorDifference(*names, old_fact, new_fact, None)
    if squeezing:
        before, after = before.squeeze(), after.squeeze()
    if before.shape != after.shape:
        return found
    if not {before.dtype.kind, after.dtype.kind} <= set("fiub"):
        changed = int(np.count_nonzero(before != after))
        return evolve(found, distance=Distance(before.size, changed, 0.0, None, 0, 0))
    before, after = _numbers(before, facts[0]), _numbers(after, facts[1])
    odd = ~(np.isfinite(before) & np.isfinite(after))
    a, b = before[odd], after[odd]
    shared = int(np.count_nonzero((a == b) | (a != a) & (b != b)))
    return evolve(
        found,
        distance=distance(before, after),
        cosine=cosine(before, after),
        top_agreement=top_agreement(before, after),
        not_finite=(shared, a.size - shared),
    )


def _numbers(array: Array, fact: Fact) -> Array:
    """What a quantized tensor's integers stand for."""
    if not fact.quantization or array.dtype.kind not in "iu":
        return array
    return np.asarray(
        (array.astype(np.float64) - fact.quantization.zero_point) * fact.quantization.scale
    )


def _message(error: Error) -> str:
    return error.message + (f" ({error.file})" if error.file else "")
