"""What the commands do for a model that is already pulsed."""

import shlex
import sys
from collections.abc import Mapping

import click
import numpy as np

from nnefkit.cli.display import Advance
from nnefkit.grammar.errors import Diagnostic, printable
from nnefkit.interpreter.inputs import checked_inputs
from nnefkit.model import Model
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.values import Tensor


def warn_of_unbound_end(graph: Graph, symbol: str, path: str | None) -> None:
    """`path` is where the pulsed model lies, if its symbol can still be bound there."""
    from nnefkit.streaming.latency import waits_for_length  # slow to import

    if waits_for_length(graph, symbol):
        fix = f"save it with --pulse alone, then convert that with --set {symbol}=N"
        if path is not None:
            fix = f"nnefkit convert {shlex.quote(path)} TARGET --set {symbol}=N"
        message = (
            f"the model pads the end of its stream, so the last frames are wrong until the length "
            f"{symbol} is bound: {fix}"
        )
        print(Diagnostic("streaming", printable(message), severity="warning"), file=sys.stderr)


def run_pulsed(
    model: Model,
    given: Mapping[str, Array],
    pulse: int,
    expected: Mapping[str, Array],
    advance: Advance | None,
) -> dict[str, Array]:
    """Whole sequences through a pulsed model, without the delay.

    Its properties do not say how many frames a sequence yields. An output gets as many as are
    `expected` of it, or else its share of the input's.
    """
    from nnefkit.engines.samples import Pulses  # slow to import

    graph, pulses = model.graph, Pulses.of(model.text, model.graph)
    if pulses is None:
        raise click.UsageError("the model's pulse properties do not fit its inputs and outputs")
    arrays = dict(zip(model.inputs, checked_inputs(graph.inputs, given), strict=True))
    pulses.require_frames(arrays)
    timed = [
        (t, axis) for t, axis in zip(graph.inputs, pulses.input_axes, strict=True) if axis >= 0
    ]
    if not timed:
        raise click.UsageError("the model's property pulse.input_axes names no time axis")
    tensor, axis = timed[0]
    length, (frames,) = arrays[tensor.name].shape[axis], dims.known([tensor.fact.shape[axis]])
    if frames % pulse:
        message = f"the model is already pulsed, and takes {frames} frames of '{tensor.name}' a run"
        raise click.BadParameter(printable(message), param_hint="--pulse")
    for symbol in np.ravel(model.properties.get("pulse.streaming_symbol", [])).tolist():
        if symbol in graph.symbols():
            model = model.bind(**{symbol: length * pulse // frames})

    def frames_wanted(output: Tensor, axis: int) -> int:
        if axis >= 0 and output.name in expected and expected[output.name].ndim > axis:
            return int(expected[output.name].shape[axis])
        (per_pulse,) = dims.known([output.fact.shape[axis] if axis >= 0 else 1])
        return int(-(-length * per_pulse // frames))

    lengths = list(map(frames_wanted, graph.outputs, pulses.output_axes))
    session, results = model.session(), []
    runs = pulses.split(arrays, max(pulses.runs_for(lengths), 1))
    for inputs in runs:
        results.append(session.run(inputs))
        if advance:
            advance(len(results), len(runs))
    return pulses.joined(results, lengths)
