"""The edits that users ask for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from nnefkit.editing import pruning, splices
from nnefkit.editing.body import Definition
from nnefkit.editing.calls import Reference, as_array, checked_name, external_call
from nnefkit.editing.draft import Draft
from nnefkit.editing.weights import replace_weight
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.elaboration import elaborate

if TYPE_CHECKING:
    from nnefkit.model import Model


class Editor:
    """Edits chain, and name a statement by a tensor that it assigns.

    The model may be unsound between edits: `finish` checks it. An edit that raises changes nothing.
    """

    def __init__(self, model: "Model") -> None:
        self._original = model
        self._text = model.text

    def finish(self) -> "Model":
        """The edited model. Raises if the edits caused a fault that the original did not have."""
        model = type(self._original)(self._text)
        known = {(d.code, d.message) for d in self._original.elaboration.diagnostics}
        for fault in model.elaboration.diagnostics:
            if fault.severity == "error" and (fault.code, fault.message) not in known:
                raise Error(fault)
        return model

    def set_arguments(self, name: str, /, **arguments: Any) -> Self:
        """Change the call that assigns `name`. `None` restores an argument's default.

        For a tensor, give the name of one, a number, or an array, which becomes a weight.
        """
        with self._atomic():
            for parameter, value in arguments.items():
                with self._draft() as draft:
                    _set_argument(draft, name, parameter.removesuffix("_"), value)
        return self

    def replace_weight(self, name: str, array: Any) -> Self:
        """Store other values, of any shape, for the variable that has this name or label."""
        with self._draft() as draft:
            replace_weight(draft, name, as_array(array, name))
        return self

    def insert(
        self,
        after: str,
        operation: str,
        /,
        *operands: Any,
        name: str | None = None,
        **keywords: Any,
    ) -> Self:
        """Add `name = operation(after, ...)`. Whatever read `after` then reads `name`."""
        with self._draft() as draft:
            body, definition = draft.body, draft.body.find(after)
            name = _new_name(draft, name, f"{after}_{operation}")
            lines = _statements(draft, [name], operation, [Reference(after), *operands], keywords)
            later = [i for i, _ in _operands_of(draft, [*operands, *keywords.values()])]
            place = body.statements[max([definition[0], *later])]
            draft.edits.append(splices.insert_after(draft.source, place, lines))
            readers = [use for use in body.uses[definition] if use.start >= place.end]
            draft.replace([*readers, *(n for n in body.graph.outputs if n.name == after)], name)
        return self

    def append(
        self, operation: str, /, *operands: Any, name: str | Sequence[str], **keywords: Any
    ) -> Self:
        """Add `name = operation(...)` at the end, for `set_outputs` to choose."""
        with self._draft() as draft:
            names = [_new_name(draft, each, "") for each in _listed(name)]
            lines = _statements(draft, names, operation, operands, keywords)
            draft.edits.append(splices.insert_after(draft.source, draft.body.statements[-1], lines))
        return self

    def remove(self, name: str) -> Self:
        """Remove a statement, and what only it used. Its readers get its first tensor instead."""
        with self._pruning(), self._draft() as draft:
            _bypass(draft, draft.body.find(name))
        return self

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Self:
        """Rename tensors, all at once, in `graph.quant` too. Labels stay."""
        renames = {**(names or {}), **more}
        with self._draft() as draft:
            body, taken = draft.body, draft.taken - renames.keys()
            for old, new in renames.items():
                body.find(old)
                if checked_name(new) in taken:
                    raise Error(f"the name '{new}' is taken", "duplicate")
                taken.add(new)
            mentions = [use for uses in body.uses.values() for use in uses]
            mentions += [*body.targets.values(), *body.graph.inputs, *body.graph.outputs]
            for mention in mentions:
                if mention.name in renames:
                    draft.replace([mention], renames[mention.name])
            draft.entries.update(renames)
        return self

    def set_outputs(self, names: str | Iterable[str]) -> Self:
        """Make these tensors the outputs, and remove what only the former ones needed."""
        with self._pruning(), self._draft() as draft:
            graph = draft.body.graph
            inputs = [name.name for name in graph.inputs]
            draft.edits += splices.set_interface(
                draft.source, graph, inputs, _outputs(draft, names)
            )
        return self

    def extract(self, inputs: str | Iterable[str], outputs: str | Iterable[str]) -> Self:
        """Keep what lies between some tensors. Former inputs that it needs follow `inputs`."""
        with self._draft() as draft:
            body, cut = draft.body, [draft.body.find(n) for n in dict.fromkeys(_listed(inputs))]
            results = _outputs(draft, outputs)
            wanted = {body.find(name) for name in results} - set(cut)
            live = pruning.needed(draft, [index for index, _ in wanted], cut)
            former = body.defining(body.graph.inputs)
            _declare_inputs(draft, [each for each in cut if each not in former], live)
            pruning.keep_only(draft, live | {index for index, _ in cut})
            names = [name for _, name in cut]
            names += [n.name for n in body.graph.inputs if body.find(n.name)[0] in live]
            draft.edits += splices.set_interface(
                draft.source, body.graph, list(dict.fromkeys(names)), results
            )
        return self

    @contextmanager
    def _draft(self) -> Iterator[Draft]:
        draft = Draft(self._text)
        yield draft
        self._text = draft.result()

    @contextmanager
    def _pruning(self) -> Iterator[None]:
        spared = pruning.unused_names(Draft(self._text))
        with self._atomic():
            yield
            with self._draft() as draft:
                pruning.sweep(draft, spared)

    @contextmanager
    def _atomic(self) -> Iterator[None]:
        before = self._text
        try:
            yield
        except Error:
            self._text = before
            raise


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _outputs(draft: Draft, names: str | Iterable[str]) -> list[str]:
    outputs = [draft.body.find(name)[1] for name in dict.fromkeys(_listed(names))]
    if not outputs:
        raise Error("a graph needs at least one output", "usage")
    return outputs


def _new_name(draft: Draft, name: str | None, stem: str) -> str:
    if name is None:
        return draft.names.fresh(stem if spell_name(stem) == stem else "inserted")
    if draft.names.fresh(checked_name(name)) != name:
        raise Error(f"the name '{name}' is taken", "duplicate")
    return name


def _statements(
    draft: Draft,
    names: list[str],
    callee: str,
    operands: Sequence[Any],
    keywords: Mapping[str, Any],
) -> list[str]:
    draft.enable(callee)
    writer = draft.writer(callee, names[0])
    call = writer.call(callee, operands, keywords)
    return [*draft.declarations, f"{writer.target(names)} = {call};"]


def _operands_of(draft: Draft, values: Iterable[Any]) -> Iterator[Definition]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _operands_of(draft, value)
        elif isinstance(value, str) and value in draft.body.latest:
            yield draft.body.latest[value]


def _set_argument(draft: Draft, name: str, parameter: str, value: Any) -> None:
    index, _ = draft.body.find(name)
    statement, call = draft.body.statements[index], draft.body.call_at(index)
    if call is None:
        span = draft.model.document.span(statement)
        raise Error(f"'{name}' is not assigned by a call, so it has no arguments", "usage", span)
    writer = draft.writer(call.callee.name, name)
    order = list(writer.signature.by_name) if writer.signature else []
    keys = [
        a.name.name if a.name else "".join(order[i : i + 1]) for i, a in enumerate(call.arguments)
    ]
    if order and parameter not in (*order, *keys):
        message = f"{call.callee.name} has no parameter '{parameter}'"
        raise misspelt(message, "unknown-argument", parameter, order)
    if value is None and parameter in keys:
        position = keys.index(parameter)
        draft.edits += splices.remove_item(draft.source, call.arguments, position)
        for key, later in list(zip(keys, call.arguments, strict=True))[position + 1 :]:
            if later.name is None:
                draft.edits.append(Edit(later.start, later.start, f"{key} = "))
    elif value is not None:
        text = writer.argument(parameter, value)
        named = f"{spell_name(parameter)} = {text}"
        if parameter in keys:
            draft.replace([call.arguments[keys.index(parameter)].value], text)
        elif call.arguments:
            draft.edits += splices.append_item(draft.source, call.arguments[-1], named)
        else:
            draft.edits.append(Edit(call.end - 1, call.end - 1, named))
        draft.edits.append(splices.insert_before(draft.source, statement, draft.declarations))


def _bypass(draft: Draft, definition: Definition) -> None:
    body, (index, name) = draft.body, definition
    statement = body.statements[index]
    span, results = draft.model.document.span(statement), syntax.names_in(statement.target)
    readers = [use for result in results for use in body.uses[index, result.name]]
    outputs = [n for n in body.graph.outputs if body.latest.get(n.name, (-1,))[0] == index]
    if readers or outputs:
        if len(results) > 1 or not body.reads[index]:
            raise Error(f"'{name}' is in use, and no operand can take its place", "usage", span)
        source = body.reads[index][0]
        if any(i > source[0] and i != index and n == source[1] for i, n in body.targets):
            message = f"'{source[1]}' is assigned again later; flatten the model first"
            raise Error(message, "usage", span)
        draft.replace([*readers, *outputs], spell_name(source[1]))
    inputs = [n.name for n in body.graph.inputs if body.latest.get(n.name, (-1,))[0] != index]
    kept_outputs = [n.name for n in body.graph.outputs]
    draft.edits += splices.set_interface(draft.source, body.graph, inputs, kept_outputs)
    pruning.keep_only(draft, set(range(len(body.statements))) - {index})


def _declare_inputs(draft: Draft, cut: list[Definition], live: set[int]) -> None:
    """Replace each statement that is cut by externals, or follow it with them if it has to stay."""
    body, tensors = draft.body, elaborate(draft.model).graph.tensors
    lines: dict[int, list[str]] = {}
    for index, name in cut:
        if name not in tensors:
            span = draft.model.document.span(body.targets[index, name])
            raise Error(
                f"the shape of '{name}' is not known, so it cannot be an input", "usage", span
            )
        callee, keywords = external_call(tensors[name].fact, draft.model.library.dialect)
        lines.setdefault(index, []).extend(_statements(draft, [name], callee, [], keywords))
        if index in live:
            draft.replace([body.targets[index, name]], _new_name(draft, None, f"{name}_unused"))
    for index, externals in lines.items():
        statement = body.statements[index]
        if index in live:
            draft.edits.append(splices.insert_after(draft.source, statement, externals))
        else:
            draft.replace([statement], splices.separator(draft.source, statement).join(externals))
