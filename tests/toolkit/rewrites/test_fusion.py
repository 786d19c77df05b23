import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, floats, graph_text, invoke

HEADER = f"{TRACT}\nextension tract_registry nnefkit_rnn;\nextension tract_symbol S;"
WEIGHTS = {"w": floats(7, 12, seed=1), "b": floats(1, 12, seed=2), "p": floats(3, seed=3)}
SUM = "z = matmul(concat([squeeze(x_t, axes = [0]), h], axis = 1), w) + b;"
GATES = """[zi, zf, zg, zo] = split(z, axis = 1, ratios = [1, 1, 1, 1]);
    c_next = sigmoid(zf) * c + sigmoid(zi) * tanh(zg);
    h_next = sigmoid(zo) * tanh(c_next);"""
FRAME = "y_t = unsqueeze(h_next, axes = [0]);"
SCAN = """[y, c_last] = tract_core_scan(body = 'step', scan = [('x_t', x, 0, 1)],
        full = [('w', w), ('b', b), ('p', p)], state = [('h', h0, 'h_next'), ('c', c0, 'c_next')],
        output = [('y_t', 'full', 0, 1), ('c_next', 'last', 0, 1)]);"""


def fragment(name, parameters, results, body):
    lists = [", ".join(f"{n}: tensor<scalar>" for n in s.split()) for s in (parameters, results)]
    return f"fragment {name}({lists[0]}) -> ({lists[1]})\n{{\n    {body}\n}}\n"


def text_of(*step, scan=SCAN, outputs="y, c_last", more="", batch=(2,), weights=WEIGHTS):
    body = "\n    ".join(step or (SUM, GATES, FRAME))
    header = f"{HEADER}\n{fragment('step', 'x_t h c w b p', 'h_next c_next y_t', body)}{more}"
    variables = [
        f"{name} = variable(shape = {list(value.shape)}, label = '{name}');"
        for name, value in weights.items()
    ]
    shapes = {"x": ["S", *batch, 4], "h0": [*batch, 3], "c0": [*batch, 3]}
    return graph_text("\n    ".join([*variables, scan]), shapes, outputs, header)


def loop(*step, **options):
    return nnefkit.loads(text_of(*step, **options), options.get("weights", WEIGHTS))


def inputs_of(time=5, batch=(2,)):
    return {"x": floats(time, *batch, 4), "h0": floats(*batch, 3), "c0": floats(*batch, 3, seed=4)}


def fused(model, inputs=None):
    after, inputs = model.rewrite("fuse-lstm"), inputs or inputs_of()
    assert [outcome.reason for outcome in after.report] == [None]
    assert "tract_core_scan" not in after.dumps()
    assert_same(after.run(inputs), model.run(inputs))
    return after


def reason_for(model):
    after = model.rewrite("fuse-lstm")
    assert after.dumps() == model.dumps()
    return after.report[0].reason


def test_a_body_that_calls_the_cell_keeps_its_attributes():
    attributes = "forget_bias = 0.3, cell_clip = 0.7, use_peephole = true"
    model = loop(
        "row = reshape(x_t, shape = [2, 4]);",
        "(i, cs, f, o, ci, co, hs) = lstm_block_cell("
        f"row, c, h, w, p, -p, p * 2.0, squeeze(b, axes = [0]), {attributes});",
        "c_next = cs; h_next = hs; y_t = reshape(hs, shape = [1, 2, 3]);",
    )
    assert attributes in fused(model).dumps()


def test_the_epilogue_of_tract_fuses():
    fused(loop(SUM, "(h_next, c_next) = tract_core_lstm_epilogue(z, c, hidden = 3);", FRAME))


def test_gates_may_be_activated_together_and_values_computed_twice():
    step = """[i, f, o, unused] = split(sigmoid(z), axis = 1, ratios = [1, 1, 1, 1]);
    g = slice(tanh(z), axes = [1], begin = [-3], end = [12]);
    c_next = add_n([i * g, c * f]);
    h_next = tanh(i * g + c * f) * o;
    idle = exp(z);"""
    fused(loop(SUM, step, FRAME))


def test_gates_may_be_picked_by_index_or_by_stride():
    picks = """zi = gather(z, [8, 0, 4], axis = 1);
    zf = tract_core_gather(reshape(z, shape = [2, 3, 4]), -3, axis = 2);
    zg = tract_core_downsample(z, axis = 1, stride = 4, modulo = 2);
    zo = slice(z, axes = [1], begin = [3], end = [12], stride = [4]);"""
    fused(loop(SUM, picks, GATES.split(";", 1)[1], FRAME))


