"""Libraries, plain clients, and how the server ends."""

import subprocess
import sys

import pytest
from lsprotocol import types

from support import graph_text

from .editor import Editor

LIBRARY = """\
# Rows of three.
fragment rows(x: tensor<scalar>, n: integer) -> (y: tensor<scalar>)
{
    y = reshape(x, shape = [n, 3]);
}
"""
MODEL = graph_text("y = rows(x, n = 2);", {"x": [6]}, header="extension tract_registry blocks;")


@pytest.fixture
def start():
    editors = []
    yield lambda *flags, **options: editors.append(Editor(*flags, **options)) or editors[0]
    editors[0].close()


def test_errors_and_definitions_lead_into_a_library(start, tmp_path):
    library = tmp_path / "blocks.nnef"
    library.write_text(LIBRARY)
    editor = start("--library", str(library))
    assert editor.open(tmp_path / "graph.nnef", MODEL) == []
    for marked, column in (("ro|ws(", 9), ("|n = 2", 33)):
        (place,) = editor.at("definition", types.DefinitionParams, marked)
        assert (place.uri, place.range.start) == (library.as_uri(), types.Position(1, column))
    assert "Rows of three." in editor.at("hover", types.HoverParams, "ro|ws(").contents.value
    (error,) = editor.type(MODEL.replace("n = 2", "n = 4"))
    assert error.range.start == editor.position("|rows(")
    assert error.related_information[0].location.uri == library.as_uri()
    assert editor.open(library, LIBRARY.replace("3]", "2]")) == []
    assert editor.open(tmp_path / "other.nnef", MODEL.replace("n = 2", "n = 3")) == []


def test_a_plain_client_gets_plain_answers_and_the_actions_that_it_asks_for(start, tmp_path):
    editor = start(capabilities=types.ClientCapabilities())
    editor.open(tmp_path / "graph.nnef", graph_text("y = relu(x);", {"x": [6]}))
    contents = editor.at("hover", types.HoverParams, "relu(|x").contents
    assert (contents.kind, contents.value) == (types.MarkupKind.PlainText, "x: float32[6]")
    symbols = editor.ask(
        "text_document_document_symbol", types.DocumentSymbolParams(editor.document)
    )
    assert [(s.name, s.container_name) for s in symbols] == [("g", None), ("x", "g"), ("y", "g")]
    (error,) = editor.type(editor.text.replace("relu", "rellu"))
    for only, count in ((None, 1), (["quickfix"], 1), (["source.organizeImports"], 0)):
        context = types.CodeActionContext([], only)
        request = types.CodeActionParams(editor.document, error.range, context)
        assert len(editor.ask("text_document_code_action", request)) == count


@pytest.mark.parametrize(("methods", "status"), [(["shutdown", "exit"], 0), (["exit"], 1)])
def test_the_exit_status(methods, status):
    bodies = ['"id": 1, "method": "initialize", "params": {"capabilities": {}}']
    bodies += [f'"method": "{m}"' + (', "id": 2' if m == "shutdown" else "") for m in methods]
    messages = [f'{{"jsonrpc": "2.0", {body}}}' for body in bodies]
    sent = "".join(f"Content-Length: {len(message)}\r\n\r\n{message}" for message in messages)
    command = [sys.executable, "-m", "nnefkit", "lsp"]
    done = subprocess.run(command, input=sent.encode(), capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (status, b"")


def test_the_server_ends_with_its_client():
    with subprocess.Popen([sys.executable, "-c", ""]) as client:
        pass
    command = [sys.executable, "-m", "nnefkit", "lsp", f"--clientProcessId={client.pid}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as server:
        assert server.wait(timeout=60) == 1
