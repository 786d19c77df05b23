"""One case of each kind of fault that fuzzing has found in the text."""

import pytest

import nnefkit
from support import TRACT, model_of


@pytest.mark.parametrize(
    ("body", "dialect", "message"),
    [
        ("y = add(x, [0.0, '']);", "tract", "one type"),
        ("y = add(x, [0, true]);", "tract", "one type"),
        ("y = conv(x, '');", "tract", "string"),
        ("y = reshape(x, shape = reshape(x, shape = [2]));", "tract", "must be integers"),
        ("y = neg(tract_core_cast(x, to = 'QU8(Z:0 S:1.0)'));", "khronos", "quantized codes"),
    ],
)
def test_refused(body, dialect, message):
    with pytest.raises(nnefkit.Error, match=message):
        model_of(body, {"x": [1, 1, 2]}, header=TRACT, dialect=dialect).flatten()


def test_the_last_of_two_entries_still_counts_after_flattening():
    entry = (
        '"y": zero_point_linear_quantize(zero_point = 0, scale = {}, bits = 8, signed = true);\n'
    )
    entries = entry.format(1.0) + entry.format(0.5)
    model = model_of("y = copy(x);", {"x": [1]}, header=TRACT, quantization=entries)
    assert (
        model.run({"x": [3]})["y"].tolist() == model.flatten().run({"x": [3]})["y"].tolist() == [6]
    )
