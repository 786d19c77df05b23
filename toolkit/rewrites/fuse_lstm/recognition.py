"""Decides whether a scan is an LSTM, from the normal form of its body."""

from collections.abc import Iterator
from itertools import combinations, islice, product
from math import inf

import numpy as np
from attrs import frozen

from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.rewriting import Declined
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_core.scan import Scan, Scanned, State
from nnefkit.rewrites.fuse_lstm.gates import Gate, as_vector, read_gate, same, spread
from nnefkit.rewrites.fuse_lstm.layouts import (
    Layout,
    MixedRows,
    Rows,
    features_of,
    layouts_of,
    without_ones,
)
from nnefkit.rewrites.fuse_lstm.tracing import GIVEN, Items, Trace

# Equal extents leave it open which axes hold the batch, so each reading is tried.
MOST_READINGS = 256
MOST_LONG_AXES = 4
_TITLES = {
    "i": "the input gate",
    "ci": "the candidate",
    "f": "the forget gate",
    "o": "the output gate",
}


@frozen
class Lstm:
    """A recognized LSTM.

    `gates` are in the order of `block_lstm`; `outputs` names its result for each of the scan.
    """

    trace: Trace
    cs_prev: Tensor
    h_prev: Tensor
    gates: dict[str, Gate]
    cell_clip: float
    outputs: list[str]


def recognize(scan: Scan) -> Lstm:
    """Declines, with the reason, unless every output is a result of an LSTM."""
    body = scan.body
    ports = dict(zip(body.inputs, scan.ports, strict=True))
    carried = {t: body.outputs[port.result] for t, port in ports.items() if isinstance(port, State)}
    _check_loop(scan, [tensor.fact for tensor in carried])
    varying = [*carried, *(t for t, port in ports.items() if isinstance(port, Scanned))]
    reasons = []
    for rows, layouts in islice(_readings(varying), MOST_READINGS):
        trace = Trace(body.library, rows, varying[0].fact.dtype)
        for tensor, layout in zip(varying, layouts, strict=True):
            trace.give(tensor, layout)
        trace.follow(body.nodes)
        try:
            return _read(scan, trace, carried)
        except Declined as declined:
            reasons.append(declined.with_traceback(None))
    # A wrong reading mixes rows, so any other reason tells the user more.
    raise min(reasons, key=lambda reason: isinstance(reason, MixedRows))


def _check_loop(scan: Scan, states: list[Fact]) -> None:
    if scan.skip:
        raise Declined(f"it has skip = {scan.skip}, and block_lstm runs from the first step")
    if len(states) != 2:
        count = f"{len(states)} state{'' if len(states) == 1 else 's'}"
        raise Declined(f"it carries {count}, and an LSTM carries two")
    if states[0].dtype.kind != "f":
        raise Declined(f"a state is {states[0]}, and an LSTM's hold floats")
    if states[0].rank - states[0].shape.count(1) > MOST_LONG_AXES:
        raise Declined(f"a state is {states[0]}, with over {MOST_LONG_AXES} axes longer than 1")
    for port in scan.ports:
        if isinstance(port, Scanned) and abs(port.step) != 1:
            raise Declined(f"it takes {abs(port.step)} frames at a time")
    if any(node.op.assigns or not node.outputs for node in scan.body.nodes):
        raise Declined("its body updates a variable, or has shapes known only as it runs")


def _readings(varying: list[Tensor]) -> Iterator[tuple[Rows, tuple[Layout | None, ...]]]:
    """Which axes may hold the batch, the likeliest first. The first tensor is a state."""
    shape = varying[0].fact.shape
    long = [axis for axis, extent in enumerate(shape) if extent != 1]
    batches = [*combinations(long, max(len(long) - 1, 0)), tuple(long), ()]
    for axes in dict.fromkeys(batches):
        rows = {row: shape[axis] for row, axis in enumerate(axes)}
        first = tuple((axes.index(a),) if a in axes else () for a in range(len(shape)))
        if features_of(shape, first) is None:
            continue
        others: list[list[Layout | None]] = [
            list(islice(layouts_of(tensor.fact.shape, rows), MOST_READINGS)) or [None]
            for tensor in varying[1:]
        ]
        for layouts in product([first], *others):
            yield rows, layouts


def _read(scan: Scan, trace: Trace, carried: dict[Tensor, Tensor]) -> Lstm:
    for state, result in carried.items():
        before, after = (without_ones(t.fact.shape, trace[t].layout) for t in (state, result))
        if before != after:
            raise MixedRows
    cs_prev, h_prev = carried
    # The hidden state is computed from the cell state, so its items have the higher numbers.
    if trace[carried[cs_prev]].items.max() > trace[carried[h_prev]].items.max():
        cs_prev, h_prev = h_prev, cs_prev
    old_cs, old_h, cs, h = (
        trace[tensor].items.ravel()
        for tensor in (cs_prev, h_prev, carried[cs_prev], carried[h_prev])
    )
    values = {"cs": cs, "h": h} | _hidden_factors(trace, h, cs)
    unclipped, cell_clip = _without_clip(trace, cs)
    values |= _cell_factors(trace, unclipped, old_cs, old_h)
    sums = {name: _argument(trace, values[name]) for name in _TITLES}
    for a, b in combinations(sums, 2):
        if np.intersect1d(sums[a], sums[b]).size:
            raise Declined(f"{_TITLES[a]} and {_TITLES[b]} share their columns")
    seen = {"i": old_cs, "f": old_cs, "o": cs}
    gates = {name: read_gate(trace, sums[name], _TITLES[name], seen.get(name)) for name in sums}
    for name, gate in gates.items():
        _check_feeds(gate, _TITLES[name], cs_prev, h_prev)
    outputs = [_result_name(trace, scan.body, output.result, values) for output in scan.outputs]
    return Lstm(trace, cs_prev, h_prev, gates, cell_clip, outputs)


