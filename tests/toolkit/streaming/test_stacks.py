"""On random stacks of layers, streamed equals whole."""

import random

import pytest

import nnefkit
from support import assert_same, seeds

from ...registry.tract_support import session_in_tract
from .streams import BORDERS, inputs_for, pulse_by_pulse, streamed, timed_model

SEEDS = seeds(40, 600)
STEP = """fragment step(x: tensor<scalar>, h: tensor<scalar>) -> (next: tensor<scalar>)
{ next = tanh(add(x, mul(h, 0.7))); }"""


class Stack:
    """Each layer takes the name of a tensor [1, 2, time], and gives an expression for another."""

    def __init__(self, seed):
        self.random, self.weights, self.lines = random.Random(seed), {}, []

    def model(self):
        layers = [self.conv, self.deconv, self.pool, self.pad, self.slice, self.concat]
        layers += [self.residual, self.norm, self.scan, self.resize, self.regroup, self.cumsum]
        name = "x"
        for layer in self.random.choices(layers, k=self.random.randint(1, 4)):
            name = self.named(layer(name))
        body = "\n".join([*self.lines, f"y = copy({name});"])
        return timed_model(body, header=STEP, weights=self.weights)

    def named(self, expression):
        self.lines.append(f"t{len(self.lines)} = {expression};")
        return f"t{len(self.lines) - 1}"

    def weight(self, *shape):
        self.weights[f"w{len(self.weights)}"] = shape
        return f"w{len(self.weights) - 1}"

    def upto(self, most, least=1):
        return self.random.randint(least, most)

    def window(self, lead="", pairs=""):
        stride, dilation = self.upto(3), self.upto(2)
        padding = f"{pairs}({self.upto(3, 0)}, {self.upto(3, 0)})"
        if stride == 1 and self.upto(3) == 1:
            padding = ""
        return f"stride = [{lead}{stride}], dilation = [{lead}{dilation}], padding = [{padding}]"

    def conv(self, x):
        filter, border = self.weight(2, 2, self.upto(4)), self.random.choice(BORDERS)
        return (
            f"tanh(conv({x}, {filter}, {self.weight(1, 2)}, {self.window()}, border = '{border}'))"
        )

    def deconv(self, x):
        return (
            f"deconv({x}, {self.weight(2, 2, self.upto(4))}, {self.weight(1, 2)}, {self.window()})"
        )

    def pool(self, x):
        kind = self.random.choice(["max_pool", "avg_pool", "box", "rms_pool"])
        border, size = self.random.choice([*BORDERS, "ignore", "ignore"]), self.upto(4)
        window = self.window("1, 1, ", "(0, 0), (0, 0), ")
        if border in ("ignore", "constant"):  # no window may lie wholly in the border
            padding = f"({self.upto(size - 1, 0)}, {self.upto(size - 1, 0)})"
            window = f"stride = [1, 1, {self.upto(3)}], padding = [(0, 0), (0, 0), {padding}]"
        return f"{kind}({x}, size = [1, 1, {size}], {window}, border = '{border}')"

    def pad(self, x):
        padding = f"[(0, 0), (0, 0), ({self.upto(4, -1)}, {self.upto(4, -1)})]"
        border = self.random.choice(BORDERS)
        return f"pad({x}, padding = {padding}, border = '{border}', value = 0.5)"

    def slice(self, x):
        end = f"tract_core_shape_of({x})[2] - {self.upto(3, 0)}"
        bounds = f"begin = [{self.upto(3, 0)}], end = [{end}], stride = [{self.upto(2)}]"
        return f"slice({x}, axes = [2], {bounds})"

    def concat(self, x):
        before, after = ([self.weight(1, 2, self.upto(3))] * self.upto(2, 0) for _ in "ab")
        return f"concat([{', '.join([*before, x, *after])}], axis = 2)"

    def residual(self, x):
        size = self.upto(5)
        before = self.upto(size - 1, 0)
        padding = f"[({before}, {size - 1 - before})]"
        return f"add({x}, conv({x}, {self.weight(2, 2, size)}, 0.1, padding = {padding}))"

    def norm(self, x):
        kind, state = self.random.choice(["mean", "unit"]), f"exp({self.weight(1, 2)})"
        options = f"skip = {self.upto(3, 0)}, stateless = {self.random.choice(['true', 'false'])}"
        scaling = ", scaling_factor = 2.0" * (kind == "mean")
        return (
            f"tract_extra_exp_{kind}_norm({x}, {state}, axis = 2, alpha = 0.7, {options}{scaling})"
        )

    def scan(self, x):
        step = self.upto(2)
        return (
            f"tract_core_scan(body = 'step', scan = [('x', {x}, 2, {step})], full = [], "
            f"state = [('h', {self.weight(1, 2, step)}, 'next')], "
            f"output = [('next', 'full', 2, {step})], reset_every_turn = true)"
        )

    def resize(self, x):
        kind = self.random.choice(["nearest_upsample", "multilinear_upsample"])
        return f"{kind}({x}, factor = [{self.upto(3)}])"

    def regroup(self, x):
        twice = f"stack([{x}, neg({x})], axis = 3)"
        return f"reshape({twice}, shape = [-1], axis_start = 2, axis_count = 2)"

    def cumsum(self, x):
        exclusive = self.random.choice(["true", "false"])
        return f"tanh(tract_core_cumsum({x}, axis = 2, exclusive = {exclusive}, reverse = false))"


def whole_runs(model, lengths):
    for length in lengths:
        inputs = inputs_for(model, S=length)
        try:
            yield length, inputs, model.run(inputs)
        except nnefkit.Error:
            assert length < 100, "only a short stream may be refused"


@pytest.mark.parametrize("seed", SEEDS)
def test_chunks_of_any_size_join_to_the_whole_result(seed):
    stack = Stack(seed)
    model = stack.model()
    live = model.stream("S", stack.upto(4))
    for _, inputs, expected in whole_runs(
        model, [stack.upto(5), stack.upto(20), stack.upto(140, 100)]
    ):
        live.reset()
        sizes = [stack.upto(9, 0), stack.upto(3), stack.upto(40)]
        assert_same(streamed(live, inputs, sizes), expected, atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_tract_and_we_run_the_pulsed_model_to_the_whole_result(seed):
    stack = Stack(1000 + seed)
    model = stack.model()
    ((length, inputs, expected),) = whole_runs(model, [stack.upto(110, 100)])
    pulsed = model.pulsify("S", model.stream().pulse * stack.upto(3)).bind(S=length)
    for run in (pulsed.session().run, session_in_tract(pulsed)):
        assert_same(pulse_by_pulse(pulsed, run, inputs, expected), expected, atol=1e-4)
