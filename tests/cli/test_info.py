import json

from support import ROOT, TRACT, invoke, model_of


def test_info_needs_no_weights(tmp_path):
    body = "w = variable<scalar>(shape = [1000, 3], label = 'w'); y = relu(linear(relu(x), w));"
    model_of(body, {"x": [2, 3]}).save(tmp_path)
    lines = [" ".join(line.split()) for line in invoke("info", tmp_path).out.splitlines()]
    assert "3,000 parameters, 6,000 multiply-adds" in lines
    assert {"x float32[2, 3]", "y float32[2, 1000]", "relu 2", "linear 1"} <= set(lines)


def test_json_keeps_symbols_unless_they_are_set():
    symbolic = json.loads(invoke("info --format json", ROOT / "examples/front_end").out)
    assert symbolic["inputs"] == {"spectrum": {"dtype": "float32", "shape": ["S", 4, 2]}}
    assert symbolic["dialect"] == "tract" and symbolic["operations"]["log"] == 1
    bound = json.loads(invoke("info --format json --set S=10", ROOT / "examples/front_end").out)
    assert bound["multiply_adds"] == 80


def test_an_absent_attribute_stops_a_run_but_not_info(tmp_path):
    body = "e = variable(shape = [], label = 'e'); y = leaky_relu(x, alpha = e);"
    model_of(body, {"x": [2]}, header=TRACT).save(tmp_path)
    assert "leaky_relu" in invoke("info", tmp_path).out
    assert "tensor file missing" in invoke("run --random", tmp_path).err
