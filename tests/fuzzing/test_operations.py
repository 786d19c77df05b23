"""Every registered operation, with generated arguments."""

import random
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import settings

import nnefkit
from fuzzing.calls import CALLS, STEP
from nnefkit.grammar.parser import parse
from nnefkit.grammar.source import Source
from nnefkit.model import open_files
from nnefkit.nnef.dims import show
from nnefkit.nnef.files import Files
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.values import spell
from nnefkit.registry.catalogue import Catalogue
from support import KHRONOS, TRACT, assert_same, graph_text

OPERATIONS = {n: (r, o) for r in Catalogue().registries() for n, o in r.operations.items()}
TRIALS = settings().max_examples // 5
DTYPES = {"F": "f4", "I": "i4", "B": "?", "U": "u1"}


def valid_call(name):
    operands = [p for p in OPERATIONS[name][1].signature.operands if p.required]
    return CALLS.get(name) or f"{name}({', '.join(['F[n, c]'] * len(operands))})"


def any_value(rng, type, length):
    if type.kind == "array":
        count = length if rng.random() < 0.8 else rng.randrange(5)
        return [any_value(rng, type.items[0], 2) for _ in range(count)]
    if type.kind == "tuple":
        return tuple(any_value(rng, item, 2) for item in type.items)
    if type.kind in ("integer", "dim"):
        return rng.choice([1, 1, 1, 2, 2, 0, 0, 3, -1, -2, 7])
    if type.kind == "string":
        return rng.choice(type.choices or ["f32", "f16", "i32", "", "?"])
    if type.kind == "logical":
        return rng.random() < 0.5
    return rng.choice([0.0, 1.0, -1.0, 0.5, 1e-7, rng.uniform(-3, 3)])


def varied(rng, signature, call):
    """The call with one or two attributes drawn at random."""
    text = f"version 1.0; graph g() -> (y) {{ y = {call}; }}"
    (statement,) = parse(Source("", text)).statements
    written = [(a.name and a.name.name, text[a.start : a.end]) for a in statement.value.arguments]
    attributes = [p for p in signature.parameters if not p.is_operand]
    drawn = {
        p.name: f"{p.name} = {spell(any_value(rng, p.type, rng.choice([1, 1, 2, 3, 3])))}"
        for p in rng.sample(attributes, min(len(attributes), rng.randint(1, 2)))
    }
    arguments = [argument for name, argument in written if name not in drawn]
    return f"{call.partition('(')[0]}({', '.join([*arguments, *drawn.values()])})"


def generate(rng, name, wild):
    """A model around one call, and inputs. A `wild` call may well be invalid."""
    registry, operation = OPERATIONS[name]
    extents, inputs, values = {e: rng.randint(1, 3) for e in "nckw"}, {}, np.random.default_rng(0)
    is_tract = name.startswith("tract_") or rng.random() < 0.5
    floats = rng.choice(["f4", "f4", "f2", "f8", "i8"]) if wild and is_tract else "f4"

    def declare(match):
        shape = eval(f"[{match[2]}]", extents)
        if wild and rng.random() < 0.1:
            shape = [rng.randint(not is_tract, 3) for _ in range(rng.randrange(5))]
        items = values.normal(size=shape) if match[1] == "F" else values.integers(0, 2, shape)
        dtype = floats if match[1] == "F" else DTYPES[match[1]]
        inputs[f"x{len(inputs)}"] = np.asarray(items).astype(dtype)
        return f"x{len(inputs) - 1}"

    call = re.sub(r"\{(.*?)\}", lambda match: str(eval(match[1], extents)), valid_call(name))
    call = re.sub(r"\b([FIBU])\[(.*?)\]", declare, call)
    signature = operation.signature
    call = varied(rng, signature, call) if wild else call
    header = [TRACT if is_tract else KHRONOS]
    if registry.name not in ("standard", "tract_core"):
        header.append(f"extension tract_registry {registry.name};")
    outputs = ", ".join(f"y{index}" for index in range(len(signature.results)))
    body = f"({outputs}) = {call};" if "," in outputs else f"y0 = {call};"
    if signature.results[0].type.kind == "array" and not name.startswith("tract_"):
        body, outputs = f"[y0, y1] = {call};", "y0, y1"
    text = graph_text(body, inputs, outputs, "\n".join([*header, STEP]))
    if operation.is_input:
        text = text.replace("graph g()", "graph g(y0)")
    return text, inputs


def load(text):
    weight, inner = Weight.of(np.float32([1, 2])).blob, graph_text("y = neg(x);", {"x": [2]})
    contents = {"graph.nnef": text, "v.dat": weight, "inner/graph.nnef": inner}
    return open_files(Files("", {}).changed(contents), None)


def verify(text, inputs, must_run):
    """Counts the comparisons made: with fixed shapes, and with symbols."""
    try:
        model = load(text)
        inputs = inputs or {n: np.ones(f.shape, f.dtype) for n, f in model.inputs.items()}
        results = model.run(inputs, reference=True)
    except nnefkit.Error:
        if must_run:
            raise
        return Counter()
    for name, fact in model.outputs.items():
        extents = zip(results[name].shape, fact.shape, strict=True)
        assert all(a == b for a, b in extents if isinstance(b, int))  # others depend on the data
        assert results[name].dtype == fact.dtype or fact.type_name == "string"
    flat = model.flatten()
    assert flat.flatten().dumps() == flat.dumps() and flat.outputs == model.outputs
    assert_same(flat.run(inputs, reference=True), results, 0, 0)
    rough = any(array.dtype == np.float16 for array in [*inputs.values(), *results.values()])
    assert_same(model.run(inputs), results, *[2e-2 if rough else 1e-4] * 2)
    with_symbols = model.dialect == "tract" and verify_with_symbols(text, inputs, results)
    return Counter(fixed=1, symbolic=with_symbols)


def verify_with_symbols(text, inputs, results):
    """With a symbol for each extent of the inputs, the numbers are the same or it is refused."""
    for array in inputs.values():
        symbols = show(f"S{extent}" if extent > 1 else extent for extent in array.shape)
        text = text.replace(f"external(shape = {show(array.shape)}", f"external(shape = {symbols}")
    try:
        actual = load(text).flatten().run(inputs, reference=True)
    except nnefkit.Error:
        return False
    assert_same(actual, results, 0, 0)
    return True


@pytest.mark.parametrize("name", sorted(OPERATIONS))
def test_a_call_is_refused_or_survives_dumping_and_fits_its_shape_rule(name):
    rng, compared = random.Random(name), Counter()
    for trial in range(TRIALS):
        text, inputs = generate(rng, name, wild=trial > 1)
        try:
            compared += verify(text, inputs, must_run=trial <= 1)
        except Exception as error:
            error.add_note(text)
            raise
    assert compared["fixed"] >= 2


def test_most_operations_are_really_compared_with_symbolic_extents():
    compared = set()
    for name in sorted(OPERATIONS):
        text, inputs = generate(random.Random(name), name, wild=False)
        if verify(text.replace(KHRONOS, TRACT), inputs, must_run=False)["symbolic"]:
            compared.add(name)
    assert len(compared) >= 0.9 * len(OPERATIONS), sorted(OPERATIONS.keys() - compared)
