import random
import re

import numpy as np
import pytest

import nnefkit
from nnefkit.review import diff
from support import TRACT, floats, graph_text

from .planting import Garden, random_network
from .stacks import normed, stack

SLIP = ("b3__act = elu(b3__up, alpha = 1.0)", "b3__act = elu(b3__up, alpha = 0.5)")


def summaries(old, new):
    """Also checks what holds for every report."""
    result = diff(old, new)
    grouped = sorted(index for group in result.to_dict()["groups"] for index in group["changes"])
    assert grouped == [i for i, change in enumerate(result.changes) if change.kind != "renamed"]
    lines = str(result).splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 160
    return [group.summary for group in result.groups]


def test_a_block_comes_and_goes_whole():
    size = "blocks.2: 7 statements, 272 parameters, between blocks.1 and blocks.3"
    assert summaries(stack(), stack([0, 1, 9, 2, 3])) == [f"added {size}"]
    assert summaries(stack([0, 1, 9, 2, 3]), stack()) == [f"removed {size}"]


@pytest.mark.parametrize("letter", ["b", "t9"])
def test_what_follows_the_last_block_is_not_part_of_it(letter):
    old, new = (
        stack(range(count), *((f"b{n}__", f"{letter}{n}") for n in range(count) if letter != "b"))
        for count in (2, 3)
    )
    (summary,) = summaries(old, new)
    assert summary.startswith("added blocks.2: 7 statements, 272 parameters, between blocks.1")


def test_without_names_an_added_block_is_a_region():
    (summary,) = summaries(stack(labels=False), stack([0, 1, 9, 2, 3], labels=False))
    assert summary == (
        "added 2 linear, elu, add (b2up..b2sum): 7 statements, 272 parameters, "
        "between b1sum and b3up"
    )


def test_every_second_layer_is_paired_whole_though_fresh_biases_are_the_same():
    def trained(label, array):
        return array if int(label.split(".")[1]) % 2 else array + floats(*array.shape, seed=7) / 9

    old, new = stack([0, 1, 2]), stack([0, 10, 1, 11, 2, 12], change=trained)
    added, retrained = summaries(old, new)
    assert added.startswith("added blocks.1, blocks.3, blocks.5: 3 layers, 21 statements")
    assert retrained.startswith("new values in 9 tensors")
    pairs = [(c.old, c.new) for c in diff(old, new).changes if c.kind == "weights"]
    assert all(2 * int(before[1]) == int(after[1]) for before, after in pairs)


def test_a_slip_comes_before_all_that_is_routine():
    new = stack([0, 9, 1, 2, 3], SLIP, ("= add(", "= sub("), noise=0.01)
    assert [summary.partition(":")[0] for summary in summaries(stack(), new)][:3] == [
        "elu alpha 1.0 -> 0.5, in blocks.3",
        "added blocks.1",
        "4 x add -> sub, in blocks.0, blocks.2, blocks.3, blocks.4",
    ]


def test_weights_in_the_text_are_routine_beside_a_slip():
    def model(shift, last):
        body = "".join(f"c{i} = {[i + shift + k for k in range(4)]};" for i in range(2))
        return nnefkit.loads(
            graph_text(f"{body} y = {last}(x * c0 + c1);", {"x": (4,)}, header=TRACT)
        )

    assert summaries(model(0.5, "relu"), model(0.75, "tanh")) == [
        "relu -> tanh, at y",
        "2 x new values in a constant in the text, at c0, c1",
    ]


def test_no_cap_cuts_a_lone_edit():
    def model(suffix, last):
        calls = [f"t{i + 1} = mystery{i // 2}(t{i}, k = {suffix});" for i in range(100)]
        body = f"t0 = exp(x); {' '.join(calls)} y = {last}(t100);"
        return nnefkit.loads(graph_text(body, {"x": (2,)}))

    assert len(summaries(model(1, "relu"), model(2, "tanh"))) == 51
    text = str(diff(model(1, "relu"), model(2, "tanh")))
    assert text.split("\n\n")[1].startswith("relu -> tanh, at y") and "more groups" in text
    assert diff(model(1, "relu"), model(2, "tanh")).to_text(True).count("k: 1 -> 2") == 100


def test_widths_and_types_fold():
    assert summaries(stack(), stack(width=12, wide=24))[1:] == [
        "width 16 -> 24 in 12 tensors, 8 -> 12 in 8"
    ]
    halved = stack(change=lambda _, array: array.astype(np.float16))
    assert summaries(stack(), halved) == ["float32 -> float16 in 12 tensors, 5.9 kB -> 3.7 kB"]


def test_a_conversion_does_not_hide_other_values():
    def converted(label, array):
        return (array * (2 if label == "blocks.1.up.weight" else 1)).astype(np.float16)

    assert "blocks.1.up.weight changed far more" in summaries(stack(), stack(change=converted))[0]


