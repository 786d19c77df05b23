"""The Python interface: a model, and how to get one."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any

from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.grammar.suggestions import misspelt
from nnefkit.interpreter.reference import State
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef import dims, rewriting
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.deserializer.model import Elaboration, elaborate, properties
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.facts import Array, Dialect, Fact
from nnefkit.nnef.files import GRAPH, QUANT, Files, label_path
from nnefkit.nnef.files.folders import StrPath, read_files
from nnefkit.nnef.files.save import save_files
from nnefkit.nnef.files.tensor_file import encode
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.catalogue import Catalogue
from nnefkit.registry.registry import Registry

if TYPE_CHECKING:
    from nnefkit.editing import Editor
    from nnefkit.streaming import Stream

MOST_RUNNERS = 4


class Model:
    """An NNEF model. It never changes: every transformation returns a new one."""

    def __init__(self, text: TextModel, report: Iterable[rewriting.Outcome] = ()) -> None:
        self.text = text
        self._runners = lru_cache(MOST_RUNNERS)(self._new_runner)
        self.report = tuple(report)
        """For a result of `rewrite`: what it did at each place, or why it did nothing."""

    @property
    def dialect(self) -> Dialect:
        return self.text.library.dialect

    @cached_property
    def elaboration(self) -> Elaboration:
        return elaborate(self.text)

    @cached_property
    def graph(self) -> Graph:
        """The flat graph. Raises the model's first fault, if it has one."""
        return self.elaboration.sound_graph()

    @property
    def inputs(self) -> dict[str, Fact]:
        return {tensor.name: tensor.fact for tensor in self.graph.inputs}

    @property
    def outputs(self) -> dict[str, Fact]:
        return {tensor.name: tensor.fact for tensor in self.graph.outputs}

    @property
    def properties(self) -> dict[str, Any]:
        """What `tract_core_properties` lists."""
        return properties(self.text)

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        reference: bool = False,
    ) -> dict[str, Array]:
        """Compute the outputs, or the tensors named in `outputs`, from fresh state.

        With `reference`, no fusion or fast kernel takes part.
        """
        return self.runner(outputs, reference).run(inputs)

    def runner(self, outputs: Iterable[str] | None = None, reference: bool = False) -> Runner:
        """What runs the model. It keeps the plans, so the last few are kept too."""
        names = [outputs] if isinstance(outputs, str) else outputs
        return self._runners(None if names is None else tuple(names), reference)

    def time_symbol(self) -> str:
        """The symbol that streams follow unless told: the inputs' only one, else S."""
        symbols = dims.symbols_in(dim for fact in self.inputs.values() for dim in fact.shape)
        return symbols.pop() if len(symbols) == 1 else "S"

    def session(self) -> "Session":
        return Session(self)

    def dumps(self) -> str:
        """The text of `graph.nnef`."""
        return self.text.document.source.text

    def save(self, path: StrPath) -> None:
        """Write a folder, or an archive if the path ends in `.tar`, `.tgz` or `.tar.gz`."""
        save_files(self.text.files, path)

    def flatten(self) -> "Model":
        """The model with its fragments inlined and every statement written by a dumper."""
        return Model(write(self.text, self.graph, self.graph, lambda statement: False))

    def bind(self, /, **symbols: int) -> "Model":
        """The model with some symbols replaced by numbers."""
        from nnefkit.registry.tract_core.retyping import with_types_kept  # slow to import

        known = {*self.elaboration.symbols, *rewriting.symbols_of(self.graph)}
        for name, value in symbols.items():
            if name not in known:
                raise misspelt(f"the model has no symbol '{name}'", "symbol", name, known)
            if not isinstance(value, Integral) or not 0 <= int(value) < 2**63:
                raise Error(f"{name} must be a whole number, 0 or more, not {value!r}", "symbol")
        bound = rewriting.bind(self.graph, {name: int(value) for name, value in symbols.items()})
        return Model(write(self.text, self.graph, with_types_kept(bound)))

    # These import on first use: checking or running a model should not wait for them.

    def edit(self) -> "Editor":
        """Start a chain of edits; its `finish` gives the new model."""
        from nnefkit.editing import Editor

        return Editor(self)

    def to_dialect(self, dialect: Dialect) -> "Model":
        """The same numbers in the other dialect, as its peer reads it. Raises if that cannot be."""
        from nnefkit.conversion import to_dialect

        return Model(to_dialect(self.text, self.graph, checked_dialect(dialect)))

    def rewrite(self, name: str) -> "Model":
        """Apply "lower", "expand-rnn" or "fuse-lstm". The result's `report` says what happened."""
        from nnefkit.rewrites.by_name import apply_rewrite

        return Model(*apply_rewrite(name, self.text, self.graph))

    def pulsify(self, symbol: str | None = None, pulse: int = 1) -> "Model":
        """A model in tract's dialect that takes `pulse` frames of the axis `symbol` at each run."""
        from nnefkit.streaming import pulsify

        return Model(pulsify(self.text, self.graph, symbol or self.time_symbol(), pulse))

    def stream(self, symbol: str | None = None, pulse: int = 1) -> "Stream":
        """Run the model on frames as they come."""
        from nnefkit.streaming import Stream

        return Stream(self, symbol or self.time_symbol(), pulse)

    def _new_runner(self, outputs: tuple[str, ...] | None, reference: bool) -> Runner:
        graph = self.graph
        if outputs is None:
            return Runner(graph, reference)
        for name in outputs:
            if name not in graph.tensors:
                message = f"the model has no tensor '{name}'"
                raise misspelt(message, "undefined-name", name, graph.tensors)
        tensors = tuple(graph.tensors[name] for name in outputs)
        return Runner(evolve(graph, outputs=tensors), reference)

    def __reduce__(self) -> tuple[Any, ...]:
        files, library = self.text.files, self.text.library
        assert isinstance(library, Catalogue)
        return open_files, (Files(files.place, files.blobs), self.dialect, library.own)

    def __repr__(self) -> str:
        return f"<nnefkit.Model {self.text.document.source.name}, {self.dialect} dialect>"


