"""Gives two models the same inputs, and says where their inputs and outputs do not match."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.arrays.indices import Lookup, lookups
from nnefkit.arrays.random import random_inputs, valid_indices
from nnefkit.interpreter.constants import constant_value
from nnefkit.interpreter.inputs import checked_inputs, read_symbols
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.values import Tensor
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.match.cost import NONE

_ROWS_AT_ONCE = 1024


def mismatches(old: Graph, new: Graph) -> Iterator[str]:
    """The names that only one side has, and the inputs whose declared shapes differ."""
    for role, olds, news in (
        ("input", old.inputs, new.inputs),
        ("output", old.outputs, new.outputs),
    ):
        before, after = ({t.name: dims.show(t.fact.shape) for t in side} for side in (olds, news))
        for name in before | after:
            if name not in before or name not in after:
                yield f"only the {'old' if name in before else 'new'} model has the {role} {name}"
            elif role == "input" and before[name] != after[name]:
                yield f"the input {name} was {before[name]}, and is {after[name]}"


def feeds(
    comparison: Comparison,
    graphs: tuple[Graph, Graph],
    given: Mapping[str, Any] | None,
    seed: int,
    symbols: Mapping[str, int],
) -> list[list[Array]]:
    """Each model's inputs, in its order. A renamed input goes by either name."""
    pairs = [(comparison.backward[b], b) for b in comparison.new.ports("input")]
    renamed = {
        comparison.new.steps[b].name: comparison.old.steps[a].name for a, b in pairs if a != NONE
    }
    aliases = [{old: new for new, old in renamed.items()}, renamed]
    if given is None:
        given = _made_up(*graphs, renamed, seed, symbols)
    found = []
    for graph, alias in zip(graphs, aliases, strict=True):
        keys = {t.name: t.name if t.name in given else alias.get(t.name) for t in graph.inputs}
        chosen = {
            name: given[key] for name, key in keys.items() if key is not None and key in given
        }
        found.append(checked_inputs(graph.inputs, chosen))
    return found


def _made_up(
    old: Graph, new: Graph, renamed: Mapping[str, str], seed: int, symbols: Mapping[str, int]
) -> dict[str, Array]:
    olds = {tensor.name: tensor for tensor in old.inputs}
    pairs = [(olds[name], t) for t in new.inputs if (name := renamed.get(t.name, "")) in olds]
    arrays = random_inputs(old, seed, _symbols_fixed(pairs) | dict(symbols))
    sizes = read_symbols(old.inputs, [arrays[tensor.name].shape for tensor in old.inputs])
    for mine, theirs in pairs:
        ranges = list(
            filter(None, [valid_indices(old, mine, sizes), valid_indices(new, theirs, sizes)])
        )
        start, stop = (
            max((r.start for r in ranges), default=0),
            min((r.stop for r in ranges), default=0),
        )
        if start < stop:
            valid, indices = range(start, stop), arrays[mine.name]
            # The new table may be the shorter one.
            indices = start + (indices.astype(np.int64) - start) % len(valid)
            tables = zip(lookups(old, mine), lookups(new, theirs), strict=False)
            for changed in [_changed_indices(*pair, valid) for pair in tables]:
                count = min(len(changed), (indices.size + 1) // 2)
                indices.flat[:count] = changed[:count]
            arrays[mine.name] = indices
    if extra := [tensor for tensor in new.inputs if tensor.name not in renamed]:
        arrays = (
            random_inputs(evolve(new, inputs=tuple(extra)), seed + 1, sizes | dict(symbols))
            | arrays
        )
    return arrays


def _symbols_fixed(pairs: list[tuple[Tensor, Tensor]]) -> dict[str, int]:
    """The values of the old model's symbols at which it takes what the new one does."""
    values = {}
    for mine, theirs in pairs:
        for dim, extent in zip(mine.fact.shape, theirs.fact.shape, strict=False):
            if isinstance(dim, dims.Symbolic) and isinstance(extent, int):
                symbol, value = dims.solve(dim, extent) or ("", None)
                if value is not None:
                    values[symbol] = value
    return values


def _changed_indices(old: Lookup, new: Lookup, valid: range) -> Array:
    """The indices of the rows that differ, most changed first: chance would miss a few of many."""
    tables = [constant_value(x.table, x.graph.producers, x.graph.library) for x in (old, new)]
    before, after = tables
    if before is None or after is None or before.dtype.kind == "U" or after.dtype.kind == "U":
        return np.empty(0, np.int64)
    before, after = (
        np.moveaxis(table, x.axis, 0)[valid.start + x.offset : valid.stop + x.offset]
        for table, x in ((before, old), (after, new))
    )
    if before.shape != after.shape or not before.size:
        return np.empty(0, np.int64)
    gaps = np.empty(len(before))
    with np.errstate(all="ignore"):
        for start in range(0, len(before), _ROWS_AT_ONCE):
            a, b = (table[start : start + _ROWS_AT_ONCE] for table in (before, after))
            steps = np.where((a == b) | (a != a) & (b != b), 0, np.subtract(a, b, dtype=np.float64))
            gaps[start : start + len(a)] = np.abs(steps).reshape(len(a), -1).max(axis=1)
    gaps[np.isnan(gaps)] = np.inf
    # Where most rows changed, random ones are as good, and more typical.
    count = np.count_nonzero(gaps)
    return valid.start + np.argsort(-gaps, kind="stable")[: count if 2 * count <= len(gaps) else 0]
