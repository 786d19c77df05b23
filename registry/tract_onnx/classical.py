"""ONNX's classical machine learning: tables of categories, and ensembles of decision trees."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, INT32, Array, Fact, require_room
from nnefkit.registry.annotations import AnyFact, IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.tract_core.operands import require_numbers

_TESTS = (np.equal, np.not_equal, np.less, np.greater, np.less_equal, np.greater_equal)
_NAN_PASSES = 0x100
_AGGREGATES: dict[str, np.ufunc] = {
    "SUM": np.add,
    "AVERAGE": np.add,
    "MAX": np.fmax,
    "MIN": np.fmin,
}


def _require_same_kind(a: Fact, b: Fact) -> None:
    require(a.type_name == b.type_name, f"{a} and {b} must hold the same kind of item", "type")


@primitive("tract_onnx_ml_direct_lookup")
class DirectLookup(Primitive):
    """The item of `values` at each index, or `fallback` where there is none."""

    def infer(self, input: IntegerFact, values: AnyFact, fallback: AnyFact) -> AnyFact:
        require(input.dtype.kind in "iu", f"the input must hold integers, but is {input}", "type")
        _require_same_kind(values, fallback)
        single = not dims.differ(dims.volume(fallback.shape), 1)
        require(single, f"'fallback' must be a single item, but is {fallback}")
        return values.with_shape(input.shape)

    def run(self, input: Array, values: Array, fallback: Array) -> Array:
        dtype = None if values.dtype.kind == "U" else values.dtype
        table = np.concatenate([values.ravel(), fallback.ravel()], dtype=dtype, casting="unsafe")
        known = (input >= 0) & (input < values.size)
        return np.asarray(table[np.where(known, input.astype(np.intp), -1)])


@primitive("tract_onnx_ml_reverse_lookup")
class ReverseLookup(Primitive):
    """The first index of each item among `keys`, or `fallback` where there is none."""

    fallback: int

    def infer(self, input: AnyFact, keys: AnyFact) -> IntegerFact:
        _require_same_kind(input, keys)
        require(-(2**31) <= self.fallback < 2**31, "'fallback' must fit in 32 bits", "argument")
        return Fact(INT32, input.shape)

    def run(self, input: Array, keys: Array) -> Array:
        indices = {key: index for index, key in reversed(list(enumerate(keys.ravel().tolist())))}
        found = [indices.get(item, self.fallback) for item in input.ravel().tolist()]
        return np.array(found, INT32).reshape(input.shape)


@primitive("tract_onnx_ml_tree_ensemble_classifier")
class TreeEnsemble(Primitive):
    """For each row of features, the scores that the leaves it reaches give to each class.

    The tables hold u32 items, and floats as their bits. `trees` has the index of each root.
    A row of `nodes` is (feature, node if true, node if false, threshold, test); the tests are
    ==, !=, <, >, <= and >=, from 1, plus 256 where NaN passes. A leaf has test 0, and starts with
    its range of rows in `leaves`, which are (class, score). Scores start from 0, even for "MAX".
    """

    max_used_feature: int
    n_classes: int
    aggregate_fn: Literal["SUM", "AVERAGE", "MAX", "MIN"]

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        require_numbers(facts[0], "input")
        return None if facts[0].dtype == FLOAT32 else [Fact(FLOAT32, ()), *facts[1:]]

    def infer(
        self, input: Fact, trees: IntegerFact, nodes: IntegerFact, leaves: IntegerFact
    ) -> Fact:
        if input.rank not in (1, 2) or dims.at_least(self.max_used_feature, input.shape[-1]):
            message = f"it takes rows of over {self.max_used_feature} features, but gets {input}"
            raise Error(message, "shape")
        for table, name, width in ((trees, "trees", 1), (nodes, "nodes", 5), (leaves, "leaves", 2)):
            has_rows = not dims.differ(dims.volume(table.shape) % width, 0)
            valid = has_rows and table.dtype == np.uint32
            require(valid, f"'{name}' must hold rows of {width} u32 items, but is {table}", "type")
        return Fact(FLOAT32, (*input.shape[:-1], self.n_classes))

    def run(self, input: Array, trees: Array, nodes: Array, leaves: Array) -> Array:
        rows, nodes, leaves = np.atleast_2d(input), nodes.reshape(-1, 5), leaves.reshape(-1, 2)
        require_room((len(rows), trees.size, 5), nodes.dtype)
        row_of = np.arange(len(rows)).repeat(trees.size)
        starts, ends = _reached_leaves(rows, row_of, np.tile(trees.ravel(), len(rows)), nodes)
        _require_below(ends, len(leaves) + 1, "a leaf's range")
        counts = np.maximum(ends - starts, 0)
        require_room((int(counts.sum()), 5), counts.dtype)
        votes = leaves[np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts)]
        _require_below(votes[:, 0], self.n_classes, "a class")
        places = row_of.repeat(counts), votes[:, 0]
        scores = np.zeros((len(rows), self.n_classes), FLOAT32)
        _AGGREGATES[self.aggregate_fn].at(scores, places, votes[:, 1].view(FLOAT32))
        if self.aggregate_fn == "AVERAGE":
            voters = np.zeros_like(scores)
            np.add.at(voters, places, 1)
            scores /= np.maximum(voters, 1)
        return scores.reshape(*input.shape[:-1], self.n_classes)


def _reached_leaves(rows: Array, row_of: Array, roots: Array, nodes: Array) -> Array:
    """Take all walks a level down at a time. Gives the starts and the ends of their leaves."""
    current, walking = roots.astype(np.intp), np.arange(len(roots))
    for _ in range(len(nodes) + 1):
        _require_below(current[walking], len(nodes), "a node")
        walking = walking[nodes[current[walking], 4] & 0xFF != 0]
        if not len(walking):
            return nodes[current, :2].T.astype(np.intp)
        feature, if_true, if_false, threshold, flags = nodes[current[walking]].T
        _require_below(feature, rows.shape[1], "a feature")
        _require_below(flags & 0xFF, len(_TESTS) + 1, "a test")
        items = rows[row_of[walking], feature]
        outcomes = [test(items, threshold.view(FLOAT32)) for test in _TESTS]
        passes = np.choose((flags & 0xFF).astype(np.intp) - 1, outcomes)
        passes = np.where(np.isnan(items), flags & _NAN_PASSES != 0, passes)
        current[walking] = np.where(passes, if_true, if_false)
    raise Error("the nodes of a tree form a cycle", "value")


def _require_below(indices: Array, count: int, what: str) -> None:
    if indices.size and indices.max() >= count:
        raise Error(f"{what} is given as {indices.max()}, but must be below {count}", "value")


OPERATIONS: list[Entry] = [DirectLookup, ReverseLookup, TreeEnsemble]