def test_a_bias_may_be_repeated_for_the_batch():
    fused(loop(SUM.replace("+ b", "+ tile(b, repeats = [2, 1])"), GATES, FRAME))


def test_the_batch_may_have_several_axes():
    step = (
        "both = concat([squeeze(x_t, axes = [0]), h], axis = 2);",
        "z = matmul(both, unsqueeze(w, axes = [0])) + unsqueeze(b, axes = [0]);",
        GATES.replace("axis = 1", "axis = 2"),
        FRAME,
    )
    fused(loop(*step, batch=(3, 3)), inputs_of(batch=(3, 3)))


def test_features_that_no_gate_reads_stay_out_of_the_product():
    some = "slice(squeeze(x_t, axes = [0]), axes = [1], begin = [1], end = [3])"
    inputs = inputs_of()
    inputs["x"][..., 0] = np.nan
    model = loop(f"v = {some}; z = matmul(concat([v, v, h], axis = 1), w) + b;", GATES, FRAME)
    assert np.isfinite(fused(model, inputs).run(inputs)["y"]).all()


def test_without_a_frame_the_last_state_is_the_first():
    inputs = inputs_of(time=0)
    np.testing.assert_array_equal(fused(loop(), inputs).run(inputs)["c_last"], inputs["c0"])


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_the_type_is_kept(dtype):
    weights = {name: value.astype(dtype) for name, value in WEIGHTS.items()}
    text = text_of(SUM, GATES.replace("(zf)", "(zf + 1.0)"), FRAME)
    model = nnefkit.loads(text.replace("'f32'", f"'f{int(dtype[1]) * 8}'"), weights)
    inputs = {name: value.astype(dtype) for name, value in inputs_of().items()}
    after = model.rewrite("fuse-lstm")
    assert "block_lstm(" in after.dumps()
    assert after.outputs == model.outputs
    assert_same(after.run(inputs), model.run(inputs), 0, 16 * np.finfo(dtype).eps)


def test_weights_that_are_updated_are_not_stored_anew():
    scan = SCAN.replace(")]);", ")], reset_every_turn = true);\n    next = update(w, w * 0.5);")
    model, inputs = loop(scan=scan), inputs_of()
    before, after = model.session(), fused(model).session()
    for _ in range(3):
        assert_same(after.run(inputs), before.run(inputs))


def test_weights_without_files_keep_their_labels():
    text = nnefkit.loads(text_of()).rewrite("fuse-lstm").dumps()
    weights = WEIGHTS | {"y_no_peephole": np.zeros(3, np.float32)}
    assert "block_lstm(" in text
    assert_same(nnefkit.loads(text, weights).run(inputs_of()), loop().run(inputs_of()))


def test_replaced_weights_leave_the_model(tmp_path):
    fused(loop()).save(tmp_path / "m")
    assert {path.stem for path in (tmp_path / "m").glob("*.dat")} == {"y_w", "y_b", "y_no_peephole"}


def test_streaming_gives_the_same_after_fusing():
    text = text_of(outputs="y").replace("g(x, h0, c0)", "g(x)")
    for name in ("h0", "c0"):
        external = f"{name} = tract_core_external(shape = [2, 3], datum_type = 'f32')"
        text = text.replace(external, f"{name} = variable(shape = [2, 3], label = '{name}')")
    inputs = inputs_of(time=7)
    x = inputs.pop("x")
    model = nnefkit.loads(text, WEIGHTS | inputs)
    live = fused(model, {"x": x}).stream("S", 2)
    chunks = [live.push({"x": part})["y"] for part in np.split(x, [1, 4])] + [live.flush()["y"]]
    assert_same({"y": np.concatenate(chunks)}, model.run({"x": x}))


@pytest.mark.parametrize("resets", [False, True])
def test_the_report_says_when_state_is_no_longer_carried(resets):
    model = loop(scan=SCAN.replace(")]);", f")], reset_every_turn = {str(resets).lower()});"))
    line = model.dumps().split("tract_core_scan")[0].count("\n") + 1
    remark = "" if resets else "; its state is no longer carried between calls"
    assert str(fused(model).report[0]) == f"graph.nnef:{line}: y: fused{remark}"


