"""Made-up inputs for a model."""

from collections.abc import Mapping
from math import prod

import numpy as np

from nnefkit.arrays.indices import lookups
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.interpreter.inputs import read_symbols
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.values import Tensor

DEFAULT_EXTENT = 16
"""What a symbol without a value stands for in made-up inputs."""


def random_inputs(
    graph: Graph,
    seed: int = 0,
    symbols: Mapping[str, int] | None = None,
    beside: Mapping[str, Array] | None = None,
) -> dict[str, Array]:
    """Normal floats. Indices are spread over their table; other integers are 0 or 1, as in a mask.

    The inputs in `beside` are kept, and their shapes decide the symbols that they hold.
    """
    arrays = dict(beside or {})
    given = [tensor for tensor in graph.inputs if tensor.name in arrays]
    known = read_symbols(given, [arrays[tensor.name].shape for tensor in given])
    names = graph.input_symbols()
    values = dict.fromkeys(names, DEFAULT_EXTENT) | known | dict(symbols or {})
    generator, total = np.random.default_rng(seed), 0
    for tensor in graph.inputs:
        if tensor.name in arrays:
            continue
        fact = tensor.fact.bound(values)
        shape = dims.known(fact.shape)
        if min(shape, default=0) < 0:
            raise Error(f"the input '{tensor.name}' would be {fact}; use --set", "symbol")
        total += 8 * prod(shape)
        if total > current_limits().run_bytes:
            raise past_limit("run_bytes", f"the input '{tensor.name}' is {fact}")
        if fact.dtype.kind == "f":
            items: Array = generator.standard_normal(shape)
        elif valid := valid_indices(graph, tensor, values):
            # No index comes twice before each has come once.
            distinct = generator.choice(len(valid), min(len(valid), prod(shape)), replace=False)
            items = np.resize(distinct + valid.start, shape)
        else:
            items = generator.integers(0, 2, shape)
        arrays[tensor.name] = np.asarray(items).astype(fact.dtype)
    return arrays


def valid_indices(graph: Graph, input: Tensor, symbols: Mapping[str, int]) -> range:
    """The values that lie within every table that an input indexes; none if it indexes none."""
    if input.fact.dtype.kind not in "iu" or input.fact.quantization:
        return range(0)
    bounds = [
        (-lookup.offset, extent - lookup.offset)
        for lookup in lookups(graph, input)
        if isinstance(extent := dims.substitute(lookup.table.fact.shape[lookup.axis], symbols), int)
    ]
    if not bounds:
        return range(0)
    starts, stops = zip(*bounds, strict=True)
    return range(max(0, *starts), min(np.iinfo(input.fact.dtype).max + 1, *stops))
