"""Changes of stored tensors: new widths, new types, and retraining by layer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import hypot, inf
from statistics import median

from attrs import frozen

from nnefkit.arrays.statistics import Distance, Stored, distance
from nnefkit.layers import Layer, block_of, common_layer, is_region, layer_name, numbered_layers
from nnefkit.review.changes import Change
from nnefkit.review.groups.drafts import Draft, Rank, by_key, where
from nnefkit.review.groups.pending import Pending
from nnefkit.review.wording import alarms, arrows, measured, plural, some

COLUMNS = ("layer", "tensors", "relative", "most in")
MOST_APART = 3
_FEWEST_ROWS = 4
_MOST_EXTENTS_APART = 6
# Widths are rounded to multiples of 8 or so, which blurs their common factor.
_SAME_FACTOR = 0.15
# Shorter axes are those of kernels rather than of channels.
_LEAST_WIDTH = 8
# A conversion that moves one tensor this many times further than the median did more than round.
_OUTLIER = 10
_ROUNDING = 0.02


@frozen
class StoredChange:
    """A change of a variable, with its files where those are known."""

    change: Change
    name: str
    layer: Layer
    old: Stored | None = None
    new: Stored | None = None

    def argument(self, name: str) -> tuple[str, str] | None:
        found = (x for x in self.change.arguments if x.name == name)
        return next(((x.old or "", x.new or "") for x in found), None)

    @property
    def is_vector(self) -> bool:
        shape = self.new.weight.shape if self.new and self.new.weight else ()
        return sum(extent > 1 for extent in shape) <= 1

    @property
    def values(self) -> Distance:
        return self.change.values or Distance(0, 0, 0.0, 0.0, 0, 0)


def take_changes(pending: Pending) -> list[StoredChange]:
    (old, new), found = pending.sides, []
    for change, (a, b) in list(pending.left.items()):
        if change.kind == "weights":
            pending.take([change])
            mine, theirs = old.body.steps[a], new.body.steps[b]
            layer = new.outer + new.body.layers[b]
            found.append(
                StoredChange(change, theirs.label or theirs.name, layer, mine.stored, theirs.stored)
            )
    return found


def groups(changes: list[StoredChange], edited: Sequence[Pending]) -> Iterator[Draft]:
    def kind(item: StoredChange) -> str:
        if item.values.new_nan or item.values.new_infinite:
            return "broken"
        names = [argument.name for argument in item.change.arguments]
        return next(
            (n for n in ("shape", "stored as") if n in names), "other" if names else "values"
        )

    kinds = defaultdict(list, {kind(items[0]): items for items in by_key(changes, kind)})
    yield from _broken(kinds["broken"])
    yield from _reshaped(kinds["shape"])
    for items in by_key(kinds["stored as"], _types):
        yield _converted(items)
    for items in by_key(kinds["other"], lambda item: tuple(x.name for x in item.change.arguments)):
        yield _together(f"other {items[0].change.arguments[0].name}", items, Rank.STORAGE)
    if len(kinds["values"]) > MOST_APART:
        yield _retrained(kinds["values"], edited)
    else:
        yield from (_alone(item, Rank.WEIGHTS) for item in kinds["values"])


def _alone(item: StoredChange, rank: Rank) -> Draft:
    change = item.change
    words = [arrows(change.arguments), measured(change.values) if change.values else ""]
    summary = f"weights {item.name}: {', '.join(filter(None, words))}"
    return Draft(summary, [change], rank, layer=_named(item.layer), is_plain=True)


def _together(
    what: str, items: list[StoredChange], rank: Rank, figures: str = "", count: int = 0
) -> Draft:
    layers = [_named(item.layer) for item in items]
    root = common_layer(layers)
    is_one_block = bool(numbered_layers(root)) or len(set(layers)) == 1 and bool(root)
    tensors = plural(count or len(items), "tensor") if len(items) > 1 else items[0].name
    ending = where([root], [root], []) if is_one_block and len(items) > 1 else ""
    changes, spread = [item.change for item in items], 1 if is_one_block else len(items)
    return Draft(f"{what} in {tensors}{figures}{ending}", changes, rank, spread, root)


def _named(layer: Layer) -> Layer:
    return tuple(part for part in layer if not is_region((part,)))


def _broken(items: list[StoredChange]) -> Iterator[Draft]:
    if len(items) <= MOST_APART:
        yield from (_alone(item, Rank.ALARM) for item in items)
        return
    counts = sum(i.values.new_nan for i in items), sum(i.values.new_infinite for i in items)
    draft = _together(f"{' and '.join(alarms(*counts))} values", items, Rank.ALARM)
    draft.details = [_alone(item, Rank.ALARM).summary for item in items]
    yield draft


def _extents(item: StoredChange) -> list[tuple[str, str]]:
    """The extents that changed; none if the rank did."""
    old, new = (re.findall(r"\b\d{1,18}\b", shape) for shape in item.argument("shape") or ("", ""))
    pairs = zip(old, new, strict=True) if len(old) == len(new) else ()
    return list(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]))


def _reshaped(items: list[StoredChange]) -> Iterator[Draft]:
    """Widths that grew by about one factor are one edit. Any other extent is an edit of its own."""
    extents = {item.change: _extents(item) for item in items}
    counts = Counter(pair for pairs in extents.values() for pair in pairs)
    common = [pair for pair, count in counts.most_common() if count > 1 and _is_width(pair)]
    scaled = {pair for pair in common if abs(_growth(pair) / _growth(common[0]) - 1) < _SAME_FACTOR}

    def oddest(item: StoredChange) -> tuple[str, str] | None:
        pairs = extents[item.change]
        odd = (pair for pair in pairs if pair not in scaled)
        return min(odd, key=counts.__getitem__, default=common[0] if scaled and pairs else None)

    drafts = []
    for like in by_key(items, oddest):
        pair = oddest(like[0])
        if len(like) == 1:
            draft = _alone(like[0], Rank.LONE)
        elif pair is None:
            draft = _together("another rank", like, Rank.STORAGE)
        else:
            used = Counter(x for item in like for x in extents[item.change] if x in scaled)
            used = used if pair in scaled else Counter({pair: len(like)})
            ((old, new), count), *more = used.most_common()
            others = some(("{} -> {} in {:,}".format(*x, n) for x, n in more), 4)
            what = f"{'width' if _is_width(pair) else 'extent'} {old} -> {new}"
            draft = _together(what, like, Rank.STORAGE, others and f", {others}", count)
            draft.rank = Rank.LONE if draft.spread == 1 else draft.rank
        draft.extents = {x for item in like for x in extents[item.change]}
        drafts.append(draft)
    drafts.sort(key=lambda draft: -len(draft.changes))
    if len(drafts) > _MOST_EXTENTS_APART:
        rest = {change for draft in drafts[1:] for change in draft.changes}
        merged = _together("other shapes", [x for x in items if x.change in rest], Rank.STORAGE)
        merged.details = [draft.summary for draft in reversed(drafts[1:])]
        merged.extents = set(counts)
        drafts[1:] = [merged]
    yield from drafts


def _growth(pair: tuple[str, str]) -> float:
    return max(int(pair[1]), 1) / max(int(pair[0]), 1)


def _is_width(pair: tuple[str, str]) -> bool:
    return max(map(int, pair)) >= _LEAST_WIDTH


def _types(item: StoredChange) -> tuple[str, ...]:
    """Blocks go by their usual name."""
    formats = (s.weight.block_format if s and s.weight else None for s in (item.old, item.new))
    names = item.argument("stored as") or ("", "")
    return tuple(f.name if f else name for f, name in zip(formats, names, strict=True))


def _converted(items: list[StoredChange]) -> Draft:
    old, new = (
        sum(stored.weight.blob.size for stored in side if stored and stored.weight)
        for side in ([item.old for item in items], [item.new for item in items])
    )
    figures = f", {_bytes(old)} -> {_bytes(new)}"
    draft = _together(" -> ".join(_types(items[0])), items, Rank.STORAGE, figures)
    # Integers that stand for floats have their scale elsewhere, so their distance says nothing.
    kinds = {s.weight.dtype.kind == "f" for s in (items[0].old, items[0].new) if s and s.weight}
    if len(kinds) == 1 and any(item.change.values for item in items):
        errors = [_relative([item.values]) for item in items]
        worst = errors.index(max(errors))
        overall = _relative(item.values for item in items)
        draft.details = [
            f"relative {overall:.3g}, at most {errors[worst]:.3g} in {items[worst].name}"
        ]
        if errors[worst] > max(_OUTLIER * median(errors), _ROUNDING):
            draft.summary += f"; {items[worst].name} changed far more than the others"
    return draft


def _bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.0f} {unit}" if count >= 10 or unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def _relative(distances: Iterable[Distance]) -> float:
    """Of several tensors taken as one, so that a bias near zero counts for as little as it is."""
    found = list(distances)
    return _ratio(hypot(*(x.difference_norm for x in found)), hypot(*(x.norm for x in found)))


def _ratio(moved: float, norm: float) -> float:
    return moved / norm if norm else inf if moved else 0.0


def _retrained(items: list[StoredChange], edited: Sequence[Pending]) -> Draft:
    root = common_layer(item.layer for item in items)
    rows = by_key(items, lambda item: block_of(item.layer, root) or item.name)
    if len(rows) < _FEWEST_ROWS:
        rows = by_key(items, lambda item: item.layer or item.name)
    layers = [common_layer(item.layer for item in row) for row in rows]
    others = _unchanged(edited, {layer for layer in layers if layer}, items)
    norms = [
        hypot(*(item.values.norm for item in row), *map(_norm, others.get(layer, ())))
        for layer, row in zip(layers, rows, strict=True)
    ]
    # A bias in a row of its own has no matrix beside it, so it is ranked as if it had.
    biases = [
        len(row) == 1 and row[0].is_vector and layer not in others
        for layer, row in zip(layers, rows, strict=True)
    ]
    measures = []
    typical = median([n for n, is_bias in zip(norms, biases, strict=True) if not is_bias] or [0])
    for layer, row, norm, is_bias in zip(layers, rows, norms, biases, strict=True):
        moved = hypot(*(item.values.difference_norm for item in row))
        most = max(row, key=lambda item: item.values.difference_norm).name
        name, total = layer_name(layer) or most, len(row) + len(others.get(layer, ()))
        most = "" if most == name else most.replace("/", ".").removeprefix(f"{name}.")
        cells = name, f"{len(row):,} of {total:,}", f"{_ratio(moved, norm):.3g}", most
        measures.append((_ratio(moved, max(norm, typical) if is_bias else norm), cells))
    measures.sort(key=lambda measure: -measure[0])
    figures = f", relative {_relative(item.values for item in items):.3g}"
    draft = _together("new values", items, Rank.WEIGHTS, figures)
    draft.table = [COLUMNS, *(cells for _, cells in measures)]
    return draft


def _unchanged(
    edited: Sequence[Pending], layers: set[Layer], changed: list[StoredChange]
) -> dict[Layer, list[Stored]]:
    """The other tensors of each of these layers that both models have, but for single numbers."""
    found, seen = defaultdict(list), {item.new for item in changed}
    for side in (pending.new for pending in edited):
        for index, step in enumerate(side.body.steps):
            stored = step.stored
            if stored and stored not in seen and step.item_count > 1 and index not in side.own:
                seen.add(stored)
                layer = side.outer + side.body.layers[index]
                around = (layer[:depth] for depth in range(len(layer), 0, -1))
                found[next((x for x in around if x in layers), ())].append(stored)
    found.pop((), None)
    return found


def _norm(stored: Stored) -> float:
    """Integers are positions or codes, and would swamp the weights."""
    if stored.weight is None or stored.weight.dtype.kind != "f":
        return 0.0
    items = stored.weight.read()
    return distance(items, items).norm
