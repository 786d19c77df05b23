"""The warnings of `check --target`."""

import pytest

from reference_tools import warned
from support import KHRONOS, TRACT, invoke, model_of

SHAPES = {"x": [1, 4, 6]}


def test_each_statement_gets_one_warning_with_its_remedy():
    body = """a = elu(-x, alpha = 0.5);
    b = relu(a);
    y = local_response_normalization(b, size = [1, 3, 1]);"""
    first, second = warned(model_of(body, SHAPES), "tract")
    assert (first.line, first.code, first.severity, second.line) == (6, "portability", "warning", 8)
    assert "alpha" in first.message and "convert --to tract" in first.message
    assert "first two axes" in second.message


def test_a_fault_in_a_fragment_is_reported_once_where_it_stands():
    header = f"{KHRONOS}\nfragment f(a: tensor<scalar>) -> (b: tensor<scalar>) {{ b = gelu(a); }}"
    (warning,) = warned(model_of("a = f(x);\nb = f(a);\ny = f(b);", SHAPES, header=header), "tract")
    assert (warning.line, warning.notes[0].span.line) == (4, 8)


@pytest.mark.parametrize(
    ("parameters", "value", "reason"),
    [
        ("k: scalar, a: tensor<scalar>", "a * k", "tensors come before attributes"),
        ("a: tensor<scalar>", "tract_core_erf(a)", "has no tract_core_erf"),
        ("a: tensor<scalar>", "softmax(a, [1])", "the attribute 'axes' named"),
    ],
)
def test_khronos_checks_a_fragment_that_nothing_calls(parameters, value, reason):
    header = f"{KHRONOS}\nfragment f({parameters}) -> (b: tensor<scalar>) {{ b = {value}; }}"
    model = model_of("y = relu(x);", SHAPES, header=header, dialect="khronos")
    (warning,) = warned(model, "khronos")
    assert reason in warning.message
    assert not warned(model.to_dialect("khronos"), "khronos")


def test_what_follows_a_declined_statement_is_still_judged():
    body = "a = relu(x);\nb = tanh(a);\ny = tract_core_erf(b);"
    found = warned(model_of(body, {"x": ["S"]}, header=TRACT), "khronos")
    assert [warning.line for warning in found] == [2, 5, 8]


def test_an_ordinary_export_gets_none_for_its_own_peer():
    body = """w = variable<scalar>(shape = [4, 4, 3], label = 'w');
    c = conv(x, w, padding = [[1, 1]]);
    p = max_pool(c, size = [1, 1, 2], border = 'ignore');
    p = slice(p, axes = [2], begin = [1], end = [0]);
    y = p;"""
    assert not warned(model_of(body, SHAPES, header=TRACT), "tract")


def test_a_mend_of_the_heading_comes_as_a_fix():
    (warning,) = warned(model_of("y = x * 2.0;", SHAPES), "khronos")
    assert warning.fix.text == "\nextension KHR_enable_operator_expressions;"


@pytest.mark.parametrize("target", ["khronos", "tract"])
@pytest.mark.parametrize(
    "call",
    [
        "max_pool(x, size = [1, 1, 2], padding = [(0, 0), (0, 0), (2, 0)], border = 'ignore')",
        "debox(x, size = [1, 1, 2], border = 'ignore', normalize = true)",
        "pad(x, padding = [(0, 0), (5, 0), (0, 1000000000)], border = 'reflect')",
    ],
)
def test_no_table_grows_with_a_huge_extent(call, target):
    source = "khronos" if target == "tract" else "tract"
    (warning,) = warned(model_of(f"y = {call};", {"x": [1, 1, 2**30]}, dialect=source), target)
    assert "a table of" in warning.message


def test_the_command_reports_them(tmp_path):
    model_of("y = gelu(x);", SHAPES).save(tmp_path / "m")
    assert invoke("check --strict --target khronos", tmp_path / "m").status == 0
    done = invoke("check --strict --target tract", tmp_path / "m")
    assert done.status == 1 and "tract has no gelu" in done.out
