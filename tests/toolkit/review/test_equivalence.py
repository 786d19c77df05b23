"""Pairs of small models, and the edits between them. No edit means equivalent."""

import numpy as np
import pytest

import nnefkit
from nnefkit.review import diff
from support import KHRONOS, TRACT, floats, graph_text

from .planting import found_edits

T = "tensor<scalar>"
INPUTS = {"a": (2, 4), "b": (2, 4)}


def model(body, header=KHRONOS, outputs="y", inputs=INPUTS, **options):
    return nnefkit.loads(graph_text(body, inputs, outputs, header), **options)


def at(kind, name="y"):
    return kind, name, name


BODIES = [
    ("y = sub(a, b);", "y = sub(y = b, x = a);", []),
    ("y = sub(a, b);", "y = (a - b);  # a comment", []),
    ("y = relu(add(a, b));", "t = a + b; y = relu(t);", []),
    ("y = softmax(a);", "y = softmax(a, axes = [1]);", []),
    ("y = elu(a, alpha = 0.5);", "y = elu(a, alpha = 5e-1);", []),
    ("y = reshape(a, shape = [2] * 3);", "y = reshape<scalar>(a, shape = [2, 1 + 1, 2]);", []),
    ("y = box(a, size = [1, 2]);", "y = box(a, size = [1, 2], stride = [1, 1]);", []),
    ("y = mystery(a, p = 1, q = b);", "y = mystery(a, q = b, p = 1);", []),
    ("p = relu(a); q = relu(a); y = p - q;", "q = relu(a); p = relu(a); y = q - p;", []),
    ("y = add_n([for t in [a, b] yield -t]);", "y = add_n([for u in [a, b] yield -u]);", []),
    ("y = sub(a, b);", "y = sub(b, a);", [at("rewired")]),
    ("y = add(a, b);", "y = add(b, a);", [at("rewired")]),
    ("y = a - 1.0;", "y = 1.0 - a;", [at("rewired")]),
    ("y = concat([a, b], axis = 0);", "y = concat([b, a], axis = 0);", [at("rewired")]),
    ("y = concat([a, b], axis = 0);", "y = concat([a, b, a], axis = 0);", [at("rewired")]),
    ("y = mystery(a, b);", "y = mystery(b, a);", [at("rewired")]),
    ("y = mystery(a, p = 1);", "y = mystery(a, p = 1.0);", [at("attribute")]),
    ("y = mystery(a);", "y = enigma(a);", [at("replaced")]),
    ("y = a + b;", "y = a * b;", [at("replaced")]),
    ("y = a / 0.0;", "y = a / -0.0;", [at("attribute")]),
    ("y = relu(a * 2.0 + b);", "y = relu(a * 3.0 + b);", [at("attribute")]),
    ("y = relu(exp(a) + b);", "y = relu(log(a) + b);", [at("replaced")]),
    ("y = relu(a);", "y = relu(-a);", [("added", None, "y")]),
    ("y = a if true else b;", "y = a if false else b;", [at("attribute")]),
    (
        "y = box(a, size = [1, 2]);",
        "y = box(a, size = [1, 2], stride = [1, 2]);",
        [at("attribute")],
    ),
    ("y = cast<integer>(a);", "y = cast<logical>(a);", [at("attribute")]),
    ("y = relu(a);", "y = relu(a); spare = exp(b);", [("added", None, "spare")]),
    ("y = relu(a);", "t = relu(a); y = exp(t);", [("added", None, "y")]),
    (
        "y = concat([a, b], axis = 0);",
        "c = exp(a); y = concat([a, c, b], axis = 0);",
        [("added", None, "c")],
    ),
    (
        "m, v = moments(a, axes = [1]); y = m / v;",
        "v, m = moments(a, axes = [1]); y = m / v;",
        [at("rewired")],
    ),
    (
        "c = constant(shape = [2], value = [1.0, 2.0]); y = a + c;",
        "c = constant(shape = [2], value = [1.0, 2.5]); y = a + c;",
        [at("attribute", "c")],
    ),
    (
        "p = relu(a); q = exp(p); r = log(q); s = sin(r); y = abs(s);",
        "q = exp(a); r = log(q); s = sin(r); p = relu(s); y = abs(p);",
        [("added", None, "p"), ("removed", "p", None)],
    ),
    (
        "v = variable(shape = [2], label = 'v'); w = variable(shape = [2], label = 'w'); y = v;",
        "v = variable(shape = [2], label = 'v'); w = variable(shape = [2], label = 'v'); y = v;",
        [at("weights", "w")],
    ),
    (
        "v = variable(shape = [2, 4], label = 'v'); p = update(v, a); q = update(v, b); y = v + a;",
        "v = variable(shape = [2, 4], label = 'v'); q = update(v, b); p = update(v, a); y = v + a;",
        [at("attribute", "p"), at("attribute", "q")],
    ),
]
TRACT_BODIES = [
    ("t = relu(a); t = exp(t); y = t + b;", "u = relu(a); v = exp(u); y = v + b;", []),
    ("y = pad(a, padding = [[0, 0], [1, 1]]);", "y = pad(a, padding = [(0, 0), (1, 1)]);", []),
    ("y = elu(a, 2);", 'y = elu(i"a", alpha = 2.0);', []),
    ("t = relu(a); t = exp(t); y = t + b;", "t = relu(a); u = exp(t); y = t + b;", [at("rewired")]),
    ("t = exp(a); y = abs(t); t = sin(b);", "t = exp(a); t = sin(b); y = abs(t);", [at("rewired")]),
    ("y = a * -2.0 ^ 2.0;", "y = a * - 2.0 ^ 2.0;", [at("attribute")]),
    ("c = [[1.0], [2.0]]; y = a + c;", "c = [[1.0], [3.0]]; y = a + c;", [at("attribute", "c")]),
    ("y = a + (0.1 + 0.2);", "y = a + add(0.1, 0.2);", [("added", None, "y")]),
]


