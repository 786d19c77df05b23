import numpy as np
import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from nnefkit.nnef.files.tensor_file import encode
from support import ROOT

from .editor import Editor, edited

TEXT = """version 1.0;
extension KHR_enable_fragment_definitions;
extension KHR_enable_operator_expressions;

fragment gain(x: tensor<scalar>, by: scalar = 2.0) -> (y: tensor<scalar>)
{
    y = x * by;
}

graph net(x) -> (y)
{
    x = external<scalar>(shape = [1, 2, 8]);
    w = variable<scalar>(label = 'w😀', shape = [3, 2, 3]); c = conv(x, w, stride = [2]);
    y = gain(c, by = 3.0);
}
"""
EVERYTHING = types.Range(types.Position(0, 0), types.Position(999, 0))
LOOP = (ROOT / "tests/fuzzing/samples/tract.nnef").read_text()


@pytest.fixture(scope="module")
def process():
    editor = Editor()
    yield editor
    editor.close()


@pytest.fixture
def editor(process, tmp_path):
    assert process.open(tmp_path / "graph.nnef", TEXT) == []
    return process


def hover(editor, marked):
    found = editor.at("hover", types.HoverParams, marked)
    return found and found.contents.value


def complete(editor, typed):
    """The labels offered at the end of a last statement that is still being typed."""
    editor.type(TEXT.replace("    y = gain(c, by = 3.0);", f"    {typed}"))
    return [item.label for item in editor.at("completion", types.CompletionParams, f"{typed}|\n}}")]


def rename(editor, marked, name):
    return editor.at("rename", types.RenameParams, marked, new_name=name).changes


def test_diagnostics_follow_the_typing(editor):
    faulty = TEXT.replace("conv(x, w, stride", "conv(x, w, strid").replace("x * by", "x * * by")
    syntax, argument = editor.type(faulty)
    assert (syntax.code, syntax.range.start.line) == ("syntax", 6)
    assert argument.range.start == editor.position("|strid =")
    assert "did you mean 'stride'" in argument.message
    assert editor.type(TEXT) == []


def test_a_shape_error_points_to_its_operands(editor):
    (fault,) = editor.type(TEXT.replace("[3, 2, 3]", "[3, 5, 3]"))
    places = [note.location.range.start for note in fault.related_information]
    assert places == [editor.position("|x = external"), editor.position("|w = variable")]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("conv(", "cnov("),
        ("gain(c,", "gain(cc,"),
        ("extension KHR_enable_operator_expressions;\n", ""),
    ],
)
def test_a_quick_fix_mends_the_text(editor, right, wrong):
    (fault,) = editor.type(TEXT.replace(right, wrong))
    request = types.CodeActionParams(editor.document, fault.range, types.CodeActionContext([fault]))
    (action,) = editor.ask("text_document_code_action", request)
    assert edited(editor.text, action.edit.changes[editor.uri]) == TEXT


def test_hover(editor):
    assert "c: float32[1, 3, 4]" in hover(editor, "gain(|c,")
    assert "groups: integer = 1" in hover(editor, "co|nv(")
    assert "stride: integer[] = []" in hover(editor, "str|ide")
    assert "by: scalar = 2.0) -> (y" in hover(editor, "= ga|in(c")
    assert "by: scalar = 2.0" in hover(editor, "x * b|y")
    assert hover(editor, "[1, |2, 8]") is None


def test_completion_in_a_half_typed_statement(editor):
    offered = complete(editor, "y = re")
    assert offered[:3] == ["c", "w", "x"] and {"relu", "gain"} <= set(offered)
    assert "y" not in offered and "tract_core_scan" not in offered
    assert complete(editor, "y = softmax(c, ") == ["axes"]
    assert complete(editor, "y = slice(c, end = [1, 2], ") == ["axes", "begin", "stride"]
    assert complete(editor, "y = gain(c, b") == ["by"]
    assert "reflect" in complete(editor, "y = pad(c, border = 're")
    assert complete(editor, "y = relu(c); # re") == []


def test_completion_brings_the_extension_line(editor):
    items = editor.at("completion", types.CompletionParams, "y = ga|in(c")
    (softsign,) = [item for item in items if item.label == "softsign"]
    assert "tract_registry nnefkit_activations;" in edited(TEXT, softsign.additional_text_edits)
    editor.type("version 1.0;\nextension tract_registry ")
    items = editor.at("completion", types.CompletionParams, "tract_registry |")
    assert "tract_core" in [item.label for item in items]


@pytest.mark.parametrize(
    ("marked", "active"), [("conv(|", "input"), ("conv(x, |", "filter"), ("= [2|]", "stride")]
)
def test_signature_help(editor, marked, active):
    found = editor.at("signature_help", types.SignatureHelpParams, marked)
    assert found.signatures[0].parameters[found.active_parameter].label.startswith(f"{active}:")


def test_definitions_and_references_respect_scopes(editor):
    def definition(marked):
        return editor.at("definition", types.DefinitionParams, marked)[0].range.start

    assert definition("conv(|x") == editor.position("|x = external")
    assert definition("y = |x *") == editor.position("gain(|x:")
    assert definition("= g|ain(c") == editor.position("fragment |gain")
    assert definition("c, |by =") == editor.position("|by: scalar")
    context = types.ReferenceContext(include_declaration=False)
    found = editor.at("references", types.ReferenceParams, "|x = external", context=context)
    assert [place.range.start for place in found] == list(
        map(editor.position, ["conv(|x", "net(|x"])
    )


