"""Coverage-guided fuzzing: `python tests/fuzzing/guided.py TARGET [libFuzzer flags]`."""

import sys
from functools import partial
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))
with atheris.instrument_imports(include=["nnefkit", "tarfile"]):
    from fuzzing import targets

    target, *flags = sys.argv[1:]
    corpus = Path(".fuzz_cache", target)
    corpus.mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(targets.samples(target)):
        (corpus / f"sample-{index}").write_bytes(sample)
        targets.attempt(target, sample)  # registries are imported on first use

flags = [f"-artifact_prefix={corpus}-", "-timeout=20", "-max_len=6000", *flags]
atheris.Setup([sys.argv[0], *flags, str(corpus)], partial(targets.attempt, target))
atheris.Fuzz()
