"""Seeded graphs of standard operations, whose text is valid in either dialect."""

import random
from math import prod

import numpy as np

import nnefkit
from support import floats, graph_text

BORDERS = ["constant", "constant", "replicate", "reflect", "reflect-even"]
POOL_BORDERS = [*BORDERS, *["ignore"] * 3]


class Draft:
    """Builds one statement on the tensor `x`, with any variables that it needs before it."""

    def __init__(self, rng, x, shape, dialect):
        self.rng, self.x, self.shape, self.dialect = rng, x, shape, dialect
        self.rank = len(shape)
        self.lines, self.tensors = [], {}

    def variable(self, *shape, items=None):
        name = f"{self.x}_w{len(self.tensors)}"
        items = floats(*shape, seed=self.rng.randrange(99)) if items is None else items
        self.tensors[name] = np.asarray(items)
        kind = "scalar" if self.tensors[name].dtype.kind == "f" else "integer"
        self.lines.append(f"{name} = variable<{kind}>(shape = {list(shape)}, label = '{name}');")
        return name

    def named(self, value):
        name = f"{self.x}_t{len(self.lines)}"
        self.lines.append(f"{name} = {value};")
        return name

    def numbers(self, count, low, high):
        return [self.rng.randint(low, high) for _ in range(count)]

    def axes(self):
        return self.rng.sample(range(self.rank), self.rng.randint(1, self.rank))

    def broadcastable(self):
        shape = self.shape[: self.rng.randint(0, self.rank)]
        return self.variable(*[self.rng.choice([1, extent]) for extent in shape])

    def geometry(self, count, borders, idle=0):
        """Some of the attributes that place a window, which leave the first `idle` axes alone."""
        low = self.rng.choice([0, 0, -1])
        pairs = [tuple(self.numbers(2, low, 2)) for _ in range(count - idle)]
        attributes = [
            f"border = '{self.rng.choice(borders)}'",
            f"padding = {[(0, 0)] * idle + pairs}",
            f"stride = {[1] * idle + self.numbers(count - idle, 1, 3)}",
            f"dilation = {[1] * idle + self.numbers(count - idle, 1, 2)}",
        ]
        return "".join(f", {attribute}" for attribute in attributes if self.rng.random() < 0.65)

    def window(self, borders=POOL_BORDERS):
        idle = min(self.rng.choice([0, 1, 2, 2, 2]), self.rank)
        size = [1] * idle + self.numbers(self.rank - idle, 1, 3)
        return f"size = {size}{self.geometry(self.rank, borders, idle)}"

    def output_shape(self, call):
        """The call again, half of the time asking for a result that is a little larger."""
        if self.rng.random() < 0.5:
            return call
        body = "\n".join([*self.lines, f"y = {call};"])
        text = graph_text(body, {self.x: self.shape})
        shape = list(nnefkit.loads(text, self.tensors, self.dialect).outputs["y"].shape)
        shape[-1] += self.rng.choice([-1, 1])
        spatial_only = self.dialect == "tract" and call.startswith("deconv") and shape[-1] % 2
        return f"{call[:-1]}, output_shape = {shape[2:] if spatial_only else shape})"


def elementwise(d):
    x, other = d.x, d.broadcastable()
    return d.rng.choice(
        [
            f"{d.rng.choice(['relu', 'gelu', 'silu', 'selu', 'softplus', 'tanh', 'sqr'])}({x})",
            f"{d.rng.choice(['elu', 'leaky_relu'])}({x}, alpha = 0.3)",
            f"{d.rng.choice(['add', 'sub', 'mul', 'min', 'max', 'prelu'])}({x}, {other})",
            f"sub(y = {x}, x = {other})",
            f"-{x} * -0.5 + {other}",
            f"rcp(abs({x}) + 1.0)",
            f"select({other} > 0.0 && {other} < 1.0, {x}, 0.0)",
            f"clamp({x}, {other}, 1.0)",
            f"add_n([{x}, {other}, {x}])",
            f"batch_normalization({x}, {other}, 2.0, 0.5, {other}, epsilon = 0.1)",
        ]
    )


def reduction(d):
    names = ["sum_reduce", "max_reduce", "mean_reduce", "softmax", "l2_normalization"]
    return f"{d.rng.choice(names)}(exp(tanh({d.x})), axes = {d.axes()})"


def movement(d):
    axes, axis = d.axes(), d.rng.randrange(d.rank)
    indices = np.array(d.numbers(3, 0, d.shape[axis] - 1), np.int32)
    return d.rng.choice(
        [
            f"transpose({d.x}, axes = {d.rng.sample(range(len(axes)), len(axes))})",
            f"unsqueeze({d.x}, axes = {axes[:2]})",
            f"reshape({d.x}, shape = [-1], axis_start = {axis})",
            f"tile({d.x}, repeats = {d.numbers(d.rank, 1, 2)})",
            f"concat(split({d.x}, axis = {axis}, ratios = [1, 1]), axis = 0)",
            f"stack(unstack({d.x}, axis = {axis}), axis = 0)",
            f"gather({d.x}, {d.variable(3, items=indices)}, axis = {axis})",
        ]
    )


def slicing(d):
    axes = d.axes()[:2]
    begin, end = d.numbers(len(axes), -6, 5), d.numbers(len(axes), -6, 7)
    stride = d.rng.choice(["", f", stride = {d.rng.choices([1, 2, -1, -2, 3], k=len(axes))}"])
    x = d.rng.choice([d.x, f"reshape({d.x}, shape = {d.shape[::-1]})"])
    return f"slice({x}, axes = {axes}, begin = {begin}, end = {end}{stride})"


