import pytest

from nnefkit.interpreter.kernels import blas


@pytest.fixture(params=["tiles", "whole"])
def either_blas(request, monkeypatch):
    """Both ways of calling BLAS are right on every machine, whichever is faster there."""
    monkeypatch.setattr(blas, "tiles_pay", lambda: request.param == "tiles")