@pytest.mark.parametrize(
    "header, old, new, edits",
    [(KHRONOS, *row) for row in BODIES] + [(TRACT, *row) for row in TRACT_BODIES],
)
def test_statements(header, old, new, edits):
    old, new = model(old, header), model(new, header)
    assert found_edits(old, new) == edits
    assert diff(new, old).equivalent == (not edits)


def fragment(name, parameters, body):
    return f"fragment {name}({parameters}) -> (r: {T}) {{ {body} }}\n"


def scaled(default="2.0", body="r = x * k;", name="f"):
    return fragment(name, f"x: {T}, k: scalar = {default}", body)


OUTER = fragment("outer", f"x: {T}", "r = relu(f(x));")
POWER = "r = x if k < 1.0 else x * f(x, k = k - 1.0);"
FRAGMENTS = [
    (scaled(), "f(a)", scaled(), "f(a, k = 2.0)", []),
    (scaled(), "f(a)", fragment("g", f"v: {T}, s: scalar = 2.0", "r = v * s;"), "g(v = a)", []),
    (scaled(), "relu(a)", scaled(body="r = x;"), "relu(a)", []),
    (scaled(body=POWER), "f(a)", scaled(body=POWER.replace("f(", "g("), name="g"), "g(a)", []),
    (scaled(), "f(a)", scaled("3.0"), "f(a)", [at("fragment", "f")]),
    (scaled(), "f(a)", scaled(), "f(a, k = 3.0)", [at("attribute")]),
    (scaled(), "f(a)", scaled(body="r = x / k;"), "f(a)", [at("fragment", "f")]),
    (scaled(), "f(a)", scaled(body="r = x / k;", name="g"), "g(a)", [("fragment", "f", "g")]),
    (scaled() + OUTER, "outer(a)", scaled("3.0") + OUTER, "outer(a)", [at("fragment", "f")]),
    (
        scaled(body=POWER),
        "f(a)",
        scaled(body=POWER.replace("<", "<=")),
        "f(a)",
        [at("fragment", "f")],
    ),
    (scaled() + OUTER, "f(outer(a))", scaled() + OUTER, "outer(outer(a))", [at("replaced")]),
    (
        scaled(),
        "f(a, k = 4.0)",
        fragment("f", f"x: {T}, shift: scalar = 1.0, k: scalar = 2.0", "r = x * k + shift;"),
        "f(a, k = 4.0)",
        [at("fragment", "f")],
    ),
    (
        fragment("f", f"p: {T}, q: {T}", "r = p - q;"),
        "f(a, b)",
        fragment("f", f"q: {T}, p: {T}", "r = p - q;"),
        "f(a, b)",
        [at("fragment", "f")],
    ),
    ("", "relu(a)", fragment("relu", f"x: {T}", "r = exp(x);"), "relu(a)", [at("replaced")]),
    ("", "a + b", fragment("add", f"x: {T}, y: {T}", "r = x * y;"), "a + b", [at("replaced")]),
    (
        f"fragment vendor(x: {T}, k: integer = 1) -> (r: {T});",
        "vendor(a)",
        f"fragment vendor(x: {T}, k: integer = 2) -> (r: {T});",
        "vendor(a)",
        [at("attribute")],
    ),
]


