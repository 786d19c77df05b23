"""pygls's client, talking to `nnefkit lsp` in a process of its own."""

import asyncio
import sys

from lsprotocol import types
from pygls.lsp.client import LanguageClient

PATIENCE = 60
CAPABLE = types.ClientCapabilities(
    text_document=types.TextDocumentClientCapabilities(
        hover=types.HoverClientCapabilities(content_format=[types.MarkupKind.Markdown]),
        document_symbol=types.DocumentSymbolClientCapabilities(
            hierarchical_document_symbol_support=True
        ),
        publish_diagnostics=types.PublishDiagnosticsClientCapabilities(
            related_information=True,
            tag_support=types.ClientDiagnosticsTagOptions([types.DiagnosticTag.Unnecessary]),
        ),
    )
)


class Editor:
    """One document at a time. Places are given as text in which `|` marks the cursor."""

    def __init__(self, *flags, capabilities=CAPABLE):
        self.loop, self.client = asyncio.new_event_loop(), LanguageClient("tests", "1")
        self.published, self.version, self.uri = asyncio.Queue(), 0, None
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self.published.put_nowait(params)
        )
        self.wait(self.client.start_io(sys.executable, "-m", "nnefkit", "lsp", *flags))
        self.ask("initialize", types.InitializeParams(capabilities))
        self.client.initialized(types.InitializedParams())

    def wait(self, awaitable):
        return self.loop.run_until_complete(asyncio.wait_for(awaitable, PATIENCE))

    def ask(self, method, params):
        return self.wait(getattr(self.client, f"{method}_async")(params))

    def close(self):
        self.ask("shutdown", None)
        self.wait(self._notify("exit", None))
        self.wait(self.client.stop())
        self.loop.close()

    def open(self, path, text):
        """Gives the diagnostics, as `type` does."""
        self.uri, self.text, self.version = path.as_uri(), text, self.version + 1
        self.document = types.TextDocumentIdentifier(self.uri)
        item = types.TextDocumentItem(self.uri, "nnef", self.version, text)
        return self._checked("text_document_did_open", types.DidOpenTextDocumentParams(item))

    def type(self, text):
        self.text, self.version = text, self.version + 1
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        return self._checked(
            "text_document_did_change", types.DidChangeTextDocumentParams(document, [change])
        )

    def position(self, marked):
        before = self.text[: self.text.index(marked.replace("|", "")) + marked.index("|")]
        lines = before.split("\n")
        return types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)

    def at(self, method, params, marked, **more):
        request = params(text_document=self.document, position=self.position(marked), **more)
        return self.ask(f"text_document_{method}", request)

    async def _notify(self, method, params):
        getattr(self.client, method)(params)

    def _checked(self, method, params):
        self.wait(self._notify(method, params))
        while (published := self.wait(self.published.get())).version != self.version:
            pass
        return list(published.diagnostics)


def edited(text, edits):
    def offset(position):
        lines = text.split("\n")
        units = lines[position.line].encode("utf-16-le")[: 2 * position.character]
        return sum(len(line) + 1 for line in lines[: position.line]) + len(
            units.decode("utf-16-le")
        )

    for start, end, new in sorted(
        [(offset(e.range.start), offset(e.range.end), e.new_text) for e in edits], reverse=True
    ):
        text = text[:start] + new + text[end:]
    return text
