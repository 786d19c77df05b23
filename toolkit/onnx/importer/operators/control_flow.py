"""Branches and loops."""

from collections.abc import Sequence
from typing import Any

from nnefkit.grammar.errors import Error, require
from nnefkit.grammar.limits import LimitError
from nnefkit.nnef.facts import INT64
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.refusals import Refused
from nnefkit.onnx.importer.rule import OnnxNode, Rules, positive_axis, unsupported
from nnefkit.onnx.importer.scans import ScanBuilder
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import AND, MAX, Select

RULES = Rules()
MOST_UNROLLED = 256
MOST_MASKED = 1 << 16
"""A loop that may end early takes all its steps, and the later ones change nothing."""


@RULES.add("If", "one branch; or both, and `select`")
def if_(g: FromOnnx, node: OnnxNode, condition: Tensor) -> list[Any]:
    branches = node["then_branch"], node["else_branch"]
    known = _truth(condition)
    if known is not None:
        return node.subgraph(g, branches[not known], [])
    try:
        outputs = [node.subgraph(g, branch, []) for branch in branches]
    except Refused as refused:
        reason = g.needs_value("since a branch fails, the condition", condition)
        raise Refused(refused.failures, reason) from None
    results = []
    for a, b in zip(*outputs, strict=True):
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
            raise g.needs_value("since the branches give sequences, the condition", condition)
        if g.shape(a) != g.shape(b):
            what = f"since the branches give {a.fact} and {b.fact}, the condition"
            raise g.needs_value(what, condition)
        results.append(a if a is b else g.apply(Select(), g.scalar(condition), a, b))
    return results


def _truth(condition: Tensor) -> bool | None:
    value = condition.fact.value
    return None if value is None or value.dtype == object else bool(value.item())


@RULES.add("Scan", "`tract_core_scan`")
def scan_(g: FromOnnx, node: OnnxNode, *inputs: Any) -> Sequence[Tensor]:
    if node.opset >= 9:
        return _scan(g, node, inputs)
    # In opset 8 every tensor has a batch axis, and each item of the batch is a scan of its own.
    lengths, *batched = inputs
    if lengths:
        raise unsupported("'sequence_lens' is not supported")
    outer = ScanBuilder(g, "batch_step")
    items = [emit.squeeze(outer.body, outer.scanned("item", x), 0) for x in batched]
    for result in _scan(outer.body, node, items):
        outer.collect("result", emit.unsqueeze(outer.body, result, 0))
    return outer.finish([])


def _scan(g: FromOnnx, node: OnnxNode, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    graph, scan = node["body"], ScanBuilder(g, "scan_step")
    count, names = len(inputs) - node["num_scan_inputs"], [port.name for port in graph.input]
    parameters = [scan.state(name, x) for name, x in zip(names, inputs[:count], strict=False)]
    for index, x in enumerate(inputs[count:]):
        axis, step = _axis_and_step(node, "input", index, x.fact.rank)
        parameters.append(
            emit.squeeze(scan.body, scan.scanned(names[count + index], x, axis, step), axis)
        )
    results = node.subgraph(scan.body, graph, parameters)
    for index, result in enumerate(results[count:]):
        axis, step = _axis_and_step(node, "output", index, result.fact.rank + 1)
        scan.collect(
            graph.output[count + index].name, emit.unsqueeze(scan.body, result, axis), axis, step
        )
    return scan.finish(results[:count])


def _axis_and_step(node: OnnxNode, side: str, index: int, rank: int) -> tuple[int, int]:
    axes, directions = node.get(f"scan_{side}_axes"), node.get(f"scan_{side}_directions")
    directions = node.get("directions") if node.opset < 9 and side == "input" else directions
    return positive_axis(axes[index] if axes else 0, rank), -1 if directions and directions[
        index
    ] else 1


@RULES.add("Loop", "`tract_core_scan`, or a copy of the body for each step; it needs a count")
def loop(
    g: FromOnnx,
    node: OnnxNode,
    count: Tensor | None = None,
    condition: Tensor | None = None,
    *states: Any,
) -> Sequence[Any]:
    steps = count.fact.value.item() if count and count.fact.value is not None else None
    if count is None or isinstance(steps, int) and steps >= 2**31 - 1:
        return _unrolled(g, node, None, condition, states)
    if not isinstance(steps, int) or not 0 < steps <= MOST_UNROLLED:
        return _as_scan(g, node, g.scalar(count), condition, states)
    try:
        return _as_scan(g, node, g.scalar(count), condition, states)
    except LimitError:
        raise
    except (Error, Refused):  # the shapes may depend on the step
        return _unrolled(g, node, steps, condition, states)


def _as_scan(
    g: FromOnnx,
    node: OnnxNode,
    count: Tensor,
    condition: Tensor | None,
    initial: Sequence[Any],
    may_end: bool = False,
) -> Sequence[Tensor]:
    if not all(isinstance(state, Tensor) for state in initial):
        raise g.needs_value("since it carries a sequence, the number of steps", count)
    graph, scan = node["body"], ScanBuilder(g, "loop_step")
    body, (steps,) = scan.body, g.extents(g.elementwise(MAX, count, 0))
    index = body.scalar(scan.scanned("step", emit.cast(g, g.arange(steps), INT64)))
    states = [scan.state(port.name, x) for port, x in zip(graph.input[2:], initial, strict=True)]
    may_end = may_end or condition is not None and _truth(condition) is not True
    running = (
        scan.state("running", g.scalar(condition)) if condition and may_end else body.constant(True)
    )
    goes_on, *results = node.subgraph(body, graph, [index, running, *states])
    carried, collected = results[: len(states)], results[len(states) :]
    if condition and not may_end and _truth(goes_on) is not True:
        return _as_scan(g, node, count, condition, initial, may_end=True)
    if may_end:
        if collected or isinstance(steps, int) and steps > MOST_MASKED:
            raise unsupported("how many steps it takes depends on data")
        pairs = list(zip(carried, states, strict=True))
        require(all(a.fact.shape == b.fact.shape for a, b in pairs), "a state changes its shape")
        carried = [body.apply(Select(), running, new, old) for new, old in pairs]
        carried.append(body.apply(AND, running, body.scalar(goes_on)))
    for port, result in zip(graph.output[1 + len(states) :], collected, strict=True):
        scan.collect(port.name, emit.unsqueeze(body, result, 0))
    return scan.finish(carried)


def _unrolled(
    g: FromOnnx,
    node: OnnxNode,
    steps: int | None,
    condition: Tensor | None,
    states: Sequence[Any],
) -> list[Any]:
    running, history = condition or g.constant(True), list[list[Tensor]]()
    while len(history) != steps and (goes_on := _truth(running)) is not False:
        if goes_on is None or len(history) == MOST_UNROLLED:
            raise unsupported("how many steps it takes depends on data; only counted loops convert")
        index = g.constant(len(history), INT64)
        still, *results = node.subgraph(g, node["body"], [index, running, *states])
        running, states = still if condition else running, results[: len(states)]
        history.append([emit.unsqueeze(g, result, 0) for result in results[len(states) :]])
    return [*states, *(emit.concat(g, list(parts), 0) for parts in zip(*history, strict=True))]
