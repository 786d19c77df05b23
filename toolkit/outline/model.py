"""A model's bodies as steps, with the fragments, files and entries that those refer to."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial

from nnefkit.arrays.statistics import Stored
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, deep_recursion, past_limit
from nnefkit.grammar.source import Source, Span
from nnefkit.nnef.blobs import LinkBlob
from nnefkit.nnef.deserializer.model import submodel_files
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.files import label_path, loose_name
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.library import Definition
from nnefkit.nnef.signatures import Signature, signature_of
from nnefkit.nnef.text_model import TextModel
from nnefkit.outline.arguments import Binder, Given, simplify, tie_scan
from nnefkit.outline.statements import Reader
from nnefkit.outline.steps import GENERIC, Argument, Body, BodyKind, Entry, Step
from nnefkit.registry.catalogue import BUILT_IN
from nnefkit.registry.standard.sources import External, Update, Variable
from nnefkit.registry.tract_core.scan import Scan
from nnefkit.registry.tract_core.types import TypedExternal, datum_type_name

SUBMODEL = "tract_core_submodel"


class Outline:
    """A model's bodies, as steps. It reads only what the graph reaches.

    A fragment's parameters go by position, so that they may be renamed, unless the fragment is
    among `keyed_by_name`. `is_indirect` is set where a call may reach a fragment or a file by a
    name that the text does not spell out there.
    """

    @deep_recursion
    def __init__(
        self, model: TextModel, keyed_by_name: Collection[str] = (), depth: int = 0
    ) -> None:
        self.model, self.library, self.document = model, model.library, model.document
        self.dialect = model.library.dialect
        self.symbols = model.index.symbols
        self.fragments = model.index.fragments
        self.stored: dict[str, Stored] = {}
        self.bodies: dict[tuple[str, str], Body] = {}
        self.submodels: dict[str, Outline] = {}
        self.absent_submodels: set[str] = set()
        self.is_indirect = False
        self._keyed_by_name, self._depth = keyed_by_name, depth
        self._binders: dict[str, Binder] = {}
        self._operations: dict[str, Definition] = {}
        self._open: list[str] = []
        quantization = model.quantization
        self._entries = {e.name.name: e for e in quantization.entries} if quantization else {}
        for registry in model.index.registries:
            with suppress(Error):
                self.library.load(registry)
        self.graph = self._read_graph()

    def resolve(self, step: Step, generic: str | None, given: Given) -> bool:
        """Fill a step in from its call. True if that updates a variable."""
        name, binder = step.op, self._binder(step.op)
        signature, step.arguments = binder.signature, binder.bound(given)
        if name in self.fragments:
            self._call_fragment(step)
        else:
            self._call_operation(step, signature)
        type_name = generic or (signature.generic_default if signature else None)
        if type_name and (step.body or not binder.deduces_type):
            step.arguments[GENERIC] = Argument.of("type", type_name, given=bool(generic))
        self._settle_type(step)
        return step.body.assigns if step.body else name == Update.name

    def entries_of(self, targets: Sequence[syntax.Name]) -> tuple[Entry | None, ...]:
        if not self._entries or not any(target.name in self._entries for target in targets):
            return ()
        return tuple([self._entry(self._entries.get(target.name)) for target in targets])

    def fragment(self, name: str, is_loop: bool = False) -> Body:
        """A loop's body differs from a called one in that `graph.quant` applies to its names."""
        fragment = self.fragments[name]
        assert fragment.body is not None
        body = Body(
            "scan body" if is_loop else "fragment", name, self.document.source, fragment.name
        )
        if (body.kind, name) not in self.bodies:
            self._check_depth(len(self._open))
            self._open.append(name)
            reader, by_name = Reader(self, body), name in self._keyed_by_name and not is_loop
            for position, parameter in enumerate(fragment.parameters):
                reader.parameter(parameter, parameter.name.name if by_name else str(position))
            reader.statements(fragment.body.statements)
            for position, result in enumerate(fragment.results):
                reader.output(result.name, str(position), result)
            self._open.pop()
            self.bodies[body.kind, name] = body
            body.digest  # noqa: B018 - taken now, from the inside out, it never recurses
        return self.bodies[body.kind, name]

    def _read_graph(self) -> Body:
        definition = self.document.graph
        assert definition is not None
        kind: BodyKind = "submodel" if self._depth else "graph"
        body = Body(kind, definition.name.name, self.document.source, definition.name)
        reader = Reader(self, body)
        reader.statements(definition.body.statements)
        # A submodel's parent knows its inputs and outputs by position alone.
        for position, name in enumerate(definition.outputs):
            reader.output(name, str(position) if self._depth else name.name, None)
        for position, index in enumerate(self.inputs_in_order(body)):
            body.steps[index].port = str(position) if self._depth else body.steps[index].name
        return body

    def inputs_in_order(self, graph: Body) -> list[int]:
        assert self.document.graph is not None
        names = dict.fromkeys(name.name for name in self.document.graph.inputs)
        places = {name: place for place, name in enumerate(names)}
        ports = graph.ports("input")
        return sorted(ports, key=lambda index: places.get(graph.steps[index].name, len(places)))

    def _binder(self, name: str) -> Binder:
        if name not in self._binders:
            self._binders[name] = Binder(None, False)  # which stops a circular default
            is_own = name in self.fragments or name in syntax.BUILT_INS
            by_position = name in self.fragments and name not in self._keyed_by_name
            if definition := None if is_own else self.library.find(name):
                self._binders[name] = Binder(definition.signature, False)
                self._operations[name] = definition
            elif name in self.model.index.declared:
                default = partial(self._constant, source=self.document.source)
                signature = signature_of(self.model.index.declared[name], default)
                self._binders[name] = Binder(signature, by_position)
        return self._binders[name]

    def _constant(self, node: syntax.Syntax, source: Source) -> object:
        """An expression outside any body: its value, or else a digest of the steps it takes."""
        body = Body("fragment", "", source, node)
        value = Reader(self, body).value(node)
        if not body.steps:
            return value
        body.steps.append(Step("output", "", {"": Argument.of("", value)}, "", node))
        return f"<expression {body.digest[:32]}>"

    def _entry(self, entry: syntax.QuantEntry | None) -> Entry | None:
        if entry is None:
            return None
        assert self.model.quantization is not None
        source = self.model.quantization.source
        return Entry(
            str(self._constant(entry.algorithm, source)), Span(source, entry.start, entry.end)
        )

    def _call_fragment(self, step: Step) -> None:
        if step.op == (self._open[-1] if self._open else None):
            step.op = "(itself)"
        elif step.op in self._open:
            self.is_indirect = True
        else:
            step.body = body = self.fragment(step.op)
            step.is_tensor = all(
                ref_steps and all(body.steps[ref.step].is_tensor for ref in ref_steps)
                for ref_steps in (body.steps[i].refs for i in body.ports("output"))
            )

    def _call_operation(self, step: Step, signature: Signature | None) -> None:
        name, arguments = step.op, step.arguments
        definition = self._operations.get(name)
        built_in = definition is not None and self.library.registry_of(name) in (None, *BUILT_IN)
        if not built_in:
            self.is_indirect |= any(self._may_name_something(a.value) for a in arguments.values())
        if definition is None or signature is None:
            step.is_tensor = name not in syntax.BUILT_INS
            return
        simplify(arguments, signature, not self.dialect.checks_types, built_in)
        step.is_tensor = signature.results[0].type.kind == "tensor"
        if definition.is_input:
            step.role = "input"
        elif name == Scan.name:
            self._scan(step)
        elif name in (Variable.name, SUBMODEL) and "label" in arguments:
            label = arguments["label"].value
            if type(label) is not str:
                self.is_indirect = True
            elif name == SUBMODEL:
                self._submodel(step, label)
            elif stored := self._stored(label):
                step.role, step.stored, step.label = "variable", stored, label
                del arguments["label"]

    def _settle_type(self, step: Step) -> None:
        """Let an input's type, and a variable's, compare by what it means."""
        arguments = step.arguments
        if step.stored and step.stored.weight and self.dialect.file_decides_type:
            arguments[GENERIC].text = repr(Variable.generic_default)
        elif step.role == "input" and step.op == TypedExternal.name and "datum_type" in arguments:
            step.stands_for, declared = External.name, arguments.pop("datum_type")
            arguments[GENERIC] = declared
            for type_name in syntax.TYPE_NAMES:
                if declared.text == repr(datum_type_name(Fact(self.dialect.dtype(type_name), ()))):
                    declared.text = repr(type_name)

    def _scan(self, step: Step) -> None:
        name = step.arguments["body"].value if "body" in step.arguments else None
        is_plain = type(name) is str and name in self.fragments and name not in self._open
        signature = self._binder(str(name)).signature if is_plain else None
        if signature and tie_scan(step.arguments, signature):
            step.body = self.fragment(signature.name, is_loop=True)
        else:
            self.is_indirect = True

    def _stored(self, label: str) -> Stored | None:
        """None for a label that can name no file, which is an error like any other."""
        files = self.model.files
        try:
            found = files.tensor_path(label)
        except Error as error:
            if error.file:  # it may be there, but cannot be read
                raise
            return None
        path = found or loose_name(label_path(label))
        if path not in self.stored:
            is_there = found is not None and not isinstance(files.blobs[path], LinkBlob)
            self.stored[path] = Stored(path, Weight.open(files.blobs[path]) if is_there else None)
        return self.stored[path]

    def _submodel(self, step: Step, label: str) -> None:
        if label not in self.submodels:
            try:
                files = submodel_files(self.model.files, label)
            except Error as error:
                if error.file:  # it is there, but cannot be read
                    raise
                self.absent_submodels.add(label)
                return
            self._check_depth(self._depth)
            model = TextModel.parse(files, self.library, self.library.dialect)
            self.submodels[label] = Outline(model, depth=self._depth + 1)
            self.submodels[label].graph.name = label
        step.body = self.submodels[label].graph
        del step.arguments["label"]

    def _may_name_something(self, value: object) -> bool:
        """Whether a foreign operation's argument could name a fragment or a file of the model."""
        if isinstance(value, list | tuple):
            return any(map(self._may_name_something, value))
        if not isinstance(value, str):
            return False
        return value in self.fragments or _stem(value.lstrip("./")) in self._file_stems

    @cached_property
    def _file_stems(self) -> set[str]:
        return {_stem(path) for path in self.model.files.blobs} - {"graph", ""}

    def _check_depth(self, depth: int) -> None:
        if depth >= current_limits().recursion:
            what = "fragments or submodels are nested too deeply"
            raise past_limit("recursion", what, path=self.document.source.name)


def _stem(path: str) -> str:
    return loose_name(path).partition("/")[0].partition(".")[0]
