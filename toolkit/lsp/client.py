"""What the editor has said that it can do, and answers cut down to that."""

import re
from typing import Any

from attrs import evolve, frozen
from lsprotocol import types

_FENCE = re.compile(r"^`{3,}\w*\n?", re.MULTILINE)
# Every client knows the kinds of completion up to this one.
_LAST_BASIC_KIND = types.CompletionItemKind.Reference


@frozen
class Client:
    capabilities: types.ClientCapabilities

    def hover(self, hover: types.Hover | None) -> types.Hover | None:
        formats = self._has("hover.content_format") or [types.MarkupKind.PlainText]
        if hover is None or formats[0] == types.MarkupKind.Markdown:
            return hover
        assert isinstance(hover.contents, types.MarkupContent)
        text = _FENCE.sub("", hover.contents.value).replace("\n\n\n", "\n\n").strip()
        return evolve(hover, contents=types.MarkupContent(types.MarkupKind.PlainText, text))

    def diagnostic(self, shown: types.Diagnostic) -> types.Diagnostic:
        known = self._has("publish_diagnostics.tag_support.value_set") or ()
        has_related = self._has("publish_diagnostics.related_information")
        return evolve(
            shown,
            tags=[tag for tag in shown.tags or () if tag in known] or None,
            related_information=shown.related_information if has_related else None,
        )

    def actions(self, actions: list[types.CodeAction], only: Any) -> list[types.CodeAction]:
        """A client that describes its code actions, but takes only commands, can apply no fix."""
        is_wanted = not only or not {"", types.CodeActionKind.QuickFix.value}.isdisjoint(
            getattr(kind, "value", kind) for kind in only
        )
        takes_edits = self._has("code_action.code_action_literal_support")
        if not is_wanted or self._has("code_action") and not takes_edits:
            return []
        return [
            evolve(
                action,
                diagnostics=list(map(self.diagnostic, action.diagnostics or ())),
                is_preferred=self._has("code_action.is_preferred_support") or None,
            )
            for action in actions
        ]

    def completions(self, items: list[types.CompletionItem]) -> list[types.CompletionItem]:
        if not self._has("completion.completion_item_kind.value_set"):
            for item in items:
                if item.kind and item.kind > _LAST_BASIC_KIND:
                    item.kind = types.CompletionItemKind.Value
        return items

    def symbols(
        self, uri: str, symbols: list[types.DocumentSymbol]
    ) -> list[types.DocumentSymbol] | list[types.SymbolInformation]:
        if self._has("document_symbol.hierarchical_document_symbol_support"):
            return symbols
        return [
            types.SymbolInformation(
                types.Location(uri, symbol.range),
                symbol.name,
                symbol.kind,
                container_name=None if symbol is owner else owner.name,
            )
            for owner in symbols
            for symbol in (owner, *(owner.children or ()))
        ]

    def _has(self, path: str) -> Any:
        value: Any = self.capabilities.text_document
        for name in path.split("."):
            value = getattr(value, name, None)
        return value
