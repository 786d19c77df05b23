import numpy as np
import pytest

import nnefkit
from support import floats

from ..registry.tract_support import tract_model


@pytest.mark.parametrize("call", ["conv(x, '')", "conv(x, x, '1.5')", "conv(x, x, words)"])
def test_a_string_is_never_taken_for_a_number(call):
    inputs = {"x": floats(1, 1, 3), "words": np.array(["2"])}
    with pytest.raises(nnefkit.Error, match="a string cannot stand for a number") as refusal:
        tract_model(f"y = {call};", inputs).run(inputs)
    assert refusal.value.code == "type"
    assert refusal.value.diagnostic.span
