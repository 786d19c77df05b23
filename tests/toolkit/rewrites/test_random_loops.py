"""LSTMs spelt in random ways fuse and keep their numbers; with one fault they are left alone."""

import random

import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, graph_text, run_in_tract

# Each fault, with a word from the reason that it must be given.
FAULTS = {
    "scaled cell": "the cell state is",
    "scaled hidden": "the hidden state is",
    "sigmoid candidate": "the cell state is",
    "tanh gate": "the hidden state is",
    "relu": "the hidden state is",
    "subtracted": "the cell state is",
    "coupled gates": "the cell state is",
    "old cell": "not computed from the cell state",
    "crossed": "crossed",
    "forgets hidden": "crossed",
    "weights on cell": "reads the cell state",
    "late peephole": "the output gate has a term",
    "gated input": "the candidate has a term",
    "shared gate": "share their columns",
    "lopsided clip": "symmetric",
    "clip not carried": "not computed from the cell state",
    "reversed cells": "cell by cell",
    "reversed batch": "the batch",
    "bias for each item": "the batch",
    "extra output": "none of the results",
    "third state": "3 states",
    "skip": "skip = 1",
}


class RandomLoop:
    """Inside the body, features are on axis `axis` of two, and the batch is on the other."""

    def __init__(self, seed, fault=None, sizes=None):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.fault, self.axis = fault, self.pick(0, 1, 1)
        least = 2 if fault else 1
        self.time, self.batch, self.input, self.cell = sizes or [
            self.random.randint(least, 3) for _ in range(4)
        ]
        self.symbols = {name: self.pick(name, None) for name in "TB"}
        if fault == "bias for each item":
            self.symbols["B"] = None
        self.inputs, self.shapes, self.tensors = {}, {}, {}
        self.outer, self.lines, self.full, self.scans = [], [], [], []
        self.stride, self.stored = self.pick(1, 1, -1), self.pick(True, True, False)
        self.model = self.build()

    def pick(self, *choices):
        return self.random.choice(choices)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def external(self, name, shape):
        sizes = {"T": self.time, "B": self.batch}
        self.inputs[name] = self.values([sizes.get(extent, extent) for extent in shape])
        self.shapes[name] = [self.symbols.get(d) or sizes.get(d, d) for d in shape]
        return name

    def values(self, shape):
        return self.numbers.standard_normal(shape).astype(np.float32)

    def weight(self, *shape, inside=True):
        name = f"w{len(self.inputs) + len(self.tensors)}"
        if self.stored:
            self.tensors[name] = self.values(shape)
            self.outer.append(f"{name} = variable(shape = {list(shape)}, label = '{name}');")
        else:
            self.external(name, shape)
        self.full += [name] * inside
        return name

    def let(self, expression, count=None):
        names = [f"t{len(self.lines)}_{n}" for n in range(count or 1)]
        target = f"[{', '.join(names)}]" if count else names[0]
        self.lines.append(f"{target} = {expression};")
        return names if count else names[0]

    def either_way(self, op, *operands):
        first, *rest = self.shuffled(operands)
        return f"{op}({first}, {self.either_way(op, *rest)})" if rest else first

    def vector(self, width):
        return self.weight(*[1, width][:: 1 if self.axis else -1])

    def product(self, data, rows, columns):
        style = self.pick("plain", "transposed", "einsum", "linear" if self.axis else "plain")
        if style == "linear":
            return f"linear({data}, {self.weight(columns, rows)}, {self.vector(columns)})"
        if style == "einsum":
            expr = "ank,mk->mn" if self.axis else "ank,km->nm"
            operands = f"[{self.weight(1, columns, rows)}, {data}]"
            return f"tract_core_einsum({operands}, expr = '{expr}', acc = 'f32', output = '')"
        flipped = style == "transposed"
        w = self.weight(*[rows, columns][:: 1 if flipped != bool(self.axis) else -1])
        flag = str(flipped).lower()
        if self.axis:
            return f"matmul({data}, {w}, transposeB = {flag})"
        return f"matmul({w}, {data}, transposeA = {flag})"

    def scanned(self, outer, axes):
        """A frame, in the body's layout, of a tensor whose axes are T, B and F in some order."""
        name, time = f"frame{len(self.scans)}", axes.index("T")
        self.scans.append((name, f"('{name}', {outer}, {time}, {self.stride})"))
        frame = f"squeeze({name}, axes = [{time}])"
        fits = axes.replace("T", "").index("F") == self.axis
        return self.let(frame if fits else f"transpose({frame}, axes = [1, 0])")

    def hoisted(self, axes, columns):
        name = f"z{len(self.outer)}_{len(self.scans)}"
        x = f"transpose(x, axes = {[axes.index(a) for a in 'TBF']})"
        style = self.pick("stacked", "merged", "hidden")
        if style == "merged":
            merged = f"reshape({x}, shape = [-1], axis_count = 2)"
            z = f"linear({merged}, {self.weight(columns, self.input, inside=False)})"
            extents = ", ".join(str(self.shapes["x"][axes.index(a)]) for a in "TB")
            z = f"reshape({z}, shape = [{extents}], axis_count = 1)"
        else:
            z = f"matmul({x}, {self.weight(1, self.input, columns, inside=False)})"
            z = f"add({z}, {self.weight(1, 1, columns, inside=False)})"
        order = "".join(self.shuffled("TBF"))
        z = f"transpose({z}, axes = {['TBF'.index(a) for a in order]})"
        self.outer.append(f"{name} = {f'sin({z})' if style == 'hidden' else z};")
        self.hides_product = self.hides_product or style == "hidden"
        return self.scanned(name, order)

    def sums(self, h):
        """The four gates before their activations."""
        axes = "".join(self.shuffled("TBF"))
        self.external("x", [self.input if a == "F" else a for a in axes])
        style, self.hides_product = self.pick("packed", "apart", "hoisted"), False
        x = None if style == "hoisted" else self.scanned("x", axes)

        def total(width):
            if style == "packed":
                both = f"concat([{', '.join(self.shuffled([x, h]))}], axis = {self.axis})"
                terms = [self.product(both, self.input + self.cell, width)]
            else:
                from_x = self.product(x, self.input, width) if x else self.hoisted(axes, width)
                terms = [from_x, self.product(h, self.cell, width)]
            terms += [self.vector(width) for _ in range(self.pick(0, 1, 2))]
            z = self.either_way("add", *terms)
            return self.let(self.pick(z, z, f"sub({z}, {self.pick('0.25', 'neg(0.5)')})"))

        cut, axis, cell = self.pick("none", "slice", "split", "rows", "woven"), self.axis, self.cell
        if cut == "none":
            return [total(cell) for _ in range(4)]
        z = total(4 * cell)
        if cut == "slice":
            bounds = [f"begin = [{n * cell}], end = [{(n + 1) * cell}]" for n in range(4)]
            return [self.let(f"slice({z}, axes = [{axis}], {b}, stride = [1])") for b in bounds]
        if cut == "split":
            return self.let(f"split({z}, axis = {axis}, ratios = [1, 1, 1, 1])", 4)
        shape = [4, cell] if cut == "rows" else [cell, 4]
        z = f"reshape({z}, shape = {shape}, axis_start = {axis}, axis_count = 1)"
        return self.let(f"unstack({z}, axis = {axis + (cut == 'woven')})", 4)

    def state(self, name):
        """The state in the body's layout, and what turns a new value into the state's own."""
        shape = ["B", self.cell][:: 1 if self.axis else -1]
        style = self.pick("plain", "ranked", "transposed")
        self.external(
            f"{name}0", {"plain": shape, "ranked": [1, *shape], "transposed": shape[::-1]}[style]
        )
        inward, outward = {
            "plain": ("{}", "copy({})"),
            "ranked": ("squeeze({}, axes = [0])", "unsqueeze({}, axes = [0])"),
            "transposed": ("transpose({}, axes = [1, 0])",) * 2,
        }[style]
        return self.let(inward.format(name)), outward.format

    def unless(self, right, **faulty):
        return faulty.get((self.fault or "").replace(" ", "_"), right)

    def cell_step(self, c, h):
        zi, zg, zf, zo = self.shuffled(self.sums(self.unless(h, weights_on_cell=c)))
        peeps, times = self.pick(True, False), self.either_way

        def peep(z, state):
            seen = peeps and self.pick(True, True, False)
            return times("add", z, times("mul", state, self.vector(self.cell))) if seen else z

        def flipped(axis):
            extent = self.cell if axis == self.axis else self.symbols["B"] or self.batch
            return f"slice({c}, axes = [{axis}], begin = [0], end = [{extent}], stride = [-1])"

        if self.fault == "bias for each item":
            shape = [self.batch, self.cell][:: 1 if self.axis else -1]
            zi = f"add({zi}, {self.weight(*shape)})"
        i = self.let(f"sigmoid({peep(self.unless(zi, shared_gate=zo), c)})")
        i = self.unless(i, shared_gate=f"sigmoid({zo})")
        f = f"sigmoid({peep(self.pick(zf, f'add({zf}, 1.0)'), c)})"
        f = self.unless(f, coupled_gates=f"sub(1.0, {i})")
        zg = self.unless(zg, gated_input=f"mul({zg}, {i})")
        g = self.unless(f"tanh({zg})", sigmoid_candidate=f"sigmoid({zg})")
        old = self.unless(c, forgets_hidden=h, reversed_cells=flipped(self.axis))
        old = self.unless(old, reversed_batch=flipped(1 - self.axis))
        kept, written = times("mul", f, old), times("mul", i, g)
        raw = self.let(
            self.unless(times("add", kept, written), subtracted=f"sub({kept}, {written})")
        )
        clips = [f"clamp({raw}, -0.5, 0.5)", f"min(0.75, max({raw}, -0.75))"]
        new = self.unless(self.pick(raw, raw, *clips), lopsided_clip=f"clamp({raw}, -0.5, 0.6)")
        new = self.let(self.unless(new, scaled_cell=f"mul({new}, 0.9)"))
        shown = self.unless(new, old_cell=c, clip_not_carried=f"clamp({new}, -0.1, 0.1)")
        zo = self.unless(peep(zo, new), late_peephole=f"add({zo}, mul({c}, 0.5))")
        o = self.unless(f"sigmoid({zo})", tanh_gate=f"tanh({zo})", shared_gate=i)
        hidden = times("mul", o, self.unless(f"tanh({shown})", relu=f"relu({shown})"))
        return new, self.let(self.unless(hidden, scaled_hidden=f"mul({hidden}, 0.5)")), i

    def build(self):
        (c, as_c), (h, as_h) = self.state("c"), self.state("h")
        new_c, new_h, i = self.cell_step(c, h)
        if self.fault == "crossed":
            new_c, new_h = new_h, new_c
        self.lines += [f"c_next = {as_c(new_c)};", f"h_next = {as_h(new_h)};"]
        states = self.shuffled(["c", "h"])
        if self.fault == "third state":
            self.external("n0", [1])
            self.lines.append("n_next = add(n, 1.0);")
            states.append("n")
        shown = self.unless(self.pick(new_h, new_h, new_c, i), extra_output=f"mul({new_h}, 2.0)")
        axis = self.pick(0, 1, 2)
        self.lines.append(f"y_t = unsqueeze({shown}, axes = [{axis}]);")
        outputs = [f"('y_t', 'full', {axis}, {self.pick(self.stride, 1, -1)})"]
        outputs += [f"('{name}', 'last', 0, 1)" for name in ("c_next", "h_next", "y_t")]
        outputs += [f"('h_next', 'full', {self.pick(0, 1)}, 1)"]
        outputs = self.shuffled(outputs)[: 5 if self.fault else self.pick(1, 2, 5)]
        names = ", ".join(f"y{n}" for n in range(len(outputs)))
        others = [name for name, _ in self.scans] + self.full
        parameters = self.shuffled(others)
        place = self.random.randint(0, len(others))
        parameters[place:place] = states
        results = [*(f"{state}_next" for state in states), "y_t"]
        declared = [", ".join(f"{n}: tensor<scalar>" for n in ns) for ns in (parameters, results)]
        body = "\n    ".join(self.lines)
        fragment = f"fragment step({declared[0]}) -> ({declared[1]})\n{{\n    {body}\n}}"
        self.outer.append(
            f"[{names}] = tract_core_scan(body = 'step', "
            f"scan = [{', '.join(entry for _, entry in self.scans)}], "
            f"full = [{', '.join(f'({n!r}, {n})' for n in self.full)}], "
            f"state = [{', '.join(f'''({s!r}, {s}0, '{s}_next')''' for s in states)}], "
            f"output = [{', '.join(outputs)}], skip = {int(self.fault == 'skip')});"
        )
        symbols = [f"extension tract_symbol {s};" for s in self.symbols.values() if s]
        header = "\n".join([TRACT, *symbols, fragment])
        text = graph_text("\n    ".join(self.outer), self.shapes, names, header)
        return nnefkit.loads(text, self.tensors)


