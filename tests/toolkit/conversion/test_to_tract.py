"""Operations, types and files on their way to tract, which is the judge."""

import numpy as np
import pytest

import nnefkit
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.files.tensor_file import encode
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.standard.activations import Selu
from nnefkit.registry.standard.binary import MUL
from reference_tools import converted, warned
from support import TRACT, floats, graph_text, model_of, run_in_tract

ACTIVATIONS = "extension tract_registry nnefkit_activations;"
ROW = np.array([[[1, 2, 3, 4, 5, 6]]], np.float32)
INTEGERS = np.array([[1, -2, 3], [4, 0, 6]])


def with_files(model, files):
    blobs = {p: c if isinstance(c, str) else Blob(p, encode(c)) for p, c in files.items()}
    text = model.text
    return nnefkit.Model(TextModel.parse(text.files.changed(blobs), text.library, model.dialect))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = slice(x, axes = [2], begin = [4], end = [0], stride = [-1]);", [5, 4, 3, 2]),
        ("y = slice(x, axes = [2], begin = [0], end = [0]);", [1, 2, 3, 4, 5, 6]),
        ("y = slice(x, axes = [2], begin = [-2], end = [99]);", [5, 6]),
        (
            "y = max_pool(-x, size = [1, 1, 3], padding = [(0, 0), (0, 0), (1, 0)]);",
            [0, -1, -2, -3, -4],
        ),
        (
            "y = max_pool(x, size = [1, 1, 1], padding = [(0, 0), (0, 0), (1, -4)], "
            "border = 'ignore');",
            [-np.inf, 1, 2],
        ),
        ("m, y = max_pool_with_index(x, size = [1, 1, 2], stride = [1, 1, 2]);", [1, 1, 1]),
        ("y = debox(x, size = [1, 1, 2], normalize = true);", [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]),
        ("y = pad(x, padding = [(0, 0), (0, 0), (2, -4)], border = 'reflect-even');", [2, 1, 1, 2]),
        ("y = softplus(x * 100.0);", [100, 200, 300, 400, 500, 600]),
        ("y = elu(x * -100.0, alpha = 0.5);", [-0.5] * 6),
        ("y = cast<integer>(x * -0.5);", [0, -1, -1, -2, -2, -3]),
        ("y = select(x > 4.0, 7, 0);", [0, 0, 0, 0, 7, 7]),
    ],
)
def test_the_specifications_numbers_come_out_of_tract(body, expected):
    model = model_of(body, {"x": ROW})
    assert len(warned(model, "tract")) == 1
    result = converted(model, "tract", {"x": ROW})
    np.testing.assert_allclose(run_in_tract(result, {"x": ROW})["y"].ravel(), expected)


def test_a_square_deconv_filter_is_transposed_and_comes_back():
    inputs = {"x": np.array([[[1], [2]]], np.float32)}
    body = "w = variable(shape = [2, 2, 1], label = 'w');\n    y = deconv(x, w);"
    model = model_of(body, inputs, tensors={"w": np.arange(1, 5, dtype="f4").reshape(2, 2, 1)})
    result = converted(model, "tract", inputs)
    assert run_in_tract(result, inputs)["y"].ravel().tolist() == [7, 10]
    assert "transpose" not in converted(result, "khronos", inputs).dumps()


def test_inputs_are_taken_in_the_order_of_the_heading():
    text = """version 1.0;
graph g(a, b, c) -> (y)
{
    c = external(shape = [2]);
    d = neg(c);
    b = external(shape = [2]);
    a = external(shape = [2]);
    y = sub(add(a, d), mul(b, 3.0));
}"""
    inputs = {name: floats(2, seed=seed) for seed, name in enumerate("abc")}
    assert list(converted(nnefkit.loads(text), "tract", inputs).inputs) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "body",
    [
        *("y = x * 2;", "y = sqr(x);", "y = x * x;", "y = select(x > 0, x, 0);"),
        *("y = (x > 0) == (x < 4);", "y = max_reduce(x > 3, axes = [1]);"),
        *("y = tract_core_shape_of(x);", "y = tract_core_cast(x, to = 'f32') * 2;"),
        "y = tract_core_gather_nd(x, [[-1, -2]], batch_dims = 0);",
    ],
)
def test_types_that_tract_trips_over(body):
    model = model_of(body, {"x": INTEGERS}, header=TRACT)
    assert warned(model, "tract")
    converted(model, "tract", {"x": INTEGERS})


