"""A model's files while they are edited."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from attrs import define, field

from nnefkit.editing.body import Body, Definition
from nnefkit.editing.names import checked_name
from nnefkit.editing.python_values import CallWriter, variable_statement
from nnefkit.editing.variables import Variables
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, add_extensions, apply_edits, line_end, removal
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import deep_recursion
from nnefkit.grammar.literals import PLAIN_NAME, spell_string
from nnefkit.grammar.source import Source
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.builder import Names
from nnefkit.nnef.deserializer.model import Elaboration, elaborate
from nnefkit.nnef.dialect import REGISTRY_EXTENSION
from nnefkit.nnef.facts import Array, DType, Fact
from nnefkit.nnef.files import GRAPH, QUANT, label_path, loose_name, paths_named_in
from nnefkit.nnef.files.tensor_file import encode
from nnefkit.nnef.index import assigned_names
from nnefkit.nnef.text_model import TextModel


@define(slots=False)
class Draft:
    """A set of pending edits.

    It collects changes to `model` that do not depend on each other; `result` makes them all.
    """

    model: TextModel
    edits: list[Edit] = field(factory=list)
    files: list[tuple[str, Blob | None]] = field(factory=list)
    renames: dict[str, str | None] = field(factory=dict)
    """The tensors that get new names, or None for those that go."""
    added: set[str] = field(factory=set, init=False)
    """The names and labels that the edits have brought in."""

    @property
    def source(self) -> Source:
        return self.model.document.source

    @cached_property
    def body(self) -> Body:
        return Body(self.model.index.resolutions[-1])

    @cached_property
    def variables(self) -> Variables:
        return Variables(self.body, self.model, lambda: elaborate(self.model, "ignored").graph)

    @cached_property
    def taken(self) -> set[str]:
        """Every word that a new tensor must not be called."""
        quantization = self.model.quantization
        quantized = {entry.name.name for entry in quantization.entries} if quantization else set()
        symbols = {extension.rest for extension in self.model.document.extensions}
        return self.body.words | symbols | quantized

    def fresh_name(self, stem: str) -> str:
        name = self._names.fresh(stem if PLAIN_NAME.match(stem) else "inserted")
        self.added.add(name)
        return name

    def claim(self, name: str) -> str:
        if self.fresh_name(checked_name(name)) != name:
            raise Error(f"the name '{name}' is taken", "duplicate")
        return name

    def fact(self, definition: Definition) -> Fact | None:
        """None where an error hides it."""
        tensors = self._elaboration.tensors_at(self.body.targets[definition].start)
        return tensors[-1].fact if tensors else None

    def writer(
        self, callee: str, stem: str, operands: list[Definition], declarations: list[str]
    ) -> CallWriter:
        """`declarations` gains a statement for each array that is stored, for the edit to place."""

        def store(array: Array, parameter: str) -> str:
            name = self.fresh_name(f"{stem}_{parameter}")
            declarations.append(variable_statement(name, array, self.store_anew(name, array)))
            return name

        def neighbours() -> list[DType]:
            return [fact.dtype for fact in map(self.fact, operands) if fact]

        return CallWriter(
            self.model.index.signature(callee), store, neighbours, self.model.library.dialect
        )

    def store(self, path: str, array: Array, quantized: bool = False) -> None:
        self.files.append((path, Blob(self.model.files.display(path), encode(array, quantized))))

    def store_anew(self, stem: str, array: Array, quantized: bool = False) -> str:
        """Store an array under a label that no other has, and return that label."""
        label = self._labels.fresh(stem.lower() if PLAIN_NAME.match(stem) else "constant")
        self.added.add(label)
        self.store(label_path(label), array, quantized)
        return label

    def enable(self, callee: str) -> None:
        """Add the extension line that an operation needs. Raises if there is no such operation."""
        fragments, library = self.model.index.declared, self.model.library
        if self.model.index.signature(callee) is None:
            known = [*fragments, *library.names()]
            raise misspelt(f"there is no operation '{callee}'", "unknown-operation", callee, known)
        if library.dialect.lacks(callee):
            message = f"{callee} would change the model's dialect; call to_dialect('tract') first"
            raise Error(message, "conversion")
        registry = None if callee in fragments else library.registry_of(callee)
        if registry:
            self.add_extension(REGISTRY_EXTENSION, registry)

    def add_extension(self, name: str, rest: str) -> None:
        if (name, rest) not in self._extensions:
            self._extensions.add((name, rest))
            self.edits.append(add_extensions(self.model.document, [f"extension {name} {rest};"]))

    def replace(self, nodes: Iterable[syntax.Syntax], text: str) -> None:
        self.edits += [Edit(node.start, node.end, text) for node in nodes]

    @deep_recursion
    def result(self) -> TextModel:
        old = self.model
        if not self.edits:
            return TextModel(old.document, old.files.changed(dict(self.files)), old.library)
        text = apply_edits(self.source.text, self.edits)
        orphans = self._weight_paths(self.source.text, "label") - self._weight_paths(text)
        changes = {
            **dict.fromkeys(orphans),
            **dict(self.files),
            **self._quantization(),
            GRAPH: text,
        }
        return old.changed(changes)

    @cached_property
    def _elaboration(self) -> Elaboration:
        return elaborate(self.model)

    @cached_property
    def _extensions(self) -> set[tuple[str, str]]:
        return {(line.name, line.rest) for line in self.model.document.extensions}

    @cached_property
    def _names(self) -> Names:
        return Names(self.taken)

    @cached_property
    def _labels(self) -> Names:
        stored = [path.removesuffix(".dat") for path in self.model.files.blobs]
        return Names(map(loose_name, [*stored, *paths_named_in(self.source.text)]))

    def _weight_paths(self, text: str, argument: str | None = None) -> set[str]:
        paths = map(self.model.files.tensor_path, paths_named_in(text, argument))
        return set(filter(None, paths))

    def _quantization(self) -> Mapping[str, str | None]:
        document = self.model.quantization
        if document is None or not self.renames:
            return {}
        loops = self.model.index.quantized_resolutions[:-1]
        staying = {name.name for loop in loops for name in assigned_names(loop)}
        edits = list(following(document, self.renames, staying))
        text = apply_edits(document.source.text, edits)
        return {QUANT: text if text.strip() else None} if edits else {}


def following(
    document: syntax.QuantDocument, renames: Mapping[str, str | None], staying: Collection[str]
) -> Iterator[Edit]:
    """The edits for tensors that are renamed, or gone (None), while others keep their names.

    Raises if a tensor would gain an entry.
    """
    text, named = document.source.text, {entry.name.name for entry in document.entries}
    for old, new in renames.items():
        is_left = new in named and (new in staying or new not in renames)
        if new != old and (is_left or old in named and new in staying):
            message = f"the name '{new}' is taken: graph.quant would apply one entry to both"
            raise Error(message, "duplicate")
    for entry in document.entries:
        old, end = entry.name.name, line_end(text, entry.end)
        new = renames.get(old, old)
        if new is None and old not in staying:
            yield removal(text, entry.start, end)
        elif new is not None and new != old:
            key = spell_string(new, '"')
            if old in staying:
                copy = document.source.newline + key + text[entry.name.end : entry.end]
                yield Edit(end, end, copy)
            else:
                yield Edit(entry.name.start, entry.name.end, key)
