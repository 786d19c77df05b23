"""Writing a changed graph back into its text."""

import numpy as np
import pytest

import nnefkit
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.rewriting import Rule, rewrite
from nnefkit.registry.standard.binary import MUL
from nnefkit.registry.standard.unary import ABS
from support import KHRONOS, TRACT, assert_same, floats, model_of, run_in_khronos, run_in_tract

TEXT = """# Heading.
version 1.0;  # of NNEF

extension KHR_enable_fragment_definitions;

# Used.
fragment twice(a: tensor<scalar>) -> (b: tensor<scalar>)
{
    b = mul(a, 2.0);  # exactly
}

graph g(x) -> (y)
{
\tx = external(shape=[2]);
\tt = twice( x );  # stays
\t# Above.
\ty = neg(t  # inside
\t);  # beside
}
"""
NEGATION = Rule("negation", ("neg",), lambda g, node: g.apply(MUL, *g.operands(node), -1.0))
INPUTS = {"x": floats(2)}


def rewritten(model, rule=NEGATION, **options):
    new = rewrite(model.graph, [rule]).graph
    return nnefkit.Model(write(model.text, model.graph, new, **options))


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_only_the_changed_statement_is_touched(mark, newline):
    expected = TEXT.replace("y = neg(t  # inside\n\t);", "# inside\n\ty = mul(t, -1.0);")
    before, after = (mark + text.replace("\n", newline) for text in (TEXT, expected))
    assert rewritten(nnefkit.loads(before)).dumps() == after


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_flattening_keeps_the_mark_the_line_ends_and_the_graphs_comments(newline):
    flat = nnefkit.loads("\ufeff" + TEXT.replace("\n", newline)).flatten()
    assert flat.dumps() == "\ufeff" + nnefkit.loads(TEXT).flatten().dumps().replace("\n", newline)
    assert flat.flatten().dumps() == flat.dumps()
    comments = [comment.text for comment in flat.text.document.comments]
    assert comments[-4:] == ["# stays", "# Above.", "# inside", "# beside"]


def test_a_fragment_that_goes_can_leave_its_comments():
    text = rewritten(nnefkit.loads(TEXT), may_keep=lambda statement: False, comments=True).dumps()
    assert "# Used.\n# exactly\n" in text and "twice(" not in text


def test_a_kept_statement_never_hides_a_tensor_that_a_new_one_reads():
    body = "p = moments(x, axes = [0]);\n    y = neg(p[1]);"
    model = model_of(body, INPUTS, header=KHRONOS)
    assert_same(rewritten(model).run(INPUTS), model.run(INPUTS))


@pytest.mark.parametrize(
    ("body", "stays"),
    [
        ("a = abs( x ); b = exp( a ); a = sqr( b ); y = neg(a);", True),
        ("a = abs( x ); b = neg(a); a = sqr( b ); y = exp( a );", False),
        ("a = abs( x ); b = exp( a ); a = neg(b); y = add( a, b );", False),
    ],
)
def test_a_name_assigned_again_stays_unless_an_earlier_value_is_printed(body, stays):
    model = model_of(body, INPUTS, header=TRACT)
    result = rewritten(model)
    assert ("a = abs( x );" in result.dumps()) == stays
    assert_same(result.run(INPUTS), model.run(INPUTS))


def test_a_fragment_never_captures_a_new_call():
    mul = "fragment mul(x: tensor<scalar>, y: tensor<scalar>) -> (z: tensor<scalar>) { z = x + y; }"
    model = model_of("a = mul(x, x);\n    y = neg(a);", INPUTS, header=f"{KHRONOS}\n{mul}")
    assert_same(rewritten(model).run(INPUTS), {"y": INPUTS["x"] * -2})


def test_tensor_files_come_and_go_with_their_variables():
    def replace(g, node):
        return g.apply(ABS, g.variable(np.ones(2, np.float32), "new"))

    body = "w = variable(shape = [2], label = 'old');\n    y = add(x, neg(w));"
    model = model_of(body, INPUTS, tensors={"old": floats(2)})
    files = rewritten(model, Rule("replace", ("neg",), replace)).text.files
    assert sorted(files.blobs) == ["graph.nnef", "new.dat"]


def test_a_new_extension_line_follows_the_others():
    model = model_of("y = neg(x);", INPUTS, header=f"\n{KHRONOS}", dialect="tract")
    assert f"version 1.0;\n\n{KHRONOS}\n{TRACT}\n" in model.flatten().dumps()


def test_an_entry_follows_a_tensor_that_is_renamed():
    entry = '"a": zero_point_linear_quantize(zero_point = 0, scale = 0.5, bits = 8, signed = true);'
    body = "a = tract_core_cast(x); a = neg(a); y = tract_core_cast(a, to = 'f32');"
    model = model_of(body, INPUTS, header=TRACT, quantization=entry)
    assert_same(model.flatten().run(INPUTS), model.run(INPUTS))


def test_flat_text_is_readable_by_its_own_peer():
    body = "info = slice(x, axes = [0], begin = [1], end = [2]); y = min(info, inf);"
    for header, run in ((TRACT, run_in_tract), ("", run_in_khronos)):
        flat = model_of(body, INPUTS, header=header).flatten()
        assert_same(run(flat, INPUTS), {"y": INPUTS["x"][1:]})
