"""Operations whose result is as long as the input's items make it."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.facts import INT64, Array, Fact, require_float, require_room, widened
from nnefkit.registry.annotations import IntegerFact, Of, UntypedFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.tract_core.operands import require_shape, require_single, whole_number


@primitive("tract_onnx_non_zero")
class NonZero(Primitive):
    """A column of coordinates for each item that is not zero. `count_symbol` names their count."""

    count_symbol: str | None = None

    def infer(self, input: UntypedFact) -> IntegerFact:
        require(input.type_name != "string", "it cannot be applied to strings", "type")
        count = dims.symbol(self.count_symbol) if self.count_symbol else dims.UNKNOWN
        return Fact(INT64, (input.rank, count))

    def run(self, input: Array) -> Array:
        require_room((input.ndim, int(np.count_nonzero(input))), INT64)
        return np.argwhere(input).T.astype(INT64, copy=False)


@primitive("tract_onnx_non_max_suppression")
class NonMaxSuppression(Primitive):
    """The best boxes of each class that overlap no better one, as rows of (batch, class, box).

    A box is two corners, or with `center_point_box`, a centre and a size. A limit of 0 is none.
    """

    center_point_box: int = 0

    def infer(
        self,
        boxes: Fact,
        scores: Fact,
        max_output_boxes_per_class: Annotated[Fact, Of("integer", 0)],
        iou_threshold: Annotated[Fact, Of(default=0.0)],
        score_threshold: Fact | None,
    ) -> IntegerFact:
        require(self.center_point_box in (0, 1), "'center_point_box' is 0 or 1", "argument")
        require_float(scores, "scores")
        if scores.rank != 3:
            raise Error(f"'scores' must be [batch, classes, boxes], but is {scores}", "shape")
        require_shape(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
        require_single(max_output_boxes_per_class, "max_output_boxes_per_class")
        require_single(iou_threshold, "iou_threshold")
        require_single(score_threshold or iou_threshold, "score_threshold")
        return Fact(INT64, (dims.UNKNOWN, 3))

    def run(
        self, boxes: Array, scores: Array, limit: Array, overlap: Array, least: Array | None
    ) -> Array:
        most = whole_number(limit, "max_output_boxes_per_class")
        first, second = np.split(widened(boxes), 2, -1)
        if self.center_point_box:
            first, second = first - second / 2, first + second / 2
        lows, highs = np.minimum(first, second), np.maximum(first, second)
        rows = []
        for batch, kind in np.ndindex(scores.shape[:2]) if scores.size else ():
            order = np.argsort(-scores[batch, kind], stable=True)
            if least is not None:
                order = order[scores[batch, kind, order] > least.item()]
            kept = _survivors(order, lows[batch], highs[batch], overlap.item())
            rows += [(batch, kind, box) for box in islice(kept, max(most, 0) if most else None)]
        return np.array(rows, INT64).reshape(-1, 3)


def _survivors(order: Array, lows: Array, highs: Array, threshold: float) -> Iterator[int]:
    areas = (highs - lows).prod(-1)
    while len(order):
        best, order = order[0], order[1:]
        yield best
        sides = np.minimum(highs[order], highs[best]) - np.maximum(lows[order], lows[best])
        shared = np.maximum(sides, 0).prod(-1)
        overlap = shared / (areas[order] + areas[best] - shared)
        order = order[~((shared > 0) & (overlap > threshold))]


OPERATIONS: list[Entry] = [NonZero, NonMaxSuppression]
