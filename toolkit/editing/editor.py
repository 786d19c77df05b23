"""The edits that users ask for."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Protocol, Self, TypeVar

from nnefkit.editing import statements, weights
from nnefkit.editing.draft import Draft
from nnefkit.editing.python_values import as_array
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import deep_recursion
from nnefkit.nnef.deserializer.model import Elaboration
from nnefkit.nnef.files import GRAPH
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import leaves


class Editable(Protocol):
    """What an editor needs of `nnefkit.Model`, which itself depends on this module."""

    text: TextModel

    def __init__(self, text: TextModel) -> None: ...

    @property
    def elaboration(self) -> Elaboration: ...


ModelType = TypeVar("ModelType", bound=Editable)


class Editor(Generic[ModelType]):
    """A chain of edits to a model. They name a statement by a tensor that it assigns.

    The model may be invalid between edits: `finish` checks it. An edit that raises changes nothing.
    """

    def __init__(self, model: ModelType) -> None:
        self._original = model
        self._draft = Draft(model.text)
        self._series: str | None = None
        self._touched: set[str] = set()

    @deep_recursion
    def finish(self) -> ModelType:
        """The edited model. Raises if the edits caused an error that the original did not have."""
        self._settle()
        model = type(self._original)(self._draft.model)
        for error in model.elaboration.diagnostics:
            if error.severity == "error" and not any(
                (error.code, error.message) == (known.code, known.message)
                for known in self._original.elaboration.diagnostics
            ):
                raise Error(error)
        return self._without_orphans(model)

    def set_arguments(self, name: str, /, **values: Any) -> Self:
        """Change the call that assigns `name`. `None` restores an argument's default.

        For a tensor, give the name of one, a number, or an array, which becomes a weight.
        """
        values = {parameter.removesuffix("_"): value for parameter, value in values.items()}
        given = {parameter: value for parameter, value in values.items() if value is not None}
        if self._series == "insertions" or name in self._draft.added:
            self._settle()
        body = self._draft.body
        index, _ = body.find(name)
        results = [result.name for result in syntax.names_in(body.statements[index].target)]
        is_apart = index in self._draft.variables.at or len(given) < len(values) or _retypes(given)
        with self._step(None if is_apart else "arguments", results):
            statements.assign(self._draft, name, given)
            for parameter in values.keys() - given.keys():
                self._settle()
                statements.restore_default(self._draft, name, parameter)
        return self

    def replace_weight(self, name: str, array: Any) -> Self:
        """Store other values, of any shape, for the variable that has this name or label."""
        if self._series == "insertions" or name in self._draft.added:
            self._settle()
        with self._step("arguments", [self._draft.variables.find(name).path]):
            weights.replace_weight(self._draft, name, as_array(array, name))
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
        words = {v for v in leaves([after, *operands, *keywords.values()]) if isinstance(v, str)}
        if not words.isdisjoint(self._draft.added):
            self._settle()
        tensors = [word for word in words if word in self._draft.body.latest]
        with self._step(None if _retypes(keywords) else "insertions", tensors):
            if name is None:
                name = self._draft.fresh_name(f"{after}_{operation}")
            else:
                self._draft.claim(name)
            statements.insert(self._draft, after, name, operation, operands, keywords)
        return self

    def append(
        self, operation: str, /, *operands: Any, name: str | Sequence[str], **keywords: Any
    ) -> Self:
        """Add `name = operation(...)` at the end, for `set_outputs` to choose."""
        with self._step():
            names = list(map(self._draft.claim, _listed(name)))
            if not names:
                raise Error(f"the results of {operation} need names", "usage")
            statements.append(self._draft, names, operation, operands, keywords)
        return self

    def remove(self, *names: str) -> Self:
        """Remove statements, and what only they used.

        The readers of each get its first operand that depends on an input, or else its first.
        """
        with self._pruning():
            statements.bypass(self._draft, names)
        return self

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Self:
        """Rename tensors, all at once, in `graph.quant` too. Labels stay."""
        with self._step():
            statements.rename(self._draft, {**(names or {}), **more})
        return self

    def set_outputs(self, names: str | Iterable[str]) -> Self:
        """Make these tensors the outputs, and remove what only the former ones needed."""
        with self._pruning():
            statements.set_outputs(self._draft, _listed(names))
        return self

    def extract(self, inputs: str | Iterable[str], outputs: str | Iterable[str]) -> Self:
        """Keep what lies between some tensors. Former inputs that it needs follow `inputs`."""
        with self._step():
            statements.extract(self._draft, _listed(inputs), _listed(outputs))
        return self

    @contextmanager
    def _step(self, series: str | None = None, touching: Collection[str] = ()) -> Iterator[None]:
        """Edits of one `series` that touch different things share a draft, and so one parse."""
        if series is None or series != self._series or not self._touched.isdisjoint(touching):
            self._settle()
        draft = self._draft
        edits, files = len(draft.edits), len(draft.files)
        try:
            with deep_recursion:
                yield
            if series is None:
                self._settle()
        except BaseException:
            self._draft = Draft(draft.model, draft.edits[:edits], draft.files[:files])
            self._settle()
            raise
        self._series = series
        self._touched.update(touching)

    @contextmanager
    def _pruning(self) -> Iterator[None]:
        with self._step():
            spared = statements.unused_names(self._draft)
            yield
            self._settle()
            statements.sweep(self._draft, spared)

    def _without_orphans(self, model: ModelType) -> ModelType:
        """Only evaluating tells which files a label that a fragment computes has stopped naming."""
        text, after = model.text, model.elaboration
        if any(diagnostic.severity == "error" for diagnostic in after.diagnostics):
            return model
        blobs = text.files.blobs
        submodels = tuple(path.removesuffix(GRAPH) for path in blobs if path.endswith(f"/{GRAPH}"))
        unread = (self._original.elaboration.weights.keys() - after.weights.keys()) & blobs.keys()
        orphans = dict.fromkeys(path for path in unread if not path.startswith(submodels))
        if not orphans:
            return model
        return type(model)(TextModel(text.document, text.files.changed(orphans), text.library))

    def _settle(self) -> None:
        if self._draft.edits or self._draft.files:
            self._draft = Draft(self._draft.result())
        self._series, self._touched = None, set()


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _retypes(keywords: Mapping[str, Any]) -> bool:
    """Whether an edit may change the types that the arrays of later edits must take."""
    return not keywords.keys().isdisjoint(("to", "datum_type", "generic"))
