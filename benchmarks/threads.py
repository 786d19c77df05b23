"""Two cores against one, and a run among busy neighbours against one that has the cores."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

import nnefkit
from benchmarks.measuring import Comparison, cores, in_turns
from benchmarks.models import pretrained
from benchmarks.networks import NETWORKS
from nnefkit.interpreter import threads

LEAST_GAIN = {"resnet50": 1.5, "minilm": 1.5, "whisper": 1.5}


def measure(*names: str) -> Iterator[Comparison]:
    for name in names or NETWORKS:
        yield from _compared(name)


def _compared(name: str) -> Iterator[Comparison]:
    network, title, controller = pretrained(name), NETWORKS[name][0], ThreadpoolController()
    model, inputs = nnefkit.load(network.path), network.inputs()
    network.verify("nnefkit", list(model.run(inputs).values()))

    def on_one_thread() -> None:
        with controller.limit(limits=1, user_api="blas"):
            model.run(inputs)

    contenders = {"all": lambda: model.run(inputs), "one": on_one_thread}
    times = in_turns(contenders | _independent_products(), rounds=21)
    most = round(1 / LEAST_GAIN[name], 3) if name in LEAST_GAIN else None
    yield Comparison(title, times["all"], "one core", times["one"], most)
    floor = f"{title}: two independent products meanwhile"
    yield Comparison(floor, times["at once"], "one after the other", times["in turn"])
    with _busy_neighbours():
        crowded = in_turns({"all": lambda: model.run(inputs)})["all"]
    yield Comparison(f"{title}: every core busy", crowded, "idle cores", times["all"], 10)


def _independent_products() -> dict[str, Callable[[], object]]:
    """What the second core is worth. A virtual one may share a real one, and be worth little."""
    matrices = [np.ones((700, 700), np.float32) for _ in range(2)]

    def multiply(most_threads: int) -> None:
        with threads.pool:
            threads.for_each(lambda matrix: matrix @ matrix, matrices, most_threads)

    return {"at once": partial(multiply, 2), "in turn": partial(multiply, 1)}


@contextmanager
def _busy_neighbours() -> Iterator[None]:
    """Each spins for as long as this process is its parent."""
    spin = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: pass"
    command = [sys.executable, "-S", "-c", spin]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(cores())]
    try:
        for child in children:
            assert child.stdout
            child.stdout.readline()
        yield
    finally:
        for child in children:
            child.kill()
            child.communicate()
