"""From a model's text to its flat graph, with every independent fault on the way."""

from collections.abc import Iterator
from contextlib import contextmanager

from attrs import define

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.grammar.limits import LimitError, make_room_for_recursion, past_limit
from nnefkit.grammar.parser import MOST_ERRORS, collector_paused
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef import dims
from nnefkit.nnef.assertions import Assertion, parse_assertion
from nnefkit.nnef.blobs import LinkBlob
from nnefkit.nnef.budget import Budget
from nnefkit.nnef.containers import ARCHIVE_SUFFIXES, read_archive
from nnefkit.nnef.expressions import POISON, Poisoned, Scope
from nnefkit.nnef.files import GRAPH, Files, inner_path, label_path
from nnefkit.nnef.graph import Graph, Origin
from nnefkit.nnef.library import Quantization
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.statements import Statements
from nnefkit.nnef.text_model import (
    ASSERT_EXTENSION,
    REGISTRY_EXTENSION,
    SYMBOL_EXTENSION,
    TextModel,
)
from nnefkit.nnef.values import Tensor, Value, plain
from nnefkit.nnef.weights import Weight


@define
class Elaboration:
    """With errors, `graph` holds only the statements that are sound."""

    graph: Graph
    diagnostics: list[Diagnostic]
    symbols: list[str]
    weights: dict[str, Weight]
    """The tensor files that the graph reads, by path."""
    definitions: dict[Tensor, syntax.Name]
    """Where each tensor, in a fragment or not, was last given a name."""
    registries: set[str | None]
    """Those that the text enables, or has been told to."""

    def sound_graph(self) -> Graph:
        for diagnostic in self.diagnostics:
            if diagnostic.severity == "error":
                raise Error(diagnostic)
        return self.graph


def elaborate(model: TextModel, weights: str = "optional") -> Elaboration:
    """`weights` is "required", "optional" (checked where present) or "ignored"."""
    make_room_for_recursion()
    with collector_paused():
        return _Elaborator(model, weights, Budget(model.document.source.text), 0).run()


def properties(model: TextModel) -> dict[str, Value]:
    """The pairs that a model's metadata fragment lists."""
    elaborator = _Elaborator(model, "optional", Budget(model.document.source.text), 0)
    elaborator.read_extensions()
    for fragment in filter(model.library.is_metadata, model.document.fragments):
        for statement in fragment.body.statements[:1] if fragment.body else ():
            assert isinstance(statement, syntax.Assignment)
            pairs = elaborator.evaluate(statement.value, Scope({}))
            if not isinstance(pairs, list) or not all(map(_is_property, pairs)):
                message = "the properties must be an array of (name, value) pairs"
                raise Error(message, "type", model.document.span(statement.value))
            return {name: plain(value) for name, value in pairs}
    return {}


def _is_property(pair: Value) -> bool:
    return isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)


