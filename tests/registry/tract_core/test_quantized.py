import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, evaluate, model_of, run_in_tract

GEOMETRY = "dilation = [1, 1], stride = [2, 1], border = 'constant', padding = [(1, 1), (0, 2)]"


def codes(dtype, *shape):
    bounds = np.iinfo(dtype)
    return np.random.default_rng(len(shape)).integers(bounds.min, bounds.max, shape, dtype)


def i32(value):
    return f"tract_core_cast({value}, to = 'i32')"


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("output", [", output_dt = 'u8'", ", output_dt = 'i32'", ""])
def test_qconv_agrees_with_tract(groups, output):
    inputs = {"x": codes("u1", 1, 4, 5, 4)}
    grids = "a0 = 3, a_scale = 0.013, b0 = 120, b_scale = 0.02, c0 = 99, c_scale = 0.11"
    body = f"""w = variable(shape = [2, {4 // groups}, 3, 2], label = 'w');
        c = tract_core_qconv(x, w, [500, -900], groups = {groups}, {GEOMETRY}, {grids}{output});
        y = tract_core_cast(c, to = 'f32');"""
    model = model_of(body, inputs, header=TRACT, tensors={"w": codes("i1", 2, 4 // groups, 3, 2)})
    expected = run_in_tract(model, inputs)
    assert len(np.unique(expected["y"])) > 10
    assert_same(model.run(inputs), expected, 0, 0)
    assert_same(run_in_tract(model.flatten(), inputs), expected, 0, 0)


def test_qconv_takes_a_grid_for_each_output_channel():
    body = """y = tract_core_qconv(x, w, groups = 1, a0 = [1, 2], a_scale = [1.0, 0.5], b0 = 10,
        c0 = 1, output_dt = 'i8');"""
    x, w = np.uint8([[[15, 255]]]), np.uint8([[[3]], [[3]]])
    assert evaluate(body, TRACT, x=x, w=w).tolist() == [[[11, 127], [3, 123]]]


@pytest.mark.parametrize("output", ["u8", "i8", "i32"])
@pytest.mark.parametrize(
    ("expr", "bias", "b_scale"),
    [
        ("amk,kn,,,,,,,->amn", i32(40), "0.02"),
        ("amk,kn,n,,,,n,,->anm", "[5, -600]", "[0.02, 0.05]"),
    ],
)
def test_einsum_q_agrees_with_tract(expr, bias, b_scale, output):
    inputs = {"a": codes("u1", 2, 3, 5), "b": codes("i1", 5, 2)}
    body = f"""y = tract_core_einsum_q([a, b], expr = '{expr}', acc = 'i32', output = '{output}',
        bias = {bias}, a0 = {i32(120)}, a_scale = 0.013, b0 = {i32(3)}, b_scale = {b_scale},
        c0 = {i32(60)}, c_scale = 0.11);"""
    model = model_of(body, inputs, header=TRACT)
    expected = run_in_tract(model, inputs)
    assert_same(model.run(inputs), expected, 0, 0)
    assert_same(run_in_tract(model.flatten(), inputs), expected, 0, 0)


@pytest.mark.parametrize("channels", [1, 15, 16, 31, 32])
@pytest.mark.parametrize("engine", ["tract", "onnxruntime"])
def test_sums_near_a_half_round_as_in_tract(channels, engine):
    scales = np.linspace(0.0013, 0.0191, channels, dtype="f4").tolist()
    inputs = {"x": codes("i1", 1, 20, 4000), "w": codes("i1", channels, 20, 1)}
    body = f"""y = tract_core_qconv(x, w, 0, groups = 1, dilation = [1], stride = [1],
        border = 'constant', padding = [(0, 0)], a0 = 0, a_scale = {scales}, b0 = 0,
        b_scale = 0.034925394, c0 = 0, c_scale = 0.00072990934, output_dt = 'i32');"""
    model = model_of(body, inputs, header=TRACT)
    assert_same(model.run(inputs), model.run(inputs, engine=engine))


def test_a_state_cannot_change_its_scale():
    step = """fragment step(x: tensor<scalar>, h: tensor<scalar>) -> (y: tensor<scalar>)
        { y = tract_core_cast(x, to = 'QI8(Z:0 S:0.25)'); }"""
    body = """h = tract_core_cast([0.0], to = 'QI8(Z:0 S:0.5)');
        y = tract_core_scan(body = 'step', scan = [('x', x, 0, 1)], full = [],
            state = [('h', h, 'y')], output = [('y', 'full', 0, 1)]);"""
    with pytest.raises(nnefkit.Error, match="the state 'h' is"):
        evaluate(body, TRACT + step, x=np.ones(3, "f4"))


def test_qmatmul_sums_exactly_beyond_float32():
    a, b = np.full((2, 1001, 3), 255, "u1"), codes("u1", 2, 1001, 4)
    body = """y = tract_core_qmatmul(a, b, [1, 2, 3], axes = [2, 1, 1, 2, 1, 2], b0 = 1,
        output_type = 'i32');"""
    expected = a.mT.astype("i4") @ (b.astype("i4") - 1) + np.int32([[1], [2], [3]])
    assert expected.min() > 2**24
    np.testing.assert_array_equal(evaluate(body, TRACT, a=a, b=b), expected, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("qconv(f, x, groups = 1)", "'input' must hold integers"),
        ("qconv(x, x, groups = 1, b0 = [1, 2])", "'b0' needs 1 items"),
        ("qconv(q, x, groups = 1, c_scale = [1.0, 2.0])", "single constants"),
        ("qconv(x, x, groups = 1, output_dt = 'f32')", "an integer type"),
        ("qmatmul(x, x, axes = [0, 1], output_type = 'i8')", "takes six items"),
        (
            "einsum_q([x, x], expr = 'mk,kn,,,k,,,,->mn', acc = 'i32', output = 'i8', a0 = 0, "
            "a_scale = [1.0, 2.0], b0 = 0, b_scale = 1.0, c0 = 0, c_scale = 1.0)",
            "'a_scale' cannot vary along the axis 'k'",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(nnefkit.Error, match=message):
        body = f"q = tract_core_cast(f, to = 'QU8(Z:0 S:1)'); y = tract_core_{call};"
        evaluate(body, TRACT, x=codes("u1", 2, 2), f=np.ones((2, 2), "f4"))
