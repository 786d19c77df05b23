"""Every operation streams or says why it cannot, and the rarer ones stream rightly."""

import pytest

import nnefkit
from nnefkit.interpreter.streaming.rules import rule_or_reason
from nnefkit.registry.catalogue import BUILT_IN, Catalogue
from support import assert_same

from .streams import inputs_for, streamed, timed_model

HEADER = "extension tract_registry tract_transformers;"


def test_every_operation_has_a_rule_or_a_reason():
    silent = []
    for registry in list(Catalogue().registries())[: 1 + len(BUILT_IN)]:
        for name, entry in registry.operations.items():
            op = object.__new__(entry) if isinstance(entry, type) else entry
            for field in ("axes", "axis"):  # all that choosing a rule reads of an operation
                op.__dict__.setdefault(field, (0,))
            silent += [name] if rule_or_reason(op) is None else []
    assert not silent


INDEX = "argmax_reduce(x, axes = [2])"
CALLS = [
    ("tract_core_trilu(x, 1, upper = true)", ("S", 3, 4), {}),
    ("tract_core_trilu(x, -1, upper = false)", (2, "S", 4), {}),
    ("tract_core_gather_nd(x, [[1], [0], [1]], batch_dims = 0)", (2, "S", 4), {}),
    (f"tract_core_gather_nd(w, {INDEX}, batch_dims = 0)", (2, "S", 4), {"w": (4, 3)}),
    (f"tract_core_gather_nd(x, {INDEX}, batch_dims = 2)", (2, "S", 4), {}),
    ("tract_core_scatter_nd(x, [[1], [0]], x * 2.0)", (2, "S", 4), {}),
    ("tract_core_grid_sample(w, x)", (1, "S", 3, 2), {"w": (1, 2, 4, 4)}),
    ("tract_onnx_grid_sample(x, w)", (1, "S", 4, 4), {"w": (1, 3, 3, 2)}),
    ("max_roi_pool(x, [[0.0, 0.0, 3.0, 3.0]], [0], output_size = [2, 2])", (1, "S", 4, 4), {}),
    (f"tract_onnx_ml_direct_lookup({INDEX}, w, 0.5)", (2, "S", 4), {"w": (3,)}),
    (
        f"tract_onnx_ml_reverse_lookup({INDEX}, tract_core_cast([3, 1], to = 'i64'), fallback = 7)",
        (2, "S", 4),
        {},
    ),
    (
        "tract_moe_ffn(x, wg, w1, w2, k = 2, activation = 'relu', gate = 'softmax_topk')",
        ("S", 4),
        {"wg": (3, 4), "w1": (3, 4, 5), "w2": (3, 5, 4)},
    ),
]


def assert_streams(model):
    inputs = inputs_for(model, S=9)
    assert_same(streamed(model.stream(), inputs, [2, 1]), model.run(inputs))


def delayed(shape):
    """`x` as the result of a window that looks ahead, so that frames precede the sequence."""
    size = [2 if extent == "S" else 1 for extent in shape]
    return f"x = box(raw, size = {size}, padding = {[(0, n - 1) for n in size]});"


@pytest.mark.parametrize(("call", "shape", "weights"), CALLS)
def test_frame_by_frame(call, shape, weights):
    body = f"{delayed(shape)} y = {call};"
    assert_streams(timed_model(body, {"raw": shape}, header=HEADER, weights=weights))


@pytest.mark.parametrize(
    ("call", "shape", "weights"),
    [
        ("causal_conv1d_update(x, w, h)", (1, 2, "S"), {"w": (2, 3), "h": (1, 2, 3)}),
        ("gdn_recurrent(x, x, x, -sigmoid(g), sigmoid(g), h)", (1, "S", 2, 3), {"h": (1, 2, 3, 3)}),
    ],
)
def test_an_operation_that_takes_and_gives_its_state(call, shape, weights):
    body = f"{delayed(shape)} g = sum_reduce(x, axes = [{len(shape) - 1}]);"
    body += f"(y, z) = tract_transformers_{call};"
    assert_streams(timed_model(body, {"raw": shape}, "y, z", HEADER, weights))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("tract_core_gather_nd(x, [[0, 1, 2]], batch_dims = 0)", "across the time axis"),
        ("tract_core_grid_sample(x, [[[0.5]]])", "across the time axis"),
        ("tract_pulse_delay(x, axis = 2, delay = 1, overlap = 0)", "pulsed already"),
    ],
)
def test_reasons(call, words):
    with pytest.raises(nnefkit.Error, match=words):
        timed_model(f"y = {call};", header="extension tract_registry tract_pulse;").stream()
