"""From a model's text to its flat graph, with every independent error on the way."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice

from attrs import define

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.grammar.limits import (
    MOST_ERRORS,
    LimitError,
    building_trees,
    deep_recursion,
    past_limit,
)
from nnefkit.grammar.suggestions import misspelt, nearest, suggesting
from nnefkit.nnef import dims
from nnefkit.nnef.assertions import Assertion, parse_assertion
from nnefkit.nnef.blobs import LinkBlob
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.expressions import POISON, Poisoned, Scope
from nnefkit.nnef.deserializer.statements import Evaluator
from nnefkit.nnef.deserializer.variables import variable_errors
from nnefkit.nnef.dialect import ASSERT_EXTENSION, REGISTRY_EXTENSION, SYMBOL_EXTENSION
from nnefkit.nnef.files import GRAPH, Files, inner_path, label_path, paths_named_in
from nnefkit.nnef.files.archives import MODEL_SUFFIXES, read_archive
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Graph, Origin
from nnefkit.nnef.index import ends_broken
from nnefkit.nnef.library import QuantEntry
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor, Value, plain


@define(slots=False)
class Elaboration:
    """The result of evaluating a text. With errors, `graph` holds only the valid statements."""

    graph: Graph
    diagnostics: list[Diagnostic]
    symbols: list[str]
    weights: dict[str, Weight]
    """The tensor files that the graph reads, by path."""
    definitions: dict[Tensor, syntax.Name]
    """Where each tensor, in a fragment or not, was last given a name."""
    registries: set[str | None]
    """Those that the text enables, or has been told to."""
    valid_calls: set[int]
    """Where the calls start that were evaluated without error."""

    def tensors_at(self, offset: int) -> list[Tensor]:
        """Those of the name assigned at an offset: one, or in a fragment one for each call."""
        return self._by_offset.get(offset, [])

    @cached_property
    def _by_offset(self) -> dict[int, list[Tensor]]:
        found: dict[int, list[Tensor]] = {}
        for tensor, name in self.definitions.items():
            found.setdefault(name.start, []).append(tensor)
        return found

    def valid_graph(self) -> Graph:
        for diagnostic in self.diagnostics:
            if diagnostic.severity == "error":
                raise Error(diagnostic)
        return self.graph


def elaborate(model: TextModel, weights: str = "optional") -> Elaboration:
    """`weights` is "required", "optional" (checked where present) or "ignored"."""
    with building_trees():
        return Elaborator(model, weights, Budget(model.document.source.text), 0).run()


@deep_recursion
def properties(model: TextModel) -> dict[str, Value]:
    """The pairs that a model's metadata fragment lists."""
    elaborator = Elaborator(model, "optional", Budget(model.document.source.text), 0)
    elaborator.read_extensions()
    for fragment in filter(model.library.is_metadata, model.document.fragments):
        for statement in fragment.body.assignments[:1] if fragment.body else ():
            pairs = elaborator.evaluate(statement.value, Scope({}))
            if not isinstance(pairs, list) or not all(map(_is_property, pairs)):
                message = "the properties must be an array of (name, value) pairs"
                raise Error(message, "type", model.document.span(statement.value))
            return {name: plain(value) for name, value in pairs}
    return {}


def _is_property(pair: Value) -> bool:
    return isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)


