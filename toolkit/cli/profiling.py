"""Times a run, or one pulse, with the statements of submodels among the model's own."""

from collections.abc import Mapping
from itertools import count

import numpy as np
from attrs import evolve

from nnefkit.interpreter.profile import Profile
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node, Origin, map_operands
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sources import Copy

PULSES_TIMED = 9
"""One pulse is over too soon to time it once."""


def profile_run(graph: Graph, arrays: Mapping[str, Array], reference: bool) -> Profile:
    return Runner(_with_submodels_inlined(graph), reference).profile(arrays)


def profile_pulse(
    graph: Graph, arrays: Mapping[str, Array], pulse: tuple[str, int] | None
) -> Profile:
    """The median of a few runs on the first frames. Without `pulse`, the graph is a pulsed one."""
    from nnefkit.streaming.latency import latency  # slow to import

    graph = _with_submodels_inlined(graph)
    graph = latency(graph, *pulse).graph if pulse else graph
    first = {}
    for tensor in graph.inputs:
        array = np.asarray(arrays[tensor.name])
        pairs = zip(tensor.fact.shape, array.shape, strict=True)
        shape = dims.known(wanted if isinstance(wanted, int) else given for wanted, given in pairs)
        array = array[tuple(map(slice, shape))]
        first[tensor.name] = (
            np.pad(array, [(0, n - m) for n, m in zip(shape, array.shape, strict=True)])
            if shape
            else array
        )
    runner = Runner(graph)
    profiles = sorted((runner.profile(first) for _ in range(PULSES_TIMED)), key=lambda p: p.seconds)
    return profiles[PULSES_TIMED // 2]


def _with_submodels_inlined(graph: Graph) -> Graph:
    """Their statements keep their own lines, and their names follow the submodel's label."""
    numbers = count(1 + max((node.origin.statement or 0 for node in graph.nodes), default=0))

    def inlined(node: Node) -> list[Node]:
        op = node.op
        if not isinstance(op, Nested) or op.folder is None or node.conversions:
            return [node]
        copies, origins = (
            dict(zip(op.body.inputs, node.inputs, strict=True)),
            dict[object, Origin](),
        )
        nodes = []
        for inner in (inner for inner in op.body.nodes if not inner.op.is_input):
            statement, span = inner.origin.statement, inner.origin.chain()[-1].span
            origin = origins.setdefault(statement, Origin(span, next(numbers)))
            outputs = tuple(
                Tensor(t.name and f"{op.folder}/{t.name}", t.fact, t.given) for t in inner.outputs
            )
            operands = map_operands(copies.__getitem__, inner.operands)
            copies.update(zip(inner.outputs, outputs, strict=True))
            nodes += inlined(evolve(inner, operands=operands, outputs=outputs, origin=origin))
        results = zip(op.body.outputs, node.outputs, strict=True)
        return nodes + [Node(Copy(), (copies[a],), (b,), node.origin) for a, b in results]

    return evolve(graph, nodes=[new for node in graph.nodes for new in inlined(node)])