@pytest.mark.parametrize("mask", ["m > 0.0", "slice(m, axes = [0], begin = [0], end = [1])"])
def test_attention_with_a_mask_that_tract_misreads(mask):
    inputs = {"q": floats(1, 2, 3, 4), "m": np.abs(floats(3, 3)) - np.tri(3, k=-1, dtype="f4") * 9}
    options = "datum_type = 'f32', acc_datum_type = 'f32', is_causal = false"
    header = f"{TRACT}\nextension tract_registry tract_transformers;"
    body = f"y = tract_transformers_sdpa(q, q, q, {mask}, {options});"
    converted(model_of(body, inputs, header=header), "tract", inputs)


def test_debox_after_a_product_gets_past_tracts_optimizer():
    inputs = {"x": floats(4, 3, 5)}
    body = """p = relu(matmul(x, x, transposeB = true));
    y = debox(p, size = [1, 1, 2], padding = [(0, 0), (0, 0), (2, 1)]);"""
    converted(model_of(body, inputs), "tract", inputs)


@pytest.mark.parametrize("stride", [2, -1])
@pytest.mark.parametrize("before", ["relu(reshape(x, shape = [1, 3, 8]))", "conv(x, x)"])
def test_a_stride_gets_past_tracts_optimizer(before, stride):
    inputs = {"x": floats(1, 4, 6)}
    body = f"y = slice({before}, axes = [2], begin = [0], end = [6], stride = [{stride}]);"
    converted(model_of(body, inputs, header=TRACT), "tract", inputs)


def test_tract_learns_which_of_two_symbolic_extents_holds():
    body = """a = slice(x, axes = [0], begin = [0], end = [min(S, 24)]);
    y = reshape(x + a, shape = [S, 1]);"""
    converted(model_of(body, {"x": ["S"]}, header=TRACT), "tract", {"x": floats(5)})


def test_our_own_operations_are_expanded_and_their_line_dropped():
    inputs = {"x": floats(2, 3)}
    result = converted(
        model_of("y = hard_sigmoid(x);", inputs, header=ACTIVATIONS), "tract", inputs
    )
    assert "nnefkit" not in result.dumps()


@primitive("doubled")
class Doubled(Primitive):
    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(MUL, g.apply(Selu(), x), 2.0)


@primitive("opaque")
class Opaque(Primitive):
    def infer(self, x: Fact) -> Fact:
        return x


@pytest.mark.parametrize("target", ["khronos", "tract"])
def test_a_users_compound_is_expanded_and_a_primitive_declined(target):
    inputs, registries = {"x": floats(3)}, [nnefkit.Registry("mine", [Doubled, Opaque])]
    options = {"header": "extension tract_registry mine;", "registries": registries}
    assert (
        "mine"
        not in converted(model_of("y = doubled(x);", inputs, **options), target, inputs).dumps()
    )
    with pytest.raises(nnefkit.Error, match="opaque cannot be converted"):
        model_of("y = opaque(x);", inputs, **options).to_dialect(target)


def test_a_block_lstm_becomes_a_scan():
    shapes = {"x": (4, 2, 3), "s": (2, 2), "w": (5, 8), "p": (2,), "b": (8,)}
    inputs = {name: floats(*shape) for name, shape in shapes.items()} | {"n": np.array(3, "i4")}
    body = "i, cs, f, o, ci, co, y = block_lstm(n, x, s, s, w, p, p, p, b);"
    model = model_of(body, inputs, header="extension tract_registry nnefkit_rnn;")
    assert "tract_core_scan(" in converted(model, "tract", inputs).dumps()