@pytest.mark.parametrize("header", [KHRONOS, TRACT])
@pytest.mark.parametrize("old_text, old_call, new_text, new_call, edits", FRAGMENTS)
def test_fragments(header, old_text, old_call, new_text, new_call, edits):
    old = model(f"y = {old_call};", f"{header}\n{old_text}")
    assert found_edits(old, model(f"y = {new_call};", f"{header}\n{new_text}")) == edits


SCAN = f"""{TRACT}
fragment turn(h: {T}, p: {T}, q: {T}) -> (next: {T}) {{ sum = h + p; next = sum * q; }}
"""
LOOP = """zero = [[0.0], [0.0]];
y = tract_core_scan(body = "turn", scan = [("p", a, 1, 1), ("q", b, 1, 1)], full = [],
    state = [("h", zero, "next")], output = [("next", "full", 1, 1)]);"""


def scan(*replacements, **options):
    text = graph_text(LOOP, INPUTS, header=SCAN)
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return nnefkit.loads(text, **options)


@pytest.mark.parametrize(
    "replacements, edits",
    [
        (
            [
                ("turn", "step"),
                ("next", "after"),
                ("sum", "t"),
                ('"h"', '"c"'),
                ("h:", "c:"),
                ("h +", "c +"),
            ],
            [],
        ),
        ([('("p", a, 1, 1), ("q", b, 1, 1)', '("q", b, 1, 1), ("p", a, 1, 1)')], []),
        ([('("p", a, 1, 1), ("q", b, 1, 1)', '("q", a, 1, 1), ("p", b, 1, 1)')], [at("rewired")]),
        ([("a, 1, 1", "a, 1, -1")], [at("attribute")]),
        ([("h + p", "h - p")], [at("fragment", "turn")]),
        ([(f"p: {T}, q: {T}", f"q: {T}, p: {T}")], [at("fragment", "turn"), at("rewired")]),
    ],
)
def test_scans(replacements, edits):
    assert scan().outputs["y"].shape == (2, 4)
    assert found_edits(scan(), scan(*replacements)) == edits


def test_a_scan_body_reached_through_a_name_still_counts():
    indirect = [('body = "turn"', "body = name"), ("zero =", 'name = "turn"; zero =')]
    assert found_edits(scan(*indirect), scan(*indirect)) == []
    assert found_edits(scan(*indirect), scan(*indirect, ("h + p", "h - p"))) == [
        at("fragment", "turn")
    ]


def test_a_file_reached_through_a_parameter_still_counts():
    header = TRACT + fragment("get", "name: string", "r = variable(shape = [2], label = name);")
    old, new = (
        model("y = a + get('w');", header, tensors={"w": floats(2, seed=s)}) for s in (0, 1)
    )
    assert found_edits(old, old) == []
    assert found_edits(old, new) == [at("weights", "w.dat")]


def test_a_variable_within_a_fragment_counts():
    header = TRACT + fragment("get", "", "r = variable(shape = [2], label = 'w');")
    old, new = (model("y = a + get();", header, tensors={"w": floats(2, seed=s)}) for s in (0, 1))
    (change,) = diff(old, new).changes
    assert (change.kind, change.changes[0].kind) == ("fragment", "weights")


def test_a_fragments_default_type_counts():
    def typed(default):
        heading = f"fragment f<? = {default}>(x: {T}) -> (r: tensor<?>)"
        return model("y = f(a);", f"{KHRONOS} {heading} {{ r = cast<?>(x); }}")

    assert found_edits(typed("scalar"), typed("integer")) == [at("attribute")]


def entry(name, high=1.0):
    return f'"{name}": linear_quantize(min = -1.0, max = {high}, bits = 8);'


@pytest.mark.parametrize(
    "name, quantization, edits",
    [
        ("t", "# reordered\n't': linear_quantize(bits = 8, max = 1.00, min = -1.0);", []),
        ("u", entry("u"), []),
        ("t", entry("t") + entry("unknown"), []),
        ("t", entry("t", 2.0), [at("quantization", "t")]),
        ("t", None, [at("quantization", "t")]),
        ("u", entry("t"), [("quantization", "t", "u")]),
        ("t", entry("t") + entry("a"), [at("quantization", "a")]),
    ],
)
def test_quantization(name, quantization, edits):
    old = model("t = exp(a); y = t + b;", quantization=entry("t"))
    new = model(f"{name} = exp(a); y = {name} + b;", quantization=quantization)
    assert found_edits(old, new) == edits


