"""Evaluates calls and assignments, expanding fragments into a builder's nodes."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any

from attrs import evolve

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error, Fix, Note
from nnefkit.grammar.literals import spell_string
from nnefkit.grammar.source import Span
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.deserializer import operators
from nnefkit.nnef.deserializer.arguments import Argument, Coercion, is_stored, match_arguments
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.call_count import CallCounter
from nnefkit.nnef.deserializer.callees import CalleeTable
from nnefkit.nnef.deserializer.expressions import POISON, Expressions, Poisoned, Scope
from nnefkit.nnef.deserializer.variables import storage_of
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import CallNote, Graph, Node, Origin, flat
from nnefkit.nnef.index import Index
from nnefkit.nnef.library import Call, QuantEntry
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.values import Tensor, Value, describe

LONGEST_STEM = 120
MOST_OPERANDS_SHOWN = 6


class Evaluator(Expressions):
    """An evaluator of statements, and the `Surroundings` that deserializers ask. It has no files.

    `definitions` maps each tensor to where it was last given a name, for notes.

    `guessing` says that a check lacks tensor files which, in tract's dialect, decide their own
    type and may serve as attributes. Only a check may guess, since a guess is a wrong number.
    """

    def __init__(self, index: Index, budget: Budget | None = None) -> None:
        super().__init__(index, budget or Budget(index.document.source.text))
        self.document, self.library, self.fragments = index.document, index.library, index.fragments
        self.callees = index.callees
        self.diagnostics: list[Diagnostic] = []
        self.callee_table = CalleeTable(
            index, lambda n: self.evaluate(n, Scope({})), self.diagnostics
        )
        self.quantizations: dict[str, QuantEntry] = {}
        self.definitions: dict[Tensor, syntax.Name] = {}
        self._entries: dict[Tensor, QuantEntry] = {}
        self._variables: dict[tuple[Builder, object], Node] = {}
        self._originals: dict[Tensor, Tensor] = {}
        self.guessing = False
        self.valid_calls: set[int] = set()
        self.statement: int | None = None
        self.scope = Scope({})
        self._call_counter = CallCounter(index)

    def call(self, node: syntax.Call, scope: Scope) -> Value:
        name = node.callee.name
        if name in syntax.BUILT_INS and name not in self.fragments:
            if len(node.arguments) != 1 or node.arguments[0].name:
                raise Error(f"{name} takes one positional argument", "argument")
            value = self.evaluate(node.arguments[0].value, scope)
            return operators.built_in(name, value, self.budget.spend_items)
        operation = None if name in self.fragments else self.callee_table.operation(name, node)
        was_declaring = self.declaring_symbols
        declaring = was_declaring or bool(operation and operation.is_input)
        arguments = []
        try:
            for a in node.arguments:
                key = a.name.name if a.name else None
                self.declaring_symbols = declaring or bool(operation and key in operation.declaring)
                arguments.append(Argument(key, self.evaluate(a.value, scope), self.span(a)))
        except Error as error:
            raise (
                operation and self._unquoted(node, operation.signature, error)
            ) or error from None
        finally:
            self.declaring_symbols = was_declaring
        generic = scope.generic if node.generic == "?" else node.generic or None
        result = self._checked(name, generic, arguments, self.span(node), scope)
        self.valid_calls.add(node.start)
        return result

    def operate(self, symbol: str, operands: list[Argument], span: Span, scope: Scope) -> Value:
        return self._checked(
            self.library.operator(symbol, len(operands)), None, operands, span, scope
        )

    def assign(self, statement: syntax.Assignment, scope: Scope, naming: bool) -> None:
        """Evaluate one statement. With `naming`, its tensors take the names on its left."""
        builder, first_node = self.builder, len(self.builder.nodes)
        stem = syntax.names_in(statement.target)[:1]
        outer = builder.stem
        if stem:
            builder.stem = stem[0].name if naming else f"{outer}_{stem[0].name}"[:LONGEST_STEM]
        builder.origin = origin = self._origin(self.span(statement), scope)
        value = self.evaluate(statement.value, scope)
        callee = statement.value.callee.name if isinstance(statement.value, syntax.Call) else "this"
        fresh = (
            {t for node in builder.nodes[first_node:] for t in node.outputs} if naming else set()
        )
        builder.origin = origin
        for name, part in list(self.unpack(statement.target, value, callee)):
            is_taken = scope.values.get(name.name, POISON) is not POISON
            if is_taken and not self.dialect.allows_reassignment:
                raise self._reassigned(name, scope)
            if naming:
                part = self._named(name.name, part, fresh)
            if type(part) is Tensor:
                self.definitions[part] = name
            scope.values[name.name] = part
        builder.stem = outer

    def weight(self, label: str) -> Weight | None:
        return None

    def submodel(self, label: str) -> Graph:
        raise Error("a submodel needs the files of a saved model", "unsupported")

    def fragment(self, name: str) -> Signature:
        return self.callee_table.fragment(name)

    def has_entry(self) -> bool:
        """Whether `graph.quant` has an entry for the statement being evaluated."""
        return self.builder.stem in self.quantizations

    def results(self, signature: Signature, scope: Scope) -> list[Value]:
        fragment = self.fragments[signature.name]
        for result in fragment.results:
            if result.name.name not in scope.values:
                raise self.unassigned(fragment, result.name)
        return [scope.values[result.name.name] for result in fragment.results]

    def unassigned(self, fragment: syntax.Fragment, result: syntax.Name) -> Error:
        message = f"{fragment.name.name} never assigns its result '{result.name}'"
        return Error(message, "unassigned", self.span(result))

    def body(self, fragment: str, inputs: Sequence[Fact]) -> Graph:
        """A fragment as a graph of its own."""
        signature, outer = self.fragment(fragment), self.builder
        self.builder = builder = Builder(self.library)
        names = [parameter.name for parameter in signature.parameters]
        parameters = list(map(builder.parameter, names, inputs))
        try:
            values = dict[str, Value](zip(names, parameters, strict=True))
            scope = self._expand(fragment, values, None, outer.origin, self.scope, naming=True)
            outputs = [
                self.as_output(result.name, value)
                for result, value in zip(
                    signature.results, self.results(signature, scope), strict=True
                )
            ]
        finally:
            self.builder = outer
        return builder.finish(fragment, parameters, outputs, reserved=self.reserved_names())

    def reserved_names(self) -> list[str]:
        """What no generated name may be: once printed, it would hide a symbol or take an entry."""
        return [*self.symbols, *self.quantizations]

    def as_output(self, name: str, value: Value) -> Tensor:
        if isinstance(value, list | tuple) and not self.dialect.values_are_tensors:
            message = f"the output '{name}' must be a tensor, but is {describe(value)}"
            raise Error(message, "type", self.builder.origin.span)
        tensor = self.builder.tensor(value)
        if not tensor.given:
            tensor.name, tensor.given = name, True
        return tensor

    def _named(self, name: str, value: Value, fresh: set[Tensor]) -> Value:
        """Give a tensor the author's name; one that has a name already is copied first."""
        if type(value) is not Tensor:
            # tract makes a tensor of every assignment, but strings serve only as attributes.
            if not self.dialect.values_are_tensors or not _is_numeric(value):
                return value
            value = self.builder.tensor(value)
        elif value.given or value not in fresh:
            value = self.library.copy(self.builder, value)
        if entry := self.quantizations.get(name):
            try:
                entry = self._with_body(entry, value.fact)
                value = self.library.quantize(self.builder, value, entry)
                self._entries[value] = entry
            except Error as error:
                raise error.at(entry.span) from None
        value.name, value.given = name, True
        return value

    def _checked(
        self, name: str, generic: str | None, arguments: list[Argument], span: Span, scope: Scope
    ) -> Value:
        """A call, unless a guess may be what is wrong with it."""
        try:
            return self._invoke(name, generic, arguments, span, scope)
        except Error as error:
            blamed = [a for a in arguments if a.span == error.diagnostic.span] or arguments
            guessed = self.guessing and any(map(is_stored, flat(a.value for a in blamed)))
            if not guessed or error.code != "type":
                raise
            message = "without the tensor files, this and what depends on it cannot be checked"
            notes = (Note(f"with the declared types, {error.message}"),)
            self.diagnostics.append(
                Diagnostic("unchecked", message, span, None, notes, None, "warning")
            )
            raise Poisoned from None

    def _invoke(
        self, name: str, generic: str | None, arguments: list[Argument], span: Span, scope: Scope
    ) -> Value:
        builder = self.builder
        self.budget.spend_call(scope.within or name)
        operation = None if name in self.fragments else self.callee_table.operation(name)
        signature = operation.signature if operation else self.fragment(name)
        matched = match_arguments(signature, arguments, self.dialect, self.diagnostics.append)
        builder.origin = origin = self._origin(span, scope)
        coercion = Coercion(builder, signature, generic, frozen=operation is not None)
        coercion.guessing = self.guessing
        if operation is None:
            return self._call_fragment(coercion, matched, origin, scope)
        values = coercion.arguments(matched)
        self.scope = scope
        call = Call(values, coercion.generic, builder.dialect, self)
        op, operands = operation.deserialize(call)
        try:
            outputs = self.add(signature, call, op, list(operands))
        except Error as error:
            raise error.at(span, self._operand_notes(flat(operands))) from None
        if len(signature.results) > 1:
            return outputs
        if signature.results[0].type.kind == "array" and (
            self.dialect.checks_types or len(outputs) != 1
        ):
            return list(outputs)
        return outputs[0]

    def add(
        self, signature: Signature, call: Call, op: Operation, operands: list[Any]
    ) -> tuple[Tensor, ...]:
        """Add the node of a call. A subclass may step in here, and look at the call.

        Where a text has updates, the variables of one label are one tensor.
        """
        builder = self.builder
        if op.assigns:
            operands[0] = self._originals.get(operands[0], operands[0])
            operands[1] = self._as_stored(operands[0], operands[1])
        outputs = builder.add(op, operands).outputs
        if "update" in self.callees and (storage := storage_of(op, self.library)) is not None:
            node = self._variables.setdefault((builder, storage), builder.nodes[-1])
            # The first declaration is gone if its statement had an error.
            if (
                node.outputs != outputs
                and node.output.fact == outputs[0].fact
                and node in builder.nodes
            ):
                builder.nodes.pop()
                outputs = (self.library.copy(builder, node.output),)
                self._originals[outputs[0]] = node.output
        return outputs

    def _as_stored(self, variable: Tensor, value: Tensor) -> Tensor:
        """A variable's next value, rounded as its entry in `graph.quant` says."""
        entry, own = self._entries.get(variable), self._entries.get(value)
        if entry is None or self.dialect.quantizes_to_codes:
            return value
        if own and (own.algorithm, own.arguments) == (entry.algorithm, entry.arguments):
            return value
        return self.library.quantize(self.builder, self.library.copy(self.builder, value), entry)

    def _with_body(self, entry: QuantEntry, fact: Fact) -> QuantEntry:
        """The entry with the graph of its algorithm, if that is a fragment of the model."""
        if entry.algorithm not in self.fragments or self.dialect.quantizes_to_codes:
            return entry
        outer, self.builder = self.builder, Builder(self.library)
        try:
            assert entry.span is not None
            x = self.builder.parameter("x", Fact(fact.dtype, fact.shape))
            arguments = [Argument(None, x), *starmap(Argument, entry.arguments.items())]
            y = self._invoke(entry.algorithm, None, arguments, entry.span, Scope({}))
            if not isinstance(y, Tensor) or y.fact != x.fact:
                raise Error(f"{entry.algorithm} must give {x.fact}, not {describe(y)}", "type")
            return evolve(entry, body=self.builder.finish(entry.algorithm, [x], [y]))
        finally:
            self.builder = outer

    def _call_fragment(
        self, coercion: Coercion, matched: dict[str, Argument], origin: Origin, outer: Scope
    ) -> Value:
        signature = coercion.signature
        if self.dialect.checks_types:
            values = coercion.arguments(matched)
        else:  # tract never looks at a fragment's types
            values = {p.name: p.default for p in signature.parameters}
            values.update({name: argument.value for name, argument in matched.items()})
        scope = self._expand(signature.name, values, coercion.generic, origin, outer)
        results = self.results(signature, scope)
        if self.dialect.checks_types:
            self.builder.origin = origin
            pairs = zip(signature.results, results, strict=True)
            results = [coercion.parameter(result, value, None) for result, value in pairs]
        return results[0] if len(results) == 1 else tuple(results)

    def _expand(
        self,
        name: str,
        values: dict[str, Value],
        generic: str | None,
        caller: Origin,
        outer: Scope,
        naming: bool = False,
    ) -> Scope:
        body = self.fragments[name].body
        assert body is not None
        self.budget.check_depth(name, outer.depth + 1)
        if not outer.depth or naming:
            self.budget.foresee_calls(name, self._call_counter.calls(name, values))
        scope = Scope(values, body, caller, name, generic, outer.depth + 1)
        for statement in body.statements:
            if isinstance(statement, syntax.Broken):
                raise Poisoned
            try:
                self.budget.spend_items(1)
                self.assign(statement, scope, naming)
            except Error as error:
                if not any(isinstance(note, CallNote) for note in error.diagnostic.notes):
                    self._origin(self.span(statement), scope).locate(error)
                raise
        return scope

    def _unquoted(self, call: syntax.Call, signature: Signature, error: Error) -> Error | None:
        """A better error, if the undefined name stands where a string belongs."""
        for argument in call.arguments if error.code == "undefined-name" else ():
            word, span = argument.value, self.span(argument.value)
            parameter = argument.name and signature.by_name.get(argument.name.name)
            is_string = parameter and parameter.type.kind == "string"
            if is_string and isinstance(word, syntax.Name) and span == error.diagnostic.span:
                text = spell_string(word.name)
                message = f"'{word.name}' is not defined; a string needs quotes: write {text}"
                return Error(message, error.code, span, fix=Fix("Add quotes", span, text))
        return None

    def _origin(self, span: Span, scope: Scope) -> Origin:
        return Origin(span, self.statement, scope.caller, scope.within)

    def _operand_notes(self, operands: list[Tensor]) -> list[Note]:
        named = [t for t in dict.fromkeys(operands) if t in self.definitions]
        return [
            Note(f"'{self.definitions[t].name}' is {t.fact}", self.span(self.definitions[t]))
            for t in named[:MOST_OPERANDS_SHOWN]
        ]

    def _reassigned(self, name: syntax.Name, scope: Scope) -> Error:
        message = f"'{name.name}' is assigned twice; give the new value a name of its own"
        earlier = scope.values[name.name]
        first = self.definitions.get(earlier) if isinstance(earlier, Tensor) else None
        notes = [Note("it is first assigned here", self.span(first))] if first else []
        return Error(message, "duplicate", self.span(name), notes=notes)


def _is_numeric(value: Value) -> bool:
    """Whether a value is a number, a logical, or an array of those that can be a tensor."""
    if type(value) is not list:
        return not isinstance(value, str | tuple | Tensor)
    return bool(value) and all(map(_is_numeric, value))
