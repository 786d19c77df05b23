"""Generated models that combine what has gone wrong in hand-overs, and how each is judged.

A model is a chain of layers on a tensor of [1, CHANNELS, time]. Names and labels come from short
lists, so that they meet each other and those that tract uses itself.
"""

import io
import random
from collections import Counter

import numpy as np

import nnefkit
from nnefkit.conversion.portability import warnings
from nnefkit.engines import engine_named
from nnefkit.engines.verification import verify
from nnefkit.model import open_files
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.builder import Names
from nnefkit.nnef.files import Files, label_path
from nnefkit.nnef.files.archives import write_archive
from nnefkit.nnef.files.tensor_file import encode
from support import KHRONOS, TRACT, floats

CHANNELS = 2
NAMES = ["y", "output", "mean", "sigma", "index", "t", "h", "sum", "enc", "sub", "a", "info"]
LABELS = ["w", "a/w", "/w", "./v", "sub_w", "enc.0/w", "conv 1", "é", "a//b", ".w", "g", "W.x"]
SUBMODELS = ["sub", "enc", "enc2", "enc.0", "a/sub", "g", "y", "./dec", "Net 1"]
CLAIMS = ["S >= 1", "S <= 1000", "max(S, 2) <= 999", "floor(S) >= 0", "S / 2 >= 0", "min(S, 9) > 0"]
UNARY = [
    *("relu({})", "tanh({})", "sigmoid({})", "elu({}, alpha = 0.5)", "elu({})", "selu({})"),
    *("clamp({}, -0.5, 1.5)", "prelu({}, 0.25)", "softplus({})", "-{}", "{} * 0.75 + 0.25"),
    *("sqr(tanh({}))", "l2_normalization({}, axes = [1], epsilon = 0.5)", "copy({})"),
    *("{0} - mean_reduce({0}, axes = [1])", "softmax({}, axes = [1])", "add({0}, {0})"),
]
ON_CODES = [
    *("relu({})", "{0} + {0}", "{0} * {0}", "sqr({})", "ceil({})", "leaky_relu({}, alpha = 0.3)"),
    *("softmax({})", "neg({})", "max_pool({}, size = [1, 1, 1])", "{}", "selu({})"),
]


class Draft:
    """The files of one model, and the body that is being written: the graph's or a fragment's."""

    def __init__(self, rng, dialect, length, depth=0):
        self.rng, self.dialect, self.length, self.depth = rng, dialect, length, depth
        self.files, self.entries, self.fragments = {}, {}, []
        self.labels, self.registries = Names(), set()
        self.begin_body(in_fragment=False)

    def begin_body(self, in_fragment):
        self.lines, self.names, self.in_fragment = [], Names(["x"]), in_fragment

    def named(self, value):
        name = self.names.fresh(self.rng.choice(NAMES))
        self.lines.append(f"{name} = {value};")
        return name

    def variable(self, *shape, items=None):
        label = self.labels.fresh(self.rng.choice(LABELS))
        while label_path(label) in self.files:
            label += "0"
        weights = floats(*shape, seed=self.rng.randrange(99)) / 2
        self.files[label_path(label)] = encode(weights if items is None else items)
        return self.named(f"variable<scalar>(shape = {list(shape)}, label = '{label}')")

    def entry(self, name, signed=True, symmetric=False):
        zero = 0 if symmetric else self.rng.choice([0, 3, -5] if signed else [128, 100])
        self.entries[name] = (
            f"zero_point_linear_quantize(zero_point = {zero}, bits = 8, symmetric = false, "
            f"scale = {self.rng.choice([0.0437, 0.113, 0.291])}, signed = {str(signed).lower()})"
        )
        return name

    def chain(self, x, count):
        layers = [unary, unary, window]
        layers += [] if self.in_fragment else [weighted, weighted, fragment, quantized, residual]
        if self.dialect == "tract" and not self.in_fragment:
            layers += [scan, scan, quantized, reshaped, normalized, *[submodel] * (2 - self.depth)]
        for _ in range(count):
            x = self.rng.choice(layers)(self, x)
        return x

    def finish(self, outputs, length):
        header = [TRACT if self.dialect == "tract" else KHRONOS]
        if length == "S":
            header += ["extension tract_symbol S;"]
            if self.rng.random() < 0.3:
                header += [f"extension tract_assert {self.rng.choice(CLAIMS)};"]
        if self.dialect == "tract" and self.rng.random() < 0.15:
            self.registries.add(self.rng.choice(["onnx", "resource"]))
        header += [f"extension tract_registry tract_{name};" for name in sorted(self.registries)]
        lines = [f"x = external<scalar>(shape = [1, {CHANNELS}, {length}]);", *self.lines]
        graph = f"graph g(x) -> ({', '.join(outputs)})\n{block(lines)}"
        self.files["graph.nnef"] = "\n".join(["version 1.0;", *header, *self.fragments, graph])
        if self.entries:
            self.files["graph.quant"] = "".join(f'"{n}": {e};\n' for n, e in self.entries.items())
        return self.files


