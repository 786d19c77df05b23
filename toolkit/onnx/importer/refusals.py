"""Gathers the nodes that cannot be imported, so that one error reports them all."""

from collections import Counter
from collections.abc import Sequence

from attrs import frozen
from onnx import NodeProto

from nnefkit.grammar.errors import Error, Note
from nnefkit.grammar.limits import MOST_ERRORS
from nnefkit.onnx.importer.reading import domain_of


@frozen(eq=False)
class Failure:
    """The value of an output that could not be built. It is reported if the model needs it."""

    node: NodeProto
    error: Error | None
    """None if the node only lacks its inputs. The message is empty if the operator has no rule."""
    causes: "tuple[Failure, ...]"


class Refused(Exception):
    """The exception by which failures leave a graph. `reason` blames the node around it too."""

    def __init__(self, failures: Sequence[Failure], reason: Error | None = None) -> None:
        self.failures, self.reason = tuple(failures), reason

    def as_error(self) -> Error:
        """Each operator with its count, and the first reason of each kind."""
        seen, pending = dict[Failure, None](), list(self.failures)
        while pending:
            if (failure := pending.pop()) not in seen:
                seen[failure] = None
                pending += failure.causes
        found = [(_operator(f.node), f.node, f.error) for f in reversed(seen) if f.error]
        reasons: dict[tuple[str, str], str] = {}
        for operator, node, error in found:
            if error.message and len(reasons) < MOST_ERRORS:
                place = node.name or next(iter(node.output), "")
                reasons.setdefault((operator, error.code), f"{operator} '{place}': {error.message}")
        counts = sorted(Counter(operator for operator, _, _ in found).items())
        listed = ", ".join(f"{name} ({n} node{'s' if n > 1 else ''})" for name, n in counts)
        code, *others = {error.code for _, _, error in found}
        notes = map(Note, reasons.values())
        return Error(f"cannot import {listed}", "unsupported" if others else code, notes=notes)


def _operator(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type
