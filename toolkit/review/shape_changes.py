"""What follows from the changes: shapes, costs, and errors."""

from nnefkit.costs import costs
from nnefkit.grammar.errors import Diagnostic
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.values import Tensor
from nnefkit.outline.steps import Ref, Step
from nnefkit.outline.tensors import Inferred
from nnefkit.review.changes import Change, Difference, Summary
from nnefkit.review.compare_bodies import Comparison
from nnefkit.review.match.cost import NONE

_WIRING = ("added", "removed", "rewired")


def blame_shapes(comparison: Comparison, old: Inferred, new: Inferred) -> None:
    """Give each tensor whose shape or type has changed to the one change that caused it."""
    causes: dict[int, Change] = {}
    reshaped: set[int] = set()
    for b, (a, step) in enumerate(zip(comparison.backward, new.body.steps, strict=True)):
        changes = list(filter(_may_reshape, comparison.at.get(b, ())))
        sources = [ref.step for ref in step.refs if ref.step in causes]
        if not changes and not sources:
            continue
        operands = _facts(new, step.refs)
        same_operands = a != NONE and _facts(old, old.body.steps[a].refs) == operands
        is_explained = same_operands and None not in operands
        inherited = [] if is_explained else [causes[s] for s in sources if s in reshaped]
        # An edit of the wiring comes first if it brought other shapes, and last if it did not.
        changes.sort(key=lambda change: (change.kind in _WIRING) == same_operands)
        # Failing those, a value has changed on which a shape depends.
        causes[b] = cause = [*inherited, *changes, *(causes[s] for s in sources)][0]
        pairs = [] if a == NONE else _known_pairs(old.results(a), new.results(b))
        changed = [(n, str(x), str(y)) for n, x, y in pairs if x != y and str(x) != str(y)]
        adds_a_shape = a == NONE and operands and _facts(new, [Ref(b)])[0] not in operands
        if changed or adds_a_shape or inherited and not pairs:
            reshaped.add(b)
        if step.role == "call" or step.role == "output" and changes and not inherited:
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
            # A shape that an error hides on one side has not thereby changed.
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


def error_notes(old: Inferred, new: Inferred) -> list[str]:
    return [
        f"An error hides shapes and costs of the {which} model: {_brief(side.errors[0])}"
        for which, side in (("old", old), ("new", new))
        if side.errors
    ]


def error_change(old: Inferred, new: Inferred) -> Change | None:
    """Models that say the same may still differ in whether they load, say by an extension line."""
    if bool(old.errors) == bool(new.errors):
        return None
    before, after = (_brief(side.errors[0]) if side.errors else None for side in (old, new))
    return Change("interface", None, None, "fault", arguments=[Difference("fault", before, after)])


def _may_reshape(change: Change) -> bool:
    return change.kind != "weights" or bool(change.arguments)


def _facts(side: Inferred, refs: list[Ref]) -> list[Fact | None]:
    return [tensor.fact if tensor else None for tensor in map(side.tensor, refs)]


def _known_pairs(
    old: list[Tensor | None], new: list[Tensor | None]
) -> list[tuple[int, Fact, Fact]]:
    pairs = enumerate(zip(old, new, strict=False))
    return [(result, x.fact, y.fact) for result, (x, y) in pairs if x and y]


def _name(step: Step, result: int) -> str:
    return step.targets[result].name if step.targets else step.name


def _brief(error: Diagnostic) -> str:
    return f"{error.message} ({error.span or error.path})"