def block(lines):
    return "{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def unary(d, x):
    return d.named(d.rng.choice(UNARY).format(x))


def window(d, x):
    name, before = d.rng.choice(["max_pool", "avg_pool", "box"]), d.rng.randint(0, 2)
    padding = f"padding = [(0, 0), (0, 0), ({before}, {2 - before})]"
    border = d.rng.choice(["constant", "ignore"])
    return d.named(f"{name}({x}, size = [1, 1, 3], {padding}, border = '{border}')")


def weighted(d, x):
    kind = d.rng.choice(["scale", "conv", "shorter", "matmul", "deconv"])
    if kind == "scale":
        return d.named(f"{x} * {d.variable(1, CHANNELS)}")
    if kind == "matmul":
        return d.named(f"matmul({d.variable(1, CHANNELS, CHANNELS)}, {x})")
    filter = d.variable(CHANNELS, CHANNELS, 2)
    if kind == "shorter" and d.length in ("S", 12) and not d.depth:
        d.length = 11 if d.length == 12 else "S - 1"
        return d.named(f"conv({x}, {filter}, padding = [(0, 0)])")
    padding = d.rng.choice(["(1, 0)", "(0, 1)"])
    return d.named(
        f"{'deconv' if kind == 'deconv' else 'conv'}({x}, {filter}, padding = [{padding}])"
    )


def residual(d, x):
    return d.named(f"{x} + {d.rng.choice([unary, window])(d, x)}")


def normalized(d, x):
    d.registries.add("extra")
    start = d.variable(1, CHANNELS)
    return d.named(
        f"tract_extra_exp_mean_norm({x}, {start}, axis = 2, alpha = 0.9, scaling_factor = 2.0)"
    )


def reshaped(d, x):
    wide = d.named(f"reshape({x}, shape = [{CHANNELS}, 1, {d.rng.choice([d.length, -1])}])")
    return d.named(f"transpose({wide}, axes = [1, 0, 2])")


def defined(d, parameters, write):
    """Adds a fragment, whose body `write` fills. Gives its name and that of its result."""
    outer = d.lines, d.names
    d.begin_body(in_fragment=True)
    d.names = Names(["x", "state", "k"])
    result, name = write(), f"f{len(d.fragments)}"
    heading = f"fragment {name}({parameters}) -> ({result}: tensor<scalar>)"
    d.fragments.append(f"{heading}\n{block(d.lines)}")
    (d.lines, d.names), d.in_fragment = outer, False
    return name, result


def fragment(d, x):
    default = d.rng.choice(["0.5", "0.5", "-0.5", "1.0 / 2.0"])
    last = d.rng.choice(["{} * k", "{} * k", "{0} * k if k > 0.0 else {0} + k"])
    parameters = f"x: tensor<scalar>, k: scalar = {default}"
    name, _ = defined(d, parameters, lambda: d.named(last.format(d.chain("x", 2))))
    return d.named(f"{name}({x}{d.rng.choice(['', ', k = 1.5'])})")


def scan(d, x):
    step = d.rng.choice(["x + state * 0.5", "tanh(x + state)", "max(x, state)", "state + 0.25"])

    def write():
        first = d.named(step)
        return unary(d, first) if d.rng.random() < 0.3 and "+ 0.25" not in step else first

    name, result = defined(d, "x: tensor<scalar>, state: tensor<scalar>", write)
    scanned = x
    if d.rng.random() < 0.25:
        item = d.rng.choice(["[[[1.0], [1.0]]]", "[[[0.5], [-1.0]]]"])
        scanned = d.named(f"tile({item}, repeats = [1, 1, {d.length}])")
    start = d.rng.choice(["[[[0.0], [0.0]]]", None]) or d.variable(1, CHANNELS, 1)
    direction = d.rng.choice([1, 1, 1, -1])
    y = d.named(
        f"tract_core_scan(body = '{name}', scan = [('x', {scanned}, 2, {direction})], full = [], "
        f"state = [('state', {start}, '{result}')], "
        f"output = [('{result}', 'full', 2, {direction})])"
    )
    return y if scanned is x and d.rng.random() < 0.7 else d.named(f"{x} * tanh({y})")


