"""The tensors behind a graph's steps, as far as the model elaborates."""

from functools import cached_property

from attrs import define

from nnefkit.grammar.errors import Diagnostic
from nnefkit.model import Model
from nnefkit.nnef.deserializer.model import Elaboration, elaborate
from nnefkit.nnef.values import Tensor
from nnefkit.outline.steps import Body, Ref


@define(eq=False, slots=False)
class Inferred:
    model: Model
    body: Body

    @cached_property
    def elaboration(self) -> Elaboration:
        """A text that comes without its weights goes by their declared types."""
        own = self.model.elaboration
        has_weights = any(path.endswith(".dat") for path in self.model.text.files.blobs)
        if has_weights or not self.model.text.library.dialect.file_decides_type or not _errors(own):
            return own
        return elaborate(self.model.text, "ignored")

    @cached_property
    def errors(self) -> list[Diagnostic]:
        return _errors(self.elaboration)

    @property
    def is_partial(self) -> bool:
        return bool(self.errors) or any(d.code == "unchecked" for d in self.elaboration.diagnostics)

    def tensor(self, ref: Ref) -> Tensor | None:
        step = self.body.steps[ref.step]
        if ref.result < len(step.targets):
            tensors = self.elaboration.tensors_at(step.targets[ref.result].start)
            return tensors[-1] if tensors else None
        return self._nested.get((step.place.start, step.place.end))

    def results(self, index: int) -> list[Tensor | None]:
        """Those that have names; for an output, the one that it passes on."""
        step = self.body.steps[index]
        named = [Ref(index, result) for result in range(len(step.targets))]
        return list(map(self.tensor, step.refs if step.role == "output" else named))

    @cached_property
    def _nested(self) -> dict[tuple[int, int], Tensor]:
        """A call's own node comes after those of its literals, which share its place."""
        return {
            (span.start, span.end): node.output
            for node in self.elaboration.graph.nodes
            if (span := node.origin.span) and not node.origin.caller and len(node.outputs) == 1
        }


def _errors(elaboration: Elaboration) -> list[Diagnostic]:
    return [d for d in elaboration.diagnostics if d.severity == "error"]
