"""Connects the protocol's requests to the features."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.grammar.formatter import format_graph, format_quantization
from nnefkit.grammar.parser import parse_quantization_leniently
from nnefkit.grammar.source import Source
from nnefkit.lsp import completion, diagnostics, hover, navigation
from nnefkit.lsp.buffer import Buffer
from nnefkit.lsp.client import Client
from nnefkit.lsp.positions import Ruler
from nnefkit.registry.registry import Registry

# Long enough that the edits already on their way are read first, and checked only once.
SETTLING_SECONDS = 0.01
PROBING_SECONDS = 1.0


class Server(LanguageServer):
    def __init__(
        self, dialect: str | None = None, target: str | None = None, libraries: Iterable[str] = ()
    ) -> None:
        super().__init__("nnefkit", version("nnefkit"), types.TextDocumentSyncKind.Full)
        self.dialect, self.target = dialect, target
        self.libraries = [Path(os.path.abspath(path)) for path in libraries]
        self.is_shut_down = False
        self._buffers: dict[str, Buffer] = {}
        self._due: dict[str, asyncio.TimerHandle] = {}
        for method, options, handler in _FEATURES:
            self.feature(method, options)(handler)

    def serve(self, client_process: int | None = None) -> int:
        """Serve over standard input and output, and give the protocol's exit status."""
        if client_process and os.name == "posix":  # on Windows, the probe would end the process
            threading.Thread(target=_exit_after, args=[client_process], daemon=True).start()
        # pygls closes the stream that it writes to, and the command line still flushes its own.
        self.start_io(stdout=os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
        return 0 if self.is_shut_down else 1

    @property
    def client(self) -> Client:
        return Client(self.client_capabilities)

    def buffer(self, uri: str) -> Buffer:
        if uri not in self._buffers:
            path, text = to_fs_path(uri), self.workspace.get_text_document(uri).source
            ruler = Ruler(Source(path or uri, text), self.workspace.position_codec)
            self._buffers[uri] = Buffer(
                uri, Path(path) if path else None, ruler, self.dialect, self.target, self._libraries
            )
        return self._buffers[uri]

    def at(self, request: Any) -> tuple[Buffer, int]:
        buffer = self.buffer(request.text_document.uri)
        return buffer, buffer.ruler.offset(request.position)

    def forget(self, uri: str) -> None:
        self._buffers.pop(uri, None)
        if due := self._due.pop(uri, None):
            due.cancel()

    def recheck(self, uri: str) -> None:
        self.forget(uri)
        self._due[uri] = asyncio.get_running_loop().call_later(SETTLING_SECONDS, self._publish, uri)

    def _libraries(self) -> list[Registry]:
        """As the editor shows them, saved or not."""
        documents = self.workspace.text_documents.values()
        texts = {Path(to_fs_path(d.uri) or ""): d.source for d in documents}
        return [
            Registry.from_source(Source(str(path), texts[path]))
            if path in texts
            else Registry.from_file(path)
            for path in self.libraries
        ]

    def _publish(self, uri: str) -> None:
        buffer, document = self.buffer(uri), self.workspace.get_text_document(uri)
        shown = [diagnostics.published(error, uri, buffer.ruler) for error in _faults(buffer)]
        shown = list(map(self.client.diagnostic, shown))
        self.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, shown, document.version)
        )


def _exit_after(process: int) -> None:
    """An editor that has crashed sends no `exit`, and its pipe may stay open."""
    while True:
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            os._exit(1)
        except PermissionError:
            pass
        time.sleep(PROBING_SECONDS)


_FEATURES: list[tuple[str, object, Callable[..., Any]]] = []


def _feature(method: str, options: object = None) -> Callable[[Callable[..., Any]], None]:
    return lambda handler: _FEATURES.append((method, options, handler))


def _is_quantization(buffer: Buffer) -> bool:
    return buffer.uri.endswith(".quant")


def _faults(buffer: Buffer) -> list[Diagnostic]:
    if not _is_quantization(buffer):
        return buffer.analysis.diagnostics
    try:
        return parse_quantization_leniently(buffer.source)[1]
    except Error as error:
        return [error.diagnostic]


@_feature(types.SHUTDOWN)
def _shut_down(ls: Server, request: None) -> None:
    ls.is_shut_down = True


@_feature(types.TEXT_DOCUMENT_DID_OPEN)
def _opened(ls: Server, request: types.DidOpenTextDocumentParams) -> None:
    ls.recheck(request.text_document.uri)


