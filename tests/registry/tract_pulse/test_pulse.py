"""The operations of `tract_pulse`, call by call against tract."""

from itertools import product

import numpy as np
import pytest

import nnefkit
from support import TRACT, floats, model_of

from ..tract_support import session_in_tract

HEADER = f"{TRACT} extension tract_registry tract_pulse; extension tract_symbol S;"
CALLS = floats(6, 2, 3, 4) * 5


def calls_of(statement, dtype=np.float32):
    model = model_of(f"y = {statement};", {"x": CALLS[0].astype(dtype)}, header=HEADER)
    return model, [{"x": x} for x in CALLS.astype(dtype)]


def assert_as_in_tract(statement, dtype=np.float32):
    model, calls = calls_of(statement, dtype)
    ours, flat, theirs = model.session(), model.flatten().session(), session_in_tract(model)
    for inputs in calls:
        expected = theirs(inputs)["y"]
        np.testing.assert_allclose(ours.run(inputs)["y"], expected, rtol=1e-6, strict=True)
        np.testing.assert_allclose(flat.run(inputs)["y"], expected, rtol=1e-6, strict=True)


def pulse_pad(before, after, begin, end, border="constant", overlap=0):
    return (
        f"tract_pulse_pulse_pad(x, axis = 1, before = {before}, after = {after}, "
        f"begin_input = {begin}, end_input = {end}, border = '{border}', value = -1.5, "
        f"overlap = {overlap})"
    )


@pytest.mark.parametrize(("axis", "delay", "overlap"), list(product([0, 2], [0, 1, 7], [0, 5])))
def test_delay(axis, delay, overlap):
    assert_as_in_tract(f"tract_pulse_delay(x, axis = {axis}, delay = {delay}, overlap = {overlap})")


def test_delay_with_zero_pad():
    assert_as_in_tract("tract_pulse_delay(x, 1, delay = 2, overlap = 1, zero_pad = true)", np.int32)


@pytest.mark.parametrize(("begin", "end"), [(0, 7), (4, 6), (7, "S + 1"), (5, 2)])
def test_mask(begin, end):
    assert_as_in_tract(f"tract_pulse_mask(x, axis = 1, begin = {begin}, end = {end}, value = 2.0)")


@pytest.mark.parametrize(
    ("before", "after", "end", "overlap"), list(product([0, 3], [0, 4], [8, "S"], [0, 1]))
)
def test_constant_padding(before, after, end, overlap):
    assert_as_in_tract(pulse_pad(before, after, 7, end, overlap=overlap))


@pytest.mark.parametrize(("begin", "end"), [(2, 7), (4, 9), (5, "S")])
def test_replicated_padding(begin, end):
    assert_as_in_tract(pulse_pad(1, 5, begin, end, "replicated"))


@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_padding_takes_the_inputs_type(dtype):
    assert_as_in_tract(pulse_pad(2, 2, 2, 7), dtype)


@pytest.mark.parametrize(("exclusive", "skip"), list(product(["true", "false"], [0, 4])))
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_cumsum(exclusive, skip, dtype):
    call = f"tract_pulse_cumsum(x, axis = 1, exclusive = {exclusive}, skip = {skip})"
    assert_as_in_tract(call, dtype)


def test_binding_the_length_pads_the_end():
    model, calls = calls_of(pulse_pad(0, 2, 0, "S + 1"))
    expected = CALLS[0].copy()
    np.testing.assert_array_equal(model.run(calls[0])["y"], expected)
    expected[:, 2] = -1.5
    np.testing.assert_array_equal(model.bind(S=1).run(calls[0])["y"], expected)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("tract_pulse_delay(x, axis = 3, delay = 1, overlap = 0)", "axis 3"),
        ("tract_pulse_delay(x, axis = 1, delay = -1, overlap = 0)", "cannot be negative"),
        ("tract_pulse_delay(x, axis = 1, delay = 1000000000000, overlap = 0)", "bytes"),
        ("tract_pulse_mask(x, axis = 1, begin = -1, end = 2, value = 0.0)", "cannot be negative"),
        ("tract_pulse_cumsum(x, axis = 1, exclusive = true, skip = -1)", "cannot be negative"),
        (pulse_pad(3, 0, 2, 9), "'before' must be"),
        (pulse_pad(0, 0, 2, 9, overlap=4), "'overlap' must be"),
        (pulse_pad(0, 0, 2, 9, "reflect"), "reflect"),
        (pulse_pad(4, 0, 4, 9, "replicated"), "not yet seen"),
    ],
)
def test_bad_arguments_are_refused(statement, words):
    model, calls = calls_of(statement)
    with pytest.raises(nnefkit.Error, match=words):
        model.run(calls[0])


def test_a_frame_cannot_change_its_shape_within_a_session():
    body = "y = tract_pulse_delay(x, axis = 1, delay = 1, overlap = 0);"
    session = model_of(body, {"x": ("S", 2)}, header=HEADER).session()
    session.run({"x": floats(1, 2)})
    with pytest.raises(nnefkit.Error, match=r"holds \[1, 1\] from the last run"):
        session.run({"x": floats(3, 2)})
