"""Helpers for the streaming tests: models over a time axis S, and ways to feed them."""

import itertools

import numpy as np

from nnefkit.nnef import dims
from support import TRACT, floats, model_of

HEADER = "\n".join(
    [
        TRACT,
        *(f"extension tract_registry {n};" for n in ("tract_extra", "nnefkit_rnn", "tract_onnx")),
        "extension tract_symbol S;",
    ]
)
SIGNAL = (1, 2, "S")
BORDERS = ["constant", "replicate", "reflect", "reflect-even"]


def timed_model(body, inputs=None, outputs="y", header="", weights=None, **options):
    """`weights` gives the shapes of variables, which get random contents."""
    weights = weights or {}
    variables = "".join(
        f"{name} = variable<scalar>(shape = {list(shape)}, label = '{name}'); "
        for name, shape in weights.items()
    )
    tensors = {n: floats(*s, seed=i + 10) / 2 for i, (n, s) in enumerate(weights.items())}
    first = "extension tract_symbol S;" if options.get("dialect") == "khronos" else HEADER
    inputs = inputs or {"x": SIGNAL}
    text = f"{first}\n{header}"
    return model_of(variables + body, inputs, outputs, text, tensors=tensors, **options)


def inputs_for(model, **symbols):
    return {
        name: floats(*[dims.substitute(n, symbols) for n in fact.shape], seed=seed).astype(
            fact.dtype
        )
        for seed, (name, fact) in enumerate(model.inputs.items())
    }


def frames(array, axis, begin, end=None):
    return array[(slice(None),) * axis + (slice(begin, end),)]


def join(chunks, axes):
    return {name: np.concatenate([c[name] for c in chunks], axis) for name, axis in axes.items()}


def streamed(live, inputs, sizes):
    """Push chunks whose sizes go round `sizes`, flush, and join what came."""
    axes, chunks, start = live.input_axes, [], 0
    length = max(inputs[name].shape[axis] for name, axis in axes.items())
    for size in itertools.cycle(sizes):
        cut = {name: frames(inputs[name], axis, start, start + size) for name, axis in axes.items()}
        chunks.append(live.push(inputs | cut))
        start += size
        if start >= length:
            break
    chunks.append(live.flush())
    return chunks[-1] | join(chunks, live.output_axes)


def pulse_by_pulse(pulsed, run, inputs, expected):
    """Feed a pulsed model as its properties say, with noise after the end; drop the delay."""
    properties, chunks = pulsed.properties, []
    axes_in = dict(zip(pulsed.inputs, properties["pulse.input_axes"], strict=True))
    axes_out = dict(zip(pulsed.outputs, properties["pulse.output_axes"], strict=True))
    delays = dict(zip(pulsed.outputs, properties["pulse.delay"], strict=True))
    ends = {name: delays[name] + expected[name].shape[axis] for name, axis in axes_out.items()}
    calls = max(ends[name] // pulsed.outputs[name].shape[axis] for name, axis in axes_out.items())
    for call in range(calls + 1):
        given = dict(inputs)
        for name, axis in axes_in.items():
            if axis >= 0:
                size = pulsed.inputs[name].shape[axis]
                part = frames(inputs[name], axis, call * size, (call + 1) * size)
                missing = [(0, (size - n) * (i == axis)) for i, n in enumerate(part.shape)]
                given[name] = np.pad(part, missing, constant_values=3)
        chunks.append(run(given))
    whole = join(chunks, axes_out)
    return {name: frames(whole[name], a, delays[name], ends[name]) for name, a in axes_out.items()}
