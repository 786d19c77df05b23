"""The Python interface: a model, and how to get one."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any

from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import deep_recursion
from nnefkit.grammar.suggestions import misspelt
from nnefkit.interpreter.reference import State
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.deserializer.model import Elaboration, elaborate, properties
from nnefkit.nnef.dialect import dialect_named
from nnefkit.nnef.dumper.standalone import standalone
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.facts import Array, Fact, shapes_differ
from nnefkit.nnef.files import GRAPH, QUANT, Files, label_path
from nnefkit.nnef.files.folders import StrPath
from nnefkit.nnef.files.save import save_files
from nnefkit.nnef.files.tensor_file import encode
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.rewriting import Outcome, Rule
from nnefkit.nnef.rewriting.symbols import bind
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.paths import is_onnx
from nnefkit.onnx.source import OnnxSource, as_files, read_model
from nnefkit.registry.catalogue import Catalogue
from nnefkit.registry.registry import Registry

if TYPE_CHECKING:
    from nnefkit.editing import Editor
    from nnefkit.engines.runner import EngineRunner
    from nnefkit.quantization import QuantizationReport
    from nnefkit.streaming import Stream

MOST_RUNNERS = 4


class Model:
    """An NNEF model. It never changes: every transformation returns a new one."""

    def __init__(self, text: TextModel, report: Iterable[Outcome] = ()) -> None:
        self.text = text
        self._runners = lru_cache(MOST_RUNNERS)(self._new_runner)
        self._engine_runners = lru_cache(MOST_RUNNERS)(self._new_engine_runner)
        self.report = tuple(report)
        """For a result of `rewrite`: what it did at each place, or why it did nothing."""
        self.quantization_report: QuantizationReport | None = None
        """For a result of `quantize`: the bytes, the errors, and what stays float32."""

    @staticmethod
    @deep_recursion
    def from_graph(graph: Graph, comments: Mapping[str, str] | None = None) -> "Model":
        """A model with new text for a graph. `comments` go above the tensors that they name."""
        from nnefkit.nnef.dumper.new_model import files_for  # the formatter is slow to import

        files = Files("", {}).changed(files_for(graph, comments))
        model = Model(TextModel.parse(files, graph.library, graph.dialect))
        written = (*model.graph.inputs, *model.graph.outputs)
        for old, new in zip((*graph.inputs, *graph.outputs), written, strict=True):
            if old.fact.dtype != new.fact.dtype or shapes_differ(old.fact.shape, new.fact.shape):
                message = f"'{new.name}' is {old.fact}, but as text it would be {new.fact}"
                raise Error(f"{message} in the {graph.dialect} dialect", "unwritable")
        return model

    @property
    def dialect(self) -> str:
        """Either "khronos" or "tract"."""
        return self.text.library.dialect.name

    @cached_property
    def elaboration(self) -> Elaboration:
        return elaborate(self.text)

    @cached_property
    def graph(self) -> Graph:
        """The flat graph. Raises the model's first error, if it has one."""
        return self.elaboration.valid_graph()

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
        engine: str = "numpy",
        providers: Iterable[Any] | None = None,
    ) -> dict[str, Array]:
        """Compute the outputs, or the tensors named in `outputs`, from fresh state.

        With `reference`, no fusion or fast kernel takes part. Another `engine`, such as "tract" or
        "khronos", gets the model converted for it. `providers` are those of "onnxruntime".
        """
        runner = self.runner(outputs, reference)
        if engine == "numpy" and not providers:
            return runner.run(inputs)
        if reference:
            raise Error("only the numpy engine has reference kernels", "usage")
        # A provider may come with a dictionary of options, which cannot be a key.
        chosen = json.dumps([providers] if isinstance(providers, str) else list(providers or ()))
        return self._engine_runners(engine, runner.graph.outputs, chosen).run(inputs)

    def runner(self, outputs: Iterable[str] | None = None, reference: bool = False) -> Runner:
        """What runs the model. It keeps the plans, so the last few are kept too."""
        names = [outputs] if isinstance(outputs, str) else outputs
        return self._runners(None if names is None else tuple(names), reference)

    def time_symbol(self) -> str:
        """The symbol that streams follow unless told: the inputs' only one, else S."""
        return time_symbol(self.graph)

    def session(self) -> "Session":
        return Session(self)

    def dumps(self) -> str:
        """The text of `graph.nnef`."""
        return self.text.document.source.text

    def save(self, path: StrPath) -> None:
        """Write a folder, or an archive if the path ends in `.tar`, `.tgz` or `.tar.gz`.

        A path that ends in `.onnx` gets the model exported: one run from fresh state.
        """
        if is_onnx(path):
            from nnefkit.onnx.exporter import save_onnx

            save_onnx(self.text, self.graph, path)
        else:
            save_files(self.text.files_to_save(), path)

    @deep_recursion
    def flatten(self) -> "Model":
        """The model with its fragments inlined and every statement written by a dumper."""
        from nnefkit.conversion import flattened  # slow to import

        model = self._standalone()
        return Model(flattened(model.text, model.graph))

    @deep_recursion
    def bind(self, /, **symbols: int) -> "Model":
        """The model with some symbols replaced by numbers."""
        from nnefkit.registry.tract_core.retyping import with_types_kept  # slow to import

        known = {*self.elaboration.symbols, *self.graph.symbols()}
        for name, value in symbols.items():
            if name not in known:
                raise misspelt(f"the model has no symbol '{name}'", "symbol", name, known)
            if not isinstance(value, Integral) or not 0 <= int(value) < 2**63:
                raise Error(f"{name} must be a whole number, 0 or more, not {value!r}", "symbol")
        bound = bind(self.graph, {name: int(value) for name, value in symbols.items()})
        return Model(write(self.text, self.graph, with_types_kept(bound)))

    # These import on first use: checking or running a model should not wait for them.

    def edit(self) -> "Editor[Model]":
        """Start a chain of edits; its `finish` gives the new model."""
        from nnefkit.editing import Editor

        return Editor(self)

    @cached_property
    def weights(self) -> Mapping[str, Array]:
        """The stored tensors by label, each read on demand. A submodel's start with its folder."""
        from nnefkit.authoring.weights import Weights

        return Weights(self.graph)

    @deep_recursion
    def with_weights(self, weights: Mapping[str, Any] | StrPath, strict: bool = True) -> "Model":
        """The model with variables filled by label, from arrays or a `.safetensors` or `.npz` file.

        Raises if a variable is left without values, or, with `strict`, if an array is left over.
        """
        from nnefkit.authoring.weights import with_weights

        return Model(with_weights(self.text, self.elaboration, weights, strict))

    @deep_recursion
    def with_random_weights(self, seed: int = 0) -> "Model":
        """The model with made-up weights, scaled by fan-in so that its values stay finite."""
        from nnefkit.authoring.random_weights import with_random_weights

        return Model(with_random_weights(self.text, self.elaboration, seed))

    @deep_recursion
    def with_shapes(self, shapes: Mapping[str, Any]) -> "Model":
        """The model with other extents for some inputs: numbers, symbols, or text such as `2 * S`.

        Numbers that stand for the old extents follow. Raises where it cannot be told which do.
        Only tract's dialect has symbols, so a model that gains one is converted to it.
        """
        from nnefkit.authoring.shapes import with_shapes

        model = Model(with_shapes(self.text, self.elaboration, shapes))
        gains_symbols = self.dialect == "khronos" and model.graph.symbols() - self.graph.symbols()
        return model.to_dialect("tract") if gains_symbols else model

    @deep_recursion
    def with_constants(self, constants: Mapping[str, Any]) -> "Model":
        """The model with fixed values in place of some inputs. A single number fills its input."""
        from nnefkit.authoring.constants import with_constants

        return Model(with_constants(self.text, self.elaboration, constants))

    @deep_recursion
    def to_dialect(self, dialect: str) -> "Model":
        """The same numbers in the other dialect, as its own tool reads it.

        Raises if that cannot be.
        """
        from nnefkit.conversion import to_dialect

        return Model(to_dialect(self.text, self.graph, dialect_named(dialect)))

    @deep_recursion
    def rewrite(self, name: str | Rule | Iterable[str | Rule], *, repeat: bool = False) -> "Model":
        """Apply "lower", "expand-rnn", "fuse-lstm", a `Rule`, or a list of those in order.

        Neighbouring rules share one pass. With `repeat`, what they build is offered to them again.
        The result's `report` says what happened.
        """
        from nnefkit.rewrites.by_name import apply_rewrite

        steps: list[str | list[Rule]] = []
        for step in [name] if isinstance(name, str) or not isinstance(name, Iterable) else name:
            if not isinstance(step, str | Rule):
                raise Error(f"a rewrite is a name or a Rule, not {step!r}", "usage")
            if isinstance(step, Rule) and steps and isinstance(steps[-1], list):
                steps[-1].append(step)
            else:
                steps.append([step] if isinstance(step, Rule) else step)
        model = Model(self.text) if not steps else self
        for count, rules in enumerate(steps):
            text, outcomes = apply_rewrite(rules, model.text, model.graph, repeat)
            model = Model(text, [*(model.report if count else ()), *outcomes])
        return model

    @deep_recursion
    def pulsify(self, symbol: str | None = None, pulse: int = 1) -> "Model":
        """A model in tract's dialect that takes `pulse` frames of the axis `symbol` at each run."""
        from nnefkit.streaming import pulsify

        model = self._standalone()
        return Model(pulsify(model.text, model.graph, symbol or self.time_symbol(), pulse))

    @deep_recursion
    def with_state_exposed(self) -> "Model":
        """The model with its state after its inputs, and the next state after its outputs.

        The two come in one order, and the first run takes zeros.
        """
        from nnefkit.state import with_state_exposed

        return Model(with_state_exposed(self.text, self.graph))

    @deep_recursion
    def quantize(
        self,
        kind: str,
        samples: Iterable[Mapping[str, Any]] | None = None,
        keep: str | Iterable[str] = (),
    ) -> "Model":
        """The model in "float16", "q4_0" or "int8", with the same types of inputs and outputs.

        `samples` are inputs by name. `keep` has patterns of layers to leave alone. The result's
        `quantization_report` gives bytes and errors, and its `report` what stays float32.
        """
        from nnefkit.quantization import quantize

        text, report = quantize(self.text, self.graph, kind, samples, keep)
        model = Model(text, report.left)
        model.quantization_report = report
        return model

    def stream(self, symbol: str | None = None, pulse: int = 1) -> "Stream":
        """Run the model on frames as they come."""
        from nnefkit.streaming import Stream

        return Stream(self, symbol or self.time_symbol(), pulse)

    def _standalone(self) -> "Model":
        return Model(standalone(self.text)) if self.text.index.links.libraries else self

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

    def _new_engine_runner(
        self, engine: str, outputs: tuple[Tensor, ...], providers: str
    ) -> "EngineRunner":
        from nnefkit.engines import engine_named
        from nnefkit.engines.runner import EngineRunner

        chosen = engine_named(engine, json.loads(providers))
        return EngineRunner(chosen, self.text, self.graph, outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        files, library = self.text.files, self.text.library
        assert isinstance(library, Catalogue)
        return open_files, (Files(files.place, files.blobs), self.dialect, library.own)

    def __repr__(self) -> str:
        return f"<nnefkit.Model {self.text.document.source.name}, {self.dialect} dialect>"


class Session:
    """A series of runs that carries the state of scans, norms and updated variables."""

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


def time_symbol(graph: Graph) -> str:
    symbols = graph.input_symbols()
    return symbols.pop() if len(symbols) == 1 else "S"


def load(
    path: StrPath,
    dialect: str | None = None,
    registries: Iterable[Registry] = (),
    shapes: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Model:
    """Read a folder, a `graph.nnef` or an archive. Only errors of container or syntax raise.

    `shapes` and `constants` go to `with_shapes` and `with_constants`, which need a valid model.
    An ONNX file is imported into tract's dialect, with those shapes and constants.
    """
    return open_files(read_model(path), dialect, registries, shapes, constants)


@deep_recursion
def chain(
    first: Model, second: Model, connect: Mapping[str, str | Iterable[str]] | None = None
) -> Model:
    """One model in which outputs of the first feed inputs of the second: `{output: input}`.

    Without `connect`, the only output feeds the only input, or else equal names are connected.
    """
    from nnefkit.authoring.chain import chain

    return Model(chain(first.text, second.text, connect))


def loads(
    text: str,
    tensors: Mapping[str, Any] | None = None,
    dialect: str | None = None,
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


def open_files(
    files: Files | OnnxSource,
    dialect: str | None,
    registries: Iterable[Registry] = (),
    shapes: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Model:
    chosen = None if dialect is None else dialect_named(dialect)
    if isinstance(files, OnnxSource):
        return open_files(as_files(files, shapes, constants), None, registries)
    model = Model(TextModel.parse(files, Catalogue(registries=registries), chosen))
    model = model.with_shapes(shapes) if shapes else model
    return model.with_constants(constants) if constants else model
