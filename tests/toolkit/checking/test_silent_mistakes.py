import pytest

import nnefkit
from nnefkit.checking import analyse
from nnefkit.grammar.source import Source
from nnefkit.registry.catalogue import Catalogue
from nnefkit.registry.other_names import EQUIVALENTS
from support import KHRONOS, TRACT, graph_text, invoke


def diagnostics(text):
    return analyse(Source("graph.nnef", text)).diagnostics


def found(body, shape=(1, 8, 4, 4), header=TRACT):
    text = graph_text(body, {"x": shape}, header=header)
    return [f"{d.code}: {d.message}" for d in diagnostics(text)]


@pytest.mark.parametrize(
    ("old", "new", "is_possible"),
    [
        ([1, "S", 32], "1, S, 4, 16", False),
        (["S", 32], "S, 4, 6", False),
        (["N", "S", 6], "N, S + 1, 6", False),
        (["S", 32], "48", False),
        (["2 * S + 1"], "2, -1", False),
        (["S", 32], "S, 4, 8", True),
        (["S", 32], "-1, 64", True),
        (["S", 32], "S / 2, 64", True),
        (["S + P"], "S", True),
    ],
)
def test_a_reshape_that_no_value_satisfies_is_an_error(old, new, is_possible):
    errors = [d for d in found(f"y = reshape(x, shape = [{new}]);", old) if "not fill" in d]
    assert len(errors) == (not is_possible)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [("8", "[0]"), ("4", "[0, 1, 2]"), ("8, 1, 1", "[0]"), ("1, 8", ""), ("1", "")],
)
def test_a_broadcast_by_numpys_habit_gets_a_warning_that_mends_it(shape, axes):
    weight = f"b = constant(shape = [{shape}], value = [1.0]);"
    warnings = found(f"{weight} y = x + b;")
    assert [w.rpartition(" = ")[2] for w in warnings] == ([f"{axes})"] if axes else [])
    assert found(f"{weight} y = x + unsqueeze(b, axes = {axes or []});") == []


def test_a_parameter_that_nothing_reads():
    heading = "fragment f(x: tensor<scalar>, eps: scalar = 0.1, _n: integer = 0)"
    header = f"{KHRONOS} {heading} -> (y: tensor<scalar>) {{ y = x + 0.1; }}"
    assert found("y = f(x);", header=header) == [
        "unused-parameter: f never reads its parameter 'eps'"
    ]


def test_a_label_under_two_names():
    variable = "variable(shape = [1, 8], label = 'w')"
    (warning,) = found(f"a = {variable}; b = {variable}; y = x * a + b;")
    assert warning.startswith("shared-label: 'b' has the label 'w' too")
    shared = (
        f"fragment f(x: tensor<scalar>) -> (y: tensor<scalar>) {{ w = {variable}; y = x * w; }}"
    )
    assert found("y = f(f(x));", header=f"{KHRONOS} {shared}") == []


@pytest.mark.parametrize(
    ("body", "claim"),
    [
        ("y = x + constant(shape = [12, 4], value = [1.0]);", "S is 12"),
        ("y = reshape(x, shape = [48]);", "S is 12"),
        ("y = matmul(constant(shape = [1, 5], value = [1.0]), x);", "S is 5"),
        ("y = squeeze(x, axes = [0]);", "S is 1"),
        ("y = x + constant(shape = [1, 4], value = [1.0]);", None),
        ("[y, _] = split(x, axis = 0, ratios = [1, 1]);", None),
        ("y = reshape(x, shape = [S / 2, 8]);", None),
        ("y = tract_core_broadcast(x, shape = [S, 4]);", None),
    ],
)
def test_a_symbol_that_is_pinned(body, claim):
    warnings = found(body, ["S", 4])
    assert [f"only if {claim}," in warning for warning in warnings] == ([True] if claim else [])


@pytest.mark.parametrize("header", [KHRONOS, TRACT])
@pytest.mark.parametrize(
    "call",
    [
        "upsample(x, factor = [2, 2])",
        "concat(x, x, axis = 1)",
        "cat(x, x, x, axis = 1)",
        "add_n(x, x)",
        "permute(x, axes = [0, 2, 1, 3])",
        "Relu(x)",
        "slice(x, [1], [0], [2])",
        "ReduceMean(x, axes = [2])",
        "clip(x, 0.0, 6.0)",
    ],
)
def test_following_the_fixes_leads_to_a_model_that_checks(call, header):
    text = graph_text(f"y = {call};", {"x": [1, 8, 4, 4]}, header=header)
    for _ in range(2):
        for fix in [d.fix for d in diagnostics(text)][:1]:
            text = text[: fix.span.start] + fix.text + text[fix.span.end :]
    assert diagnostics(text) == []


@pytest.mark.parametrize("name", ["layer_norm", "instance_norm", "adaptive_avg_pool2d"])
def test_following_the_advice_leads_to_a_model_that_checks(name):
    (error,) = diagnostics(graph_text(f"y = {name}(x);", {"x": [1, 8, 4, 4]}))
    advice = error.notes[0].message.removeprefix("write ").replace("...", "3")
    body = advice.replace("weight", "2.0").replace("bias", "1.0")
    assert found(f"{body};" if ";" in body else f"y = {body};", header=KHRONOS) == []


def test_the_provisional_syntax_is_one_error_with_one_fix():
    text = graph_text("a = relu(x);  # first\n    y = tanh(a);", {"x": [1, 4]})
    (error,) = diagnostics(text.replace(";", ""))
    assert "provisional" in error.message
    assert error.fix.text == text


@pytest.mark.parametrize(
    "call",
    [
        "stack([x, x], axis = -1)",
        "concat([x, x], axis = -1)",
        "softmax(x, axes = [-1])",
        "transpose(x, axes = [0, 1, -1, -2])",
        "unsqueeze(x, axes = [-1])",
        "sum_reduce(x, axes = [-1])",
    ],
)
def test_axes_cannot_be_negative(call):
    (error,) = found(f"y = {call};")
    assert "cannot be negative; write " in error
    mended = call.replace("-1", error[-1]).replace("-2", "2")
    assert found(f"y = {mended};") == []


@pytest.mark.parametrize(
    ("word", "shown"),
    [
        ("layer_norm", "moments("),
        ("Gemm", "linear("),
        ("torch.nn.Conv2d", "conv("),
        ("LeakyRelu", "leaky_relu("),
        ("pool", "avg_pool("),
        ("logarithm", "log2("),
    ],
)
def test_ops_searches(word, shown):
    assert f"\n{shown}" in invoke(f"ops {word}").out


def test_every_equivalent_exists():
    known = {*Catalogue().names(), *nnefkit.grammar.syntax.BUILT_INS}
    assert {name for each in EQUIVALENTS.values() for name in each.operations} - known == set()