@pytest.mark.parametrize(
    ("label", "path", "dtype"),
    [("w", "w", "f2"), ("w", "w", "f8"), ("./w", "w", "f4"), (".w", ".w", "f4"), ("W", "w", "f4")],
)
def test_tensor_files_that_tract_would_miss_or_misread(label, path, dtype):
    inputs, body = {"x": floats(3)}, f"w = variable(shape = [3], label = '{label}'); y = w * w + x;"
    model = model_of(body, inputs, tensors={path: (floats(3) * 300).astype(dtype)})
    assert len(warned(model, "tract")) == 1
    assert run_in_tract(converted(model, "tract", inputs), inputs)["y"].dtype == np.float32


def test_the_specifications_entries_become_arithmetic():
    inputs = {"x": floats(2, 3)}
    entries = "".join(f'"{n}": linear_quantize(min = -1.0, max = 1.0, bits = 4);\n' for n in "xy")
    result = converted(model_of("y = tanh(x);", inputs, quantization=entries), "tract", inputs)
    assert list(result.text.files.blobs) == ["graph.nnef"]


def test_tracts_own_entries_stay_in_a_form_that_it_reads():
    inputs = {"x": floats(3)}
    grid = "zero_point_linear_quantize(zero_point = 3, scale = 0.25, bits = 8, signed = true)"
    body = "w = variable(shape = [3], label = 'w'); y = tract_core_cast(w, to = 'f32') + x;"
    options = {"tensors": {"w": floats(3)}, "quantization": f"\ufeff'w': {grid}; # note\n"}
    result = converted(model_of(body, inputs, header=TRACT, **options), "tract", inputs)
    assert result.text.quantization.source.text == f'"w": {grid}; # note\n'


@pytest.mark.parametrize(
    ("inner", "stays"),
    [("y = elu(x);", True), ("y = elu(x, alpha = 0.5);", False), ("y = -x;", False)],
)
def test_a_submodel_is_inlined_only_if_tract_would_get_it_wrong(inner, stays):
    inputs = {"x": floats(2, 3)}
    body = f"w = variable(shape = [2], label = 'w'); {inner.replace('y', 'a', 1)} y = a * w;"
    model = with_files(
        model_of("y = tract_core_submodel([x], label = 'sub');", inputs, header=TRACT),
        {"sub/graph.nnef": graph_text(body, inputs), "sub/w.dat": floats(2)},
    )
    assert ("sub/graph.nnef" in converted(model, "tract", inputs).text.files.blobs) == stays


def test_an_unused_file_that_would_fail_the_load_is_named():
    model = with_files(model_of("y = neg(x);", {"x": [2]}), {"old.dat": "no tensor"})
    with pytest.raises(nnefkit.Error, match="old.dat.*nothing uses it"):
        model.to_dialect("tract")


@pytest.mark.parametrize(
    ("body", "shape", "reason"),
    [
        ("v = variable(shape = [2], label = 'v'); y = update(v, x);", [2], "cannot change"),
        ("y = pad(x, padding = [(1, 1)], border = 'reflect-even');", ["S"], "--set S=N"),
        ("a = tract_core_cast(x, to = 'i64'); y = matmul(a, a);", [2, 2], "64-bit"),
    ],
)
def test_what_tract_cannot_express_is_declined_at_its_statement(body, shape, reason):
    model = model_of(body, {"x": shape}, header=TRACT, tensors={"v": floats(2)})
    with pytest.raises(nnefkit.Error, match=reason) as caught:
        model.to_dialect("tract")
    assert (caught.value.code, caught.value.line) == ("conversion", 6)
    assert [warning.message for warning in warned(model, "tract")] == [caught.value.message]


@pytest.mark.parametrize("comparison", ["lt", "le", "gt", "ge"])
def test_a_causal_mask_of_symbolic_length(comparison):
    model = nnefkit.loads(
        f"""version 1.0;
        extension tract_registry tract_core;
        extension tract_symbol S;
        graph g(x) -> (y)
        {{
            x = external<logical>(shape = [1, S]);
            steps = tract_core_range(0, S, 1);
            y = and({comparison}(unsqueeze(steps, axes = [0]), unsqueeze(steps, axes = [1])), x);
        }}"""
    )
    inputs = {"x": np.arange(7)[None] != 3}
    np.testing.assert_array_equal(model.run(inputs, engine="tract")["y"], model.run(inputs)["y"])
