"""What becomes of a model's text: it stays where the target reads it alike, and only there."""

import nnef
import pytest

import nnefkit
from reference_tools import converted, parsed_by_khronos, warned
from support import KHRONOS, TRACT, floats, graph_text, model_of

INPUTS = {"x": floats(2, 3), "z": floats(2, 3, seed=1)}
BOTH, KHRONOS_ONLY, TRACT_ONLY = {"khronos", "tract"}, {"khronos"}, {"tract"}


def fragment(parameters, body, results="b: T", name="f"):
    text = f"fragment {name}(a: T{parameters}) -> ({results}) {{ {body} }}"
    return text.replace(": T", ": tensor<scalar>")


# The dialect that the text is in, its fragments, its body, and the targets that read it alike.
CASES = [
    ("khronos", "", "y = x * 2.0 + z;", BOTH),
    ("khronos", "", "y = x * -1.0;", BOTH),
    ("khronos", "", "y = -x * z;", KHRONOS_ONLY),
    ("khronos", "", "y = -x + 1.0;", set()),
    ("khronos", "", "y = x * -1.0 + 5.0;", TRACT_ONLY),
    ("khronos", "", "y = x * (-2.0 ^ 2.0);", KHRONOS_ONLY),
    ("tract", "", "y = x * (-2.0 ^ 2.0);", TRACT_ONLY),
    ("khronos", "", "y = +x;", set()),
    ("khronos", "", "y = x if 1 < 2 else z;", set()),
    ("khronos", "", "y = abs(x) if 1 in [1] else abs(z);", KHRONOS_ONLY),
    ("khronos", "", "y = select(!(x > z) && x > 0.0, x, z);", set()),
    ("khronos", "", "y = select(x == z, x, z);", KHRONOS_ONLY),
    ("khronos", "", "y = add(copy<scalar>(x), x);", TRACT_ONLY),
    ("khronos", "", "y = sub(y = x, x = z);", KHRONOS_ONLY),
    ("khronos", "", "y = sub(x, y = z);", BOTH),
    ("khronos", "", "y = mul(x, 1E2);", KHRONOS_ONLY),
    ("khronos", "", "y = min(x, inf);", TRACT_ONLY),
    ("khronos", "", "info = abs(x); y = add(info, z);", KHRONOS_ONLY),
    ("tract", "", 'i"a.b" = abs(x); y = add(i"a.b", z);', TRACT_ONLY),
    ("tract", "", "tensor = abs(x); y = add(tensor, z);", TRACT_ONLY),
    ("khronos", "", "y = tile(x, repeats = [2] * 2);", KHRONOS_ONLY),
    ("khronos", "", "y = tile(x, repeats = [2 ^ 1, 7 / 2]);", KHRONOS_ONLY),
    ("khronos", "", "y = x * scalar(length_of(string(1.5)));", set()),
    ("khronos", "", "y = concat([for a in [x, z] yield a * 2.0], axis = 0);", KHRONOS_ONLY),
    ("khronos", "", "y = concat(unstack(x, axis = 0), axis = 0);", TRACT_ONLY),
    ("khronos", "", "a, b = x, z; y = a - b;", set()),
    ("khronos", "", "p = moments(x, axes = [1]); y = abs(p[0]);", set()),
    ("khronos", "", "y = slice(x, axes = [1], begin = [1], end = [3], stride = []);", KHRONOS_ONLY),
    ("tract", "", "y = pad(x, padding = [[0, 0], [1, 1]]);", TRACT_ONLY),
    ("tract", "", "y = pad(x, [(0, 0), (1, 1)], value = 1);", TRACT_ONLY),
    ("tract", "", "y = relu(x, inplace = true);", TRACT_ONLY),
    ("tract", "", "y = x * (1.0 / 3);", set()),
    ("tract", "", "a = [1, 0]; y = transpose(x, axes = a);", set()),
    ("khronos", fragment(", s: scalar = -1.0", "b = a * s;"), "y = f(x);", BOTH),
    ("tract", fragment("", "a = a * 2.0; b = abs(a);"), "y = f(x);", TRACT_ONLY),
    (
        "khronos",
        fragment("", "b = g(a);") + fragment("", "b = abs(a);", name="g"),
        "y = f(x);",
        TRACT_ONLY,
    ),
    (
        "khronos",
        fragment("", "b = [a, neg(a)];", "b: T[]"),
        "[u, v] = f(x); y = u - v;",
        KHRONOS_ONLY,
    ),
    ("khronos", fragment(", s: integer[][]", "b = abs(a);"), "y = f(x, s = [[1]]);", KHRONOS_ONLY),
    ("khronos", fragment(', s: string = "it\'s"', "b = abs(a);"), "y = f(x);", KHRONOS_ONLY),
    (
        "khronos",
        fragment(", p: (integer, integer) = (1, 1)", "b = pad(a, padding = [p, p]);"),
        "y = f(x);",
        KHRONOS_ONLY,
    ),
    ("khronos", fragment(", c: T", "b = a + c;", name="max"), "y = max(relu(x), z);", set()),
]


