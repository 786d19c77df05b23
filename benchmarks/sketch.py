"""Writes models with random weights, for layers that no pretrained network here has."""

import numpy as np

import nnefkit
from nnefkit.nnef.facts import Array

_HEADING = """version 1.0;
extension tract_registry tract_core;
extension tract_registry tract_extra;
extension tract_symbol S;
"""


class Sketch:
    """A chain of statements from the input `x`. The symbol `S` is `length` in the sample inputs."""

    def __init__(self, *shape: int | str, fragments: str = "", length: int = 1) -> None:
        self.random, self.length = np.random.default_rng(0), length
        self.lines: list[str] = []
        self.inputs: dict[str, Array] = {}
        self.weights: dict[str, Array] = {}
        self.fragments, self.last = fragments, self.input("x", *shape)

    def input(self, name: str, *shape: int | str) -> str:
        extents = [self.length if extent == "S" else int(extent) for extent in shape]
        self.inputs[name] = self.random.standard_normal(extents, np.float32)
        self.lines.append(f"{name} = external<scalar>(shape = [{', '.join(map(str, shape))}]);")
        return name

    def then(self, expression: str) -> str:
        self.last = f"t{len(self.lines)}"
        self.lines.append(f"{self.last} = {expression};")
        return self.last

    def weight(self, *shape: int, spread: float = 0.1) -> str:
        name = f"w{len(self.weights)}"
        self.weights[name] = self.random.standard_normal(shape, np.float32) * spread
        self.lines.append(f"{name} = variable<scalar>(label = '{name}', shape = {list(shape)});")
        return name

    def conv(self, *shape: int, stride: int = 1, dilation: int = 1, groups: int = 1) -> str:
        filter = self.weight(*shape, spread=float(np.prod(shape[1:])) ** -0.5)
        axes, padding = len(shape) - 2, [(size // 2 * dilation,) * 2 for size in shape[2:]]
        return self.then(
            f"conv({self.last}, {filter}, {self.weight(1, shape[0])}, padding = {padding}, "
            f"stride = {[stride] * axes}, dilation = {[dilation] * axes}, groups = {groups})"
        )

    def model(self, *more_outputs: str) -> nnefkit.Model:
        inputs, outputs = ", ".join(self.inputs), ", ".join([self.last, *more_outputs])
        body = "\n".join(self.lines)
        text = f"{_HEADING}{self.fragments}graph g({inputs}) -> ({outputs})\n{{\n{body}\n}}"
        return nnefkit.loads(text, self.weights)
