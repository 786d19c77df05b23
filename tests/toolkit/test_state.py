"""A model with its state exposed, and fed back, gives what a session of the original gives."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import nnefkit
from nnefkit.nnef import dims
from nnefkit.nnef.graph import has_state
from support import KHRONOS, TRACT, assert_same, floats, invoke, model_of, seeds

from ..registry.tract_core import test_scan
from ..registry.tract_pulse.test_pulse import calls_of, pulse_pad
from ..registry.tract_support import tract_model
from ..registry.tract_transformers import test_caches
from .streaming.streams import inputs_for, pulse_by_pulse, timed_model
from .streaming.test_stacks import Stack


def fed_back(model, exposed, run, **symbols):
    """A function that runs the exposed model on the original's inputs."""
    names, nexts = (
        list(exposed.inputs)[len(model.inputs) :],
        list(exposed.outputs)[len(model.outputs) :],
    )
    facts = [exposed.inputs[name].bound(symbols) for name in names]
    state = [np.zeros(dims.known(fact.shape), fact.dtype) for fact in facts]

    def step(inputs):
        outputs = run(inputs | dict(zip(names, state, strict=True)))
        state[:] = [outputs.pop(name) for name in nexts]
        return outputs

    return step


def assert_exposes(model, calls, engines=("numpy", "onnxruntime"), **symbols):
    exposed = model.with_state_exposed()
    assert has_state(model.graph) and not has_state(exposed.graph)
    assert exposed.dialect == model.dialect
    expected = list(map(model.session().run, calls))
    for engine in engines:
        step = fed_back(model, exposed, partial(exposed.run, engine=engine), **symbols)
        for call, wanted in zip(calls, expected, strict=True):
            assert_same(step(call), wanted)
    assert_same(model.run(calls[0], engine="onnxruntime"), expected[0])


@pytest.mark.parametrize(
    "call",
    [
        "tract_pulse_delay(x, axis = 1, delay = 7, overlap = 2)",
        "tract_pulse_delay(x, axis = 2, delay = 0, overlap = 1)",
        "tract_pulse_mask(x, axis = 1, begin = 4, end = 11, value = 2.0)",
        "tract_pulse_mask(x, axis = 1, begin = 7, end = S + 1, value = -1.0)",
        "tract_pulse_cumsum(x, axis = 1, exclusive = true, skip = 4)",
        "tract_pulse_cumsum(x, axis = 0, exclusive = false, skip = 0)",
        *(
            pulse_pad(b, a, 7, e, overlap=o)
            for b, a, e, o in product([0, 3], [0, 4], [8, "S"], [0, 1])
        ),
        *(pulse_pad(1, 5, b, e, "replicated") for b, e in [(2, 7), (4, 9), (5, "S")]),
    ],
)
def test_pulse_operations(call):
    assert_exposes(*calls_of(call))


@pytest.mark.parametrize("dtype", [np.float16, np.int32])
def test_state_keeps_its_type(dtype):
    call = f"tract_pulse_delay({pulse_pad(2, 2, 2, 7)}, axis = 1, delay = 1, overlap = 0)"
    assert_exposes(*calls_of(call, dtype))


def test_quantized_frames_wait_as_codes():
    call = (
        "tract_pulse_delay(tract_core_cast(x, to = 'QU8(Z:100 S:0.1)'), 1, delay = 2, overlap = 0)"
    )
    assert_exposes(*calls_of(f"tract_core_cast({call}, to = 'f32')"))


@pytest.mark.parametrize("more", ["", ", skip = 5", ", skip = 5, reset_every_turn = true"])
@pytest.mark.parametrize(("step", "other"), [(1, 1), (-2, 1)])
def test_scans(step, other, more):
    lengths = [(count * abs(step), count) for count in (3, 1, 4, 2)]
    assert_exposes(test_scan.scan(step, other, more), test_scan.calls(*lengths))


@pytest.mark.parametrize("skip", [0, 4])
def test_state_inside_a_loop(skip):
    header = """extension tract_registry tract_pulse;
        fragment step(a: tensor<scalar>) -> (b: tensor<scalar>) {
            late = tract_pulse_delay(a, axis = 0, delay = 2, overlap = 0);
            b = tract_pulse_mask(late + a, axis = 0, begin = 1, end = 4, value = 9.0);
        }"""
    body = f"""y = tract_core_scan(body = 'step', scan = [('a', x, 0, 1)], full = [], state = [],
        output = [('b', 'full', 0, 1)], skip = {skip}, reset_every_turn = true);"""
    model = tract_model(body, {"x": [3, 2]}, header=header)
    assert_exposes(model, [{"x": floats(3, 2, seed=seed)} for seed in range(4)])


@pytest.mark.parametrize("frames", [1, "S"])
@pytest.mark.parametrize(
    "call",
    [
        "unit_norm(x, [1.0, 2.0, 3.0], axis = 1, alpha = 0.9, complex = true, skip = 2",
        "unit_norm(x, start, axis = 1, alpha = 0.5, skip = 3, stateless = true",
        "mean_norm(x, start, axis = 1, alpha = 0.8, scaling_factor = 4.0",
    ],
)
def test_norms(call, frames):
    body = f"start = abs(w); y = tract_extra_exp_{call});"
    model = timed_model(body, {"x": (3, frames, 2)}, weights={"w": (3, 2)})
    lengths = [1] * 5 if frames == 1 else [1, 3, 2]
    assert_exposes(model, [{"x": floats(3, n, 2, seed=seed)} for seed, n in enumerate(lengths)])