@pytest.mark.parametrize("target", sorted(BOTH))
@pytest.mark.parametrize(
    ("dialect", "fragments", "body", "readers"), CASES, ids=[c[2] for c in CASES]
)
def test_a_statement_stays_exactly_where_the_peer_reads_it_alike(
    dialect, fragments, body, readers, target
):
    model = model_of(body, INPUTS, header=f"{KHRONOS}\n{fragments}", dialect=dialect)
    text = converted(model, target, INPUTS).dumps()
    assert (body in text and fragments in text) == (target in readers)
    assert bool(warned(model, target)) == (target not in readers)


def test_tracts_fragments_are_inlined_for_khronos_shape_inference():
    model = model_of("y = f(x);", INPUTS, header=f"{TRACT}\n{fragment('', 'b = a * sigmoid(a);')}")
    assert converted(model, "tract", INPUTS).dumps() == model.dumps()
    nnef.infer_shapes(parsed_by_khronos(converted(model, "khronos", INPUTS)))


def test_a_name_that_is_assigned_again_keeps_its_last_value():
    model = model_of("a = abs(x); a = add(a, z); y = neg(a);", INPUTS, header=TRACT)
    result = converted(model, "khronos", INPUTS)
    assert result.run(INPUTS, "a")["a"].tolist() == model.run(INPUTS, "a")["a"].tolist()


COMMENTED = """\ufeff# The model.
version 1.0;

extension KHR_enable_fragment_definitions KHR_enable_operator_expressions;

# Halves it.
fragment half(a: tensor<scalar>) -> (b: tensor<scalar>)
{
    b = -a * 0.5;  # with a sign
}

graph g(x) -> (y)
{
    x = external(shape=[2,3]);  # the input
    # Before.
    h = half(x);
    e = elu(h,  # inside
            alpha = 0.50);  # after
    y = mul( e,\f2.50 );
}
""".replace("\n", "\r\n")


def test_names_comments_and_line_ends_survive():
    result = converted(nnefkit.loads(COMMENTED), "tract", {"x": INPUTS["x"]})
    text = result.dumps()
    comments = [comment.text for comment in result.text.document.comments]
    assert comments == [comment.text for comment in nnefkit.loads(COMMENTED).text.document.comments]
    assert text.startswith("# The model.\r\n") and "\n" not in text.replace("\r\n", "")
    assert "x = external(shape=[2,3]);  # the input" in text and "y = mul( e, 2.50 );" in text
    assert {"h", "e"} <= result.graph.tensors.keys()


def test_only_the_heading_changes_where_only_that_is_amiss():
    text = converted(nnefkit.loads(COMMENTED), "khronos", {"x": INPUTS["x"]}).dumps()
    assert text == COMMENTED[1:].replace("definitions KHR", "definitions;\r\nextension KHR")


def test_a_plain_model_gains_only_the_line_that_names_the_dialect():
    text = graph_text("y = relu( x );", {"x": [2]})
    there = nnefkit.loads(text).to_dialect("tract")
    assert there.dumps() == text.replace("1.0;", f"1.0;\n{TRACT}")
    assert there.to_dialect("khronos").dumps() == text


def test_khronos_gets_the_extensions_it_needs_and_no_others():
    header = f"extension vendor_thing;\n{fragment('', 'b = a * a;')}"
    text = (
        graph_text("y = f(x);", INPUTS, header=header)
        .replace("1.0", "1.1")
        .replace(" g(", " graph(")
    )
    lines = converted(nnefkit.loads(text), "khronos", INPUTS).text.document.extensions
    assert [f"extension {line.name};" for line in lines] == KHRONOS.splitlines()


def test_properties_stay_for_tract_and_go_for_khronos():
    properties = """fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[])
{
    properties = [("author", "nobody")];
}"""
    model = model_of("y = -x;", INPUTS, header=f"{TRACT}\n{properties}")
    assert converted(model, "tract", INPUTS).properties == {"author": "nobody"}
    assert not converted(model, "khronos", INPUTS).properties