class _Elaborator(Statements):
    """Also the `Surroundings` that deserializers ask."""

    def __init__(self, model: TextModel, weights: str, budget: Budget, depth: int) -> None:
        super().__init__(model.document, model.library, budget)
        self.surroundings = self
        self.model = model
        self.callees = model.document.callees
        self.weights_policy = weights
        self.depth = depth
        self.weights: dict[str, Weight] = {}
        self.assertions: list[Assertion] = []
        self.errors = 0
        self._labels: dict[str, str] = {}

    def run(self) -> Elaboration:
        definition = self.document.graph
        scope = Scope({}, definition.body if definition else None)
        inputs: list[Tensor] = []
        outputs: list[Tensor] = []
        try:
            self.read_extensions()
            with self._reporting():
                self._read_quantization()
            self._check_fragments()
            if definition:
                self._evaluate_body(definition.body, scope)
                inputs, outputs = self._inputs(definition, scope), self._outputs(definition, scope)
        except LimitError as error:
            self.diagnostics.append(error.diagnostic)
        except RecursionError:
            refusal = past_limit("recursion", "calls and expressions are nested too deeply")
            self.diagnostics.append(refusal.at(self.builder.origin.span).diagnostic)
        name = definition.name.name if definition else ""
        graph = self.builder.finish(name, inputs, outputs, self.assertions, self.symbols)
        unique = {(d.code, d.message, d.span, d.path): d for d in reversed(self.diagnostics)}
        diagnostics = list(reversed(unique.values()))
        return Elaboration(
            graph, diagnostics, list(self.symbols), self.weights, self.definitions, self.registries
        )

    def read_extensions(self) -> None:
        for extension in self.document.extensions:
            with self._reporting(extension):
                if extension.name == REGISTRY_EXTENSION:
                    self.library.load(extension.rest)
                    self.registries.add(extension.rest)
                elif extension.name == SYMBOL_EXTENSION:
                    self.symbols[extension.rest] = dims.symbol(extension.rest)
                elif extension.name == ASSERT_EXTENSION:
                    assertion = parse_assertion(extension.rest, self.span(extension))
                    self.assertions.append(assertion.bound({}) if assertion.symbols else assertion)

    def weight(self, label: str) -> Weight | None:
        wanted, files = label_path(label), self.model.files
        other = self._labels.setdefault(wanted.lower(), wanted)
        if self.weights_policy == "ignored":
            return None
        path = files.tensor_path(label)
        if other != wanted and path and path != files.tensor_path(other.removesuffix(".dat")):
            message = f"'{wanted}' and '{other}' would be one file where letter case is ignored"
            raise Error(message, "path")
        if path is None or isinstance(files.blobs[path], LinkBlob):
            if self.weights_policy == "required":
                raise missing_weight(label, files)
            return None
        if path not in self.weights:
            try:
                self.weights[path] = Weight.open(files.blobs[path])
            except Error as error:
                raise Error(f"{files.display(path)}: {error.message}", error.code) from None
        return self.weights[path]

    def fragment(self, name: str) -> Signature:
        return self.signature(name)

    def submodel(self, label: str) -> Graph:
        self.budget.check_depth(label, self.depth + 1)
        files, path = self.model.files, inner_path(label, "submodel")
        archives = [f"{path}.nnef{suffix}" for suffix in ARCHIVE_SUFFIXES]
        if path and f"{path}/{GRAPH}" in files.blobs:
            files = files.under(path)
        elif archive := next((name for name in archives if name in files.blobs), None):
            files = read_archive(files.blobs[archive])
        else:
            message = (
                f"the submodel '{label}' is missing: there is no {path}/{GRAPH} or {archives[1]}"
            )
            raise Error(message, "file")
        model = TextModel.parse(files, self.library, self.library.dialect)
        inner = _Elaborator(model, self.weights_policy, self.budget, self.depth + 1).run()
        self.weights.update({f"{path}/{name}": weight for name, weight in inner.weights.items()})
        return inner.sound_graph()

    @contextmanager
    def _reporting(self, place: syntax.Syntax | None = None) -> Iterator[None]:
        try:
            yield
        except Poisoned:
            pass
        except Error as error:
            self._report(error, place)

    def _report(self, error: Error, place: syntax.Syntax | None) -> None:
        if place and not error.diagnostic.path:
            error.at(self.span(place))
        if isinstance(error, LimitError):
            raise error
        self.errors += 1
        self.diagnostics.append(error.diagnostic)

    def _read_quantization(self) -> None:
        document = self.model.quantization
        if document is None:
            return
        own_source, self.source = self.source, document.source
        try:
            for entry in document.entries:
                with self._reporting(entry):
                    arguments = {}
                    for argument in entry.algorithm.arguments:
                        if not argument.name or any(
                            isinstance(node, syntax.Call) for node in syntax.walk(argument)
                        ):
                            raise Error("an entry's arguments must be named literals", "argument")
                        arguments[argument.name.name] = self.evaluate(argument.value, Scope({}))
                    if self.strict and entry.name.name in self.quantizations:
                        raise Error(f"'{entry.name.name}' has two entries", "duplicate")
                    algorithm = entry.algorithm.callee.name
                    self.quantizations[entry.name.name] = Quantization(
                        algorithm, arguments, self.span(entry)
                    )
        finally:
            self.source = own_source

    def _check_fragments(self) -> None:
        """The specification wants sound declarations; tract looks only at those it calls."""
        for fragment in self.document.fragments if self.strict else ():
            with self._reporting(fragment.name):
                if fragment.body and self.fragments[fragment.name.name] is not fragment:
                    raise Error(
                        f"the fragment '{fragment.name.name}' is defined twice", "duplicate"
                    )
                if fragment.body:
                    self.signature(fragment.name.name)

    def _evaluate_body(self, body: syntax.Body, scope: Scope) -> None:
        builder = self.builder
        for self.statement, statement in enumerate(body.statements):
            if isinstance(statement, syntax.Broken):
                scope.values.update(dict.fromkeys(statement.names, POISON))
                continue
            sound_nodes = len(builder.nodes)
            try:
                if self.errors >= MOST_ERRORS:
                    raise Poisoned
                if not self.depth:
                    self.budget.start_statement()
                self.assign(statement, scope, naming=True)
            except (Error, Poisoned) as error:
                del builder.nodes[sound_nodes:]
                for name in syntax.names_in(statement.target):
                    scope.values[name.name] = POISON
                if isinstance(error, Error):
                    self._report(error, statement)

    def _inputs(self, definition: syntax.GraphDefinition, scope: Scope) -> list[Tensor]:
        externals = {node.output: node for node in self.builder.nodes if node.op.is_input}
        by_name = {tensor.name: tensor for tensor in externals if tensor.given}
        inputs = []
        for name in definition.inputs:
            with self._reporting(name):
                if name.name in by_name:
                    inputs.append(by_name.pop(name.name))
                elif self.strict and scope.values.get(name.name) is not POISON:
                    raise Error(
                        f"the input '{name.name}' must be listed once, and assigned by "
                        f"{name.name} = external<scalar>(shape = [...]);",
                        "unassigned",
                    )
        for tensor in [t for t in externals if t not in set(inputs)]:
            with self._reporting():
                if self.strict or not tensor.given:
                    message = "an external must be assigned to a name in the graph's list of inputs"
                    raise externals[tensor].origin.locate(Error(message, "undeclared-input"))
                inputs.append(tensor)
        return inputs

    def _outputs(self, definition: syntax.GraphDefinition, scope: Scope) -> list[Tensor]:
        assigned_at = {
            name.name: index
            for index, statement in enumerate(definition.body.statements)
            if isinstance(statement, syntax.Assignment)
            for name in syntax.names_in(statement.target)
        }
        outputs = []
        for name in definition.outputs:
            with self._reporting(name):
                value = scope.values.get(name.name)
                if value is None:
                    message = f"the output '{name.name}' is never assigned"
                    known = reversed(scope.values)
                    raise misspelt(message, "unassigned", name.name, known, self.span(name))
                if value is not POISON:
                    index = assigned_at[name.name]
                    self.builder.origin = Origin(
                        self.span(definition.body.statements[index]), index
                    )
                    scope.values[name.name] = self.as_output(name.name, value)
                    outputs.append(scope.values[name.name])
        return outputs


def missing_weight(label: str, files: Files) -> Error:
    path = label_path(label)
    if isinstance(files.blobs.get(path), LinkBlob):
        return Error(f"{files.display(path)} is a link to no file", "missing-weights")
    message = f"the tensor file {files.display(path)} is missing"
    stored = [name.removesuffix(".dat") for name in files.blobs if name.endswith(".dat")]
    return misspelt(message, "missing-weights", label, stored)
