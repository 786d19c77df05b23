"""Decides which nodes can compute in float16, by trying each on the samples.

A node stays float32 if its constants do not fit, or if its result in float16 overflows or strays.
Where the rounding of its operands is to blame, what computes those stays float32 too.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nnefkit.arrays.statistics import distance
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.builder import expansion_of
from nnefkit.nnef.facts import FLOAT16, FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Literal, Operation, Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.quantization.samples import Replayer, Schedule, Sessions, observe
from nnefkit.quantization.wiring import Wiring, is_constant
from nnefkit.registry.catalogue import BUILT_IN
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.standard.reductions import MeanReduce, SumReduce
from nnefkit.registry.tract_core.einsum import Einsum
from nnefkit.registry.tract_core.fourier import Stft
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.resize import Resize
from nnefkit.registry.tract_core.scan import Scan
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.registry.tract_core.types import TypedCast
from nnefkit.registry.tract_onnx.images import OnnxResize
from nnefkit.registry.tract_pulse.delay import Delay
from nnefkit.registry.tract_pulse.padding import Mask, PulsePad
from nnefkit.registry.tract_transformers.attention import Sdpa

LARGEST = float(np.finfo(FLOAT16).max)
SMALLEST_NORMAL = float(np.finfo(FLOAT16).smallest_normal)
TOLERANCE = 0.01
"""The relative error past which a result has lost its value; plain rounding gives 0.0003."""
HEADROOM = 1.25
"""The errors of earlier nodes must not push a result over the edge."""
SMALL_SHARE = 0.001
"""Any large tensor has a few items near zero. With more than this share, they matter."""
LONGEST_SUM = 256
"""A runtime may add in float16, where a long sum drops its later terms."""
_FLOAT32_ONLY = (Stft, Resize, OnnxResize)
"""tract has no float16 kernel for these."""


def passes_on(node: Node) -> bool:
    """Whether a node only moves or delays an activation, in whichever type that has."""
    op = node.op
    moves = op.moves_data or isinstance(op, Delay | PulsePad | Mask)
    return moves and not node.inputs[0].fact.constant and not getattr(op, "datum_type", None)


def in_float16(op: Operation) -> Operation:
    """The operation with float16 wherever an attribute names the type that it computes in."""
    for kind, field in (Einsum, "acc"), (Sdpa, "datum_type"), (TypedCast, "to"):
        if isinstance(op, kind) and getattr(op, field).lower() == "f32":
            return op.changed(**{field: "f16"})
    return op.changed(datum_type="f16") if isinstance(op, TractGather) and op.datum_type else op


class RangeAnalysis:
    """`nodes` can compute in float16. `reasons` says why each of the others cannot."""

    def __init__(self, wiring: Wiring, kept: set[Node], sessions: Sessions) -> None:
        self.wiring, self._replayer = wiring, Replayer(wiring.graph.library)
        self.reasons: dict[Node, str] = {}
        self.errors: dict[Node, list[float]] = {}
        """The relative error of each node alone, at each of its runs."""
        self._needed_exactly: dict[Tensor, Node] = {}
        self._checked: set[Tensor] = set()
        self._schedule = Schedule()
        self._with_small_items: set[Tensor] = set()
        candidates = [node for node in wiring.nodes if _computes(node) and node not in kept]
        self._candidates = set(candidates)
        for node in candidates:
            self._check_without_running(node)
        tried = [node for node in candidates if not isinstance(node.op, Stateful)]
        observe(wiring.graph, sessions, tried, self._try)
        for node in filter(passes_on, wiring.nodes):  # indices may be floats
            self._needed_exactly |= dict.fromkeys(_activations(node) - {node.inputs[0]}, node)
        self._keep_producers()
        self.nodes = self._candidates - self.reasons.keys()

    def _check_without_running(self, node: Node) -> None:
        op, library = node.op, self.wiring.graph.library
        registry = library.registry_of(op.name)
        is_foreign = registry not in (None, *BUILT_IN) and not op.implements("expand")
        if is_foreign or isinstance(op, (Stateful, *_FLOAT32_ONLY)):
            self.reasons.setdefault(node, f"tract has no {op.name} in float16")
        elif isinstance(op, SumReduce | MeanReduce):
            count = dims.volume(node.inputs[0].fact.shape[axis] for axis in op.axes)
            if not dims.at_least(LONGEST_SUM, count):
                self.reasons.setdefault(node, f"it adds {count} items")
        known = {t: self.wiring.value(t) for t in node.inputs if t.fact.dtype == FLOAT32}
        self._checked |= {tensor for tensor, items in known.items() if items is not None}
        constants = list(known.values())
        if op.implements("expand"):
            inner = expansion_of(op, node.operands, library)[0]
            constants += [n.op.fact.value for n in inner if isinstance(n.op, Literal)]
        for items in constants:
            if items is not None and items.dtype == FLOAT32 and (problem := _misfit(items)):
                self._keep_with_followers(node, problem)

    def _keep_with_followers(self, node: Node, reason: str) -> None:
        """An epsilon or a mask's fill guards against inputs that the samples may lack.

        So the result stays float32 until it meets another activation.
        """
        self.reasons[node] = reason
        pending = list(node.outputs) if len(_activations(node)) < 2 else []
        while pending:
            for reader, _ in self.wiring.readers(pending.pop(), passes_on):
                if reader in self._candidates and reader and not reader.op.is_product:
                    if reader not in self.reasons and _only_rescales(reader):
                        pending += reader.outputs
                    self.reasons.setdefault(reader, f"it follows '{node.output.name}'")

    def _try(self, node: Node, operands: list[Array], results: list[Array]) -> None:
        pairs = zip((*node.inputs, *node.outputs), (*operands, *results), strict=True)
        largest = max(_largest(items) for tensor, items in pairs if tensor not in self._checked)
        if largest * HEADROOM > LARGEST:
            self.reasons.setdefault(node, f"it reaches {largest:.3g}, and would overflow")
        if node in self.wiring.scan_of and not self._schedule.is_due(node):
            return
        for tensor, items in zip(node.inputs, operands, strict=True):
            if not tensor.fact.constant and _has_small_items(items):
                self._with_small_items.add(tensor)
        if node.op.symbols():  # it cannot run alone
            for problem in filter(None, map(_misfit, (*operands, *results))):
                self.reasons.setdefault(node, problem)
            return
        halves = [a.astype(FLOAT16) if a.dtype == FLOAT32 else a for a in operands]
        try:
            error = _error(results, self._replayer.run(node, in_float16(node.op), halves))
        except Error:
            self.reasons.setdefault(node, f"{node.op.name} needs float32 operands")
            return
        if error <= TOLERANCE:
            self.errors.setdefault(node, []).append(error)
        elif largest <= LARGEST:
            self.reasons.setdefault(node, _loss(error, results))
            rounded = [half.astype(a.dtype) for half, a in zip(halves, operands, strict=True)]
            with suppress(Error):
                if _error(results, self._replayer.run(node, node.op, rounded)) > TOLERANCE:
                    self._needed_exactly |= dict.fromkeys(_activations(node), node)

    def _keep_producers(self) -> None:
        """Small items come from small items, so the search goes on while operands have those."""
        wiring, pending, seen = self.wiring, list(self._needed_exactly.items()), set()
        while pending:
            tensor, reader = pending.pop()
            if tensor in seen:
                continue
            seen.add(tensor)
            node = wiring.producers.get(tensor)
            if tensor in wiring.outer:
                earlier = [wiring.outer[tensor]]
            elif node and isinstance(node.op, Scan):
                earlier = [node.op.body.outputs[node.op.outputs[node.outputs.index(tensor)].result]]
            elif node and passes_on(node):
                earlier = node.inputs[:1]
            elif node and node in self._candidates:
                self.reasons.setdefault(node, f"'{reader.output.name}' needs it in full precision")
                earlier = [t for t in node.inputs if t in self._with_small_items]
            else:
                continue
            pending += [(operand, reader) for operand in earlier]


def _computes(node: Node) -> bool:
    """Whether a node does float32 arithmetic on activations, or looks up weights for them."""
    tensors = (*node.inputs, *node.outputs)
    if not node.outputs or is_constant(node) or isinstance(node.op, Scan | Submodel | Quantized):
        return False
    if any(
        dims.UNKNOWN in tensor.fact.shape for tensor in node.outputs
    ):  # rounding could change it
        return False
    if node.op.assigns or any(tensor.fact.quantization for tensor in tensors):
        return False
    return any(tensor.fact.dtype == FLOAT32 for tensor in node.inputs) and not passes_on(node)


def _activations(node: Node) -> set[Tensor]:
    return {t for t in node.inputs if t.fact.dtype == FLOAT32 and not t.fact.constant}


def _only_rescales(node: Node) -> bool:
    """Whether a result has the same items in another range: no weights or activations join."""
    others = [t for t in node.inputs if t not in _activations(node)]
    is_plain = all(dims.known_volume(tensor.fact.shape) == 1 for tensor in others)
    return len(_activations(node)) == 1 and is_plain and node.op.mixed_axes() is None


def _largest(items: Array) -> float:
    if items.dtype != FLOAT32:
        return 0.0
    largest = float(max(items.max(initial=0), -items.min(initial=0)))
    return largest if np.isfinite(largest) else _largest(items[np.isfinite(items)])


def _misfit(items: Array) -> str | None:
    largest = _largest(items)
    if largest > LARGEST:
        return f"its operand {largest:.3g} would overflow"
    if 0 < largest < SMALLEST_NORMAL and _error([items], [items.astype(FLOAT16)]) > TOLERANCE:
        return f"its operand {largest:.3g} would vanish"
    return None


def _has_small_items(items: Array) -> bool:
    if items.dtype != FLOAT32:
        return False
    small = np.count_nonzero((np.abs(items) < SMALLEST_NORMAL) & (items != 0))
    return bool(small > SMALL_SHARE * items.size)


def _error(exact: Sequence[Array], rounded: Sequence[Array]) -> float:
    """The largest relative error among some results; infinite if a number has ceased to be one."""
    if [a.shape for a in exact] != [b.shape for b in rounded]:
        return np.inf
    errors = [0.0]
    for gap in (distance(a, b) for a, b in zip(exact, rounded, strict=True) if a.dtype.kind != "U"):
        is_lost = gap.new_nan or gap.new_infinite or gap.relative is None
        errors.append(np.inf if is_lost else gap.relative or 0.0)
    return max(errors)


def _loss(error: float, results: Sequence[Array]) -> str:
    largest = max(map(_largest, results))
    if 0 < largest < SMALLEST_NORMAL:
        return f"it reaches only {largest:.3g}, and would vanish"
    if np.isinf(error):
        return "a step of it would overflow or vanish"
    return f"it would be off by {error:.1%}"