def quantized(d, x):
    if d.dialect == "khronos":
        return d.entry(d.named(f"tanh({x})"))
    signed = d.rng.random() < 0.7
    codes = d.entry(d.named(f"tract_core_cast({x})"), signed)
    kind = d.rng.choice(["none", "other", "other", "conv", "matmul"])
    if kind in ("conv", "matmul"):
        shape = (CHANNELS, CHANNELS, 2) if kind == "conv" else (1, CHANNELS, CHANNELS)
        items = np.random.default_rng(d.rng.randrange(99)).integers(-9, 9, shape).astype(np.int8)
        weights = d.entry(d.variable(*shape, items=items), symmetric=True)
        calls = {
            "conv": f"conv({codes}, {weights}, padding = [(1, 0)])",
            "matmul": f"matmul({weights}, {codes})",
        }
        codes = d.entry(d.named(calls[kind]), signed)
    elif kind != "none":
        codes = d.entry(d.named(d.rng.choice(ON_CODES).format(codes)), signed)
    if d.rng.random() < 0.1:
        d.entry(d.rng.choice([name for name in NAMES[:6] if name not in d.entries] or ["unused"]))
    return d.named(f"tract_core_cast({codes}, to = 'f32')")


def submodel(d, x):
    length = d.length if isinstance(d.length, int) and d.rng.random() < 0.7 else "S"
    inner = Draft(d.rng, "tract", length, d.depth + 1)
    files = inner.finish([inner.chain("x", d.rng.randint(1, 2))], length)
    label = d.labels.fresh(d.rng.choice(SUBMODELS))
    path, suffix = label.removeprefix("./"), d.rng.choice(["", "", "tar", "tgz", "tar.gz"])
    if suffix:
        write_archive(as_files(files), packed := io.BytesIO(), gzipped=suffix != "tar")
        d.files[f"{path}.nnef.{suffix}"] = packed.getvalue()
    else:
        d.files |= {f"{path}/{name}": content for name, content in files.items()}
    for _ in range(d.rng.choice([1, 1, 1, 2])):
        x = d.named(f"tract_core_submodel([{x}], label = '{label}')")
    return x


def as_files(contents):
    blobs = {p: c if isinstance(c, str) else Blob(p, bytes(c)) for p, c in contents.items()}
    return Files("", {}).changed(blobs)


def generated(seed):
    """A model, and the frames of a pulse or None. Drafts that are invalid are thrown away."""
    rng = random.Random(seed)
    while True:
        dialect = rng.choice(["tract"] * 5 + ["khronos"])
        length = rng.choice(["S", 12]) if dialect == "tract" else 12
        draft = Draft(rng, dialect, length)
        first = draft.chain("x", rng.randint(1, 3))
        last = draft.chain(first, rng.randint(1, 2))
        if rng.random() < 0.15:
            filter = draft.variable(CHANNELS, CHANNELS, 3)
            last = draft.named(f"conv({last}, {filter}, padding = [(1, 0)], stride = [3])")
        files = draft.finish([last, first] if rng.random() < 0.2 else [last], length)
        try:
            model = open_files(as_files(files), None)
            model.run({"x": floats(1, CHANNELS, 12)})
        except nnefkit.Error:
            continue
        return model, rng.choice([None, 1, 3]) if length == "S" else None


def require_same(source, result, pulse=None):
    engine = engine_named(result.dialect)
    verify(source.graph, result.text, result.graph, engine, pulse=pulse and ("S", pulse), rtol=1e-4)


def hand_over(seed):
    """Raises where a tool disagrees with nnefkit. Counts what was verified, and what declined."""
    (model, pulse), counts = generated(seed), Counter()
    fixed = model.bind(S=12) if model.graph.symbols() else model
    trips = {
        "tract": (model, lambda: model.to_dialect("tract"), None),
        "khronos": (fixed, lambda: fixed.to_dialect("khronos"), None),
    }
    if pulse:
        trips["pulsed"] = model, lambda: model.pulsify("S", pulse).to_dialect("tract"), pulse
    for name, (source, convert, frames) in trips.items():
        try:
            result = convert()
        except nnefkit.Error as error:
            assert error.code in ("conversion", "streaming"), error
            counts[f"{name} declined"] += 1
            continue
        require_same(source, result, frames)
        assert not warnings(result.text, result.graph, result.dialect)
        counts[f"{name} verified"] += 1
    if not warnings(model.text, model.graph, model.dialect):
        require_same(model, model)
        require_same(model, model.flatten())
        counts["verified as it is, and flattened"] += 1
    return counts
