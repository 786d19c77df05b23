import random

import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, model_of, run_in_khronos, run_in_tract

RNN = "extension tract_registry nnefkit_rnn;"
LSTM = "x, cs_prev, h_prev, w, wci, wcf, wco, b"
RESULTS = "i, cs, f, o, ci, co, h"
GRADIENTS = "d_x, d_cs, d_h, d_w, d_wci, d_wcf, d_wco, d_b"
OURS = ("block_cell", "block_lstm", "nnefkit_rnn")


def build(body, outputs, shapes, sizes, symbols="", header=TRACT, stored="", seed=0, **given):
    """A model and its inputs. Shapes hold letters, and those in `symbols` stay symbolic."""
    numbers = np.random.default_rng(seed)
    inputs = {
        name: numbers.standard_normal([sizes.get(d, d) for d in shape]).astype(np.float32)
        for name, shape in shapes.items()
    }
    tensors = {name: inputs.pop(name) for name in stored.split()}
    for name, value in tensors.items():
        body = f"{name} = variable(shape = {list(value.shape)}, label = '{name}');\n    {body}"
    declared = {n: [d if d in [*symbols] else sizes.get(d, d) for d in shapes[n]] for n in inputs}
    header = "\n".join([header, RNN, *(f"extension tract_symbol {s};" for s in symbols)])
    return model_of(body, declared | given, outputs, header, tensors=tensors), inputs | given


def lstm_shapes(input, cell, *time):
    states = dict.fromkeys(("cs_prev", "h_prev"), ("B", cell))
    weights = {"w": (input + cell, 4 * cell), "b": (4 * cell,)}
    peepholes = dict.fromkeys(("wci", "wcf", "wco"), (cell,))
    return {"x": (*time, "B", input), **states, **weights, **peepholes}


def random_lstm(seed, gradient=False, least=1):
    chance = random.Random(seed)
    time, batch, input, cell = (chance.randint(least, 4) for _ in range(4))
    symbols, steps = chance.choice(["", "T", "TB"]), chance.randint(0, time)
    length = chance.choice(["n", "n", steps, "T" if symbols else time])
    peephole = f"use_peephole = {chance.choice(['true', 'false'])}"
    attributes = (
        f"forget_bias = {chance.choice([0.0, 0.3])}, cell_clip = {chance.choice([0.0, 0.4])}"
    )
    body = f"({RESULTS}) = block_lstm({length}, {LSTM}, {attributes}, {peephole});"
    shapes, outputs = lstm_shapes(input, cell, "T"), chance.choice([RESULTS, "h", "cs, f"])
    if gradient:
        operands = f"{length}, {LSTM}, {RESULTS}, cs_grad, h_grad, {peephole}"
        body, outputs = f"{body}\n    ({GRADIENTS}) = block_lstm_grad({operands});", GRADIENTS
        shapes |= dict.fromkeys(("cs_grad", "h_grad"), ("T", "B", cell))
    given = {"n": np.array(steps)} if length == "n" else {}
    stored, sizes = chance.choice(["", "w wci wcf wco b"]), {"T": time, "B": batch}
    return build(body, outputs, shapes, sizes, symbols, stored=stored, seed=seed, **given)


@pytest.mark.parametrize("seed", range(30))
def test_expanding_and_then_fusing_keeps_the_numbers(seed):
    model, inputs = random_lstm(seed)
    expanded = model.rewrite("expand-rnn")
    fused = expanded.rewrite("fuse-lstm")
    assert not any(word in expanded.dumps() for word in OURS)
    assert "reset_every_turn = true" in expanded.dumps()
    assert [(outcome.reason, outcome.remark) for outcome in fused.report] == [(None, None)]
    before, after = (
        next(node for node in m.graph.nodes if node.op.name == "block_lstm") for m in (model, fused)
    )
    assert after.op == before.op
    assert after.inputs[4].fact == before.inputs[4].fact
    for other in (expanded, fused):
        assert_same(other.run(inputs), model.run(inputs))


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_tract_runs_the_expansion(seed, gradient):
    model, inputs = random_lstm(seed, gradient)
    expanded = model.rewrite("expand-rnn")
    assert_same(expanded.run(inputs), model.run(inputs))
    assert_same(run_in_tract(expanded, inputs), model.run(inputs))


