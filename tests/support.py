"""Helpers that the tests share: small models, and the targets as judges."""

import io
import os
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from attrs import evolve

import nnefkit
from nnefkit.cli import main
from nnefkit.engines import khronos, tract
from nnefkit.engines.runner import Loaded
from nnefkit.nnef.facts import Fact
from nnefkit.registry.tract_core.types import datum_type_name

ROOT = Path(__file__).parents[1]
TRACT = "extension tract_registry tract_core;"
KHRONOS = "extension KHR_enable_fragment_definitions;\nextension KHR_enable_operator_expressions;"


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def graph_text(body, inputs, outputs="y", header=""):
    """A document around some statements. `inputs` maps each name to an array or a shape.

    A shape may hold symbols as strings. With "tract_" in the header, inputs keep their exact type.
    """
    lines = []
    for name, given in inputs.items():
        is_array = isinstance(given, np.ndarray)
        fact = Fact(given.dtype if is_array else np.dtype("f4"), ())
        shape = ", ".join(map(str, given.shape if is_array else given))
        if TRACT in header:
            call = f"tract_core_external(shape = [{shape}], datum_type = '{datum_type_name(fact)}')"
        else:
            call = f"external<{fact.type_name}>(shape = [{shape}])"
        lines.append(f"    {name} = {call};\n")
    heading = f"graph g({', '.join(inputs)}) -> ({outputs})"
    return f"version 1.0;\n{header}\n{heading}\n{{\n{''.join(lines)}    {body}\n}}\n"


def model_of(body, inputs, outputs="y", header="", **options):
    return nnefkit.loads(graph_text(body, inputs, outputs, header), **options)


def evaluate(body, header="", **inputs):
    """The result `y` of some statements, once the flattened text is seen to give the same."""
    model = model_of(body, inputs, header=header)
    result = model.run(inputs)["y"]
    np.testing.assert_array_equal(model.flatten().run(inputs)["y"], result, strict=True)
    assert result.dtype == model.outputs["y"].dtype or result.dtype.kind == "U"
    return result


def load_in_tract(model):
    """The model's files as they are, in tract."""
    return Loaded(tract.ENGINE, model.text, model.graph)


def run_in_tract(model, inputs):
    return load_in_tract(model).run({name: inputs[name] for name in model.inputs})


def run_in_khronos(model, inputs, lowered=()):
    """Unlike the engine, this expands only the standard operations in `lowered`."""
    engine = evolve(khronos.ENGINE, load=partial(khronos.load, lowered=lowered))
    return Loaded(engine, model.text, model.graph).run({n: inputs[n] for n in model.inputs})


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Two dictionaries of outputs agree in names, shapes and values."""
    assert list(actual) == list(expected)
    for name, want in expected.items():
        assert actual[name].shape == want.shape, name
        if want.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], want, rtol=rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], want, err_msg=name)


def run_command(*arguments, **options):
    """The finished process of `nnefkit`, with its output as text."""
    command = [sys.executable, "-m", "nnefkit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def invoke(line, *paths):
    """Run a command line in this process. Gives its `status`, `out` and `err`."""
    with (
        mock.patch.object(sys, "argv", ["nnefkit", *shlex.split(line), *map(str, paths)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as exit,
    ):
        main()
    return SimpleNamespace(status=exit.value.code or 0, out=out.getvalue(), err=err.getvalue())


def seeds(quick, long):
    """The seeds of a generated test: few as a rule, and many under `make fuzz`."""
    return range(long if os.environ.get("HYPOTHESIS_PROFILE") == "long" else quick)