@pytest.mark.parametrize("resets", [False, True])
def test_inside_another_loop_only_a_scan_that_resets_is_fused(resets):
    inner = SCAN.replace(")]);", f")], reset_every_turn = {str(resets).lower()});")
    outer = """y = tract_core_scan(body = 'pair', scan = [('x', x, 0, 2)], state = [],
        full = [('h0', h0), ('c0', c0), ('w', w), ('b', b), ('p', p)],
        output = [('y', 'full', 0, 2)]);"""
    model = loop(scan=outer, outputs="y", more=fragment("pair", "x h0 c0 w b p", "y", inner))
    after = model.rewrite("fuse-lstm")
    assert [outcome.reason for outcome in after.report] == [
        "it carries 0 states, and an LSTM carries two",
        None if resets else "it carries its state between the steps of the loop around it",
    ]
    assert_same(after.run(inputs_of(6)), model.run(inputs_of(6)))


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [
        ("* tanh(c_next)", "* softmax(c_next)", "its body uses 'softmax'"),
        ("* tanh(c_next)", "* tanh(c_next) * sigmoid(zi)", "the hidden state is"),
        ("* c +", "* c + c +", "the cell state is"),
        ("* c +", "* sigmoid(c) +", "the cell state is"),
        ("tanh(zg)", "tanh(zg + c * unsqueeze(p, axes = [0]))", "the candidate has a term"),
        ("tanh(zg)", "tanh(zg + h)", "through weights"),
        ("sigmoid(zf)", "sigmoid(unsqueeze(p, axes = [0]) + 0.0 * c)", "does not read the hidden"),
        ("[0]), h]", "[0]), tanh(h)]", "has weights on 'tanh'"),
        (
            "z = m",
            "z = tract_core_cast(tract_core_cast(h, to = 'f16'), to = 'f32'); h = z; z = m",
            "float16",
        ),
        ("y_t = unsqueeze(h_next", "y_t = unsqueeze(h", "none of the results"),
    ],
)
def test_each_near_miss_gets_its_reason(right, wrong, reason):
    assert reason in reason_for(loop(f"{SUM} {GATES} {FRAME}".replace(right, wrong)))


def test_a_sum_that_doubles_at_each_line_is_declined_quickly():
    assert "more than 64 terms" in reason_for(loop(SUM, *["z = z + z;"] * 60, GATES, FRAME))


def test_the_command_prints_the_report(tmp_path):
    loop(scan=SCAN.replace(")]);", ")], skip = 2);")).save(tmp_path / "a")
    done = invoke("convert --rewrite fuse-lstm", tmp_path / "a", tmp_path / "b")
    assert done.status == 0
    assert "y: not fused: it has skip = 2" in done.out


def test_a_loop_in_a_submodel_is_reported_and_left(tmp_path):
    shapes = {"x": [5, 2, 4], "h0": [2, 3], "c0": [2, 3]}
    outer = graph_text(
        "[y, c] = tract_core_submodel([x, h0, c0], label = 'sub');", shapes, "y", TRACT
    )
    nnefkit.loads(outer).save(tmp_path / "m")
    loop().bind(S=5).save(tmp_path / "m" / "sub")
    assert "in a submodel" in reason_for(nnefkit.load(tmp_path / "m"))


def test_a_misspelt_rewrite_gets_a_suggestion():
    with pytest.raises(nnefkit.Error, match="did you mean 'fuse-lstm'"):
        loop().rewrite("fuse_lstm")


def test_a_length_that_depends_on_values_is_declined():
    steps = "tract_core_range(0.0, squeeze(sum_reduce(h0, axes = [0, 1]), axes = [0, 1]), 1.0)"
    ramp = f"r = tile(unsqueeze({steps}, axes = [1, 2]), repeats = [1, 2, 4]);\n    "
    model = loop(scan=ramp + SCAN.replace("'x_t', x", "'x_t', r"))
    assert "known only as the model runs" in reason_for(model)


def test_a_reverse_loop_fuses_in_the_khronos_dialect_too():
    scan = SCAN.replace("x, 0, 1", "x, 0, -1").replace("'full', 0, 1", "'full', 0, -1")
    text = loop(scan=scan).bind(S=5).dumps()
    fused(nnefkit.loads(text, WEIGHTS, dialect="khronos"))
