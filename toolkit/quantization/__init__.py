"""Models with smaller numbers: float16, tract's Q4_0 blocks, or calibrated int8."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnefkit.arrays.statistics import Distance, distance
from nnefkit.conversion import to_dialect
from nnefkit.costs import weight_bytes
from nnefkit.engines.samples import Arrays, Pulses
from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.quantization.quantizer import Quantizer
from nnefkit.quantization.report import QuantizationReport
from nnefkit.quantization.samples import run_all, sessions_for
from nnefkit.quantization.selection import Patterns

__all__ = ["KINDS", "QuantizationReport", "quantize"]

KINDS = ("float16", "q4_0", "int8")


def quantize(
    text: TextModel,
    graph: Graph,
    kind: str,
    samples: Iterable[Mapping[str, Any]] | None = None,
    keep: str | Iterable[str] = (),
) -> tuple[TextModel, QuantizationReport]:
    """The quantized model, given its text and the graph that this says."""
    if kind not in KINDS:
        message = f"there is no quantization {kind!r}; the kinds are {', '.join(KINDS)}"
        raise misspelt(message, "usage", str(kind), KINDS)
    sessions = sessions_for(samples, graph, Pulses.of(text, graph))
    if kind == "int8" and not sessions:
        message = "int8 needs samples of real inputs, to calibrate on; give them with --inputs"
        raise Error(f"{message} or samples=", "usage")
    quantizer = Quantizer(kind, Patterns(keep))
    exact, bytes_before = run_all(graph, sessions), weight_bytes(graph)
    if kind != "int8" and not graph.dialect.has_tract_extensions:
        text = to_dialect(text, graph, TRACT)  # the specification has neither kind
        graph = elaborate(text).valid_graph()
    written = quantizer.quantized(text, graph, sessions)
    quantizer.patterns.require_all_matched()
    new = elaborate(written).valid_graph()
    outputs = _distances(exact, run_all(new, sessions))
    for name, gap in outputs.items():
        if gap.new_nan or gap.new_infinite:
            message = f"as {kind}, the output '{name}' would not be finite on the samples"
            raise Error(
                f"{message}; leave the layers that overflow alone with --keep", "conversion"
            )
    layers = dict(sorted(quantizer.errors.items(), key=lambda pair: -pair[1]))
    sizes = bytes_before, weight_bytes(new)
    report = QuantizationReport(kind, *sizes, len(sessions), outputs, layers, tuple(quantizer.left))
    return written, report


def _distances(exact: list[Arrays], rounded: list[Arrays]) -> dict[str, Distance]:
    """Over all runs together. An output whose shape follows the numbers may have none."""
    found = {}
    for name, first in exact[0].items() if exact else ():
        old, new = (
            np.concatenate([run[name].ravel() for run in runs]) for runs in (exact, rounded)
        )
        if old.size == new.size and first.dtype.kind != "U":
            found[name] = distance(old, new)
    return found