def test_an_entry_for_a_name_in_a_scan_body_counts():
    assert found_edits(scan(), scan(quantization=entry("sum"))) == [at("fragment", "turn")]


def properties(name, value):
    result = f"(properties: (string, {T})[])"
    return f'fragment tract_core_properties() -> {result} {{ properties = [("{name}", {value})]; }}'


@pytest.mark.parametrize(
    "old, new, subject",
    [
        ("", KHRONOS, None),
        (TRACT, f"extension tract_registry tract_pulse;\n{TRACT}", None),
        ("extension tract_assert S>=1;", "extension tract_assert S >= 1;", None),
        (properties("export_date", 1), properties("export_date", 2), None),
        (properties("pulse.delay", 1), properties("pulse.delay", 2), "property pulse.delay"),
        ("", TRACT, "dialect"),
        (TRACT, f"{TRACT}\nextension tract_assert S >= 1;", "extension"),
        ("", "extension VENDOR_fast_math;", "extension"),
    ],
)
def test_headings(old, new, subject):
    changes = diff(
        *(
            nnefkit.loads(graph_text("y = a;", {}, header=h).replace("y = a;", "y = relu(1.0);"))
            for h in (old, new)
        )
    ).changes
    assert [(c.kind, c.subject) for c in changes] == [("interface", subject)] * bool(subject)


def test_a_lost_extension_line_that_breaks_the_model_counts():
    body = "y = softsign(a);"
    old, new = model(body, "extension tract_registry nnefkit_activations;"), model(body, "")
    assert [change.subject for change in diff(old, new).changes] == ["fault"]


@pytest.mark.parametrize(
    "replacements, edits",
    [
        ([("(p, q)", "(q, p)")], [("interface", None, None)]),
        ([("(a, b)", "(b, a)")], [("interface", None, None)]),
        ([("(p, q)", "(p)")], [("interface", "q", None)]),
        ([("(p, q)", "(p, z)"), ("q =", "z =")], [("interface", "q", "z")]),
        ([("(a, b)", "(a, c)"), (" b =", " c ="), ("(b)", "(c)")], [("interface", "b", "c")]),
        ([("b = external<scalar>(shape = [2", "b = external(shape = [3")], [at("interface", "b")]),
        ([("p = exp(a); q =", "q = exp(a); p =")], [at("interface", "p"), at("interface", "q")]),
    ],
)
def test_interface(replacements, edits):
    old = new = graph_text("p = exp(a); q = log(b);", INPUTS, "p, q")
    for pair in replacements:
        new = new.replace(*pair)
    assert found_edits(nnefkit.loads(old), nnefkit.loads(new)) == edits


def weighted(array, label="w"):
    body = f"w = variable(shape = [2, 4], label = '{label}'); y = a * w;"
    return model(body, tensors=None if array is None else {label: array})


def test_weights_are_measured():
    old = np.full((2, 4), 2, np.float32)
    new = old.copy()
    new[0] = [5, 6, np.nan, np.inf]
    values = diff(weighted(old), weighted(new, "other/label")).changes[0].values
    assert (values.changed, values.largest, values.new_nan, values.new_infinite) == (4, 4, 1, 1)
    assert values.relative == pytest.approx(5 / 24**0.5)


def test_what_counts_as_other_weights():
    zeros = np.zeros((2, 4), np.float32)
    assert diff(weighted(zeros + np.nan), weighted(zeros + np.nan, "moved")).equivalent
    assert diff(weighted(zeros), weighted(-zeros)).changes[0].values.changed == 8
    for other, type_name in ((zeros.astype(np.float16), "float16"), (None, "absent")):
        (change,) = diff(weighted(zeros), weighted(other)).changes
        assert (change.kind, change.arguments[0].new) == ("weights", type_name)


def test_absent_weights_are_said_not_to_be_compared():
    result = diff(weighted(None), weighted(None, "moved"))
    assert result.equivalent
    assert "the values were not compared" in str(result)


