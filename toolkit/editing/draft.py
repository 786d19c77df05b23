"""A model's files while they are edited."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from attrs import define, field

from nnefkit.editing.body import Body
from nnefkit.editing.calls import CallWriter, variable_statement
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, apply_edits, line_end, removal
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_string
from nnefkit.grammar.source import Source
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.files import GRAPH, QUANT, label_path, loose_name, paths_named_in
from nnefkit.nnef.fragments import signature_of
from nnefkit.nnef.names import Names
from nnefkit.nnef.scopes import resolve
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.text_model import REGISTRY_EXTENSION, TRACT_PREFIX, TextModel
from nnefkit.nnef.weights import encode


@define(slots=False)
class Draft:
    """Collects the changes of one edit to `model`; `result` makes them all at once."""

    model: TextModel
    edits: list[Edit] = field(factory=list)
    files: dict[str, Blob | str | None] = field(factory=dict)
    declarations: list[str] = field(factory=list)
    """The statements for arrays that `writer` has stored. The edit must place them."""
    entries: dict[str, str | None] = field(factory=dict)
    """New names for entries of `graph.quant`, or None to remove one."""

    @property
    def source(self) -> Source:
        return self.model.document.source

    @cached_property
    def body(self) -> Body:
        return Body(resolve(self.model.document)[-1])

    @cached_property
    def names(self) -> Names:
        return Names(self.taken)

    @cached_property
    def taken(self) -> set[str]:
        """Every word that a new tensor must not be called."""
        entries = self.model.quantization.entries if self.model.quantization else []
        symbols = {extension.rest for extension in self.model.document.extensions}
        return self.body.words | symbols | {entry.name.name for entry in entries}

    def signature(self, callee: str) -> Signature | None:
        document = self.model.document
        for fragment in document.fragments:
            if fragment.name.name == callee and (
                fragment.body or not self.model.library.find(callee)
            ):
                return signature_of(fragment, document, lambda default: None)
        found = self.model.library.find(callee)
        return found.signature if found else None

    def writer(self, callee: str, stem: str) -> CallWriter:
        def store(array: Array, parameter: str) -> str:
            name = self.names.fresh(f"{stem}_{parameter}" if stem.isidentifier() else parameter)
            label = self._labels.fresh(name.lower())
            array = array.astype(FLOAT32) if array.dtype == "float64" else array
            self.store(label_path(label), array)
            self.declarations.append(variable_statement(name, array, label))
            return name

        return CallWriter(self.signature(callee), store)

    def store(self, path: str, array: Array, quantized: bool = False) -> None:
        self.files[path] = Blob(self.model.files.display(path), encode(array, quantized))

    def enable(self, callee: str) -> None:
        """Add the extension line that an operation needs. Raises if there is no such operation."""
        document, library = self.model.document, self.model.library
        fragments = [fragment.name.name for fragment in document.fragments]
        if self.signature(callee) is None:
            known = [*fragments, *library.names()]
            raise misspelt(f"there is no operation '{callee}'", "unknown-operation", callee, known)
        if callee.startswith(TRACT_PREFIX) and library.dialect == "khronos":
            message = f"{callee} would change the model's dialect; call to_dialect('tract') first"
            raise Error(message, "conversion")
        registry = None if callee in fragments else library.registry_of(callee)
        line = f"{self.source.newline}extension {REGISTRY_EXTENSION} {registry};"
        present = {e.rest for e in document.extensions if e.name == REGISTRY_EXTENSION}
        if registry and registry not in present and all(edit.text != line for edit in self.edits):
            assert document.version is not None
            place = line_end(self.source.text, [document.version, *document.extensions][-1].end)
            self.edits.append(Edit(place, place, line))

    def replace(self, nodes: Iterable[syntax.Syntax], text: str) -> None:
        self.edits += [Edit(node.start, node.end, text) for node in nodes]

    def result(self) -> TextModel:
        old = self.model
        if not self.edits:
            return TextModel(old.document, old.files.changed(self.files), old.library)
        text = apply_edits(self.source.text, self.edits)
        orphans = self._weight_paths(self.source.text, "label") - self._weight_paths(text)
        changes = {**dict.fromkeys(orphans), **self.files, **self._quantization(), GRAPH: text}
        return TextModel.parse(old.files.changed(changes), old.library, old.library.dialect)

    @cached_property
    def _labels(self) -> Names:
        stored = [path.removesuffix(".dat") for path in self.model.files.blobs]
        return Names(map(loose_name, [*stored, *paths_named_in(self.source.text)]))

    def _weight_paths(self, text: str, argument: str | None = None) -> set[str]:
        paths = map(self.model.files.tensor_path, paths_named_in(text, argument))
        return set(filter(None, paths))

    def _quantization(self) -> Mapping[str, str | None]:
        document = self.model.quantization
        if document is None:
            return {}
        text, edits = document.source.text, []
        for entry in document.entries:
            name = self.entries.get(entry.name.name, entry.name.name)
            if name is None:
                edits.append(removal(text, entry.start, line_end(text, entry.end)))
            elif name != entry.name.name:
                edits.append(Edit(entry.name.start, entry.name.end, spell_string(name, '"')))
        text = apply_edits(text, edits)
        return {QUANT: text if text.strip() else None} if edits else {}