class Elaborator(Evaluator):
    """An evaluator of a whole model, with its files, that goes on after an error."""

    def __init__(self, model: TextModel, weights: str, budget: Budget, depth: int) -> None:
        super().__init__(model.index, budget)
        self.model = model
        self.weights_policy = weights
        self.depth = depth
        self.weights: dict[str, Weight] = {}
        self.assertions: list[Assertion] = []
        self.errors = 0
        self._missing_weights = 0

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
                self._evaluate_body(definition, scope)
            if definition and not definition.body.heading:
                inputs, outputs = self._inputs(definition, scope), self._outputs(definition, scope)
        except LimitError as error:
            self.diagnostics.append(error.diagnostic)
        except RecursionError:
            refusal = past_limit("recursion", "calls and expressions are nested too deeply")
            self.diagnostics.append(refusal.at(self.builder.origin.span).diagnostic)
        name = definition.name.name if definition else ""
        graph = self.builder.finish(name, inputs, outputs, self.assertions, self.reserved_names())
        self.diagnostics += [e.diagnostic for e in islice(variable_errors(graph), MOST_ERRORS)]
        unique = {(d.code, d.message, d.span, d.path): d for d in reversed(self.diagnostics)}
        diagnostics = list(reversed(unique.values()))
        return Elaboration(
            graph,
            diagnostics,
            list(self.symbols),
            self.weights,
            self.definitions,
            self.callee_table.registries,
            self.valid_calls,
        )

    def read_extensions(self) -> None:
        for fragment, conflict in self.index.links.conflicts:
            if fragment is None or fragment in self.index.reachable(self.document.statements):
                self._report(conflict, None)
        for extension in self.index.extensions:
            with self._reporting(extension):
                if extension.name == REGISTRY_EXTENSION:
                    self._enable(extension.rest)
                elif extension.name == SYMBOL_EXTENSION:
                    self.symbols[extension.rest] = dims.symbol(extension.rest)
                elif extension.name == ASSERT_EXTENSION:
                    assertion = parse_assertion(extension.rest, self.span(extension))
                    self.assertions.append(assertion.bound({}) if assertion.symbols else assertion)

    def _enable(self, registry: str) -> None:
        try:
            registry = self.library.load(registry)
        except Error:  # the line may have meant any, so no call is blamed for lacking one
            self.callee_table.registries.update(map(self.library.registry_of, self.callees))
            raise
        self.callee_table.registries.add(registry)

    def weight(self, label: str) -> Weight | None:
        label_path(label)  # which refuses a label that can name no file
        files = self.model.files
        if self.weights_policy == "ignored":
            self.guessing = self.dialect.file_decides_type
            return None
        path = files.tensor_path(label)
        if path is None or isinstance(files.blobs[path], LinkBlob):
            if self.weights_policy == "required":
                self._report_missing(label)
            return None
        if path not in self.weights:
            try:
                self.weights[path] = Weight.open(files.blobs[path])
            except Error as error:
                raise Error(f"{files.display(path)}: {error.message}", error.code) from None
        return self.weights[path]

    def submodel(self, label: str) -> Graph:
        self.budget.check_depth(label, self.depth + 1)
        files, path = submodel_files(self.model.files, label), inner_path(label, "submodel")
        model = TextModel.parse(files, self.library, self.library.dialect)
        inner = Elaborator(model, self.weights_policy, self.budget, self.depth + 1).run()
        self.weights.update({f"{path}/{name}": weight for name, weight in inner.weights.items()})
        return inner.valid_graph()

    def _report_missing(self, label: str) -> None:
        """The statement goes on, with its declared shape and type."""
        files, path = self.model.files, label_path(label)
        self._missing_weights += 1
        if isinstance(files.blobs.get(path), LinkBlob):
            error = Error(f"{files.display(path)} is a link to no tensor file", "missing-weights")
        else:
            spare = self._unnamed_weights if self._missing_weights <= MOST_ERRORS else ()
            message = f"the tensor file {files.display(path)} is missing"
            error = misspelt(message, "missing-weights", label, spare)
        self.diagnostics.append(self.builder.origin.locate(error).diagnostic)
        self.guessing = self.dialect.file_decides_type

    @cached_property
    def _unnamed_weights(self) -> list[str]:
        named = set(paths_named_in(self.document.source.text))
        stored = [p.removesuffix(".dat") for p in self.model.files.blobs if p.endswith(".dat")]
        return [label for label in stored if label not in named]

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
        if self.errors <= MOST_ERRORS:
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
                    if self.dialect.checks_declarations and entry.name.name in self.quantizations:
                        raise Error(f"'{entry.name.name}' has two entries", "duplicate")
                    algorithm = entry.algorithm.callee.name
                    self.quantizations[entry.name.name] = QuantEntry(
                        algorithm, arguments, self.span(entry)
                    )
        finally:
            self.source = own_source

    def _check_fragments(self) -> None:
        """The specification wants valid declarations; tract looks only at those it calls."""
        for fragment in self.document.fragments if self.dialect.checks_declarations else ():
            with self._reporting(fragment.name):
                if fragment.body and self.fragments[fragment.name.name] is not fragment:
                    raise Error(
                        f"the fragment '{fragment.name.name}' is defined twice", "duplicate"
                    )
                if fragment.body:
                    self.fragment(fragment.name.name)

    def _evaluate_body(self, definition: syntax.GraphDefinition, scope: Scope) -> None:
        builder, body = self.builder, definition.body
        scope.values |= dict.fromkeys(body.heading.names if body.heading else (), POISON)
        for self.statement, statement in enumerate(body.statements):
            if isinstance(statement, syntax.Broken):
                for skipped in statement.names:
                    if self.dialect.allows_reassignment or skipped not in scope.values:
                        scope.values[skipped] = POISON
                continue
            first_node = len(builder.nodes)
            try:
                if self.errors >= MOST_ERRORS:
                    raise Poisoned
                if not self.depth:
                    self.budget.start_statement()
                self.assign(statement, scope, naming=True)
            except (Error, Poisoned) as error:
                del builder.nodes[first_node:]
                for name in syntax.names_in(statement.target):
                    scope.values[name.name] = POISON
                if isinstance(error, Error):
                    self._report(error, statement)

    def _inputs(self, definition: syntax.GraphDefinition, scope: Scope) -> list[Tensor]:
        externals = {node.output: node for node in self.builder.nodes if node.op.is_input}
        unlisted = {tensor.name: tensor for tensor in externals if tensor.given}
        inputs = [unlisted.pop(n.name) for n in definition.inputs if n.name in unlisted]
        if self.dialect.checks_declarations:
            self._check_inputs(definition, scope, inputs, unlisted)
        listed = set(inputs)
        for tensor in [t for t in externals if t not in listed]:
            with self._reporting():
                if not tensor.given or self.dialect.checks_declarations and tensor.name in unlisted:
                    what = (
                        f"'{tensor.name}' must be" if tensor.given else "an external needs a name"
                    )
                    message = f"{what} in the graph's list of inputs"
                    raise externals[tensor].origin.locate(Error(message, "undeclared-input"))
                inputs.append(tensor)
        return inputs

    def _check_inputs(
        self,
        definition: syntax.GraphDefinition,
        scope: Scope,
        inputs: list[Tensor],
        unlisted: dict[str, Tensor],
    ) -> None:
        """An unlisted external that a listed name evidently means is taken from `unlisted`."""
        valid, seen = {tensor.name for tensor in inputs}, set()
        for name in definition.inputs:
            if self.errors >= MOST_ERRORS:
                break
            with self._reporting(name):
                if name.name in seen:
                    raise Error(f"the input '{name.name}' is listed twice", "duplicate")
                seen.add(name.name)
                if name.name in valid or scope.values.get(name.name) is POISON:
                    continue
                message = f"the input '{name.name}' is never assigned by external"
                meant = next(iter(unlisted)) if len(unlisted) == 1 else nearest(name.name, unlisted)
                if meant is None:
                    message += f"; add {name.name} = external<scalar>(shape = [...]);"
                unlisted.pop(meant or "", None)
                raise suggesting(message, "unassigned", name.name, meant)

    def _outputs(self, definition: syntax.GraphDefinition, scope: Scope) -> list[Tensor]:
        places = {s.start: index for index, s in enumerate(definition.body.statements)}
        outputs = []
        for name in definition.outputs:
            with self._reporting(name):
                value = scope.values.get(
                    name.name, POISON if ends_broken(definition.body) else None
                )
                if value is None and self.errors >= MOST_ERRORS:
                    raise Poisoned
                if value is None:
                    message = f"the output '{name.name}' is never assigned"
                    known = reversed(scope.values)
                    raise misspelt(message, "unassigned", name.name, known, self.span(name))
                if value is not POISON:
                    statement = self.index.graph_assignments[name.name][-1]
                    self.builder.origin = Origin(self.span(statement), places[statement.start])
                    scope.values[name.name] = self.as_output(name.name, value)
                    outputs.append(scope.values[name.name])
        return outputs


def submodel_files(files: Files, label: str) -> Files:
    """The folder or the archive that a submodel's label names."""
    path = inner_path(label, "submodel")
    archives = [path + suffix for suffix in MODEL_SUFFIXES]
    if path and f"{path}/{GRAPH}" in files.blobs:
        return files.under(path)
    if archive := next((name for name in archives if name in files.blobs), None):
        return read_archive(files.blobs[archive])
    message = f"the submodel '{label}' is missing: there is no {path}/{GRAPH} or {archives[1]}"
    raise Error(message, "file")