@pytest.mark.parametrize(
    ("marked", "count"),
    [("net(|x", 3), ("x * |by", 3), ("|gain(c", 2), ("|y = x", 2), ("|c = conv", 2)],
)
def test_a_rename_leaves_the_model_sound(editor, marked, count):
    text = edited(TEXT, rename(editor, marked, "fresh")[editor.uri])
    assert text.count("fresh") == count and editor.type(text) == []


@pytest.mark.parametrize(
    ("marked", "count"), [("fragment |body", 2), ("(|frame:", 3), ("|next = ", 4), ("[|S, 2]", 3)]
)
def test_a_rename_reaches_strings_and_extension_lines(editor, marked, count):
    before = editor.type(LOOP)
    text = edited(LOOP, rename(editor, marked, "fresh")[editor.uri])
    assert text.count("fresh") == count and len(editor.type(text)) == len(before)


def test_a_rename_reaches_a_port_as_tract_spells_it(editor):
    before = editor.type(LOOP.replace('"frame"', '"rnn.frame"').replace("frame", "rnn_frame", 2))
    text = edited(editor.text, rename(editor, "(|rnn_frame:", "fresh")[editor.uri])
    assert '("fresh", x' in text and len(editor.type(text)) == len(before)


def test_a_rename_in_a_loop_leaves_the_graph_its_entry(editor, tmp_path):
    entry = '"out": linear_quantize(min = 0.0, max = 1.0, bits = 8);\n'
    (tmp_path / "graph.quant").write_text(entry)
    editor.type(LOOP.replace("zero", "out"))
    edits = rename(editor, "|out = tanh", "d")[(tmp_path / "graph.quant").as_uri()]
    assert edited(entry, edits) == entry + entry.replace("out", "d")


def test_a_rename_reaches_the_quantization(editor, tmp_path):
    entry = '"c": linear_quantize(min = 0.0, max = 1.0, bits = 8);\n'
    (tmp_path / "graph.quant").write_text(entry)
    editor.type(TEXT)
    edits = rename(editor, "|c = conv", "d")[(tmp_path / "graph.quant").as_uri()]
    assert edited(entry, edits) == entry.replace('"c"', '"d"')


@pytest.mark.parametrize(
    ("marked", "name"),
    [("|c = c", "w"), ("|c = c", "if"), ("|gain(c", "relu"), ("|gain(c", "tract_gain")],
)
def test_a_rename_that_would_capture_is_refused(editor, marked, name):
    with pytest.raises(JsonRpcInvalidParams, match=name):
        rename(editor, marked, name)


def test_outline_and_hints(editor):
    _, graph = editor.ask(
        "text_document_document_symbol", types.DocumentSymbolParams(editor.document)
    )
    assert [(s.name, s.detail) for s in graph.children][2] == ("c", "float32[1, 3, 4]")
    request = types.InlayHintParams(editor.document, EVERYTHING)
    hints = editor.ask("text_document_inlay_hint", request)
    assert [hint.position for hint in hints] == list(
        map(editor.position, ["c| = conv", "y| = gain"])
    )
    assert hints[0].label == ": float32[1, 3, 4]"


def test_formatting(editor):
    request = types.DocumentFormattingParams(editor.document, types.FormattingOptions(4, True))
    text = edited(TEXT, editor.ask("text_document_formatting", request))
    assert text == TEXT.replace("; c = conv", ";\n    c = conv")
    editor.type(TEXT.replace("gain(c", "gain(("))
    assert editor.ask("text_document_formatting", request) is None


def test_weights_are_checked_and_a_missing_one_does_not_hide_shapes(editor, tmp_path):
    (tmp_path / "w😀.dat").write_bytes(encode(np.zeros((3, 2, 1), np.float32)))
    assert [fault.code for fault in editor.type(TEXT)] == ["weights"]
    added = "b = variable<scalar>(shape = [1, 3], label = 'b'); c = conv(x, w, b,"
    (fault,) = editor.type(TEXT.replace("2, 3]", "2, 1]").replace("c = conv(x, w,", added))
    assert (fault.code, fault.severity) == ("missing-weights", types.DiagnosticSeverity.Warning)
    assert "float32[1, 3, 4]" in hover(editor, "|y = gain")


def test_a_quantization_file(editor, tmp_path):
    assert editor.open(tmp_path / "graph.quant", '"x": linear_quantize(bits = 8);') == []
    assert [fault.code for fault in editor.type('"x" linear_quantize(bits = 8);')] == ["syntax"]


def test_every_feature_answers_while_a_file_is_typed(editor):
    answers = 0
    for length in range(0, len(TEXT), 7):
        editor.type(TEXT[:length])
        for method, params in [
            ("hover", types.HoverParams),
            ("signature_help", types.SignatureHelpParams),
            ("prepare_rename", types.PrepareRenameParams),
            ("completion", types.CompletionParams),
        ][: 3 + (length % 5 == 0)]:
            answers += bool(editor.at(method, params, f"{editor.text}|"))
        editor.ask("text_document_inlay_hint", types.InlayHintParams(editor.document, EVERYTHING))
        editor.ask("text_document_document_symbol", types.DocumentSymbolParams(editor.document))
    assert answers > 20
