"""What a diff finds, as plain data."""

from collections import Counter
from math import inf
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
DEFAULT_TOLERANCE = 1e-4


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
class Group:
    """Changes that one action accounts for. `changes` are indices into the report's changes.

    `details` are further lines for a reader, and `table` has a heading and rows. A group that
    `is_plain` has one change, whose own lines say all. No cap cuts one that `is_kept`.
    """

    summary: str
    changes: list[int]
    details: list[str] = field(factory=list)
    table: list[tuple[str, ...]] = field(factory=list)
    place: Place | None = None
    layer: str = ""
    is_plain: bool = False
    is_kept: bool = False


@frozen
class TensorDifference:
    """How the two models' values of one tensor differ. `distance` is None for unequal shapes.

    Inside a fragment, a scan or a submodel, the names are paths such as `block3/mean`.
    """

    old: str
    new: str
    old_fact: str
    new_fact: str
    distance: Distance | None
    cosine: float | None = None
    top_agreement: float | None = None
    """The share of rows whose largest item is in the same place."""
    not_finite: tuple[int, int] = (0, 0)
    """How many places hold the same NaN or infinity on both sides, and how many on one only."""
    layer: str = ""
    place: Place | None = None

    @property
    def differs(self) -> bool:
        return self.distance is None or self.distance.changed > 0

    @property
    def error(self) -> float:
        """What a tolerance is held against: the relative difference, or infinity without one."""
        if self.distance is None or self.not_finite[1]:
            return inf
        if self.distance.relative is None:
            return inf if self.differs else 0.0
        return self.distance.relative


@frozen
class NotFinite:
    """A tensor of the new model, with how many of its items have become NaN or infinite."""

    name: str
    nan: int
    infinite: int
    layer: str
    place: Place | None


@frozen
class Run:
    """The result of running two models. `failure` says why they could not be run.

    `first` is the first tensor past a tolerance that the caller gave, or else the first that
    differs at all. `mismatches` lists the inputs and outputs whose names or shapes differ.
    """

    inputs: str
    outputs: list[TensorDifference] = field(factory=list)
    first: TensorDifference | None = None
    first_place: Place | None = None
    failure: str | None = None
    agree: bool = False
    tolerance: float = DEFAULT_TOLERANCE
    mismatches: list[str] = field(factory=list)
    tensors: list[TensorDifference] = field(factory=list)
    first_not_finite: NotFinite | None = None
    in_doubt: int = 0
    """How many tensors are left out, since they may not stand for the same thing."""
    unfinished: str | None = None
    """Why `tensors` stops early, if it does."""

    @property
    def first_past_tolerance(self) -> TensorDifference | None:
        return next((tensor for tensor in self.tensors if tensor.error > self.tolerance), None)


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
    groups: list[Group] = field(factory=list)
    """Every change but a rename is in one. What a reviewer must not miss comes first."""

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
            "groups": [{"summary": g.summary, "changes": g.changes} for g in self.groups],
        }


def _as_dict(change: Change) -> dict[str, Any]:
    details = asdict(change, filter=lambda attribute, _: attribute.name != "changes")
    details["changes"] = list(map(_as_dict, change.changes))
    return {key: value for key, value in details.items() if value or key in ("old", "new")}
