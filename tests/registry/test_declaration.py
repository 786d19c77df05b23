import pickle

import pytest

from nnefkit.engines.process import RemoteModel
from nnefkit.nnef import dims
from nnefkit.registry import tract_core, tract_onnx, tract_transformers
from nnefkit.registry.tract_core.activations import OlderRmsNorm, RmsNorm
from nnefkit.registry.tract_core.arrays import Broadcast
from nnefkit.registry.tract_core.elementwise import BITAND, BITOR

from .tract_support import tract_model


def test_operations_are_values():
    op = RmsNorm(axis=1)
    assert {op, RmsNorm(axis=1, eps=1e-6), pickle.loads(pickle.dumps(op))} == {op}
    assert op not in (RmsNorm(axis=2), OlderRmsNorm(axis=1), None)
    assert BITAND.changed(meaning="") == BITAND != BITOR
    assert repr(op) == "RmsNorm(axis=1, eps=1e-06)"


def test_symbols_in_attributes_are_found_and_bound():
    op = Broadcast(shape=(2, dims.symbol("S") + 1))
    assert op.symbols() == {"S"}
    assert op.bound({"S": 3}) == Broadcast(shape=(2, 4))


def test_a_signature_keeps_tracts_order_of_parameters():
    signature = tract_core.REGISTRY.operations["tract_core_stft"].signature
    assert list(signature.by_name) == ["input", "axis", "frame", "stride", "window"]


def is_known_to_tract(name):
    files = tract_model(f"y = {name}(undefined, undefined);", {"x": [1]}).text.files
    with pytest.raises(Exception, match="Plugging in") as refusal:
        RemoteModel("tract", "tract", files).loaded()
    return "No definition for operator" not in str(refusal.value)


@pytest.mark.parametrize("package", [tract_core, tract_onnx, tract_transformers])
def test_tract_knows_what_we_register_and_not_what_we_leave_out(package):
    registry = package.REGISTRY
    names = [*registry.operations, *registry.unsupported]
    assert [name for name in names if is_known_to_tract(name)] == [*registry.operations]
