"""Random numbers. A seed repeats nnefkit's own numbers, which are not tract's."""

from typing import Literal

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Shape
from nnefkit.nnef.facts import INT32, INT64, Array, Fact, require_float
from nnefkit.nnef.operation import Stateful
from nnefkit.registry.annotations import IntegerFact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.tract_core import types

_INDEX_TYPES = {6: INT32, 7: INT64}


def _generator(seed: float | None, draw: int = 0) -> "np.random.Generator":
    bits = None if seed is None else [int(np.float64(seed).view(np.uint64)), draw]
    return np.random.default_rng(bits)


@primitive("tract_onnx_random")
class Random(Primitive, Stateful[int]):
    """New numbers at each run. `parameters` are two bounds, or a mean and a deviation."""

    datum_type: str
    shape: Shape
    dist: Literal["uniform", "normal"]
    parameters: tuple[float, ...]
    seed: int | None = None

    def infer(self) -> Fact:
        fact = types.datum_type(self.datum_type).with_shape(self.shape)
        require_float(fact, "datum_type")
        valid = len(self.parameters) == 2 and np.isfinite(self.parameters).all()
        require(valid, "'parameters' takes two finite numbers", "argument")
        first, second = self.parameters
        least = first if self.dist == "uniform" else 0
        require(second >= least, f"the second parameter cannot be below {least}", "argument")
        return fact

    def carries_state(self) -> bool:
        """A generator does not count, since no runtime shares it with another."""
        return False

    def start(self) -> int:
        return 0

    def step(self, draws: int) -> tuple[int, Array]:
        generator, shape = _generator(self.seed, draws), dims.known(self.shape)
        first, second = self.parameters
        if self.dist == "uniform":
            numbers = first + (second - first) * generator.random(shape)
        else:
            numbers = first + second * generator.standard_normal(shape)
        return draws + 1, np.asarray(numbers, self.infer().dtype)


@primitive("tract_onnx_multinomial")
class Multinomial(Primitive):
    """Classes drawn from rows of log-probabilities. `dtype` is 6 for int32, or 7 for int64."""

    is_pure = False
    dtype: int = 6
    sample_size: int = 1
    seed: float | None = None

    def infer(self, input: Fact) -> IntegerFact:
        require_float(input, "input")
        require(self.dtype in _INDEX_TYPES, "'dtype' is 6 or 7", "argument")
        require(input.rank == 2 and input.shape[1] != 0, f"{input} is not [batch, classes]")
        return Fact(_INDEX_TYPES[self.dtype], (input.shape[0], self.sample_size))

    def run(self, input: Array) -> Array:
        bounds = np.exp(input - input.max(1, keepdims=True), dtype=np.float64).cumsum(1)
        require(np.isfinite(bounds).all(), "a row gives no class a finite probability", "value")
        draws = _generator(self.seed).random((len(input), self.sample_size)) * bounds[:, -1:]
        classes = [
            row.searchsorted(drawn, "right") for row, drawn in zip(bounds, draws, strict=True)
        ]
        return np.array(classes, _INDEX_TYPES[self.dtype]).reshape(draws.shape)


OPERATIONS: list[Entry] = [Random, Multinomial]