def _by_kind(trace: Trace, items: Items) -> dict[str, Items]:
    """The two factors of a product, by what makes each; nothing if there are not two kinds."""
    factors = spread(trace, items, "mul")
    found = {trace.source(factor)[0].kind: factor for factor in factors}
    return found if len(found) == len(factors) == 2 else {}


def _argument(trace: Trace, activated: Items) -> Items:
    step, places = trace.source(activated)
    return step.operands[0][places]


def _hidden_factors(trace: Trace, h: Items, cs: Items) -> dict[str, Items]:
    factors = _by_kind(trace, h)
    if set(factors) != {"sigmoid", "tanh"}:
        raise Declined(f"the hidden state is {_formula(trace, h)}, not sigmoid(..) * tanh(..)")
    if not same(_argument(trace, factors["tanh"]), cs):
        raise Declined("the hidden state is not computed from the cell state that is carried")
    return {"o": factors["sigmoid"], "co": factors["tanh"]}


def _cell_factors(trace: Trace, cs: Items, old_cs: Items, old_h: Items) -> dict[str, Items]:
    terms = [_by_kind(trace, term) for term in spread(trace, cs, "add")]
    terms.sort(key=lambda factors: "tanh" in factors)
    if [set(factors) for factors in terms] != [{"sigmoid", GIVEN}, {"sigmoid", "tanh"}]:
        expected = "sigmoid(..) * c + sigmoid(..) * tanh(..)"
        raise Declined(f"the cell state is {_formula(trace, cs)}, not {expected}")
    kept, written = terms
    if same(kept[GIVEN], old_h):
        raise Declined("its states are crossed: each result feeds the other state")
    if not same(kept[GIVEN], old_cs):
        raise Declined("the forget gate does not multiply the previous cell state, cell by cell")
    return {"f": kept["sigmoid"], "i": written["sigmoid"], "ci": written["tanh"]}


def _without_clip(trace: Trace, cs: Items) -> tuple[Items, float]:
    """The cell state before its limits, and `cell_clip`: 0 where there are none."""
    limits = {"min": inf, "max": -inf}
    for _ in limits:
        step, places = trace.source(cs)
        if step.kind not in limits or abs(limits[step.kind]) != inf:
            break
        a, b = (operand[places] for operand in step.operands)
        cs, bound = (b, a) if as_vector(trace, a) else (a, b)
        vector = as_vector(trace, bound)
        content = vector.tensor.fact.value if vector else None
        if content is None or content.dtype == object or len(np.unique(content)) != 1:
            raise Declined("the cell state is limited by something other than one known number")
        limits[step.kind] = float(str(np.float32(content.flat[0])))
    if not 0 < limits["min"] == -limits["max"]:
        span = f"{limits['max']} to {limits['min']}"
        raise Declined(f"the cell state is limited to {span}, and cell_clip is symmetric")
    return cs, limits["min"] if limits["min"] != inf else 0.0


def _check_feeds(gate: Gate, title: str, cs_prev: Tensor, h_prev: Tensor) -> None:
    tensors = {feed.tensor for feed in gate.feeds}
    if cs_prev in tensors:
        raise Declined(f"{title} reads the cell state '{cs_prev.name}' other than by a peephole")
    recurrent = [feed.matrix for feed in gate.feeds if feed.tensor is h_prev]
    if not recurrent or None in recurrent:
        raise Declined(f"{title} does not read the hidden state '{h_prev.name}' through weights")
    if tensors == {h_prev}:
        raise Declined(f"{title} does not read the input")


def _result_name(trace: Trace, body: Graph, result: int, values: dict[str, Items]) -> str:
    tensor = body.outputs[result]
    for name, items in values.items():
        if same(trace[tensor].items.ravel(), items):
            return name
    raise Declined(f"its output '{tensor.name}' is none of the results of block_lstm")


def _formula(trace: Trace, items: Items, depth: int = 3) -> str:
    """The outermost steps that make some items, for a reason that a user reads."""
    step, places = trace.source(items)
    if step.tensor:
        value = step.tensor.fact.value
        return step.name or (str(value.flat[0]) if value is not None and value.size == 1 else "..")
    symbol = {"add": "+", "sub": "-", "mul": "*"}.get(step.kind)
    if not symbol or not depth:
        return f"{step.name}(..)"
    sides = [_formula(trace, operand[places], depth - 1) for operand in step.operands]
    if symbol == "*":
        sides = [f"({side})" if " + " in side or " - " in side else side for side in sides]
    return f" {symbol} ".join(sides)
