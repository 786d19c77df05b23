"""Turns what a trace has found into edits of single numbers."""

from collections.abc import Iterator, Sequence

from nnefkit.authoring.shapes.site import Frame, Site
from nnefkit.editing.draft import Draft
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import TRACT_CORE
from nnefkit.nnef.files import label_path
from nnefkit.nnef.values import Value, spell

Place = tuple[int, int]


class Writer:
    """A collector of the text that each place should have.

    A number in a fragment, or one that is passed to it, may serve several calls. Where they want
    different ones, or the number is computed there, the statement is `tangled`.
    """

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.tangled: set[int] = set()
        self.replaces_names = False
        self._texts: dict[Place, dict[str | None, set[int]]] = {}

    def write(self, sites: Sequence[Site]) -> None:
        for site in sites:
            if site.frames and site.frames[-1][0].callee.name == site.signature.name:
                self._call(site)
        for (start, end), texts in self._texts.items():
            if len(texts) > 1:
                self.tangled.update(*(statements for text, statements in texts.items() if text))
            elif text := next(iter(texts)):
                self.draft.edits.append(Edit(start, end, text))

    def _call(self, site: Site) -> None:
        def new(value: Value) -> Value:
            return list(map(new, value)) if type(value) is tuple else site.unknowns.new(value)

        arguments = site.signature.arguments_in(site.frames[-1][0])
        values = {
            name: (new(written), new(site.wanted[name]() if name in site.wanted else written))
            for name, written in site.written.items()
        }
        if site.mask and any(map(site.unknowns.differs, site.mask[2])):
            (label, mask, traced), files = site.mask, self.draft.model.files
            shape = tuple(new(traced))
            if (extents := dims.concrete(shape)) is None:
                return self._computed_mask(site, shape)
            self.draft.store(files.tensor_path(label) or label_path(label), mask.array(extents))
            values["shape"] = list(map(site.unknowns.old, traced)), list(shape)
        for name in values.keys() & arguments.keys():
            for node, text in self._places(arguments[name].value, site.frames, *values[name]):
                self._note(site, node, text)
        return None

    def _computed_mask(self, site: Site, shape: dims.Shape) -> None:
        assert site.mask is not None
        text = site.mask[1].expression(shape, self.draft.model.library.dialect)
        if text is None:
            message = (
                "a stored mask takes a symbolic size only in tract's dialect; convert it first"
            )
            raise site.origin.locate(Error(message, "shape"))
        if TRACT_CORE in text:
            self.draft.enable("tract_core_cast")
        self._note(site, site.frames[-1][0] if len(site.frames) == 1 else None, text)

    def _note(self, site: Site, node: syntax.Syntax | None, text: str | None) -> None:
        assert site.origin.statement is not None
        if node is None:
            self.tangled.add(site.origin.statement)
        else:
            self.replaces_names |= bool(text and syntax.names_in(node))
            texts = self._texts.setdefault((node.start, node.end), {})
            texts.setdefault(text, set()).add(site.origin.statement)

    def _places(
        self, node: syntax.Syntax, frames: Sequence[Frame], current: Value, wanted: Value
    ) -> Iterator[tuple[syntax.Syntax | None, str | None]]:
        """Each expression with its new text, or with None to stay. No expression: out of reach."""
        if isinstance(node, syntax.Parenthesized):
            yield from self._places(node.inner, frames, current, wanted)
        elif passed := self._passed(node, frames):
            yield from self._places(passed, frames[:-1], current, wanted)
        elif isinstance(node, syntax.Sequence) and _has_length(current, len(node.items)):
            for item, *values in zip(node.items, current, wanted, strict=True):
                yield from self._places(item, frames, *values)
        elif current == wanted:
            yield node, None
        else:
            is_own_number = isinstance(node, syntax.Number) and node.start < syntax.LIBRARY_OFFSET
            yield node if is_own_number or not frames[-1][1] else None, spell(wanted)

    def _passed(self, node: syntax.Syntax, frames: Sequence[Frame]) -> syntax.Syntax | None:
        """For the name of a fragment's parameter, what the caller wrote for it."""
        index, within = self.draft.model.index, frames[-1][1]
        if not isinstance(node, syntax.Name) or len(frames) < 2:
            return None
        caller = frames[-2][0]
        if caller.callee.name != within or node.name in index.assignments(
            index.fragments[within].body
        ):
            return None
        argument = index.declared_signatures[within].arguments_in(caller).get(node.name)
        return argument.value if argument else None


def _has_length(value: Value, length: int) -> bool:
    return isinstance(value, list) and len(value) == length