def test_what_lies_past_the_length_is_never_read():
    names = [*RESULTS.split(", "), "cs_grad", "h_grad"]
    shapes = lstm_shapes(2, 3, "T") | dict.fromkeys(names, ("T", "B", 3))
    body = f"({GRADIENTS}) = block_lstm_grad(n, {LSTM}, {', '.join(names)}, use_peephole = true);"
    body += f"\n    (a, p, q, r, s, t, y) = block_lstm(n, {LSTM});"
    model, inputs = build(body, f"{GRADIENTS}, y", shapes, {"T": 4, "B": 2}, n=np.array(2))
    expected = model.run(inputs)
    for name in ("x", *names):
        inputs[name][2:] = np.nan
    for other in (model, model.rewrite("expand-rnn")):
        assert_same(other.run(inputs), expected)


def test_an_empty_batch_gives_zero_gradients():
    body = f"({RESULTS}) = block_lstm(3, {LSTM});"
    body += f"({GRADIENTS}) = block_lstm_grad(3, {LSTM}, {RESULTS}, cs, h);"
    model, inputs = build(body, "d_w", lstm_shapes(2, 3, "T"), {"T": 3, "B": 0})
    assert_same(model.rewrite("expand-rnn").run(inputs), {"d_w": np.zeros((5, 12))})


def test_an_empty_sequence_gives_empty_results_and_zero_gradients():
    shapes = lstm_shapes(2, 3, "T")
    body = f"({RESULTS}) = block_lstm(T, {LSTM});\n"
    body += f"    ({GRADIENTS}) = block_lstm_grad(T, {LSTM}, {RESULTS}, cs, h);"
    model, inputs = build(body, f"h, {GRADIENTS}", shapes, {"T": 0, "B": 2}, "T")
    expected = model.run(inputs)
    assert expected["h"].shape == (0, 2, 3)
    assert not any(value.any() for value in expected.values())
    assert_same(model.rewrite("expand-rnn").run(inputs), expected)


def test_cells_become_standard_operations_in_their_own_dialect():
    gru = "x, h_prev, w_ru, w_c, b_ru, b_c"
    body = f"""({RESULTS}) = lstm_block_cell({LSTM}, cell_clip = 0.5, use_peephole = true);
    (d_cs, dicfo, d_i, d_f, d_o) = lstm_block_cell_grad({LSTM}, i, cs, f, o, ci, co, h, cs);
    (r, u, c, g) = gru_block_cell({gru});
    (d_x, d_h, d_c, d_ru) = gru_block_cell_grad({gru}, r, u, c, h);"""
    shapes = lstm_shapes(4, 3) | {"w_ru": (7, 6), "w_c": (7, 3), "b_ru": (6,), "b_c": (3,)}
    outputs = "h, d_cs, dicfo, d_i, g, d_x, d_h, d_c, d_ru"
    model, inputs = build(body, outputs, shapes, {"B": 2}, header="")
    expanded = model.rewrite("expand-rnn")
    assert expanded.dialect == "khronos"
    assert [f"{o.line} {o.name} {o.verb}" for o in expanded.report] == [
        f"{line} {name} expanded" for line, name in enumerate(["i", "d_cs", "r", "d_x"], 18)
    ]
    assert_same(run_in_khronos(expanded, inputs), model.run(inputs))
    assert_same(run_in_tract(model.to_dialect("tract"), inputs), model.run(inputs))


def khronos_sequence():
    # In tract's dialect, this slice would be empty.
    body = f"""({RESULTS}) = block_lstm(n, {LSTM}, use_peephole = true);
    ({GRADIENTS}) = block_lstm_grad(n, {LSTM}, {RESULTS}, cs, h);
    y = slice(h, axes = [1], begin = [0], end = [0]);"""
    shapes, n = lstm_shapes(2, 3, "T"), np.array(2, np.int32)
    return build(body, f"y, {GRADIENTS}", shapes, {"T": 3, "B": 2}, header="", n=n)


def test_a_khronos_model_is_converted_before_it_gets_scans():
    model, inputs = khronos_sequence()
    expanded = model.rewrite("expand-rnn")
    assert (model.dialect, expanded.dialect) == ("khronos", "tract")
    assert [outcome.name for outcome in expanded.report] == ["i", "d_x"]
    assert_same(nnefkit.loads(expanded.dumps()).run(inputs), model.run(inputs))


def test_for_khronos_the_steps_are_written_out():
    model, inputs = khronos_sequence()
    converted = model.to_dialect("khronos")
    assert not any(word in converted.dumps() for word in (*OURS, "tract"))
    assert_same(run_in_khronos(converted, inputs), model.run(inputs))
