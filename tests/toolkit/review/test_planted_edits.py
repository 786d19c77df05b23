import random

import pytest

import nnefkit
from nnefkit.review import diff
from support import floats, graph_text

from .planting import Garden, found_edits, random_network

KINDS = "added layer removed replaced attribute rewired weights quantization interface fragment"


@pytest.mark.parametrize("with_weights", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_renaming_and_reordering_change_nothing(seed, with_weights):
    rng = random.Random(seed)
    old = random_network(rng, 6, with_weights)
    garden = Garden.of(old)
    garden.scramble(rng)
    result = diff(old, garden.model())
    assert result.equivalent
    assert set(result.counts) == {"renamed"}


def is_ambiguous(garden):
    """Of two like activations in a row, either may be the one that was added."""
    ops = {result: row.op for row in garden.rows for result in row.results}
    return any(r.op == "relu" and ops[r.operands[0]] == "relu" for r in garden.rows)


def planted(kinds, seed, with_weights=True):
    rng = random.Random(seed)
    while True:
        old = random_network(rng, 4, with_weights)
        garden = Garden.of(old)
        # So that no removed step has a twin beside it either.
        if old.dumps().count("leaky_relu") > 1 or not all(garden.plant(k, rng) for k in kinds):
            continue
        if not is_ambiguous(garden):
            return old, garden, rng


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS.split())
def test_a_planted_edit_comes_back_exactly(kind, seed):
    old, garden, rng = planted([kind], seed)
    garden.scramble(rng)
    assert found_edits(old, garden.model()) == garden.expected()


@pytest.mark.parametrize("seed", range(8))
def test_several_edits_come_back_from_a_fine_tuned_model(seed):
    old, garden, rng = planted(["layer", "removed", "replaced", "attribute", "rewired"], seed)
    for row in garden.rows:
        row.is_edited = row.results[0].was is None
    garden.retrain(rng)
    garden.scramble(rng)
    assert found_edits(old, garden.model()) == garden.expected()


@pytest.mark.parametrize("seed", range(8))
def test_without_weights_names_settle_which_of_like_steps_changed(seed):
    old, garden, _ = planted(["layer", "added", "removed", "rewired"], seed, with_weights=False)
    assert found_edits(old, garden.model()) == garden.expected()
    assert "renamed" not in diff(old, garden.model()).counts


def chain(layers, noise=0.0, labels=None, with_weights=True):
    """Layers numbered in order. `layers` gives the seed of each one's weights."""
    labels = labels or [f"w{place}" for place in range(len(layers))]
    body = "".join(
        f"w{i} = variable(shape = [8, 8], label = '{label}'); "
        f"l{i} = linear({f'r{i - 1}' if i else 'x'}, w{i}); r{i} = relu(l{i});\n"
        for i, label in enumerate(labels)
    )
    tensors = {
        label: floats(8, 8, seed=seed) + noise * floats(8, 8, seed=seed + 100)
        for label, seed in zip(labels, layers, strict=True)
    }
    text = graph_text(f"{body}y = exp(r{len(layers) - 1});", {"x": (1, 8)})
    return nnefkit.loads(text, tensors if with_weights else None)


def added_layer(place):
    return [("added", None, f"{name}{place}") for name in "lrw"]


@pytest.mark.parametrize("place", [0, 3, 8])
def test_a_layer_inserted_among_numbered_twins_is_just_its_statements(place):
    layers = list(range(8))
    longer = chain([*layers[:place], 50, *layers[place:]])
    assert found_edits(chain(layers), longer) == added_layer(place)
    assert found_edits(longer, chain(layers)) == [
        ("removed", n, None) for *_, n in added_layer(place)
    ]


def test_the_inserted_layer_is_found_though_all_others_were_retrained():
    edits = found_edits(chain(range(6)), chain([0, 1, 50, 2, 3, 4, 5], noise=0.05))
    assert edits[:3] == added_layer(2)
    assert edits[3:] == [("weights", f"w{i}", f"w{i + (i >= 2)}") for i in range(6)]


def test_without_weights_labels_tell_where_a_layer_went_in():
    old = chain(range(4), labels="abcd", with_weights=False)
    assert found_edits(old, chain(range(5), labels="abxcd", with_weights=False)) == added_layer(2)


def test_weights_swapped_between_layers_are_two_changes_of_weights():
    old, new = chain([0, 1, 2, 3, 4]), chain([0, 3, 2, 1, 4])
    assert found_edits(old, new) == [("weights", "w1", "w1"), ("weights", "w3", "w3")]
    garden = Garden.of(new)
    garden.scramble(random.Random(0))
    assert [edit[:2] for edit in found_edits(old, garden.model())] == [
        ("weights", "w1"),
        ("weights", "w3"),
    ]


def test_many_insertions_in_a_uniform_chain_are_only_additions():
    def model(prefix, wrapped):
        inputs = [f"abs({prefix}{i})" if i in wrapped else f"{prefix}{i}" for i in range(40)]
        body = "".join(f"{prefix}{i + 1} = elu({input});" for i, input in enumerate(inputs))
        return nnefkit.loads(
            graph_text(f"{prefix}0 = elu(x); {body} y = exp({prefix}40);", {"x": (2,)})
        )

    assert diff(model("a", ()), model("b", range(3, 40, 5))).counts == {"added": 8, "renamed": 41}
