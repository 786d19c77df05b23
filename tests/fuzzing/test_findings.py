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
        ("y = neg(tract_core_cast(x, to = 'QU8(Z:0 S:1.0)'));", "khronos", "quantized codes"),
    ],
)
def test_refused(body, dialect, message):
    with pytest.raises(nnefkit.Error, match=message):
        model_of(body, {"x": [1, 1, 2]}, header=TRACT, dialect=dialect).flatten()
