"""Ordinary mistakes: each gets one error, on its line, and any fix offered mends it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnefkit
from nnefkit.checking import analyse
from nnefkit.grammar.formatter import format_graph, format_quantization
from nnefkit.grammar.source import Source
from nnefkit.nnef.files import QUANT, Files
from support import KHRONOS, TRACT

SOUND = f"""version 1.0;
{KHRONOS}
fragment scaled(a: tensor<scalar>, gain: scalar = 1.0) -> (b: tensor<scalar>)
{{
    b = a * gain;
}}
graph g(x) -> (y)
{{
    x = external<scalar>(shape = [2, 3]);
    hidden = relu(x) ^ 2.0;
    padded = pad(hidden, padding = [(0, 0), (1, 1)], border = 'reflect');
    kept = select(padded > 0.5 && !(padded > 9.0), padded, 0.0);
    total = sum_reduce(kept, axes = [0, 1], normalize = true);
    y = scaled(total);
}}
"""


def diagnostics(text):
    return analyse(Source("g", text)).diagnostics


def only_error(right, wrong):
    assert SOUND.count(right) == 1
    text = SOUND.replace(right, wrong)
    (error,) = diagnostics(text)
    assert error.severity == "error"
    return text, error


def fixed(text, fix):
    return text[: fix.span.start] + fix.text + text[fix.span.end :]


def line_of(part):
    return SOUND[: SOUND.index(part)].count("\n") + 1


def test_the_sound_text_has_no_diagnostics():
    assert diagnostics(SOUND) == []


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("version 1.0;", "Version 1.0;", "did you mean 'version'"),
        ("version 1.0;", "version 1.0", "expected ';'"),
        ("version 1.0;", "", "must start with 'version 1.0;'"),
        ("fragment scaled", "def scaled", "expected 'fragment'"),
        ("gain: scalar", "gain: float", "did you mean 'scalar'"),
        ("scalar = 1.0", "scalar = 1", "write 1.0"),
        ("graph g", "grpah g", "did you mean 'graph'"),
        ("-> (y)", "=> (y)", "expected '->'"),
        ("-> (y)", "-> (y):", "remove it"),
        ("(y)\n{", "(y)\n", "expected '{'"),
        ("g(x)", "g(input)", "did you mean 'x'"),
        ("external<scalar>", "external<float32>", "did you mean 'scalar'"),
        ("shape = [2, 3]", "[2, 3]", "must be named"),
        ("[2, 3]", "(2, 3)", "write [2, 3]"),
        ("[2, 3]", "[2 3]", "expected ',' or ']'"),
        ("[2, 3]", "[2, 3,]", "no ',' before ']'"),
        ("3]);", "3]", "expected ');'"),
        ("hidden =", "let hidden =", "no declaration"),
        ("hidden =", "hidden :=", "written '='"),
        ("hidden =", "hidden: tensor<scalar> =", "takes no type"),
        ("relu(x)", "ReLU(x)", "did you mean 'relu'"),
        ("^ 2.0", "** 2.0", "written '^'"),
        ("^ 2.0", "^ 2", "the right side of '^'"),
        ("^ 2.0", "^ 2.0f", "no suffix"),
        ("^ 2.0", "^\u00a02.0", "not a plain space"),
        ("^ 2.0", "\u2212 2.0", "not a minus sign"),
        ("2.0;", "2.0", "expected ';'"),
        ("2.0;", "2.0;;", "ends nothing"),
        ("2.0;", "2.0; // don't; stop", "starts with '#'"),
        ("2.0;", "2.0; /* a;\n b */", "no '/*' comments"),
        ("pad(hidden,", "pad(hidden, // the input\n", "starts with '#'"),
        ("pad(hidden", "pad(hiden", "did you mean 'hidden'"),
        ("[(0, 0), (1, 1)]", "[[0, 0], [1, 1]]", "write [(0, 0), (1, 1)]"),
        ("'reflect'", "\u2018reflect\u2019", "straight quotes"),
        ("'reflect'", "\u201creflect\u201d", "straight quotes"),
        ("'reflect'", "'reflect\"", "another quote"),
        ("'reflect'", "reflect", "needs quotes"),
        ("'reflect'", "'reflct'", "did you mean 'reflect'"),
        ("0.5 &&", ".5 &&", "digit before"),
        ("&&", "and", "write '&&'"),
        ("sum_reduce", "reduce_sum", "did you mean 'sum_reduce'"),
        ("sum_reduce", "sum", "did you mean 'sum_reduce'"),
        ("axes =", "axis =", "did you mean 'axes'"),
        ("axes =", "axes:", "named with '='"),
        ("[0, 1]", "1", "write [1]"),
        ("true", "True", "did you mean 'true'"),
        ("true", "1", "write true"),
        ("(total);", "(total),", "ends with ';'"),
        ("(total);\n}", "(total);", "expected '}'"),
    ],
)
def test_a_fix_mends_the_mistake(right, wrong, words):
    text, error = only_error(right, wrong)
    assert words in error.message
    assert error.line == line_of(right)
    assert diagnostics(fixed(text, error.fix)) == []


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("a: tensor<scalar>", "a", "x: tensor<scalar>"),
        ("b = a * gain", "return a * gain", "no 'return'"),
        ("a * gain", "x * gain", "sees only its parameters"),
        ("-> (y)", "-> y", "in parentheses"),
        ("g(x)", "g(x, x)", "listed twice"),
        ("g(x)", "g(x: tensor<scalar>)", "lists only names"),
        ("relu(x)", "nn.relu(x)", "has no members"),
        ("relu(x)", "relu", "write relu(...)"),
        ("relu(x)", "relu(y)", "used before line 15"),
        ("relu(x)", "relu(hidden)", "statement that assigns it"),
        ("relu(x)", "x @ x", "matmul"),
        ("relu(x)", "x[0]", "use slice"),
        ("relu(x)", "größe", "ASCII letters"),
        ("relu(x)", "concat(x, x, axis = 0)", "one array"),
        ("relu(x)", "relu(x, x, x)", "takes 1 argument, but gets 3"),
        ("^ 2.0", "// 2.0", "to divide"),
        ("'reflect'", "'reflect", "no closing '"),
        ("[0, 1]", "{0, 1}", "an array is written"),
        ("normalize", "keepdims", "it has input, axes, normalize"),
        ("y = scaled(total)", "scaled(total)", "needs a name"),
        ("y = scaled(total);", "if (true) { y = total; }", "no 'if' statement"),
        ("y = scaled(total)", "y = [scaled(total)]", "must be a tensor"),
    ],
)
def test_a_mistake_without_an_evident_fix_is_explained(right, wrong, words):
    _, error = only_error(right, wrong)
    assert words in error.message
    assert error.line == line_of(right)


def test_a_lost_brace_does_not_swallow_the_graph():
    text, error = only_error("gain;\n}", "gain;")
    assert error.notes[0].span.line == line_of("{")
    assert diagnostics(fixed(text, error.fix)) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("gain: scalar", "gain scalar"),
        ("fragment scaled", "fragmnet scaled"),
        ("g(x) -> (y)", "g(x) => (y)"),
        ("graph g(x)", "Graph g(x)"),
        ("graph g(x)", "graph (x"),
    ],
)
def test_the_body_under_a_broken_heading_is_checked(right, wrong):
    text = SOUND.replace(right, wrong).replace("a * gain", "a * gian").replace("[0, 1]", "[0, 7]")
    found = sorted((d.code, d.line) for d in diagnostics(text))
    faults = {"shape": "sum_reduce", "syntax": right, "undefined-name": "a * gain"}
    assert found == [(code, line_of(part)) for code, part in faults.items()]


def test_an_operator_on_an_array_behind_a_fault_is_passed_over():
    text = SOUND.replace(KHRONOS, TRACT).replace("relu", "rleu").replace("[0, 1]", "-[0, 1]")
    assert [d.code for d in diagnostics(text)] == ["unknown-operation"]


def test_a_forgotten_external_is_one_error():
    _, error = only_error("x = external<scalar>(shape = [2, 3]);", "")
    assert "x = external" in error.message


def test_every_independent_error_is_found_even_behind_another():
    text = SOUND
    for right, wrong in [
        ("a * gain", "a * gian"),
        ("relu(x)", "relu(x"),
        ("'reflect'", "'sideways'"),
        ("select", "selcet"),
        ("axes", "axis"),
        ("normalize", "normalise"),
        ("(total)", "(totl)"),
    ]:
        text = text.replace(right, wrong)
    assert [(d.line, d.code) for d in diagnostics(text)] == [
        (6, "undefined-name"),
        (11, "syntax"),
        (12, "argument"),
        (13, "unknown-operation"),
        (14, "unknown-argument"),
        (14, "unknown-argument"),
        (15, "undefined-name"),
    ]


def test_a_shape_error_shows_its_operands_and_its_chain_of_calls():
    text = SOUND.replace("a * gain", "matmul(a, a) * gain")
    text = text.replace("scaled(total)", "scaled(x) + total")
    (error,) = diagnostics(text)
    assert (error.code, error.line) == ("shape", 6)
    assert [(note.message, note.span.line) for note in error.notes] == [
        ("'x' is float32[2, 3]", 10),
        ("in 'scaled', called here", 15),
    ]


def test_a_numpy_style_broadcast_is_explained():
    _, error = only_error("relu(x)", "(x + constant(shape = [3], value = [1.0]))")
    assert "from the left" in error.message


def test_a_missing_extension_is_spelt_out_once():
    text, error = only_error("relu(x)", "tract_core_erf(tract_core_erf(x))")
    assert TRACT in error.message
    assert diagnostics(fixed(text, error.fix)) == []


def test_a_misspelt_registry_is_not_also_a_missing_one():
    text = SOUND.replace(KHRONOS, TRACT.replace("core", "cor")).replace("relu", "tract_core_erf")
    (error,) = diagnostics(text)
    assert diagnostics(fixed(text, error.fix)) == []


def test_only_the_specification_minds_a_fragment_that_is_never_called():
    text = SOUND.replace("a * gain", "ghost(a)").replace("scaled(total)", "total")
    assert [d.code for d in diagnostics(text)] == ["unknown-operation"]
    assert [d.code for d in diagnostics(text.replace(KHRONOS, TRACT))] == ["unused-fragment"]


ENTRY = '"hidden": linear_quantize(min = -1.0, max = 1.0, bits = 8); # grid\n'
PIECES = [
    *"()[]{},;:=<>'\"#\\-+*/^!?.\n\r\ufeff\u201c0",
    *["//", "/*", "->", " if ", " in ", " for ", "graph ", "fragment ", "extension ", "<?>", 'i"'],
    *["1e999", "9" * 30, "x", "y", "inf", "[]", "scaled", TRACT],
]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 8), st.sampled_from(["", *PIECES])), max_size=4
)


def mutated(text, changes):
    for place, length, piece in changes:
        start = int(place * len(text))
        text = text[:start] + piece + text[start + length :]
    return text


@given(edits, edits, st.sampled_from(["khronos", "tract"]))
def test_mutated_text_is_checked_and_formatted_without_surprise(changes, entry_changes, dialect):
    text, entries = mutated(SOUND, changes), mutated(ENTRY, entry_changes)
    files = Files("", {}).changed({QUANT: entries})
    found = analyse(Source("g", text), files, dialect=dialect).diagnostics
    assert all(d.message in str(d) or not d.message.isprintable() for d in found)
    for source, format in [
        (Source("g", text), format_graph),
        (Source(QUANT, entries), format_quantization),
    ]:
        try:
            result = format(source)
        except nnefkit.Error as error:
            assert error.code in ("syntax", "unsupported-version")
            assert any(d.severity == "error" for d in found)
        else:
            assert format(Source("g", result)) == result
