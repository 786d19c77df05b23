"""Diffing two ResNet-50 folders, against loading both and hashing their weights.

Also how a diff's time and output grow with a model that was edited throughout.
"""

from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np

import nnefkit
from benchmarks.measuring import CACHE, Comparison, Sample, in_turns, python
from nnefkit.nnef.facts import Array

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))
PARAMETERS = 25_610_152
# What a diff may hold beyond what it needs without weights: the largest tensor, twice.
LARGEST_PAIR = 2 * 4 * 512 * 512 * 3 * 3
CASES = {"one weight changed": "edited", "every weight changed": "tuned"}
FEW_BLOCKS, MANY_BLOCKS = 100, 1000
MOST_GROWTH = 12


class _ResNet:
    """The text of ResNet-50, with random weights."""

    def __init__(self) -> None:
        self.lines = ["image = external<scalar>(shape = [1, 3, 224, 224]);"]
        self.tensors: dict[str, Array] = {}
        self._random = np.random.default_rng(0)
        stem = self._add(f"relu({self._convolved('image', 3, 64, 7, 2)})")
        window = "size = [1, 1, 3, 3], stride = [1, 1, 2, 2], border = 'ignore'"
        x, channels = self._add(f"max_pool({stem}, {window})"), 64
        for width, blocks in STAGES:
            for block in range(blocks):
                stride = 2 if block == 0 and width > 64 else 1
                x, channels = self._block(x, channels, width, stride), 4 * width
        x = self._add(f"mean_reduce({x}, axes = [2, 3])")
        x = self._add(f"squeeze({x}, axes = [2, 3])")
        weights, bias = self._variable(1000, channels), self._variable(1, 1000)
        self.lines.append(f"logits = linear({x}, {weights}, {bias});")
        body = "".join(f"    {line}\n" for line in self.lines)
        self.text = f"version 1.0;\n\ngraph resnet50(image) -> (logits)\n{{\n{body}}}\n"

    def _block(self, x: str, channels: int, width: int, stride: int) -> str:
        y = self._add(f"relu({self._convolved(x, channels, width, 1, 1)})")
        y = self._add(f"relu({self._convolved(y, width, width, 3, stride)})")
        y = self._convolved(y, width, 4 * width, 1, 1)
        if channels != 4 * width:
            x = self._convolved(x, channels, 4 * width, 1, stride)
        return self._add(f"relu({self._add(f'add({x}, {y})')})")

    def _convolved(self, x: str, inputs: int, outputs: int, size: int, stride: int) -> str:
        filter = self._variable(outputs, inputs, size, size)
        y = self._add(f"conv({x}, {filter}, stride = [{stride}, {stride}])")
        statistics = ", ".join(self._variable(1, outputs) for _ in range(4))
        return self._add(f"batch_normalization({y}, {statistics}, epsilon = 1e-5)")

    def _variable(self, *shape: int) -> str:
        label = f"w{len(self.tensors)}"
        self.tensors[label] = self._random.random(shape, np.float32)
        return self._add(f"variable<scalar>(shape = {list(shape)}, label = '{label}')")

    def _add(self, call: str) -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {call};")
        return name


def _folders() -> Path:
    root = CACHE / "review"
    if not (root / "bare").exists():
        root.mkdir(parents=True, exist_ok=True)
        network, random = _ResNet(), np.random.default_rng(1)
        tensors = network.tensors
        versions = {
            "base": tensors,
            "edited": tensors | {"w100": tensors["w100"] + 1},
            "tuned": {k: w + random.random(w.shape, np.float32) / 50 for k, w in tensors.items()},
            "bare": {},
        }
        for name, weights in versions.items():
            nnefkit.loads(network.text, weights).save(root / name)
    return root


def _load_and_hash(*folders: Path) -> None:
    for folder in folders:
        for path, blob in nnefkit.load(folder).text.files.blobs.items():
            if path.endswith(".dat"):
                sha256(blob.read()).digest()


def _peak(old: Path, new: Path, status: int) -> int:
    return python("-m", "nnefkit", "diff", old, new, status=status).peak_bytes


def _stack(blocks: int, edited: bool) -> nnefkit.Model:
    """Residual blocks. The edit adds one after every tenth, swaps activations, and retrains."""
    seeds = [s for n in range(blocks) for s in ([n, blocks + n] if edited and n % 10 == 9 else [n])]
    noise, x = np.random.default_rng(0), "x"
    lines, tensors = ["x = external<scalar>(shape = [1, 16]);"], {}
    for n, seed in enumerate(seeds):
        weights = np.random.default_rng(seed + 1).normal(0, 0.05, (16, 16))
        weights += noise.normal(0, 0.001, (16, 16)) if edited else 0
        tensors[f"blocks.{n}.weight"] = weights.astype(np.float32)
        lines += [
            f"w{n} = variable<scalar>(shape = [16, 16], label = 'blocks.{n}.weight');",
            f"product{n} = linear({x}, w{n});",
            f"active{n} = {'tanh' if edited else 'relu'}(product{n});",
            f"sum{n} = add({x}, active{n});",
        ]
        x = f"sum{n}"
    body = "\n".join([*lines, f"y = copy({x});"])
    return nnefkit.loads(f"version 1.0;\ngraph stack(x) -> (y)\n{{\n{body}\n}}\n", tensors)


def _report(old: nnefkit.Model, new: nnefkit.Model) -> str:
    # Fresh models, since a model keeps what it has worked out.
    return nnefkit.diff(nnefkit.Model(old.text), nnefkit.Model(new.text)).to_json()


def _growth() -> Iterator[Comparison]:
    pairs = {
        blocks: (_stack(blocks, False), _stack(blocks, True))
        for blocks in (FEW_BLOCKS, MANY_BLOCKS)
    }
    for blocks, pair in pairs.items():
        found = nnefkit.diff(*pair)
        assert (found.counts["added"], len(found.groups)) == (4 * blocks // 10, 3), found
    few, many = (partial(_report, *pair) for pair in pairs.values())
    times = in_turns({"few": few, "many": many}, rounds=5)
    work, against = f"diff {MANY_BLOCKS:,} blocks, all edited", f"{FEW_BLOCKS} blocks"
    yield Comparison(f"{work}: time", times["many"], against, times["few"], MOST_GROWTH)
    small, large = (Sample([len(report())], "B") for report in (few, many))
    yield Comparison(f"{work}: JSON", large, against, small, MOST_GROWTH)


def measure() -> Iterator[Comparison]:
    yield from _growth()
    root = _folders()
    base = root / "base"
    changed = {"edited": 1, "tuned": len(list(base.glob("*.dat")))}
    for case, name in CASES.items():
        found = nnefkit.diff(base, root / name)
        assert found.counts == {"weights": changed[name]}, found
        assert found.summary.parameters == (PARAMETERS, PARAMETERS), found
        times = in_turns(
            {
                "ours": lambda name=name: str(nnefkit.diff(base, root / name)),  # type: ignore[misc]
                "theirs": lambda name=name: _load_and_hash(base, root / name),  # type: ignore[misc]
            }
        )
        work = f"diff ResNet-50, {case}"
        yield Comparison(work, times["ours"], "load and hash both", times["theirs"], at_most=2)
    floors = [_peak(root / "bare", root / "bare", 0) + LARGEST_PAIR for _ in range(3)]
    peaks = [_peak(base, root / "tuned", 1) for _ in range(3)]
    yield Comparison(
        "diff ResNet-50, peak memory",
        Sample(peaks, "B"),
        "without weights, plus the largest pair",
        Sample(floors, "B"),
        at_most=1.1,
    )