def padding(d):
    pairs = [tuple(d.numbers(2, -1, 3)) for _ in d.shape]
    return f"pad({d.x}, padding = {pairs}, border = '{d.rng.choice(BORDERS)}', value = 0.5)"


def product(d):
    batch = [d.rng.choice([1, extent]) for extent in d.shape[:-2]]
    weights = d.variable(*batch, 3, d.shape[-1])
    return d.rng.choice(
        [f"matmul({d.x}, {weights}, transposeB = true)", f"linear({d.x}, {weights})"]
    )


def convolution(d):
    name, channels = d.rng.choice(["conv", "deconv"]), d.shape[1 % d.rank]
    groups = d.rng.choice([g for g in range(1, channels + 1) if channels % g == 0])
    outputs, size = groups * d.rng.randint(1, 2), d.numbers(d.rank - 2, 1, 3)
    is_transposed = (name, d.dialect) == ("deconv", "khronos")
    planes = (channels, outputs // groups) if is_transposed else (outputs, channels // groups)
    filter, bias = d.variable(*planes, *size), d.variable(*d.rng.choice([(1, outputs), (1, 1), ()]))
    count = d.rng.choice([0, groups]) if groups == channels else groups
    call = f"{name}({d.x}, {filter}, {bias}{d.geometry(d.rank - 2, BORDERS)}, groups = {count})"
    return d.output_shape(call) if name == "deconv" else call


def separable(d):
    name, channels = d.rng.choice(["separable_conv", "separable_deconv"]), d.shape[1 % d.rank]
    plane = d.variable(channels, 1, *d.numbers(d.rank - 2, 1, 3))
    point = d.variable(channels, channels, *[1] * (d.rank - 2))
    return f"{name}({d.x}, {plane}, {point}{d.geometry(d.rank - 2, BORDERS)})"


def pool(d):
    name = d.rng.choice(["box", "avg_pool", "max_pool", "max_pool", "rms_pool"])
    return f"{name}({d.x}, {d.window()})"


def reverse_pool(d):
    normalize = d.rng.choice(["true", "false"])
    return d.output_shape(f"debox({d.x}, {d.window()}, normalize = {normalize})")


def sampling(d):
    reverses = d.rng.random() < 0.5
    window = d.window(["constant"] if reverses else POOL_BORDERS)
    index = d.named(f"argmax_pool({d.x}, {window})")
    picked = f"sample({d.x}, {index}, {window})"
    return f"desample({picked}, {index}, {window})" if reverses else picked


def normalization(d):
    name = d.rng.choice(["local_response_normalization", "local_mean_normalization"])
    return f"{name}({d.x}, size = {d.numbers(d.rank, 1, 3)})"


def resizing(d):
    factor = d.numbers(d.rank - 2, 1, 3)
    method = d.rng.choice(["symmetric", "asymmetric", "aligned"])
    name = d.rng.choice(["nearest_upsample", "nearest_downsample", "area_downsample"])
    options = f"method = '{method}', border = '{d.rng.choice(BORDERS)}'"
    return d.rng.choice(
        [
            f"{name}({d.x}, factor = {factor})",
            f"multilinear_upsample({d.x}, factor = {factor}, {options})",
        ]
    )


def regions(d):
    spatial = max(d.rank - 2, 1)
    corners = np.sort(np.abs(floats(2, 2, spatial, seed=d.rng.randrange(99))) * 3, axis=1)
    rois = d.variable(2, 2 * spatial, items=corners.reshape(2, -1))
    batch = d.variable(2, 1, items=np.array([[0], [d.shape[0] - 1]], np.int32))
    name = d.rng.choice(["avg_roi_pool", "max_roi_pool", "roi_resample", "max_roi_align"])
    rate = f", sampling_rate = {d.numbers(spatial, 1, 2)}" * name.endswith("align")
    return f"{name}({d.x}, {rois}, {batch}, output_size = {d.numbers(spatial, 1, 3)}{rate})"


FAMILIES = [
    *(elementwise, reduction, movement, slicing, padding, product, convolution, convolution),
    *(separable, pool, pool, reverse_pool, sampling, normalization, resizing, regions),
]


def standard_graph(seed, dialect):
    """A model of one to three calls, and its inputs. Drafts that are invalid are thrown away."""
    rng = random.Random(seed)
    shape = [rng.randint(1, 5) for _ in range(rng.choice([1, 2, 3, 3, 4, 4, 4, 5]))]
    inputs, lines, tensors, x = {"x": floats(*shape, seed=seed)}, [], {}, "x"
    for step in range(rng.randint(1, 3)):
        while True:
            draft, y = Draft(rng, x, shape, dialect), f"y{step}"
            try:
                call = rng.choice(FAMILIES)(draft)
                more = [*lines, *draft.lines, f"{y} = {call};"]
                text = graph_text("\n    ".join(more), inputs, y)
                model = nnefkit.loads(text, tensors | draft.tensors, dialect)
                result = model.run(inputs)[y]
            except nnefkit.Error:
                continue
            if result.ndim and 0 < prod(result.shape) < 3000:
                break
        if (
            not np.abs(result).max() < 1e4
        ):  # a window of padding alone; the targets' sums would vary
            break
        lines, tensors, x, shape = more, tensors | draft.tensors, y, list(result.shape)
    return model, inputs
