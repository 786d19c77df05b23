"""What follows from the changes: shapes, costs, and faults."""

from nnefkit.grammar.errors import Diagnostic
from nnefkit.nnef.values import Tensor
from nnefkit.review.changes import Change, Difference, Summary
from nnefkit.review.comparison import Comparison
from nnefkit.review.costs import costs
from nnefkit.review.inferred import Inferred
from nnefkit.review.pairing import NONE
from nnefkit.review.steps import Step


def blame_shapes(comparison: Comparison, old: Inferred, new: Inferred) -> None:
    """Give each tensor whose shape or type has changed to the one change that caused it."""
    causes: dict[int, Change] = {}
    reshaped: set[int] = set()
    for b, step in enumerate(new.body.steps):
        own = next(filter(_may_reshape, comparison.at.get(b, ())), None)
        sources = [ref.step for ref in step.refs if ref.step in causes]
        inherited = next((causes[source] for source in sources if source in reshaped), None)
        cause = inherited or own or (causes[sources[0]] if sources else None)
        if cause is None:
            continue
        causes[b], a = cause, comparison.backward[b]
        pairs = [] if a == NONE else _known_pairs(old.results(a), new.results(b))
        changed = [(result, x, y) for result, x, y in pairs if x != y]
        if changed or inherited and not pairs:
            reshaped.add(b)
        if step.role == "call" or step.role == "output" and comparison.at.get(b) and not inherited:
            cause.shapes += [Difference(_name(step, result), x, y) for result, x, y in changed]


def summary(comparison: Comparison, old: Inferred, new: Inferred) -> Summary:
    def described(side: Inferred, index: int) -> str | None:
        if index == NONE:
            return None
        tensor = next(iter(side.results(index)), None)
        return side.body.steps[index].name + (f": {tensor.fact}" if tensor else "")

    def ports(role: str) -> list[Difference]:
        pairs = [
            (a, b) for b, a in enumerate(comparison.backward) if new.body.steps[b].role == role
        ]
        pairs += [
            (a, b)
            for a, b in enumerate(comparison.forward)
            if b == NONE and old.body.steps[a].role == role
        ]
        found = []
        for a, b in pairs:
            name = old.body.steps[a].name if b == NONE else new.body.steps[b].name
            before, after = described(old, a), described(new, b)
            # A shape that a fault hides on one side has not thereby changed.
            if before != after and not (before and after and name in (before, after)):
                found.append(Difference(name, before, after))
        return found

    before, after = (
        None if side.is_partial else costs(side.elaboration.graph) for side in (old, new)
    )
    work = [c.multiply_adds if c else None for c in (before, after)]
    first, second = (n if n is None or isinstance(n, int) else str(n) for n in work)
    parameters = (before.parameters if before else None, after.parameters if after else None)
    return Summary(ports("input"), ports("output"), parameters, (first, second))


def fault_notes(old: Inferred, new: Inferred) -> list[str]:
    return [
        f"A fault hides shapes and costs of the {which} model: {_brief(side.faults[0])}"
        for which, side in (("old", old), ("new", new))
        if side.faults
    ]


def fault_change(old: Inferred, new: Inferred) -> Change | None:
    """Models that say the same may still differ in whether they load, say by an extension line."""
    if bool(old.faults) == bool(new.faults):
        return None
    before, after = (_brief(side.faults[0]) if side.faults else None for side in (old, new))
    return Change("interface", None, None, "fault", arguments=[Difference("fault", before, after)])


def _may_reshape(change: Change) -> bool:
    return change.kind != "weights" or bool(change.arguments)


def _known_pairs(old: list[Tensor | None], new: list[Tensor | None]) -> list[tuple[int, str, str]]:
    pairs = enumerate(zip(old, new, strict=False))
    return [(result, str(x.fact), str(y.fact)) for result, (x, y) in pairs if x and y]


def _name(step: Step, result: int) -> str:
    return step.targets[result].name if step.targets else step.name


def _brief(fault: Diagnostic) -> str:
    return f"{fault.message} ({fault.span or fault.path})"