def test_a_gru_with_a_symbolic_batch_and_a_starting_state_that_is_an_input():
    body = "(y, last) = tract_core_gru_seq(x, w, r, initial_h = h, hidden = 2, chunk = 1);"
    model = timed_model(body, {"x": ("B", 3, 4), "h": ("B", 2)}, weights={"w": (6, 4), "r": (6, 2)})
    calls = [{"x": floats(2, 3, 4, seed=seed), "h": floats(2, 2, seed=seed)} for seed in range(3)]
    assert_exposes(model, calls, B=2)


@pytest.mark.parametrize("per_channel", [None, 0, 1])
def test_a_cache_starts_empty_and_grows(per_channel):
    call = f"quantized_dyn_kv_cache(x, bits = 4, per_channel = {per_channel}, "
    call = "dyn_kv_cache(x, " if per_channel is None else call
    body = f"y = tract_transformers_{call}{test_caches.CACHE});"
    model = tract_model(body, {"x": test_caches.TOKENS}, "y", test_caches.SYMBOLS)
    assert_exposes(model, test_caches.calls([3, 2, 30, 1, 40]), P=0)


def test_attention_over_a_window():
    body = "y = tract_transformers_window_kv_sdpa(q, k, v, axis = 2, window = 4);"
    model = tract_model(body, dict.fromkeys("qkv", test_caches.TOKENS))
    assert_exposes(model, test_caches.calls([1, 2, 6, 1], "qkv"))


UPDATES = """total = variable<scalar>(shape = [2], label = 'total');
    # it fades
    last = variable<scalar>(shape = [2], label = 'last');
    y = update(total, total + x);
    unread = update(last, x * 0.5);
    late = external<scalar>(shape = [2]);
    z = last * late;"""


def updating():
    text = model_of("y = copy(x);", {"x": [2]}, header=KHRONOS).dumps()
    text = text.replace("g(x) -> (y)", "g(x, late) -> (y, z)").replace("y = copy(x);", UPDATES)
    return nnefkit.loads(text, {"total": np.float32([1, 2]), "last": np.zeros(2, "f4")})


def test_updated_variables_reach_every_runtime():
    calls = [{"x": floats(2, seed=seed), "late": floats(2, seed=seed + 5)} for seed in range(3)]
    assert_exposes(updating(), calls, ("numpy", "onnxruntime", "tract", "khronos"))
    exposed = updating().with_state_exposed()
    assert list(exposed.inputs) == ["x", "late", "total_state", "runs_state", "last_state"]
    assert list(exposed.outputs) == [
        "y",
        "z",
        *(f"{name}_next" for name in list(exposed.inputs)[2:]),
    ]
    assert "# it fades" in exposed.dumps() and "z = last * late;" in exposed.dumps()


def test_the_refusal_of_update_points_the_way(tmp_path):
    updating().save(tmp_path / "m")
    done = invoke("convert --to tract", tmp_path / "m", tmp_path / "t")
    assert done.status == 1 and "--expose-state" in done.err
    done = invoke("convert --to tract --expose-state --verify", tmp_path / "m", tmp_path / "t")
    assert done.status == 0 and "Verified in tract" in done.out


def test_a_submodel_with_state_is_inlined(tmp_path):
    body = "a = tract_core_submodel(x, label = 'sub'); y = tract_core_submodel(a, label = 'sub');"
    tract_model(body, {"x": [2]}).save(tmp_path / "m")
    inner = "v = variable(shape = [2], label = 'v'); y = update(v, v + x);"
    model_of(inner, {"x": [2]}, header=TRACT, tensors={"v": floats(2)}).save(tmp_path / "m/sub")
    model = nnefkit.load(tmp_path / "m")
    assert_exposes(model, [{"x": floats(2, seed=seed)} for seed in range(3)])
    model.with_state_exposed().save(tmp_path / "exposed")
    assert not (tmp_path / "exposed/sub").exists()


def test_a_model_without_state_stays_as_it_is():
    model = test_scan.scan(more=", reset_every_turn = true")
    assert model.with_state_exposed().dumps() == model.dumps()


def test_state_that_has_no_expansion_is_refused():
    body = "y = tract_transformers_quantized_kv_sdpa(x, x, x, axis = 2);"
    with pytest.raises(nnefkit.Error, match="state of tract_transformers_quantized_kv_sdpa"):
        tract_model(body, {"x": [1, 2, 1, 4]}).with_state_exposed()


@pytest.mark.parametrize("seed", seeds(6, 300))
def test_pulsed_stacks_give_the_whole_result_in_onnxruntime_and_in_tract(seed):
    stack = Stack(2000 + seed)
    model = stack.model()
    inputs = inputs_for(model, S=100)
    expected = model.run(inputs)
    pulsed = model.pulsify("S", model.stream().pulse * stack.upto(3)).bind(S=100)
    exposed = pulsed.with_state_exposed()
    engines = ("onnxruntime", "tract") if seed % 3 == 0 else ("onnxruntime",)
    for engine in engines:
        step = fed_back(pulsed, exposed, partial(exposed.run, engine=engine))
        assert_same(pulse_by_pulse(pulsed, step, inputs, expected), expected, atol=1e-4)
