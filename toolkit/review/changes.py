"""What a diff finds, as plain data."""

from collections import Counter
from typing import Any, Literal, get_args

from attrs import asdict, define, field, frozen

from nnefkit.arrays.statistics import Distance
from nnefkit.grammar.source import Span

Kind = Literal[
    "interface",
    "added",
    "removed",
    "replaced",
    "attribute",
    "rewired",
    "fragment",
    "quantization",
    "weights",
    "renamed",
]
LONGEST_QUOTE = 400


@frozen
class Place:
    """A place in a model's text. `text` is what stands there, on one line and cut short if long."""

    file: str
    line: int | None = None
    text: str = ""

    @staticmethod
    def of(span: Span) -> "Place":
        end = min(span.end, span.start + LONGEST_QUOTE)
        text = " ".join(span.source.text[span.start : end].split()) + (
            " ..." if end < span.end else ""
        )
        return Place(span.source.name, span.line, text)

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@frozen
class Difference:
    """Something named, as it was and as it is; None where it is absent."""

    name: str
    old: str | None
    new: str | None


@define(eq=False)
class Change:
    """One difference between two models.

    `old` and `new` name the statement's first result, or else what `subject` says they name.
    """

    kind: Kind
    old: str | None
    new: str | None
    subject: str
    old_place: Place | None = None
    new_place: Place | None = None
    arguments: list[Difference] = field(factory=list)
    values: Distance | None = None
    readers: list[Difference] = field(factory=list)
    """For an added or removed statement, the operands of others that changed with it."""
    shapes: list[Difference] = field(factory=list)
    """The tensors whose shape or type changes because of this."""
    changes: "list[Change]" = field(factory=list)
    """For a fragment, what changed in it."""
    submodel: str | None = None


@frozen
class TensorDifference:
    """How the two models' values of one tensor differ. `distance` is None for unequal shapes."""

    old: str
    new: str
    old_fact: str
    new_fact: str
    distance: Distance | None

    @property
    def differs(self) -> bool:
        return self.distance is None or self.distance.changed > 0


@frozen
class Run:
    """The result of running two models. `failure` says why they could not be run."""

    inputs: str
    outputs: list[TensorDifference] = field(factory=list)
    first: TensorDifference | None = None
    first_place: Place | None = None
    failure: str | None = None


@frozen
class Summary:
    """The counts are None for a model that has an error; symbolic ones are text."""

    inputs: list[Difference]
    outputs: list[Difference]
    parameters: tuple[int | None, int | None]
    multiply_adds: tuple[int | str | None, int | str | None]


@define(eq=False)
class Findings:
    """All that a diff found.

    `notes` tell what was not compared, and what differs without changing any number.
    """

    changes: list[Change]
    summary: Summary
    notes: list[str]
    run: Run | None = None

    @property
    def equivalent(self) -> bool:
        return all(change.kind == "renamed" for change in self.changes)

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(change.kind for change in self.changes)
        return {kind: counts[kind] for kind in get_args(Kind) if counts[kind]}

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return {
            "equivalent": self.equivalent,
            "changes": list(map(_as_dict, self.changes)),
            "summary": {"counts": self.counts, **asdict(self.summary)},
            "notes": self.notes,
            "run": self.run and asdict(self.run),
        }


def _as_dict(change: Change) -> dict[str, Any]:
    details = asdict(change, filter=lambda attribute, _: attribute.name != "changes")
    details["changes"] = list(map(_as_dict, change.changes))
    return {key: value for key, value in details.items() if value or key in ("old", "new")}
