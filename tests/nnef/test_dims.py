"""The algebra of dimensions, judged by Python's integers."""

import operator
import pickle

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import nnefkit
from nnefkit.nnef import dims
from nnefkit.nnef.dims import UNKNOWN
from support import TRACT, floats, model_of

S, T = dims.symbol("S"), dims.symbol("T")
SYMBOLS = {"S": S, "T": T}
ON_DIMS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ON_DIMS |= {"//": operator.floordiv, "%": operator.mod, "min": dims.minimum, "max": dims.maximum}
ON_INTEGERS = ON_DIMS | {"min": min, "max": max}
MANY = settings(max_examples=max(settings().max_examples, 150))

trees = st.recursive(
    st.sampled_from(["S", "T"]) | st.integers(-7, 9),
    lambda inner: st.tuples(st.sampled_from(list(ON_DIMS)), inner, inner),
    max_leaves=7,
)
points = st.fixed_dictionaries({"S": st.integers(0, 12), "T": st.integers(0, 12)})


def evaluate(tree, operations, symbols):
    if not isinstance(tree, tuple):
        return symbols.get(tree, tree)
    return operations[tree[0]](*(evaluate(side, operations, symbols) for side in tree[1:]))


def divisions(tree):
    if not isinstance(tree, tuple):
        return []
    return [tree[1:]] * (tree[0] in ("//", "%")) + divisions(tree[1]) + divisions(tree[2])


def both(tree, point):
    """A tree as a dimension, and as the integer that it is at a point."""
    try:
        number = evaluate(tree, ON_INTEGERS, point)
    except ZeroDivisionError:
        assume(False)
    for sides in divisions(tree):  # over a symbolic value, only extents are divided so
        by_number = isinstance(evaluate(sides[1], ON_DIMS, SYMBOLS), int)
        assume(by_number or min(evaluate(side, ON_INTEGERS, point) for side in sides) >= 0)
    return evaluate(tree, ON_DIMS, SYMBOLS), number


@MANY
@given(trees, points)
def test_simplifying_keeps_the_value(tree, point):
    dim, number = both(tree, point)
    assert dims.substitute(dim, point) == number
    assert dims.substitute(dims.substitute(dim, {"T": point["T"]}), point) == number


@MANY
@given(trees, trees, points)
def test_what_is_proved_holds(left, right, point):
    (a, x), (b, y) = both(left, point), both(right, point)
    assert dims.at_least(a, b) in (None, x >= y)
    assert not dims.differ(a, b) or x != y
    assert a != b or (x == y and hash(a) == hash(b))
    if (quotient := dims.exact_quotient(a, b)) is not None:
        assert dims.substitute(quotient, point) * y == x


@given(trees, points)
@example(("//", ("min", ("*", "T", -5), ("-", "T", "S")), 4), {"S": 1, "T": 0})
def test_the_text_of_a_dimension_reads_back_with_its_value(tree, point):
    dim, number = both(tree, point)
    model = model_of(f"y = {dim};", {"x": ["S", "T"]}, header=TRACT)
    assert model.bind(**point).outputs["y"].value == number


@MANY
@given(trees, trees, points)
@example(("%", "S", "T"), -2, {"S": 1, "T": 2})
def test_division_in_the_text_cuts_toward_zero(left, right, point):
    (a, x), (b, y) = both(left, point), both(right, point)
    assume(y and (x >= 0 or not isinstance(b, int) or dims.at_least(a, 0) is not None))
    assert dims.substitute(dims.truncating_divide(a, b), point) == int(x / y)


@pytest.mark.parametrize(
    ("text", "value"),
    [("S / (T - 4)", -3), ("(0 - S) / (T - 4)", 3), ("(S - 10) / T", -1), ("(S - 10) / 2", -2)],
)
def test_a_negative_quotient_survives_flattening(text, value):
    model = model_of(f"y = {text};", {"x": ["S", "T"]}, header=TRACT)
    for form in (model, model.flatten()):
        assert form.run({"x": floats(7, 2)})["y"] == value


@given(st.integers(-4, 4).filter(bool), st.integers(-9, 9), st.integers(0, 30))
def test_solving_finds_the_only_extent(factor, offset, value):
    fitting = [s for s in range(40) if factor * s + offset == value]
    assert dims.solve(factor * S + offset, value) == ("S", fitting[0] if fitting else None)


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        ((S + 1) * (S - 1), "S * S - 1"),
        ((4 * S + 6) // 2, "2 * S + 3"),
        (S * T // S, "T"),
        (S // 2 * 2, "2 * (S / 2)"),
        (dims.minimum(S, S + 1), "S"),
        (dims.maximum(S // 2, S), "S"),
        (dims.minimum(S, dims.minimum(S, 5)), "min(5, S)"),
    ],
)
def test_simplest_forms(dim, text):
    assert str(dim) == text


def test_nothing_is_known_of_an_unknown_extent():
    made = [UNKNOWN + 1, S - UNKNOWN, UNKNOWN - UNKNOWN, 2 * UNKNOWN, UNKNOWN // 2, 7 // UNKNOWN]
    assert {*made, dims.minimum(UNKNOWN, 3), dims.substitute(UNKNOWN, {"S": 1})} == {UNKNOWN}
    assert dims.at_least(UNKNOWN, UNKNOWN) is None
    assert not dims.differ(UNKNOWN + 1, UNKNOWN)
    assert pickle.loads(pickle.dumps(UNKNOWN)) + 1 == UNKNOWN


def test_an_expression_that_explodes_is_refused():
    with pytest.raises(nnefkit.Error, match="too long"):
        dims.volume([S + T + dims.symbol("U") + 1] * 40)
