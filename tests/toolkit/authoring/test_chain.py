import numpy as np
import pytest

import nnefkit
from support import KHRONOS, TRACT, assert_same, floats, model_of, run_in_khronos, run_in_tract

STAGE = """\
# Stage {name}.
version 1.0;
{header}

# The step of {name}.
fragment step(x: tensor<scalar>, label: string) -> (y: tensor<scalar>)
{{
    w = variable<scalar>(shape = [1, 4], label = label);
    y = {step};
}}

fragment same(x: tensor<scalar>) -> (y: tensor<scalar>)
{{
    y = tanh(x);
}}

# The graph of {name}.
graph net(x) -> (y)
{{
    x = external<scalar>(shape = [{length}, 4]);  # into {name}
    b = variable<scalar>(shape = [1, 4], label = 'bias');
    h = step(x, label = 'w') + b;  # inside {name}
    y = same(h);
}}
# End of {name}.
"""
X = {"x": floats(6, 4)}


def stage(name, step="x * w", header=KHRONOS, length=6, newline="\n"):
    text = STAGE.format(name=name, step=step, header=header, length=length).replace("\n", newline)
    seed = len(name)
    return nnefkit.loads(text, {"w": floats(1, 4, seed=seed), "bias": floats(1, 4, seed=seed + 9)})


def in_turn(*models):
    arrays = X
    for model in models:
        arrays = {"x": model.run(arrays)["y"]}
    return {"y": arrays["x"]}


@pytest.mark.parametrize("headers", [(KHRONOS, KHRONOS), (KHRONOS, TRACT), (TRACT, KHRONOS)])
def test_two_models_with_every_name_in_common(headers):
    first = stage("one", header=headers[0])
    second = stage("other", "x - w", headers[1], newline="\r\n")
    joined = nnefkit.chain(first, second, connect={"y": "x"})
    assert_same(joined.run(X), in_turn(first, second))
    judge = run_in_tract if TRACT in headers else run_in_khronos
    assert_same(judge(joined.to_dialect(joined.dialect), X), in_turn(first, second))
    assert [d for d in nnefkit.check(joined) if d.code != "unused-fragment"] == []
    text = joined.dumps()
    for line in (*first.dumps().splitlines(), *second.dumps().splitlines()):
        assert line[line.find("#") :] in text or "#" not in line
    assert ("\r" in text, text.count("fragment same")) == (False, 1)


def test_a_model_follows_itself_again_and_again():
    model = stage("one")
    joined = nnefkit.chain(nnefkit.chain(model, model), nnefkit.chain(model, model))
    assert_same(joined.run(X), in_turn(*[model] * 4))
    assert len(joined.weights) == 8


@pytest.mark.parametrize(
    ("lengths", "joined"),
    [(("S", "T"), "S"), (("2 * S", "S"), "2 * S"), (("S", "3 * S"), "3 * S_1"), (("S", 6), "6")],
)
def test_symbols_are_connected(lengths, joined):
    models = [stage("one", header=TRACT, length=length) for length in lengths]
    model = nnefkit.chain(*models)
    assert str(model.outputs["y"]) == str(model.inputs["x"]) == f"float32[{joined}, 4]"
    assert_same(model.run(X), in_turn(*models))


def test_what_is_not_connected_stays_apart():
    first = model_of("y = neg(x); z = abs(x);", {"x": ["S"]}, "y, z", TRACT)
    second = model_of("z = concat([a, x], axis = 0);", {"a": ["T"], "x": ["S"]}, "z", TRACT)
    joined = nnefkit.chain(first, second, {"y": "a"})
    result = joined.run({"x": [-1, 2], "x_1": [7]})
    assert {name: array.tolist() for name, array in result.items()} == {
        "z": [1, 2],
        "z_1": [1, -2, 7],
    }


def test_a_fragment_does_not_hide_the_operation_that_the_other_model_calls():
    own = f"{KHRONOS}\nfragment relu(x: tensor<scalar>) -> (y: tensor<scalar>) {{ y = x + 1.0; }}"
    plain, custom = (model_of("y = relu(x);", {"x": [2]}, header=h) for h in ("", own))
    assert nnefkit.chain(plain, custom).run({"x": [-3, 1]})["y"].tolist() == [1, 2]
    assert nnefkit.chain(custom, plain).run({"x": [-3, 1]})["y"].tolist() == [0, 2]


def test_entries_of_graph_quant_follow_their_tensors():
    def rounding(bits):
        entry = f'"y": linear_quantize(min = -3.0, max = 3.0, bits = {bits});'
        return model_of("y = tanh(x);", X, quantization=entry)

    models = rounding(4), rounding(3)
    assert_same(nnefkit.chain(*models).run(X), in_turn(*models))


def test_submodels_of_one_name_are_kept_apart(tmp_path):
    models = []
    for name in ("one", "other"):
        model_of("y = tract_core_submodel([x], label = 'sub');", X, header=TRACT).save(
            tmp_path / name
        )
        stage(name, header=TRACT).save(tmp_path / name / "sub")
        models.append(nnefkit.load(tmp_path / name))
    nnefkit.chain(*models).save(tmp_path / "joined")
    assert_same(nnefkit.load(tmp_path / "joined").run(X), in_turn(*models))


@pytest.mark.parametrize(
    ("taken", "words"),
    [(floats(6, 5), r"float32\[6, 5\]: the shapes"), (np.zeros((6, 4), "f2"), "float16.*types")],
)
def test_a_mismatch_names_both_ends(taken, words):
    second = model_of("y = neg(a);", {"a": taken}, header=TRACT)
    with pytest.raises(
        nnefkit.Error, match=rf"output 'y' is float32\[6, 4\].*input 'a' is {words}"
    ):
        nnefkit.chain(stage("one"), second)
    with pytest.raises(nnefkit.Error, match="no input 'x'; it has a"):
        nnefkit.chain(stage("one"), second, {"y": "x"})
