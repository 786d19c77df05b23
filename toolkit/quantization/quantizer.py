"""Quantizes a model's own graph, then each of its submodels on what that gets from the samples."""

from collections.abc import Callable, Mapping
from statistics import fmean

import numpy as np

from nnefkit.arrays.statistics import distance
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.deserializer.model import elaborate, submodel_files
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files import inner_path
from nnefkit.nnef.files.archives import MODEL_SUFFIXES
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.rewriting import Outcome
from nnefkit.nnef.text_model import TextModel
from nnefkit.quantization.batch_norms import with_batch_norms_folded
from nnefkit.quantization.float16 import Float16Plan, Float16Retyper
from nnefkit.quantization.float16_range import RangeAnalysis
from nnefkit.quantization.int8 import plan_int8
from nnefkit.quantization.int8_khronos import KhronosInt8Retyper
from nnefkit.quantization.int8_tract import TractInt8Retyper
from nnefkit.quantization.q4_0 import Q4Retyper, plan_q4_0
from nnefkit.quantization.samples import Replayer, Schedule, Sessions, observe
from nnefkit.quantization.selection import Patterns, Selection
from nnefkit.quantization.weights import Use, find_uses, with_products_exposed
from nnefkit.quantization.wiring import Wiring
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.streaming.preparation import with_scans

MOST_ITEMS_SORTED = 1 << 14
MOST_SESSIONS_REPLAYED = 4
"""The layers' errors only rank them, so a few samples are enough."""


class Quantizer:
    """`errors` and `left` gather the layers' errors and what stays float32, over all submodels."""

    def __init__(self, kind: str, patterns: Patterns) -> None:
        self.kind, self.patterns = kind, patterns
        self.errors: dict[str, float] = {}
        self.left: list[Outcome] = []

    def quantized(
        self, text: TextModel, graph: Graph, sessions: Sessions, folder: str = ""
    ) -> TextModel:
        selection = Selection(graph, self.patterns, folder)
        prepared = with_scans(graph) if graph.dialect.has_tract_extensions else graph
        prepared = with_products_exposed(prepared, selection.kept(Wiring(prepared)))
        if self.kind == "int8":
            prepared = with_batch_norms_folded(prepared, selection.kept(Wiring(prepared)))
        new = self._retyped(Wiring(prepared), selection, sessions)
        written = write(text, graph, new)
        files = self._submodel_files(text, graph, sessions, selection)
        return written.changed(files) if files else written

    def _retyped(self, wiring: Wiring, selection: Selection, sessions: Sessions) -> Graph:
        graph, kept = wiring.graph, selection.kept(wiring)
        if self.kind == "float16":
            analysis = RangeAnalysis(wiring, kept, sessions)
            errors = {node: analysis.errors.get(node, []) for node in analysis.nodes}
            self._record(wiring, selection, errors, analysis.reasons)
            return Float16Retyper(graph, Float16Plan(wiring, analysis.nodes)).run()
        uses = [use for use in find_uses(wiring) if use.node not in kept]
        if self.kind == "q4_0":
            blocks = plan_q4_0(uses, wiring)
            errors = _errors(graph, sessions, blocks.uses, blocks.rounded, lambda use, items: items)
            self._record(wiring, selection, errors, blocks.reasons)
            return Q4Retyper(graph, blocks).run()
        plan = plan_int8(uses, wiring, sessions)
        errors = _errors(graph, sessions, plan.uses, plan.rounded, plan.rounded_activation)
        self._record(wiring, selection, errors, plan.reasons)
        retyper = TractInt8Retyper if graph.dialect.quantizes_to_codes else KhronosInt8Retyper
        return retyper(graph, plan).run()

    def _record(
        self,
        wiring: Wiring,
        selection: Selection,
        errors: Mapping[Node, list[float]],
        reasons: Mapping[Node, str],
    ) -> None:
        for node in wiring.nodes:
            if node in reasons:
                self.left.append(Outcome.at(node, self.kind, reasons[node], verb="quantized"))
            elif errors.get(node):
                name = selection.name(node, wiring)
                self.errors[name] = max(self.errors.get(name, 0.0), fmean(errors[node]))

    def _submodel_files(
        self, text: TextModel, graph: Graph, sessions: Sessions, selection: Selection
    ) -> dict[str, Blob | None]:
        """A quantized submodel is a folder, also where the original was an archive."""
        wiring, calls = Wiring(graph), dict[str, list[Node]]()
        for node in wiring.nodes:
            if isinstance(node.op, Submodel):
                calls.setdefault(inner_path(node.op.label, "submodel"), []).append(node)
        kept, changes = selection.kept(wiring), dict[str, Blob | None]()
        given = _sessions_of([node for nodes in calls.values() for node in nodes], graph, sessions)
        for path, nodes in calls.items():
            folder = f"{selection.folder}{path}"
            if self.patterns.match([folder]) or not kept.isdisjoint(nodes):
                continue
            inner = TextModel.parse(submodel_files(text.files, path), text.library, graph.dialect)
            samples = [session for node in nodes for session in given[node]]
            inner = self.quantized(inner, elaborate(inner).valid_graph(), samples, f"{folder}/")
            old = [f"{path}/{name}" for name in text.files.under(path).blobs]
            changes |= dict.fromkeys(old or [path + suffix for suffix in MODEL_SUFFIXES])
            changes |= {f"{path}/{name}": blob for name, blob in inner.files.blobs.items()}
        return changes


def _sessions_of(calls: list[Node], graph: Graph, sessions: Sessions) -> dict[Node, Sessions]:
    """What each call of a submodel gets, in each session of its caller."""
    given: dict[Node, Sessions] = {node: [] for node in calls}

    def record(node: Node, operands: list[Array], results: list[Array]) -> None:
        assert isinstance(node.op, Submodel)
        pairs = zip(node.op.body.inputs, operands, strict=True)
        given[node][-1].append({tensor.name: array.copy() for tensor, array in pairs})

    for session in sessions:
        for recorded in given.values():
            recorded.append([])
        observe(graph, [session], calls, record)
    return given


def _errors(
    graph: Graph,
    sessions: Sessions,
    uses: Mapping[Node, Use],
    weights: Callable[[Use], Array],
    activation: Callable[[Use, Array], Array],
) -> dict[Node, list[float]]:
    """The relative error of each layer at each of its runs, from rounding its own operands."""
    replayer, errors = Replayer(graph.library), dict[Node, list[float]]()
    schedule = Schedule()

    def replay(node: Node, operands: list[Array], results: list[Array]) -> None:
        if not schedule.is_due(node):
            return
        use, rounded = uses[node], list(operands)
        rounded[use.index] = weights(use)
        rounded[1 - use.index] = activation(use, operands[1 - use.index])
        (result,) = replayer.run(node, node.op, rounded)
        errors.setdefault(node, []).append(_relative_error(results[0], result))

    observe(
        graph, sessions[:MOST_SESSIONS_REPLAYED], [n for n in uses if not n.op.symbols()], replay
    )
    return errors


def _relative_error(exact: Array, rounded: Array) -> float:
    """That of the norm, or the median one if larger: a few large items can hide a lost majority."""
    old, new = (a.ravel()[:: a.size // MOST_ITEMS_SORTED | 1] for a in (exact, rounded))
    counts = np.isfinite(old) & (old != 0)
    median = float(np.median(np.abs(new[counts] / old[counts] - 1))) if counts.any() else 0.0
    return max(distance(exact, rounded).relative or 0.0, median)