@pytest.mark.parametrize("seed", range(80))
def test_an_lstm_fuses_however_it_is_spelt(seed):
    loop = RandomLoop(seed)
    fused = loop.model.rewrite("fuse-lstm")
    assert [outcome.reason for outcome in fused.report] == [None], loop.model.dumps()
    assert "tract_core_scan" not in fused.dumps()
    assert fused.outputs == loop.model.outputs
    assert_same(fused.run(loop.inputs), loop.model.run(loop.inputs))


@pytest.mark.parametrize("seed", range(100, 130))
def test_the_input_product_goes_back_into_the_weights(seed):
    loop = RandomLoop(seed, sizes=(4, 3, 2, 5))
    graph = loop.model.rewrite("fuse-lstm").graph
    (node,) = [node for node in graph.nodes if node.op.name == "block_lstm"]
    assert (node.inputs[1].fact.shape[2] == loop.input) != loop.hides_product
    assert (graph.producers[node.inputs[4]].op.name == "variable") == loop.stored


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fault", FAULTS)
def test_a_near_miss_is_left_alone(fault, seed):
    model = RandomLoop(100 * list(FAULTS).index(fault) + seed, fault).model
    after = model.rewrite("fuse-lstm")
    (outcome,) = after.report
    assert FAULTS[fault] in outcome.reason
    assert after.dumps() == model.dumps()


@pytest.mark.parametrize("seed", range(200, 210))
def test_tract_runs_a_fused_loop_once_it_is_converted(seed):
    loop = RandomLoop(seed, sizes=(4, 2, 3, 5))
    converted = loop.model.rewrite("fuse-lstm").to_dialect("tract")
    assert_same(run_in_tract(converted, loop.inputs), loop.model.run(loop.inputs))