@_feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _changed(ls: Server, request: types.DidChangeTextDocumentParams) -> None:
    uri = request.text_document.uri
    is_library = Path(to_fs_path(uri) or "") in ls.libraries
    for each in [d.uri for d in ls.workspace.text_documents.values()] if is_library else [uri]:
        ls.recheck(each)


@_feature(types.TEXT_DOCUMENT_DID_SAVE)
def _saved(ls: Server, request: types.DidSaveTextDocumentParams) -> None:
    """Weights and `graph.quant` are read from the disk, so any open graph may be concerned."""
    for document in ls.workspace.text_documents.values():
        ls.recheck(document.uri)


@_feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(ls: Server, request: types.DidCloseTextDocumentParams) -> None:
    uri = request.text_document.uri
    ls.forget(uri)
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


@_feature(types.TEXT_DOCUMENT_HOVER)
def _hover(ls: Server, request: types.HoverParams) -> types.Hover | None:
    return ls.client.hover(hover.hover(*ls.at(request)))


@_feature(types.TEXT_DOCUMENT_SIGNATURE_HELP, types.SignatureHelpOptions(["(", ","], ["="]))
def _signature(ls: Server, request: types.SignatureHelpParams) -> types.SignatureHelp | None:
    return hover.signature_help(*ls.at(request))


@_feature(types.TEXT_DOCUMENT_INLAY_HINT)
def _hints(ls: Server, request: types.InlayHintParams) -> list[types.InlayHint]:
    buffer = ls.buffer(request.text_document.uri)
    start, end = map(buffer.ruler.offset, (request.range.start, request.range.end))
    return hover.inlay_hints(buffer, start, end)


@_feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(["(", "'", '"']))
def _complete(ls: Server, request: types.CompletionParams) -> list[types.CompletionItem]:
    buffer, offset = ls.at(request)
    items = [] if _is_quantization(buffer) else completion.completions(buffer, offset)
    return ls.client.completions(items)


@_feature(types.TEXT_DOCUMENT_DEFINITION)
def _definition(ls: Server, request: types.DefinitionParams) -> list[types.Location]:
    return navigation.locations(*ls.at(request))[:1] or navigation.in_library(*ls.at(request))


@_feature(types.TEXT_DOCUMENT_REFERENCES)
def _references(ls: Server, request: types.ReferenceParams) -> list[types.Location]:
    return navigation.locations(*ls.at(request))[not request.context.include_declaration :]


@_feature(types.TEXT_DOCUMENT_DOCUMENT_HIGHLIGHT)
def _highlight(ls: Server, request: types.DocumentHighlightParams) -> list[types.DocumentHighlight]:
    return [types.DocumentHighlight(place.range) for place in navigation.locations(*ls.at(request))]


@_feature(types.TEXT_DOCUMENT_PREPARE_RENAME)
def _prepare_rename(ls: Server, request: types.PrepareRenameParams) -> types.Range | None:
    return navigation.renamable(*ls.at(request))


@_feature(types.TEXT_DOCUMENT_RENAME)
def _rename(ls: Server, request: types.RenameParams) -> types.WorkspaceEdit | None:
    try:
        return navigation.rename(*ls.at(request), request.new_name)
    except Error as error:
        raise JsonRpcInvalidParams(error.message) from None


@_feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def _outline(ls: Server, request: types.DocumentSymbolParams) -> Sequence[object]:
    uri = request.text_document.uri
    return ls.client.symbols(uri, navigation.outline(ls.buffer(uri)))


@_feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
def _fixes(ls: Server, request: types.CodeActionParams) -> list[types.CodeAction]:
    buffer = ls.buffer(request.text_document.uri)
    lines = range(request.range.start.line, request.range.end.line + 1)
    fixes = diagnostics.quick_fixes(_faults(buffer), buffer.uri, buffer.ruler, lines)
    return ls.client.actions(fixes, request.context.only)


@_feature(types.TEXT_DOCUMENT_FORMATTING)
def _format(ls: Server, request: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    buffer = ls.buffer(request.text_document.uri)
    old = buffer.source.text
    try:
        new = (format_quantization if _is_quantization(buffer) else format_graph)(buffer.source)
    except Error:
        return None  # the diagnostics say why, and saving should not be held up
    return [types.TextEdit(buffer.ruler.range(0, len(old)), new)] if new != old else []
