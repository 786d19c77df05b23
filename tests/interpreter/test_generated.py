"""Generated graphs give the same numbers by the fast plan as by the reference kernels."""

from math import prod
from random import Random

import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.runner import Runner
from plans import HEADER, model_with
from support import floats, seeds

SEEDS = seeds(60, 1000)
MOST_ITEMS = 60_000


class Writer:
    """Writes statements on tensors of rank 4, whose items stay near 1 so that errors compare."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        extents = [1, 2], [1, 3, 8, 32, 40], [1, 7, 14, 18], [5, 16, 21]
        self.shapes = {"x": tuple(map(random.choice, extents))}
        self.lines, self.weights = [], {}

    def write(self):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        for _ in range(self.random.randint(4, 12)):
            names = list(self.shapes)
            x = names[-1] if self.random.random() < 0.75 else self.random.choice(names)
            text, shape = self.random.choice(makers + [self.make_conv] * 2)(x, self.shapes[x])
            if min(shape) > 0 and prod(shape) <= MOST_ITEMS:
                self.lines.append(f"t{len(names)} = {text};")
                self.shapes[f"t{len(names)}"] = tuple(shape)
        names = list(self.shapes)[1:]
        return dict.fromkeys([names[-1], *self.random.choices(names, k=2)])

    def weight(self, *shape, scale=1.0, offset=0.0):
        name = f"w{len(self.weights)}"
        self.weights[name] = floats(*shape, seed=self.random.getrandbits(32)) * scale + offset
        return name

    def like(self, shape):
        return self.random.choice([name for name, other in self.shapes.items() if other == shape])

    def broadcasting(self, shape, **options):
        extents = [self.random.choice([1, extent]) for extent in shape]
        return self.weight(*extents[: self.random.randint(1, 4)], **options)

    def windows(self, extents, sizes):
        choice = self.random.choice
        plain = choice([True, False])
        strides, dilations = ([1 if plain else choice([1, 1, 2]) for _ in sizes] for _ in "sd")
        pads = [
            [min(choice([0, k // 2]), n - 1) for _ in "ba"]
            for n, k in zip(extents, sizes, strict=True)
        ]
        rows = zip(extents, sizes, strides, dilations, pads, strict=True)
        counts = [(n + sum(p) - (k - 1) * d - 1) // s + 1 for n, k, s, d, p in rows]
        return (
            f"padding = {list(map(tuple, pads))}, stride = {strides}, dilation = {dilations}",
            counts,
        )

    def make_conv(self, x, shape):
        choice, channels = self.random.choice, shape[1]
        groups = choice([1, 1, channels, 2 if channels % 2 == 0 else 1])
        outputs = choice([channels, groups * 2] + [32, 70] * (groups == 1))
        size = choice([(1, 1), (3, 3), (3, 3), (1, 5), (2, 3)])
        depth = channels // groups
        filter = self.weight(outputs, depth, *size, scale=(depth * prod(size)) ** -0.5)
        geometry, counts = self.windows(shape[2:], size)
        border = choice(["constant"] * 4 + ["replicate", "reflect"])
        bias = choice(["0.0", "0.5", self.weight(1, outputs)])
        text = f"conv({x}, {filter}, {bias}, {geometry}, groups = {groups}, border = '{border}')"
        if choice([True, False]):
            mean, offset, scale = (self.weight(1, outputs) for _ in range(3))
            variance = self.weight(1, outputs, scale=0.1, offset=1)
            statistics = f"{mean}, {variance}, {offset}, {scale}"
            text = f"batch_normalization({text}, {statistics}, epsilon = 0.01)"
        result = (shape[0], outputs, *counts)
        if result == shape and choice([True, False]):
            text = f"add({text}, {self.like(shape)})"
        return choice([text, f"relu({text})", f"clamp({text}, -0.5, 2.0)"]), result

    def make_pool(self, x, shape):
        size = [1, *(self.random.choice([1, 2, 3]) for _ in range(3))]
        geometry, counts = self.windows(shape, size)
        name = self.random.choice(["max_pool", "avg_pool"])
        border = self.random.choice(["ignore", "constant"])
        return f"{name}({x}, size = {size}, {geometry}, border = '{border}')", counts

    def make_activation(self, x, shape):
        forms = [
            *(f"{name}({x})" for name in ("relu", "tanh", "sigmoid", "silu", "abs", "neg", "copy")),
            f"leaky_relu({x}, alpha = {self.random.choice([0.1, 0.0, 1.5])})",
            f"0.5 * {x} * (1.0 + tract_core_erf({x} * 0.70710678))",
            f"{x} * (tract_core_erf({x} / 1.41421356) + 1.0) * 0.5",
            f"pow(tanh({x}), {self.random.choice([2.0, 3.0])})",
        ]
        return self.random.choice(forms), shape

    def make_binary(self, x, shape):
        other = self.random.choice([self.like(shape), self.broadcasting(shape), "0.75"])
        operands = [x, other] if self.random.random() < 0.5 else [other, x]
        name = self.random.choice(["add", "sub", "mul", "min", "max"])
        return f"{name}({', '.join(operands)})", shape

    def make_transpose(self, x, shape):
        axes = self.random.sample(range(4), 4)
        return f"transpose({x}, axes = {axes})", [shape[axis] for axis in axes]

    def make_reshape(self, x, shape):
        new = self.random.sample(shape, 4)
        return f"reshape(unsqueeze({x}, axes = [2]), shape = {new})", new

    def make_slice(self, x, shape):
        axis, step = self.random.randrange(4), self.random.choice([1, 2])
        begin = self.random.randrange(shape[axis]) // 2
        bounds = f"begin = [{begin}], end = [{shape[axis]}], stride = [{step}]"
        text = f"slice({x}, axes = [{axis}], {bounds})"
        return text, [len(range(begin, n, step)) if i == axis else n for i, n in enumerate(shape)]

    def make_pad(self, x, shape):
        padding = [
            (0, 0),
            *((self.random.randrange(2), self.random.randrange(3)) for _ in range(3)),
        ]
        extents = [n + sum(pair) for n, pair in zip(shape, padding, strict=True)]
        return f"pad({x}, padding = {padding}, value = 0.5)", extents

    def make_normalization(self, x, shape):
        axes = self.random.sample(range(4), self.random.randint(1, 2))
        centred = f"({x} - mean_reduce({x}, axes = {axes}))"
        norm = f"{centred} * rsqrt(mean_reduce(sqr({centred}), axes = {axes}) + 0.1)"
        return self.random.choice([norm, f"softmax({x}, axes = {axes})"]), shape

    def make_product(self, x, shape):
        depth, columns = shape[3], self.random.choice([1, 16, 70])
        forms = [
            ("matmul({}, {})", (1, 1, depth, columns)),
            ("matmul({}, {})", (1, shape[1], depth, columns)),
            ("matmul({}, {}, transposeB = true)", (1, 1, columns, depth)),
            (
                "tract_core_einsum([{}, {}], expr = 'abmk,nbk->abmn', acc = 'f32')",
                (columns, shape[1], depth),
            ),
            (
                "tract_core_einsum([{1}, {0}], expr = 'kn,abmk->abmn', acc = 'f32')",
                (depth, columns),
            ),
        ]
        form, extents = self.random.choice(forms)
        return form.format(x, self.weight(*extents, scale=depth**-0.5)), (*shape[:3], columns)

    def make_attention(self, x, shape):
        q, k, v = f"tanh({x})", f"tanh({self.like(shape)})", self.like(shape)
        mask = self.weight(*(self.random.choice([1, n]) for n in (*shape[:3], shape[2])))
        scores, types = (
            f"matmul({q}, {k}, transposeB = true)",
            "datum_type = 'f32', acc_datum_type = 'f32'",
        )
        forms = [
            f"matmul(softmax({scores} * 0.3 + {mask}, axes = [3]), {v})",
            f"matmul(softmax({scores} / 4.0, axes = [3]), {v})",
            f"tract_transformers_sdpa({q}, {k}, {v}, {mask}, {types}, is_causal = false)",
            f"tract_transformers_sdpa({q}, {k}, {v}, {types}, is_causal = true)",
        ]
        return self.random.choice(forms), shape


def assert_agrees(model, x):
    x.flags.writeable = False
    try:
        expected = Runner(model.graph, reference=True).run({"x": x})
    except nnefkit.Error as refusal:
        with pytest.raises(nnefkit.Error) as caught:
            model.run({"x": x})
        assert str(caught.value) == str(refusal)
        return
    model.run({"x": -x})  # what it leaves in reused memory must not matter
    for name, actual in model.run({"x": x}).items():
        margin = 2e-5 * np.abs(expected[name]).max(initial=1)
        np.testing.assert_allclose(
            actual, expected[name], 0, margin, err_msg=model.dumps(), strict=True
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fast_plan_agrees_with_the_reference_kernels(seed, either_blas):
    writer = Writer(seed)
    outputs, x = ", ".join(writer.write()), floats(*writer.shapes["x"], seed=seed)
    model = model_with("\n".join(writer.lines), {"x": x}, writer.weights, outputs)
    assert model.outputs
    assert_agrees(model, x)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_symbolic_plan_gives_the_same_numbers_or_the_same_error(seed):
    writer = Writer(seed)
    outputs, (batch, channels, height, width) = ", ".join(writer.write()), writer.shapes["x"]
    header = f"{HEADER}\nextension tract_symbol N;\nextension tract_symbol H;"
    inputs = {"x": ("N", channels, "H", width)}
    model = model_with("\n".join(writer.lines), inputs, writer.weights, outputs, header)
    for n, h in [(batch, height), (3, height), (batch, height + 3), (1, 1), (0, height)]:
        assert_agrees(model, floats(n, channels, h, width, seed=seed))
