"""Networks in float16 and Q4_0, against their float32 form."""

from collections.abc import Iterator
from functools import partial

import nnefkit
from benchmarks.measuring import CACHE, Comparison, in_turns
from benchmarks.models import pretrained
from benchmarks.networks import NETWORKS

KINDS = {"float16": "float16", "q4_0": "Q4_0"}


def measure(*names: str) -> Iterator[Comparison]:
    for name in names or NETWORKS:
        network = pretrained(name)
        models, inputs = {"float32": nnefkit.load(network.path)}, network.inputs()
        for kind in KINDS:
            path = CACHE / f"{name}-{kind}"
            if not path.exists():
                models["float32"].quantize(kind, samples=[inputs]).save(path)
            models[kind] = nnefkit.load(path)
        times = in_turns({kind: partial(model.run, inputs) for kind, model in models.items()})
        for kind, shown in KINDS.items():
            work = f"{NETWORKS[name][0]}: {shown}"
            yield Comparison(work, times[kind], "float32", times["float32"], 1.3)
