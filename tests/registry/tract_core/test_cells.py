import pytest

from support import floats

from ..tract_support import (
    assert_gives,
    assert_like_tract,
    assert_refused,
    assert_session_like_tract,
    tract_model,
)

SHAPES = [((2,), (2, 3)), ((1, 2), (2, 1, 3)), ((2,), (6,))]


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(("rows", "state"), SHAPES)
def test_lstm_epilogue(rows, state, dtype):
    body = "(h, c) = tract_core_lstm_epilogue(x, s, hidden = 3);"
    assert_like_tract(
        body, "h, c", x=floats(*rows, 12).astype(dtype), s=floats(*state).astype(dtype)
    )


@pytest.mark.parametrize(("rows", "state"), SHAPES)
def test_gru_epilogue(rows, state):
    x, r = floats(2, *rows, 9)
    assert_like_tract(
        "y = tract_core_gru_epilogue(x, r, s, hidden = 3);", x=x, r=r, s=floats(*state)
    )


@pytest.mark.parametrize(
    "options",
    [
        "w = w, chunk = 1",
        "w = w, b = b, has_bias = 1, chunk = -1",
        "w = w, chunk = 1, reset_every_turn = 1, emit_y = 0",
        "b = b, has_bias = 1, chunk = 1, projected = 1",
    ],
)
def test_a_whole_gru(options):
    tensors = {"w": floats(9, 9) / 2, "r": floats(9, 3), "b": floats(1, 18), "h": floats(2, 1, 3)}
    lines = [f"{n} = variable(shape = {list(t.shape)}, label = '{n}');" for n, t in tensors.items()]
    lines.append(
        f"(y, z) = tract_core_gru_seq(x = x, r = r, initial_h = h, hidden = 3, {options});"
    )
    model = tract_model("\n".join(lines), {"x": [2, "S", 9]}, "y, z", tensors=tensors)
    assert_session_like_tract(model, [{"x": floats(2, time, 9, seed=time)} for time in (4, 2)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("gru_epilogue(x, x, x, hidden = 3)", "'xh' must hold 3 gates"),
        ("gru_epilogue(x, x, x, hidden = 4)", "does not hold rows of 4 items"),
        (
            "gru_seq(x = x, r = x, initial_h = x, hidden = 3, chunk = 1)[0]",
            r"'r' must have the shape",
        ),
    ],
)
def test_refusals(call, message):
    assert_refused(f"y = tract_core_{call};", message, x=floats(2, 1, 3))


@pytest.mark.parametrize("state", [(1, 0, 3), (0, 0, 3), (2, 0)])
def test_an_epilogue_of_no_rows(state):
    s = floats(*state)
    assert_gives("(y, c) = tract_core_lstm_epilogue(x, s, hidden = 3);", s, x=floats(0, 12), s=s)
    assert_gives("y = tract_core_gru_epilogue(x, x, s, hidden = 3);", s, x=floats(0, 9), s=s)