@pytest.mark.parametrize(
    "new, summary",
    [
        ("y = elu(t, alpha = 0.001);", "elu alpha 1e-05 -> 0.001, at y"),
        (
            "f = variable(shape = [], label = 'f'); y = elu(t, alpha = f);",
            "elu alpha 1e-05 -> 0.25, at y",
        ),
    ],
)
def test_a_changed_scalar_shows_both_values(new, summary):
    def model(last, e=1e-5):
        body = f"e = variable(shape = [], label = 'e'); t = elu(x, alpha = e); {last}"
        tensors = {"e": np.float32(e), "f": np.float32(0.25)}
        return nnefkit.loads(graph_text(body, {"x": (2,)}, header=TRACT), tensors)

    old = "y = elu(t, alpha = e);"
    assert summaries(model(old), model(new)) == [summary]
    assert "alpha 1e-05 -> 0.5" in str(diff(model(old), model(old, 0.5)))


def test_a_convolution_stays_itself_when_its_norm_is_folded_in():
    assert summaries(normed(), normed(folded=True)) == [
        "3 batch_normalization folded into conv, in net.0, net.1, net.2"
    ]
    changes = diff(normed(), normed(folded=True)).changes
    assert {c.subject for c in changes if c.kind != "renamed"} == {
        "variable",
        "batch_normalization",
    }


def test_a_norm_is_not_called_folded_if_the_filters_were_also_trained():
    found = summaries(normed(), normed(folded=True, noise=0.1))
    assert [summary.partition(",")[0] for summary in found[:2]] == [
        "3 x added variable as the bias of conv",
        "3 x removed batch_normalization",
    ]


def test_weights_go_by_layer_and_zero_biases_do_not_lead():
    def trained(label, array):
        return array * (1.5 if label == "blocks.2.down.weight" else 1) + np.float32(1e-3)

    (group,) = diff(stack(), stack(change=trained)).groups
    assert group.table[1][:2] + group.table[1][3:] == ("blocks.2", "3 of 3", "down.weight")
    up, down = floats(16, 8, seed=2) / 4, floats(8, 16, seed=52) / 4
    expected = np.linalg.norm(down / 2) / np.hypot(np.linalg.norm(up), np.linalg.norm(down))
    assert float(group.table[1][2]) == pytest.approx(expected, rel=0.01)
    biases = stack(change=lambda label, array: array + np.float32(1e-3 * ("bias" in label)))
    assert all(
        row[1] == "1 of 2" and float(row[2]) < 0.01
        for row in diff(stack(), biases).groups[0].table[1:]
    )


def test_a_new_nan_comes_first():
    broken = stack(
        range(4), SLIP, noise=0.1, change=lambda k, w: w * (np.nan if "1.down" in k else 1)
    )
    assert re.match(r"weights blocks.1.down.weight: .*128 new NaN", summaries(stack(), broken)[0])


@pytest.mark.parametrize("seed", range(10))
def test_any_edits_are_each_in_one_group(seed):
    rng = random.Random(seed)
    old = random_network(rng, 4, with_weights=seed % 3 > 0)
    garden = Garden.of(old)
    kinds = "added layer removed replaced attribute rewired weights quantization interface fragment"
    for kind in rng.choices(kinds.split(), k=12):
        garden.plant(kind, rng)
    assert summaries(old, garden.model())


def wide(count, factor, name="p"):
    body = "".join(f"{name}{i} = mul(x, {factor + i}.0);\n" for i in range(count))
    outputs = ", ".join(f"{name}{i}" for i in range(count))
    return nnefkit.loads(graph_text(body, {"x": (2,)}, outputs))


@pytest.mark.parametrize("name", ["p", "p" * 900])
def test_markdown_fits_a_comment_and_closes_its_fences(name):
    count = 400 if name == "p" else 60
    result = diff(wide(count, 1, name), wide(count, 2, name)).run_both()
    assert len(str(result).splitlines()) <= 30 and len(result.to_text(True)) > 65_536
    for everything, room in ((False, 65_536), (True, 65_536), (True, 2000), (False, 300)):
        text = result.to_markdown(everything, room)
        assert len(text) < room and text.count("```") % 2 == 0
        assert text.startswith("### Model outputs differ")


def test_a_wide_concat_is_not_quoted_for_each_new_operand():
    def model(count):
        body = "".join(f"t{i} = add(x, {i}.0);" for i in range(count))
        items = ", ".join(f"t{i}" for i in range(count))
        return nnefkit.loads(graph_text(f"{body} y = concat([{items}], axis = 0);", {"x": (1,)}))

    small, large = (len(diff(model(2 * n), model(3 * n)).to_json()) for n in (10, 100))
    assert large < 12 * small


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_a_quantized_convolution_is_paired_by_its_filter(activation):
    old = normed(activation=activation, header=TRACT)
    new = old.quantize("int8", [{"x": floats(1, 4, 9)}])
    changes = diff(old, new).changes
    renamed = {change.old: change.new for change in changes if change.kind == "renamed"}
    convolutions = re.findall(r"(\w+) = tract_core_qconv", new.dumps())
    assert [renamed.get(f"conv{n}") for n in range(3)] == convolutions
    assert not [name for name in renamed if name.startswith(("mean", "var", "offset", "scale"))]
