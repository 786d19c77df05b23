import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnefkit
from fuzzing import targets

TOKEN = re.compile(rb"[\w.]+|\s+|.", re.DOTALL)
EXTREMES = [b"", b"0", b"-1", b"2147483648", b"9" * 30, b"1e999", b"[]", b"''", b"true", b"\xff"]


@st.composite
def mutants(draw, target):
    sample = draw(st.sampled_from(targets.samples(target)))
    if target in ("text", "quantization"):
        pieces = TOKEN.findall(sample)
        replacements = st.sampled_from(EXTREMES) | st.sampled_from(pieces)
    else:
        pieces = [sample[i : i + 1] for i in range(len(sample))]
        replacements = st.binary(min_size=1, max_size=1) | st.sampled_from([b"", b"\0", b"\xff"])
    random = draw(st.randoms(use_true_random=True))
    places = [i for i, piece in enumerate(pieces) if i < 64 or piece.strip(b" \n\0")]
    for replacement in draw(st.lists(replacements, min_size=1, max_size=3)):
        pieces[random.choice(places)] = replacement
    return b"".join(pieces)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_the_samples_are_sound(target):
    for sample in targets.samples(target):
        with nnefkit.limits(**targets.LIMITS):
            targets.TARGETS[target](sample)
    if target == "archive":
        for sample in targets.samples(target):
            assert "link.dat" in targets.read_archive(targets.Blob("m", sample)).blobs


@pytest.mark.parametrize("target", targets.TARGETS)
@given(data=st.data())
def test_mutants_raise_nothing_but_our_error(target, data):
    targets.attempt(target, data.draw(mutants(target)))
