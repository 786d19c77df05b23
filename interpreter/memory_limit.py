"""Holds a run to the limit `run_bytes`, as far as the shapes foretell its memory."""

from collections import Counter
from collections.abc import Sequence

from attrs import evolve

from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.interpreter.binding import Binding, Guard
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor


def check_memory(nodes: Sequence[Node], binding: Binding) -> None:
    """Refuse a run whose live tensors would pass the limit, before any is allocated."""
    remaining = Counter(tensor for node in nodes for tensor in node.inputs)
    sizes: dict[Tensor, int] = {}
    held, most = 0, current_limits().run_bytes
    for node in nodes:
        for tensor in node.outputs:
            sizes[tensor] = _bytes_of(tensor.fact, binding)
            held += sizes[tensor]
        if held > most:
            raise node.origin.locate(past_limit("run_bytes", f"the run needs {held:,} bytes here"))
        for tensor in node.inputs:
            remaining[tensor] -= 1
            held -= 0 if remaining[tensor] else sizes.get(tensor, 0)


def memory_guard(nodes: Sequence[Node]) -> Guard:
    """It raises as `check_memory` does, which is needless while all tensors fit at once."""
    counts = Counter(tensor.fact for node in nodes for tensor in node.outputs)
    most, nodes = current_limits().run_bytes, list(map(evolve, nodes))  # passes change nodes

    def guard(binding: Binding) -> bool:
        if sum(_bytes_of(fact, binding) * count for fact, count in counts.items()) > most:
            check_memory(nodes, binding)
        return True

    return guard


def _bytes_of(fact: Fact, binding: Binding) -> int:
    return (dims.known_volume(map(binding.dim, fact.shape)) or 0) * fact.dtype.itemsize
