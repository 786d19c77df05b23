"""Stacks of residual blocks, spelt as an exporter would, and changed as a person would."""

import numpy as np

import nnefkit
from support import TRACT, floats, graph_text

BLOCK = """
    w{n} = variable(shape = [{wide}, {width}], label = 'blocks.{n}.up.weight');
    c{n} = variable(shape = [1, {wide}], label = 'blocks.{n}.up.bias');
    b{n}__up = linear({x}, w{n}, c{n});
    b{n}__act = elu(b{n}__up, alpha = 1.0);
    v{n} = variable(shape = [{width}, {wide}], label = 'blocks.{n}.down.weight');
    b{n}__down = linear(b{n}__act, v{n});
    b{n}__sum = add({x}, b{n}__down);"""


def stack(seeds=range(4), *edits, width=8, wide=16, noise=0.0, change=None, labels=True):
    """A block for each seed. `edits` replace text, and `change` maps each label and array."""
    x, body, tensors = "x", "", {}
    for n, seed in enumerate(seeds):
        body += BLOCK.format(n=n, x=x, width=width, wide=wide)
        x = f"b{n}__sum"
        tensors[f"blocks.{n}.up.weight"] = floats(wide, width, seed=seed) / 4
        tensors[f"blocks.{n}.up.bias"] = np.zeros((1, wide), np.float32)
        tensors[f"blocks.{n}.down.weight"] = floats(width, wide, seed=seed + 50) / 4
    tensors = {
        k: w + noise * floats(*w.shape, seed=i + 99) for i, (k, w) in enumerate(tensors.items())
    }
    tensors = {k: change(k, w) if change else w for k, w in tensors.items()}
    text = graph_text(f"{body}\n    y = tanh({x});", {"x": (3, width)}, header=TRACT)
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    if not labels:
        for number, label in enumerate(list(tensors)):
            text = text.replace(f"'{label}'", f"'t{number}'")
            tensors[f"t{number}"] = tensors.pop(label)
        text = text.replace("__", "")
    return nnefkit.loads(text, tensors)


def normed(folded=False, noise=0.0, count=3, activation="tanh", header=""):
    """Convolutions, each with a batch norm after it or folded into it."""
    x, body, tensors = "x", "", {}
    for n in range(count):
        filter, (mean, offset, scale) = floats(4, 4, 3, seed=n), floats(3, 1, 4, seed=n + 9)
        variance = 1 + mean**2
        gain = scale / np.sqrt(variance + 1e-3)
        own = {"w": filter, "mean": mean, "var": variance, "offset": offset, "scale": scale}
        if folded:
            own = {"w": filter * gain.reshape(4, 1, 1), "bias": offset - mean * gain}
        for key, array in own.items():
            tensors[f"net.{n}.{key}"] = array + noise * floats(*array.shape, seed=77)
            body += f"{key}{n} = variable(shape = {list(array.shape)}, label = 'net.{n}.{key}');\n"
        if folded:
            body += f"conv{n} = conv({x}, w{n}, bias{n}); out{n} = {activation}(conv{n});\n"
        else:
            statistics = f"mean{n}, var{n}, offset{n}, scale{n}, epsilon = 0.001"
            body += f"conv{n} = conv({x}, w{n});\n"
            body += f"norm{n} = batch_normalization(conv{n}, {statistics}); "
            body += f"out{n} = {activation}(norm{n});\n"
        x = f"out{n}"
    return nnefkit.loads(
        graph_text(f"{body}y = exp({x});", {"x": (1, 4, 9)}, header=header), tensors
    )