class Session:
    """Runs a model again and again, carrying the state of scans, norms and updated variables."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._state: State = {}

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return self.model.runner().run(inputs, self._state)

    def reset(self) -> None:
        self._state = {}

    def __copy__(self) -> "Session":
        other = Session(self.model)
        other._state = dict(self._state)
        return other


def load(
    path: StrPath, dialect: Dialect | None = None, registries: Iterable[Registry] = ()
) -> Model:
    """Read a folder, a `graph.nnef` or an archive. Only faults of container or syntax raise."""
    return open_files(read_files(path), dialect, registries)


def loads(
    text: str,
    tensors: Mapping[str, Any] | None = None,
    dialect: Dialect | None = None,
    registries: Iterable[Registry] = (),
    quantization: str | None = None,
) -> Model:
    """Read a graph's text, with its weights by label and the text of its `graph.quant`."""
    contents: dict[str, Blob | str | None] = {GRAPH: text, QUANT: quantization}
    for label, array in (tensors or {}).items():
        path = label_path(label)
        if path in contents:
            raise Error(f"two labels would share the file {path}", "path")
        contents[path] = Blob(path, encode(array))
    return open_files(Files("", {}).changed(contents), dialect, registries)


def open_files(files: Files, dialect: Dialect | None, registries: Iterable[Registry] = ()) -> Model:
    chosen = None if dialect is None else checked_dialect(dialect)
    return Model(TextModel.parse(files, Catalogue(registries=registries), chosen))


def checked_dialect(dialect: Dialect) -> Dialect:
    if dialect not in ("khronos", "tract"):
        raise Error(f"the dialect is 'khronos' or 'tract', not {dialect!r}", "usage")
    return dialect