def test_submodels_compare_by_content(tmp_path):
    def parent(name, label, inner):
        model(f"y = tract_core_submodel(a, label = '{label}');", TRACT).save(tmp_path / name)
        inner.save(tmp_path / name / (label + ".nnef.tgz" * (label == "packed")))
        return tmp_path / name

    def inner(input, seed):
        body = f"w = variable(shape = [2, 4], label = 'w'); y = {input} * w;"
        return model(body, TRACT, inputs={input: (2, 4)}, tensors={"w": floats(2, 4, seed=seed)})

    old = parent("old", "sub", inner("x", 0))
    assert diff(old, parent("same", "packed", inner("z", 0))).equivalent
    (change,) = diff(old, parent("new", "packed", inner("x", 1))).changes
    assert (change.kind, change.new, change.submodel) == ("weights", "w", "packed")


def test_a_label_that_can_name_no_file_is_compared_as_text():
    old, new = (model(f"y = variable(shape = [2], label = '{label}');") for label in ("", "../w"))
    assert found_edits(old, new) == [at("attribute")] and diff(old, old).equivalent


def test_a_delay_counts_even_among_properties_that_cannot_be_evaluated():
    def delayed(frames):
        pairs = f'[("pulse.delay", {frames}), ("by", mystery(1))]'
        heading = f"fragment tract_core_properties() -> (properties: (string, {T})[])"
        return model("y = relu(a);", f"{TRACT}\n{heading} {{ properties = {pairs}; }}")

    assert diff(delayed(1), delayed(2)).counts == {"interface": 1}
    assert diff(delayed(1), delayed(1)).equivalent


@pytest.mark.parametrize(
    "old, new, same",
    [
        ("t = tanh(a); y = t;", "t = tanh(a); y = copy(t);", True),
        ("y = a;", "y = copy(b);", False),
        ("y = tract_core_cast(a, to = 'TDim');", "y = tract_core_cast(a, to = 'tdim');", True),
        ("y = tract_core_cast(a, to = 'TDim');", "y = tract_core_cast(a, to = 'i64');", False),
        *(
            (f"y = tile(s, repeats = [{old}]);", f"y = tile(s, repeats = [{new}]);", same)
            for old, new, same in [
                ("max(S, 0)", "S", True),
                ("min(S, 5)", "min(5, S)", True),
                ("max(S, 1)", "S", False),
                ("((S + 1) / 2 + 1) / 2", "(S + 3) / 4", True),
                ("((S + 1) / 2 + 1) / 2", "(S + 2) / 4", False),
                ("(3 * (S / 2)) / 2", "3 * S / 4", False),
            ]
        ),
    ],
)
def test_spellings(old, new, same):
    old, new = (model(body, TRACT, inputs=INPUTS | {"s": ("S",)}) for body in (old, new))
    assert diff(old, new).equivalent == same


@pytest.mark.parametrize(
    "old, new, same",
    [("I64", "i64", True), ("F32", "scalar", True), ("i64", "integer", True)]
    + [("i32", "integer", False), ("f16", "scalar", False), ("tdim", "i64", False)],
)
def test_an_inputs_type_counts_by_what_it_means(old, new, same):
    def typed(name):
        call = f"tract_core_external(datum_type = '{name}', "
        call = f"external<{name}>(" if name in ("scalar", "integer") else call
        text = f"version 1.0;{TRACT}\ngraph g(x) -> (y) {{ x = {call}shape = [2]); y = x; }}"
        return nnefkit.loads(text)

    assert diff(typed(old), typed(new)).counts == ({} if same else {"interface": 1})


def test_a_fragment_that_tracts_own_operations_would_call_counts():
    own = fragment("max", f"x: {T}, y: {T}", "r = min(x, y);")
    plain, capturing = model("y = relu(a);", TRACT), model("y = relu(a);", TRACT + own)
    assert found_edits(plain, capturing) == [("fragment", None, "max")]
    assert diff(capturing, capturing).equivalent
    assert diff(model("y = relu(a);"), model("y = relu(a);", KHRONOS + own)).equivalent


def test_nothing_is_reported_twice():
    def computed(op="relu", seed=0):
        get = fragment("get", "name: string", f"r = {op}(variable(shape = [2], label = name));")
        body = "p = variable(shape = [2], label = 'v'); q = variable(shape = [2], label = 'v');"
        tensors = {"v": floats(2, seed=seed), "w": floats(2)}
        return model(f"{body} y = p * q + get('w');", TRACT + get, tensors=tensors)

    assert diff(computed(), computed(op="tanh")).counts == {"fragment": 1}
    assert diff(computed(), computed(seed=1)).counts == {"weights": 1}
