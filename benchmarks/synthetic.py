"""Generated models of any length, spelt as exporters spell theirs."""

from pathlib import Path

import numpy as np

import nnefkit
from benchmarks.measuring import CACHE

INPUT_SHAPE = (1, 8, 6, 6)
_FILTERS = 16
# tract's load also simplifies the graph, which for products and transposes takes minutes.
_BLOCK = """\
    conv{n} = conv({x}, filter{filter}, 0.0, padding = [(1, 1), (1, 1)], stride = [1, 1]);
    relu{n} = relu(conv{n});
    sum{n} = add(relu{n}, {x});
    tanh{n} = tanh(sum{n});
    pool{n} = max_pool(
        tanh{n}, size = [1, 1, 3, 3], border = 'ignore', padding = [(0, 0), (0, 0), (1, 1), (1, 1)]
    );
    scaled{n} = mul({scale}, pool{n});
    gate{n} = sigmoid(scaled{n});
    mixed{n} = add(gate{n}, tanh{n});
    share{n} = softmax(mixed{n}, axes = [1]);
    out{n} = add(share{n}, tanh{n});
"""


def chain(statements: int, edited: bool = False) -> Path:
    """A folder with a model of about that many statements. An `edited` one differs in one."""
    blocks = statements // _BLOCK.count(";")
    names = [f"filter{n}" for n in range(min(_FILTERS, blocks))]
    lines = [f"    x = external<scalar>(shape = {list(INPUT_SHAPE)});\n"]
    lines += [f"    {f} = variable<scalar>(label = '{f}', shape = [8, 8, 3, 3]);\n" for f in names]
    for n in range(blocks):
        scale = 0.25 if edited and n == blocks // 2 else 0.5 + n % 97 / 1000
        x = f"out{n - 1}" if n else "x"
        lines.append(_BLOCK.format(n=n, x=x, filter=n % _FILTERS, scale=round(scale, 3)))
    lines.append(f"    y = tanh(out{blocks - 1});\n")
    heading = "version 1.0;\n\ngraph chain(x) -> (y)\n"
    random = np.random.default_rng(0)
    filters = {name: random.normal(0, 0.1, (8, 8, 3, 3)).astype("f4") for name in names}
    folder = CACHE / f"chain-{statements}{'-edited' * edited}"
    CACHE.mkdir(exist_ok=True)
    nnefkit.loads(f"{heading}{{\n{''.join(lines)}}}\n", filters).save(folder)
    return folder
