"""Made-up inputs for a model."""

from collections.abc import Mapping
from math import prod

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.interpreter.inputs import read_symbols
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph

DEFAULT_EXTENT = 16
"""What a symbol without a value stands for in made-up inputs."""


def random_inputs(
    graph: Graph,
    seed: int = 0,
    symbols: Mapping[str, int] | None = None,
    beside: Mapping[str, Array] | None = None,
) -> dict[str, Array]:
    """Normal floats; integers are 0 or 1, which suits both indices and masks.

    The inputs in `beside` are kept, and their shapes decide the symbols that they hold.
    """
    arrays = dict(beside or {})
    given = [tensor for tensor in graph.inputs if tensor.name in arrays]
    known = read_symbols(given, [arrays[tensor.name].shape for tensor in given])
    names = dims.symbols_in(dim for tensor in graph.inputs for dim in tensor.fact.shape)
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
        is_float = fact.dtype.kind == "f"
        items = generator.standard_normal(shape) if is_float else generator.integers(0, 2, shape)
        arrays[tensor.name] = np.asarray(items).astype(fact.dtype)
    return arrays
